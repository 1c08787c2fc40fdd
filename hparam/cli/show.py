"""Show a study's leaderboard, or one trial."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from hparam.base.messages import figure, skipping_damage
from hparam.cli import options
from hparam.cli.printing import print_csv, print_json, table

if TYPE_CHECKING:
    import pandas as pd

_LEADERBOARD_ROWS = 20


def configure(parser: ArgumentParser) -> None:
    options.add_study(parser)
    parser.add_argument("--trial", type=int, metavar="N", help="show this trial in detail")
    formats = parser.add_mutually_exclusive_group()
    options.add_json(formats)
    formats.add_argument("--csv", action="store_true", help="print every trial, or one's history")


def run(arguments: Namespace) -> None:
    from hparam.api import commands
    from hparam.cli import results

    study, number = commands.load_study(arguments.study), arguments.trial
    summary = study.summary()
    shown = summary if number is None else commands.trial_summary(study, summary, number)

    if arguments.json:
        print_json(shown)
    elif arguments.csv:
        print_csv(study.leaderboard() if number is None else study.history(number))
    elif number is None:
        print(results.overview(summary, _LEADERBOARD_ROWS))
    else:
        print(_details(shown))
        if shown["model"]:
            print(f"\n{results.scores(summary, shown)}")
            with skipping_damage():
                print(f"\n{_stages(study.history(number))}")


def _details(trial: dict[str, Any]) -> str:
    facts = {name: x if isinstance(x, str) else figure(x) for name, x in trial["params"].items()}
    if trial["n_parameters"]:
        facts["parameters"] = f"{trial['n_parameters']:,}"
    if trial["latency_ms"]:
        facts["latency"] = f"{figure(trial['latency_ms'], 3)} ms"
    if trial["model"]:
        facts["trained"] = f"{trial['epochs']:.3g} epochs in {trial['seconds']:.1f}s"
        facts["model"] = trial["model"]

    reason = f" ({trial['reason']})" if trial["reason"] not in (None, trial["state"]) else ""
    return table([f"Trial {trial['number']}", trial["state"] + reason], facts.items(), align="<<")


def _stages(history: "pd.DataFrame") -> str:
    """Condense the history to one line for each batch size and rate."""
    stages = history.groupby(["batch_size", "learning_rate"], sort=False).tail(1)
    rows = [
        [
            f"{stage['epoch']:.3g}",
            stage["batch_size"],
            figure(stage["learning_rate"], 2),
            figure(stage["value"]),
        ]
        for stage in stages.to_dict("records")
    ]
    return table(["until epoch", "batch", "rate", "value"], rows, align=">>>>")
