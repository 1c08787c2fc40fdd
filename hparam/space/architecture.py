"""The parts that the built-in model has, for some data and some parameters."""

from dataclasses import dataclass
from functools import cached_property

from hparam.schema.schema import Schema
from hparam.schema.statistics import Statistics
from hparam.space.bodies import BODIES, USUAL_TRUNK, BodySpec
from hparam.space.dimensions import Point
from hparam.space.parameters import Params

DECIDING = ("body", "embedding", "category_encoding")
"""The parameters whose values decide which others have an effect."""

_JOINING_WIDENING = 4


@dataclass(frozen=True)
class Architecture:
    """Each input passes through its body. The trunk joins the results, and the heads read that."""

    schema: Schema
    statistics: Statistics
    params: Params

    @cached_property
    def bodies(self) -> dict[str, BodySpec]:
        """By input: the body that the parameters name if it may have that, or else its first."""
        chosen = {}
        for name, keys in self.statistics.bodies.items():
            specs = [BODIES[key] for key in keys]
            chosen[name] = next((x for x in specs if x.name == self.params.body), specs[0])
        return chosen

    @cached_property
    def trunk(self) -> BodySpec | None:
        """None if the heads read the one body directly, because that has no hidden layers."""
        first, *others = self.bodies.values()
        is_alone = not self.has_codes and all(other is first for other in others)
        if is_alone and "depth" not in first.parameters:
            return None
        return next((x for x in self.bodies.values() if x.is_trunk), BODIES[USUAL_TRUNK])

    @cached_property
    def trunk_params(self) -> Params:
        """The trunk's sizes. After other bodies, one wider layer is enough to join them."""
        if self.statistics.kind != "grid":
            return self.params
        depth = self.params.depth if all(x.is_trunk for x in self.bodies.values()) else 1
        joining = {"depth": depth, "width": _JOINING_WIDENING * self.params.width, "members": 1}
        return self.params.model_copy(update=joining)

    @cached_property
    def binned(self) -> Statistics:
        """The statistics, with only as many bins as the parameters allow."""
        return self.statistics.coarsened(self.params.bins)

    @property
    def has_codes(self) -> bool:
        """Whether any input holds categories or sparse ids."""
        return not all(self.schema.arrays[name].is_dense for name in self.schema.inputs)

    @property
    def mixes_items(self) -> bool:
        return any(body.mixes_items for body in self.bodies.values())

    @property
    def counts_targets(self) -> bool:
        """Whether the columns with many categories get a target encoding."""
        return self.params.category_encoding == "target" and self.has_effect("category_encoding")

    def embedded_categories(self, name: str) -> dict[int, list[str]]:
        """Return an input's columns of categories that get an embedding, by their places."""
        columns = dict(enumerate(self.schema.arrays[name].categories or []))
        if self.counts_targets and name in self.statistics.crosses:
            for place in self.statistics.crosses[name].replaced_columns:
                del columns[place]
        return columns

    def has_effect(self, name: str) -> bool:
        """Return whether a parameter changes this model or its training. A custom one may.

        Only the parameters in `DECIDING` decide that.
        """
        match name:
            case "body":
                return self.params.body in (None, *(body.name for body in self.bodies.values()))
            case "depth":
                return any("depth" in body.parameters for body in self.bodies.values())
            case "width" | "activation":
                return self._is_read(name) or bool(self.schema.known)
            case "dropout" | "mixing":
                return self._is_read(name)
            case "members":
                return self._is_read(name) and self.statistics.kind != "grid"
            case "embedding":
                has_columns = any(each.knots for each in self.statistics.inputs.values())
                return self._is_read(name) and has_columns
            case "bins":
                return self._embedding == "piecewise"
            case "frequency":
                return self._embedding in ("fourier", "periodic")
            case "embedding_size":
                return self._is_read(name) and (
                    self._embedding != "none" or self._embeds_categories
                )
            case "category_dropout":
                return self._is_read(name) and self._embeds_categories
            case "category_encoding":
                is_possible = self.statistics.kind == "flat" and bool(self.statistics.crosses)
                return self._is_read(name) and is_possible
            case "shift" | "scaling" | "noise":
                return bool(self.statistics.signals)
            case "label_smoothing":
                return any(head.rules.has_labels for head in self.schema.heads.values())
        return True

    def _is_read(self, name: str) -> bool:
        parts = [*self.bodies.values(), self.trunk]
        return any(name in part.parameters for part in parts if part)

    @property
    def _embedding(self) -> str:
        return self.params.embedding if self.has_effect("embedding") else "none"

    @property
    def _embeds_categories(self) -> bool:
        return any(map(self.embedded_categories, self.schema.inputs))


@dataclass(frozen=True, kw_only=True)
class Family:
    """All the models that one run may train."""

    schema: Schema
    statistics: Statistics
    is_built_in: bool = True
    """Whether they are hparam's own. The user's function may read any parameter."""

    def at(self, point: Point) -> Architecture:
        return Architecture(self.schema, self.statistics, Params.at(point))

    def has_effect(self, name: str, point: Point) -> bool:
        return not self.is_built_in or self.at(point).has_effect(name)

    def in_effect(self, point: Point) -> Point:
        """Return a point without the parameters that have no effect on its model."""
        return {name: value for name, value in point.items() if self.has_effect(name, point)}
