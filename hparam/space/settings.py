"""The search space as a study file declares it, without reference to any sampler or any data."""

from typing import Any

from pydantic import Field, ValidationInfo, create_model, field_validator

from hparam.base.records import Record
from hparam.space.dimensions import Choice, Dimension, Point, Range
from hparam.space.parameters import PARAMETERS, Parameter

_FIELDS: dict[str, Any] = dict.fromkeys(PARAMETERS, (Dimension | None, None))
_BuiltInDimensions: Any = create_model("BuiltInDimensions", __base__=Record, **_FIELDS)


class SpaceSettings(_BuiltInDimensions):
    """Each parameter is a range, a list of choices or one fixed value. None follows the data."""

    custom: dict[str, Dimension] = Field(default_factory=dict)
    """A table of further parameters, which only your own functions read."""

    @field_validator(*PARAMETERS, mode="before")
    @classmethod
    def _read(cls, given: Any, info: ValidationInfo) -> Dimension | None:
        parameter = PARAMETERS[str(info.field_name)]
        if given is None:
            return None
        if isinstance(given, dict):
            return _read_range(parameter, given)
        return _distinct([parameter.typed(value) for value in _as_list(given)])

    @field_validator("custom", mode="before")
    @classmethod
    def _read_custom(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if built_in := given.keys() & PARAMETERS.keys():
            name = min(built_in)
            raise ValueError(f"{name!r} is built in. Set it as space.{name}, or rename yours.")
        return {name: _read_custom_dimension(name, each) for name, each in given.items()}

    def given(self) -> dict[str, Dimension]:
        """Return the dimensions that the user has set, the custom ones last."""
        built_in = {name: getattr(self, name) for name in PARAMETERS}
        return {name: each for name, each in built_in.items() if each is not None} | self.custom

    def fixed(self) -> Point:
        """Return the parameters that the user has given only one value."""
        listed = {name: each for name, each in self.given().items() if isinstance(each, list)}
        return {name: values[0] for name, values in listed.items() if len(values) == 1}


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _distinct(choices: list[Choice]) -> list[Choice]:
    if not choices:
        raise ValueError("the list is empty. Give at least one value.")
    return list(dict.fromkeys(choices))


def _read_range(parameter: Parameter, given: dict[str, Any]) -> Range:
    """Read a range. The default range supplies a missing end, and `log` where that is possible."""
    default = parameter.searched
    if not isinstance(default, Range):
        raise ValueError("this cannot be a range. Give one value or a list.")

    ends: dict[str, Any] = {
        end: parameter.typed(given.get(end, getattr(default, end))) for end in ("low", "high")
    }
    if default.is_whole and given.get("step") is not None:
        ends["step"] = parameter.typed(given["step"])
    log = default.log and ends["low"] > 0 and not given.get("step")
    return Range.model_validate({"log": log, **given, **ends})


def _read_custom_dimension(name: str, given: Any) -> Dimension:
    if isinstance(given, dict):
        if not all(type(given.get(end)) in (int, float) for end in ("low", "high")):
            raise ValueError(f"the range of {name!r} needs a number for both low and high.")
        return Range.model_validate(given)

    for choice in _as_list(given):
        if not isinstance(choice, Choice):
            raise ValueError(f"{name!r} has {choice!r}. Give numbers, words, or true and false.")
    return _distinct(_as_list(given))
