"""The steps of `prepare` and `export`, which the command line and the public functions share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hparam.base.errors import HparamError, option
from hparam.base.export_formats import DEFAULT_FORMAT
from hparam.exporting import formats
from hparam.exporting.bundles import ensemble_bundle, trial_bundle
from hparam.exporting.publishing import publish, require_same_requests
from hparam.profiling.description import Description
from hparam.review.study import Study, stored_study
from hparam.settings.overrides import Overrides

if TYPE_CHECKING:
    from hparam.ingest.sources import Source


def prepare(
    sources: Sequence["Source"],
    held_out: dict[str, "Source"],
    out: Path,
    targets: list[str],
    overrides: Overrides,
    *,
    drop: list[str],
    force: bool,
    append: bool,
) -> Description | None:
    """Write a data set and describe it. An append checks only its own rows, and returns None."""
    from hparam.ingest.prepare import dataset

    if append and force:
        raise HparamError(
            f"{option('append', True)} adds to a data set, and {option('force', True)} replaces "
            "it. Give only one."
        )
    given = dataset.Sources(sources, held_out)
    settings = overrides.applied()
    if append:
        dataset.append(given, out, settings)
        return None

    settings = settings.model_copy(update={"prepare": settings.prepare.dropping(drop)})
    return dataset.prepare(given, out, targets, settings, force=force)


def export(
    study: Study | Path | None,
    out: Path | None,
    *,
    trial: int | None,
    ensemble: bool,
    format: str,
    threshold: float | None,
    force: bool,
) -> Path:
    """Publish a trial or the ensemble as the next version in `out`, and return that version."""
    if ensemble and trial is not None:
        raise HparamError(
            f"{option('trial', trial)} and {option('ensemble', True)} each choose what to export. "
            "Give only one."
        )
    kind = formats.named(format)
    stored = stored_study(study)

    # TensorFlow Serving cannot load a version of another format, so each format has a folder.
    name = stored.name if format == DEFAULT_FORMAT else f"{stored.name}-{format}"
    out = out or Path("exports", name)
    if ensemble:
        bundle = ensemble_bundle(stored, threshold)
    else:
        bundle = trial_bundle(stored, trial, threshold)
    if not force:
        require_same_requests(bundle.card.signature, out)
    return publish(bundle, kind, out)
