"""The commands and their flags. This imports nothing slow, so that `--help` is quick."""

import re
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from hparam.base.errors import HparamError
from hparam.base.export_formats import DEFAULT_FORMAT, FORMATS


def _flag(metavar: str | None, help: str, type: Any = str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, "type": type, **options}


def _switch(help: str, **options: Any) -> dict[str, Any]:
    return {"help": help, "action": "store_true", **options}


def _repeatable(metavar: str, help: str, **options: Any) -> dict[str, Any]:
    return _flag(metavar, f"{help}; repeatable", action="append", default=[], **options)


def _trial(text: str) -> int | str:
    if not (text == "best" or text.isdecimal()):
        raise ArgumentTypeError(f"{text!r} is neither a trial's number nor best")
    return text if text == "best" else int(text)


_STUDY = {
    "study": _flag(
        "STUDY", "a study folder (default: the only one under studies/)", Path, nargs="?"
    )
}
_MODEL = {"model": _flag("MODEL", "a study, or a folder that export wrote", Path)}
_TARGET = {"--target": _repeatable("NAME", "the column or array to predict")}
_TIME = {"--time": _flag("10m", "a time limit for this run")}
_DEVICES = {"--devices": _flag("0,1", "GPUs by number, or cpu (default: all GPUs)")}
_STORAGE = {"--storage": _flag("URL", "a PostgreSQL database for Optuna (default: the study's)")}
_FORMAT = _flag(None, f"what to publish (default: {DEFAULT_FORMAT})", choices=list(FORMATS))
_JSON = {"--json": _switch("print one JSON document")}
_SETTINGS = {
    "--config": _flag("FILE", "a TOML study file", Path),
    "--set": _repeatable("KEY=VALUE", "one setting, such as space.depth=[2,3]", dest="assignments"),
}

_SUMMARIES = {
    "search": "Run or resume a search.",
    "prepare": "Write a data set from tables or arrays.",
    "inspect": "Check a data set, and show how it is understood.",
    "show": "Show a study's leaderboard, or one trial.",
    "dashboard": "Open a study in Optuna Dashboard.",
    "report": "Write one HTML page about a study, which works offline.",
    "export": "Publish a study's model, or another, for serving.",
    "predict": "Predict for a file of new rows.",
    "evaluate": "Score a model, or compare two, on rows whose targets are known.",
    "explain": "Show how much each input matters to a model.",
    "serve": "Answer HTTP requests with a model, as TensorFlow Serving does.",
    "train": "Train one model for a long time, and publish versions of it as it improves.",
}
_EXAMPLES = {
    "search": [
        "table.csv --target price",
        "churn.csv --target left --objective f1 --time 5m",
        "xx.m --trials 100 --set space.depth=[2,3]",
    ],
    "prepare": [
        "X.npy Y.npy --target Y --out xx.m",
        "state.f32 reward.f32 --shape state=16 --shape reward=1 --target reward",
        "visits.csv --target ill --set prepare.group=patient",
        "new.csv --out visits.m --append",
    ],
    "inspect": ["--data xx.m", "--data table.csv --target price"],
    "show": ["studies/xx", "studies/xx --trial 7", "studies/xx studies/xx-next"],
    "dashboard": ["studies/xx --port 8090"],
    "report": ["studies/xx --out xx.html"],
    "export": [
        "studies/xx --out served --if-better new.csv",
        "studies/xx --trial best",
        "studies/xx --format onnx --threshold 0.3",
        "studies/xx --format c --set export.prefix=engine",
    ],
    "predict": [
        "served new.csv --id customer --out answers.csv",
        "served sales.csv --ahead --interval 0.9",
    ],
    "evaluate": [
        "studies/xx",
        "served --data labelled.csv --json",
        "served studies/xx --data new.csv",
    ],
    "explain": ["studies/xx", "served --data labelled.csv"],
    "serve": ["served", "exports/xx-onnx --port 9000"],
    "train": [
        "studies/xx --distill",
        "studies/xx --epochs 500",
        "studies/xx --data live.m --follow",
    ],
}
_OBJECTIVE = """\
The objective is the score on held-out rows that chooses the best trial. By
default it is the error: rmse for a number, nrmse for several outputs, and
log_loss for classes. Numbers also have mae and r2. Classes have accuracy, f1,
balanced_accuracy and mcc, and two classes auc and average_precision. With two,
f1, balanced_accuracy and mcc also choose the threshold that decides between
them. For a metric of your own, add --set code.metric=FILE.py:FUNCTION.

"""
_ROWS = {
    "--data": _flag(None, "a data set, a table or arrays (default: a study's own data)", Path),
    "--split": _flag("NAME", "the split of a data set (default: test, or else validation)"),
}
_HOST = {"--host": _flag(None, "where to listen (default: 127.0.0.1)", default="127.0.0.1")}
_ARGUMENTS = {
    "search": {
        "source": _flag("DATA", "a data set, or a table with --target", Path, nargs="?"),
        "--data": _flag(None, "the same, by name", Path),
        **_TARGET,
        "--objective": _flag("METRIC", "what to optimise (default: the error); see below"),
        "--trials": _flag("N", "trials in total (default: 50, or no limit with --time)", int),
        **_TIME,
        "--study": _flag("DIR", "the study folder (default: studies/<data name>)", Path),
        "--from": _flag(
            "OLD_STUDY",
            "start a new study, OLD_STUDY-next, from this one's data, settings and best trials",
            Path,
            dest="parent",
        ),
        "--workers": _flag("N", "trials at a time (default: one per core)", int),
        "--seed": _flag("N", "seeds the trials and their training (default: 0)", int),
        **_DEVICES,
        "--cluster": _flag("ADDRESS", "run the trials on this Dask scheduler's workers"),
        **_STORAGE,
        "--overfit": _switch("only check that the default model can memorise one small batch"),
        **_SETTINGS,
        **_JSON,
    },
    "prepare": {
        "sources": _flag(
            "SOURCE", "tables, .npy, .npz, HDF5 or raw files, folders or patterns", Path, nargs="+"
        ),
        "--out": _flag("NAME.m", "the folder to write (default: <source name>.m)", Path),
        **_TARGET,
        "--validation": _flag("FILE", "use these rows for validation", Path),
        "--test": _flag("FILE", "use these rows for the test", Path),
        "--shape": _repeatable("NAME=52x10", "the size of one row of the raw file NAME.*"),
        "--dtype": _repeatable("NAME=uint8", "what a raw file holds (default: float32)"),
        "--drop": _repeatable("COLUMN", "a column to leave out"),
        "--force": _switch("replace a data set that was prepared earlier"),
        "--append": _switch("add the sources to the training split of --out"),
        **_SETTINGS,
        **_JSON,
    },
    "inspect": {
        "--data": _flag(None, "a data set, or a table with --target", Path, required=True),
        **_TARGET,
        **_SETTINGS,
        **_JSON,
    },
    "show": {
        "studies": _flag(
            "STUDY", "several are compared (default: the only one under studies/)", Path, nargs="*"
        ),
        "--trial": _flag("N", "show this trial in detail", int),
        **_JSON,
        "--csv": _switch("print every trial, or one trial's history"),
    },
    "dashboard": {
        **_STUDY,
        **_HOST,
        "--port": _flag(None, "0 for any free one (default: 8080)", int, default=8080),
        **_STORAGE,
    },
    "report": {**_STUDY, "--out": _flag("FILE", "the page (default: STUDY/report.html)", Path)},
    "export": {
        "model": _flag(
            "MODEL", "a study, a training or an export (default: the only study)", Path, nargs="?"
        ),
        "--out": _flag("DIR", "the folder of versions (default: exports/<study name>)", Path),
        "--trial": _flag("N", "publish this trial, or best (default: the study's model)", _trial),
        "--ensemble": _switch("publish the best weighted mean of the trials that have ended"),
        "--if-better": _flag(
            "ROWS", "publish only if it clearly beats the newest version on these; or exit 3", Path
        ),
        "--threshold": _flag("P", "decide on the second of two classes above this", float),
        "--force": _switch("publish beside versions that have other inputs or outputs"),
        "--format": _FORMAT | {"default": DEFAULT_FORMAT},
        **_SETTINGS,
    },
    "predict": {
        **_MODEL,
        "input": _flag("INPUT", "a table or arrays, as for prepare", Path),
        "--out": _flag("FILE", "a .csv, .parquet, .npy or .npz file (default: print CSV)", Path),
        "--id": _repeatable("COLUMN", "a column or an array to copy beside the predictions"),
        "--interval": _flag("0.9", "add bounds that hold this share of the true numbers", float),
        "--ahead": _switch("forecast only the future: a dated row for each series and step"),
        **_SETTINGS,
    },
    "evaluate": {
        **_MODEL,
        "other": _flag("OTHER", "a second model, to compare on the same rows", Path, nargs="?"),
        **_ROWS,
        **_SETTINGS,
        **_JSON,
    },
    "explain": {**_MODEL, **_ROWS, **_SETTINGS, **_JSON},
    "serve": {
        **_MODEL,
        **_HOST,
        "--port": _flag(None, "0 for any free one (default: 8501)", int, default=8501),
    },
    "train": {
        **_STUDY,
        "--out": _flag("DIR", "the folder of generations (default: exports/<name>-trained)", Path),
        "--data": _flag(None, "a data set, or a table with --target (default: the study's)", Path),
        **_TARGET,
        "--trial": _flag("N", "train this trial's model (default: the best)", int),
        "--from": _flag(
            "MODEL",
            "start from the weights of a study, a trial or an export (default: random)",
            Path,
            dest="weights",
        ),
        "--refit": _switch("replay the trial's training, on the training and validation rows"),
        "--distill": _switch("train one small net to imitate the study's model"),
        "--epochs": _flag("N", "epochs in total (default: until it converges)", float),
        **_TIME,
        "--follow": _switch("keep taking in new data", default=None),
        "--format": _FORMAT,
        **_DEVICES,
        **_SETTINGS,
    },
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"://\S*", "://...", message)  # A URL may hold a password.
        raise HparamError(f"{message}. See {self.prog} --help.")


def build_parser() -> ArgumentParser:
    """Return the parser. It sets `command` to the name of a function in `handlers`, or to None."""
    parser = _Parser(
        prog="hparam",
        description="Turn arrays on disk into the best small neural net for them, ready to serve.",
        epilog="To begin: hparam search table.csv --target COLUMN",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("hparam-search"))

    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, summary in _SUMMARIES.items():
        examples = "".join(f"\n  hparam {name} {words}" for words in _EXAMPLES[name])
        notes = _OBJECTIVE if name == "search" else ""
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"{notes}examples:{examples}",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        outputs = command.add_mutually_exclusive_group() if name == "show" else command
        for flag, options in _ARGUMENTS[name].items():
            group = outputs if flag in ("--json", "--csv") else command
            group.add_argument(flag, **options)
    return parser
