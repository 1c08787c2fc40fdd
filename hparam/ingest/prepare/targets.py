"""The rules for heads that tables and arrays share: the order of classes, and the settings."""

from collections.abc import Mapping

from hparam.base.errors import HparamError, option, setting, suggestion
from hparam.data.manifest import Manifest
from hparam.schema.kinds import KINDS
from hparam.settings.sources import PrepareSettings

_RARER_SHARE = 0.45
"""Below a half, so that classes of about one size keep their order from one sample to the next."""


def with_rarer_last(counts: Mapping[str, int]) -> list[str]:
    """Return classes of text in their given order, but of two with the rarer last, as positive."""
    labels = list(counts)
    is_pair = len(labels) == 2 and {label.lower() for label in labels} != {"false", "true"}
    is_first_rarer = is_pair and counts[labels[0]] < _RARER_SHARE * sum(counts.values())
    return labels[::-1] if is_first_rarer else labels


def with_positive_last(name: str, labels: list[str], settings: PrepareSettings) -> list[str]:
    positive = settings.positive.get(name)
    if positive is None:
        return labels
    if str(positive) not in labels or len(labels) != 2:
        cure = suggestion(str(positive), labels) if len(labels) == 2 else "Remove it."
        raise HparamError(
            f"prepare.positive.{name} is {positive!r}, which is not one of two classes. {cure}"
        )
    return sorted(labels, key=lambda label: label == str(positive))


def with_head_settings(manifest: Manifest, settings: PrepareSettings) -> Manifest:
    """Give the heads their transforms and class weights. Refuse those that fit no head."""
    heads = dict(manifest.heads)
    for name, transform in settings.transforms.items():
        if name not in heads or not KINDS[heads[name].kind].has_units:
            raise HparamError(
                f"prepare.transforms names {name!r}, which is not a regression target. Remove it, "
                f"or name it with {option('target')} and add "
                f"{setting(f'prepare.kinds.{name}', 'regression')}."
            )
        heads[name] = heads[name].model_copy(update={"transform": transform})

    labelled = [name for name, head in heads.items() if KINDS[head.kind].has_labels]
    if settings.class_weights and not labelled:
        raise HparamError("prepare.class_weights is set, but no target has classes. Leave it out.")
    for name in labelled:
        heads[name] = heads[name].model_copy(update={"class_weights": settings.class_weights})
    return manifest.model_copy(update={"heads": heads})
