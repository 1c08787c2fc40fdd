"""The steps of the commands that the command line and the public functions share."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hparam.base.errors import HparamError, option
from hparam.base.export_formats import DEFAULT_FORMAT
from hparam.exporting import conversion, formats
from hparam.exporting.ensemble import choose_ensemble
from hparam.exporting.locate import FoundModel, find_model, newest_version
from hparam.exporting.publishing import publish, require_same_requests
from hparam.profiling.description import Description
from hparam.review.study import Study, stored_study
from hparam.settings.overrides import Overrides

if TYPE_CHECKING:
    from hparam.inference.comparison import Comparison
    from hparam.inference.evaluation import Evaluation
    from hparam.ingest.sources import Source

log = logging.getLogger(__name__)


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


def evaluate(
    models: Sequence[FoundModel],
    sources: Sequence["Source"],
    split: str | None,
    overrides: Overrides,
) -> "Evaluation | Comparison":
    """Score one model, or compare two."""
    from hparam.inference import comparison, evaluation

    if len(models) == 1:
        return evaluation.evaluate(models[0], sources, split, overrides)
    if len(models) != 2:
        raise HparamError(f"evaluate was given {len(models)} models. Give one, or two to compare.")
    return comparison.compare(models, sources, split, overrides)


def export(
    place: Study | Path | None,
    out: Path | None,
    overrides: Overrides,
    *,
    trial: int | Literal["best"] | None,
    ensemble: bool,
    format: str,
    threshold: float | None,
    force: bool,
    if_better: Sequence["Source"],
) -> Path | None:
    """Publish a model as the next version in `out`. Return it, or None if it is no better."""
    kind = formats.named(format)
    formats.require_writable(kind)
    model = _to_export(place, trial, ensemble, threshold)
    out = out or _default_out(model, format)
    if not force:
        require_same_requests(model.card.signature, out)

    if if_better:
        from hparam.inference.comparison import is_clearly_better

        if not is_clearly_better(model, newest_version(out), if_better, overrides):
            log.info("Nothing was published.")
            return None

    with nullcontext(model.bundle) if model.study else conversion.bundled(model, kind) as bundle:
        settings = bundle.card.settings
        settings = settings.model_copy(update={"export": overrides.applied(settings).export})
        bundle = replace(bundle, card=bundle.card.model_copy(update={"settings": settings}))
        return publish(bundle, kind, out, name=model.name)


def _to_export(
    place: Study | Path | None,
    trial: int | Literal["best"] | None,
    ensemble: bool,
    threshold: float | None,
) -> FoundModel:
    if ensemble and trial is not None:
        raise HparamError(
            f"{option('trial', trial)} and {option('ensemble', True)} each choose what to export. "
            "Give only one."
        )
    if ensemble:
        study = stored_study(place)
        model = FoundModel.of_ensemble(study, choose_ensemble(study))
    elif trial is not None:
        model = FoundModel.of_trial(stored_study(place), None if trial == "best" else trial)
    elif isinstance(place, Path) and place.exists():
        model = find_model(place)
    else:
        model = find_model(stored_study(place))

    if threshold is not None and model.study is None:
        raise HparamError(
            f"{place} is an export, which cannot be scored at another threshold. Export its study, "
            f"or leave out {option('threshold')}."
        )
    return replace(model, threshold=threshold)


def _default_out(model: FoundModel, format: str) -> Path:
    """TensorFlow Serving cannot load a version of another format, so each format has a folder."""
    folder = model.study.path.resolve() if model.study else model.folder.resolve()
    name = folder.parent.name if folder.name.isdecimal() and not model.study else folder.name
    return Path("exports", name if format == DEFAULT_FORMAT else f"{name}-{format}")
