"""Publishes a model as the next version in an export folder, after checking its predictions."""

import logging
import shutil
from pathlib import Path

import numpy as np

from hparam.base import atomic, tensorflow_setup
from hparam.base.errors import HparamError, listing, option
from hparam.base.export_formats import DEFAULT_FORMAT, Format
from hparam.base.messages import figure
from hparam.exporting import formats
from hparam.exporting.card import Bundle, Card, is_of_few_rows, write_card
from hparam.exporting.locate import newest_version, versions_in
from hparam.exporting.served import ServedModel
from hparam.exporting.signature import SIGNATURE, Signature

log = logging.getLogger(__name__)

_TOLERANCE = 1e-4
"""The allowed difference: absolute for a probability, and relative to a number's largest output."""


def publish(bundle: Bundle, kind: Format, out: Path, *, name: str | None = None) -> Path:
    """Write, check and publish the next version atomically. Return its folder.

    With a `name` for the model, also say what it costs.
    """
    if out.is_file():
        raise HparamError(f"{out} is a file. Give {option('out')} a folder to hold the versions.")

    _warn_of_single_rows(bundle.card)
    with atomic.folder_if_used(out), atomic.scratch_beside(out / "version") as draft:
        served = write_checked(bundle, kind, draft)
        if name:
            log.info(f"Exporting {name}. {_costs(bundle, served, kind, draft)}")
        write_card(bundle.card, kind, draft)
        history, scores = bundle.folders[0].history, bundle.card.scores.values()
        if bundle.card.generation and history.is_file() and not any(map(is_of_few_rows, scores)):
            shutil.copy(history, draft)

        while True:
            newest = max((int(each.name) for each in versions_in(out)), default=0)
            version = out / str(newest + 1)
            try:
                atomic.commit(draft, version)
                return version
            except OSError:
                if not version.exists():  # Otherwise another export has just taken the number.
                    raise


def require_same_requests(signature: Signature, out: Path) -> None:
    """Refuse a model that the clients of the newest version in `out` could not use."""
    newest = newest_version(out)
    if newest is None:
        return

    before, now = _contract(Signature.load(newest / SIGNATURE)), _contract(signature)
    if changed := [name for name in before | now if before.get(name) != now.get(name)]:
        raise HparamError(
            f"This model differs from {newest} in {listing(changed, 4)}, so a server of {out} "
            f"would fail that model's clients. Choose another {option('out')}, or publish it with "
            f"{option('force', True)}."
        )


def _warn_of_single_rows(card: Card) -> None:
    """Warn of a model that knows rarer values than its settings allow. It cannot unlearn them."""
    if card.min_rows < card.settings.least_category_rows:
        log.warning(
            "This model was begun without the limit of least_category_rows, so its exports can "
            "reveal single rows: their categories, their extreme values, and with target encoding "
            "their targets. To publish one that does not, start a new search."
        )


def _contract(signature: Signature) -> dict[str, object]:
    """Describe what a client relies on. The known categories and the thresholds may change."""
    inputs = {f"the input {x.name!r}": (x.dtype, x.shape, x.reading) for x in signature.inputs}
    outputs = {f"the output {x.name!r}": (x.shape, x.classes) for x in signature.outputs}
    return {**inputs, **outputs}


def _costs(bundle: Bundle, served: ServedModel, kind: Format, folder: Path) -> str:
    """Describe the size of the model that a folder holds, and its time for one row."""
    card, row = bundle.card, {name: values[:1] for name, values in bundle.probe.items()}
    n_weights = sum(member.n_parameters for member in card.members)
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != SIGNATURE]
    n_bytes = sum(path.stat().st_size for path in files)
    microseconds = figure(1000 * served.latency_ms(row, card.data_schema), 3)
    return (
        f"As {kind.title}, its {n_weights:,} weights take {n_bytes:,} bytes of files, and one row "
        f"takes {microseconds} µs."
    )


def write_checked(bundle: Bundle, kind: Format, folder: Path) -> ServedModel:
    """Write the model and its signature into a new folder. Return it, loaded and compared."""
    for source in bundle.folders:
        if not (source.model / SIGNATURE).is_file():
            raise HparamError(
                f"The model at {source.model} is missing. Restore it, or choose another "
                f"{option('trial')}."
            )

    formats.require_writable(kind)
    tensorflow_setup.import_tensorflow()  # Every format is written from a TensorFlow model.
    module = formats.module_of(kind)
    try:
        with atomic.writing_to(folder.parent), tensorflow_setup.on_cpu():
            folder.mkdir()
            module.write(bundle, folder / kind.file)
            bundle.card.signature.save(folder / SIGNATURE)
        served = ServedModel(folder)
        _compare(bundle, served)
    except OSError:
        raise
    except Exception as error:  # Converters and runtimes have errors of their own.
        cause = error.__cause__ if isinstance(error, HparamError) else error
        if cause is None:  # The message is ours, and has its own cure.
            raise
        cure = f"Choose another {option('format')}"
        if kind.name == DEFAULT_FORMAT:  # It is only copied, so the trial's own files are damaged.
            cure = f"Restore {listing(x.model for x in bundle.folders)}, or choose another trial"
        raise HparamError(
            f"This model cannot be exported as {kind.title}: {formats.gist(cause)}. "
            f"Nothing was published. {cure}."
        ) from error
    return served


def _compare(bundle: Bundle, served: ServedModel) -> None:
    """Raise ValueError unless the export matches the trained model, on a batch and on one row."""
    schema = bundle.card.data_schema
    of_batch = served.predict_stored(bundle.probe, schema)
    of_row = served.predict_stored({name: x[:1] for name, x in bundle.probe.items()}, schema)
    trained = bundle.trained_outputs()

    for name, head in schema.heads.items():
        expected = trained[name]
        unit = np.abs(expected).max() if head.rules.has_units else 1
        if expected.dtype == np.float64:  # A large offset must not hide a difference.
            unit = np.ptp(expected) + max(bundle.card.statistics.heads[name].spread)

        for found, wanted in ((of_batch[name], expected), (of_row[name], expected[:1])):
            if found.shape != wanted.shape:
                raise ValueError(f"its output {name!r} has the wrong shape, {found.shape}")
            miss = np.abs(found - wanted).max()
            if not miss <= _TOLERANCE * unit:  # NaN fails too.
                raise ValueError(f"its {name!r} differs from the trained model's by {miss:.2g}")
