"""Everything that a study file can set."""

import math
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from hparam.base.durations import Seconds
from hparam.base.errors import suggestion
from hparam.base.records import Count, Fraction, Record, Seed
from hparam.schema.layout import BodyChoice
from hparam.settings.dimensions import Choice, count_values, describe, nearest
from hparam.settings.functions import CodeSettings
from hparam.settings.sources import PrepareSettings, ReadSettings
from hparam.settings.space import DEFAULT_SPACE, Point, SpaceSettings, typed

DEFAULT_TRIALS = 50
_MOST_GRID_POINTS = 10**6
_MOST_LOGICAL_DEVICES = 256


def _computable(number: float) -> float:
    """Bring a number that is as good as infinite, or as 0, within reach of int64 and float32."""
    return min(max(number, 1e-30), type(number)(2**62)) if number else number


class _Table(Record):
    @field_validator("*")
    @classmethod
    def _keep_computable(cls, value: Any, info: ValidationInfo) -> Any:
        is_size = type(value) in (int, float) and info.field_name != "seed"
        return _computable(value) if is_size else value


class ScheduleSettings(_Table):
    batch_size: Count | None = None
    """The first batch size. By default it follows the size of the data."""
    max_batch_size: Count | None = None
    """Where growth ends. By default it follows the size of the data."""
    growth: Literal["plateau", "epoch", "none"] = "plateau"
    """When the batch doubles."""
    detector: Literal["patience", "slope"] = "patience"
    """Whether plateaus are read from the validation objective or from the training losses."""
    patience: Count | None = None
    """Evaluations without a gain that make a plateau. By default, more for smaller data."""
    min_gain: Fraction | None = None
    """The smallest gain that counts, as a fraction of the error. By default, more for dear rows."""
    slope_window: Count = 5
    """How many evaluations' worth of steps the slope test must find flat."""
    cut_factor: float = Field(default=0.3, gt=0, lt=1)
    """What a cut multiplies the learning rate by."""
    max_cuts: int = Field(default=3, ge=0)
    """The plateau after this many cuts ends the trial."""
    warmup_epochs: float = Field(default=0, ge=0)
    """Passes before a plateau or the pruner may stop a trial."""
    max_epochs: float = Field(default=200, gt=0)
    """Passes after which a trial ends, at its next evaluation."""
    rows_per_evaluation: Count | None = None
    """Training rows between evaluations. By default one pass, or less of a huge set."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_size and self.max_batch_size and self.batch_size > self.max_batch_size:
            raise ValueError("batch_size is above max_batch_size. Lower it, or raise the other.")
        return self


class OptimizerSettings(_Table):
    method: Literal["auto", "adamw", "muon"] = "auto"
    """How weight matrices step. `auto` is Muon with a built-in token mixer, and otherwise AdamW."""
    clip_norm: float = Field(default=1.0, gt=0)
    """Gradients whose joint norm is larger are scaled down to it."""
    average_decay: Fraction = 0.99
    """Per-step decay of the weight average that is evaluated and exported. 0 switches it off."""
    compiler: Literal["auto", "graph", "xla"] = "auto"
    """`auto` has XLA compile the step once that is estimated to pay."""


class GpuSettings(_Table):
    trials_per_device: Count = Field(default=1, le=1024)
    memory_fraction: float | None = Field(default=None, gt=0, le=1)
    """Of a GPU's memory, for each trial. By default a trial takes what it needs as it goes."""


class TrainSettings(_Table):
    """For `hparam train` alone."""

    epochs: float | None = Field(default=None, gt=0)
    """The length in all, in passes over as many rows as the data had at first."""
    rate_multiplier: float = Field(default=1.0, gt=0)
    follow: bool = False
    rows_per_new_row: float = Field(default=8.0, gt=0)
    """When following, each new row earns this much credit, and each row trained spends 1."""
    max_credit: Count | None = None
    """By default, what all the present rows would earn."""
    rows_per_export: Count | None = None
    format: Literal["savedmodel", "keras", "onnx", "litert"] = "savedmodel"
    weights: Literal["averaged", "raw", "both"] = "averaged"
    cooldown_share: Fraction = 0.0
    """The last share of the rows before each export, which is trained at a lower rate."""
    cooldown_factor: float = Field(default=0.1, gt=0, le=1)
    only_if_better: bool = False
    """Whether a generation must beat the last one that was published, on validation."""
    keep_recent: Count = 3
    keep_long_term: int = Field(default=5, ge=0)
    """Checkpoints besides the recent ones, spread over the whole run."""
    keep_generations: Count | None = None


class Settings(_Table):
    trials: Count | None = None
    """Trials in the whole study: 50 by default, or no limit when only `time` is set."""
    time: Seconds | None = None
    """How long one run of the search may take."""
    workers: Count | None = Field(default=None, le=100_000)
    """Trials that train at once. By default one per core, as far as memory allows."""
    devices: str = "auto"
    """`auto`, `cpu`, GPUs by number, or `cpu:N` for N logical devices."""
    seed: Seed = 0
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    prune: bool = True
    """Whether trials that lag behind the others are stopped early."""
    objective: str | None = None
    """A metric to optimise in place of the error: `auc`, or `HEAD.auc` among several heads."""
    head_weights: dict[str, Annotated[float, Field(ge=0), AfterValidator(_computable)]] = Field(
        default_factory=dict
    )
    """Overrides the weights in the manifest. 0 switches a head off."""
    validate_on_larger: bool = False
    """Whether training and validation swap their rows if training has more."""
    body: BodyChoice | dict[str, BodyChoice] = "auto"
    """One body, or a body by input. By default, the shape of an input's rows decides."""
    enqueue: list[Point] = Field(default_factory=list)
    """Trials to run straight after the default one, which supplies what they leave out."""
    max_parameters: Count | None = None
    """No model with more trainable weights is trained."""
    max_latency_ms: float | None = Field(default=None, gt=0)
    """No model whose SavedModel takes longer, on one thread, is trained."""
    latency_batch_size: Count = Field(default=1, le=100_000)
    """The rows in the request whose latency is measured."""
    checkpoint_interval: Seconds = 20.0
    """The training between two checkpoints, which is what a kill can cost."""
    hang_timeout: Seconds = 600.0
    """A worker that shows no progress for this long is taken to hang, and is ended."""
    tensorboard: bool = False
    """Whether each trial's evaluations are written as TensorBoard scalars too."""
    code: CodeSettings = CodeSettings()
    space: SpaceSettings = SpaceSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    gpu: GpuSettings = GpuSettings()
    train: TrainSettings = TrainSettings()
    read: ReadSettings = ReadSettings()
    prepare: PrepareSettings = PrepareSettings()

    @field_validator("devices", mode="before")
    @classmethod
    def _read_devices(cls, given: object) -> str:
        text = ",".join(map(str, given if isinstance(given, list | tuple) else [given])).replace(
            " ", ""
        )
        if not re.fullmatch(r"auto|cpu(:[1-9]\d*)?|\d+(,\d+)*", text):
            raise ValueError(f"{given!r} names no devices. Give auto, cpu, or GPUs like 0,1.")
        if float(text.partition(":")[2] or 1) > _MOST_LOGICAL_DEVICES:
            raise ValueError(f"{given!r} is too many. Give up to cpu:{_MOST_LOGICAL_DEVICES}.")
        return text

    @field_validator("body", mode="before")
    @classmethod
    def _require_known_bodies(cls, given: object) -> object:
        for body in given.values() if isinstance(given, dict) else [given]:
            if body not in get_args(BodyChoice):
                raise ValueError(
                    f"{body!r} is no body. {suggestion(str(body), get_args(BodyChoice))}"
                )
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.space.custom and not self.code.names:
            raise ValueError("nothing reads space.custom. Name a function under [code].")
        if self.sampler == "grid" and self.enqueue:
            raise ValueError("a grid takes no enqueue. Add those values to its space instead.")
        if self.sampler == "grid" and self._count_grid_points() > _MOST_GRID_POINTS:
            raise ValueError(
                f"the grid has {self._count_grid_points():,} points, and the most is "
                f"{_MOST_GRID_POINTS:,}. Give the space fewer values, or choose another sampler."
            )
        for point in self.enqueue:
            for name, value in point.items():
                self._require_in_space(name, value)
        return self

    def _require_in_space(self, name: str, value: Choice) -> None:
        given = self.space.given()
        if name not in DEFAULT_SPACE | given:
            cure = suggestion(name, DEFAULT_SPACE | given)
            raise ValueError(f"enqueue sets {name!r}, which is no parameter. {cure}")
        if name in given and nearest(given[name], value) != value:
            raise ValueError(
                f"enqueue sets {name} to {value!r}, but the space has {describe(given[name])}. "
                "Change one of them."
            )

    @field_validator("enqueue", mode="after")
    @classmethod
    def _type_listed_values(cls, points: list[Point]) -> list[Point]:
        return [
            {name: typed(name, x) if name in DEFAULT_SPACE else x for name, x in point.items()}
            for point in points
        ]

    def excesses(self, n_parameters: int, latency_ms: float) -> dict[str, float]:
        """By serving limit, the share by which a model is over it: 0 or less if it is within."""
        return {
            "max_parameters": n_parameters / (self.max_parameters or math.inf) - 1,
            "max_latency_ms": latency_ms / (self.max_latency_ms or math.inf) - 1,
        }

    @property
    def sets_training_length(self) -> bool:
        """Whether something other than its schedule is to end a long training."""
        return bool(self.train.epochs or self.time or self.train.follow)

    def _count_grid_points(self) -> int:
        return math.prod(count_values(*each) for each in self.space.given().items())

    @property
    def n_trials(self) -> int | None:
        """How many trials the study may have, or None if only the clock ends it."""
        limit = self.trials or (None if self.time else DEFAULT_TRIALS)
        if self.sampler != "grid":
            return limit
        n_points = self._count_grid_points()
        return min(limit or n_points, n_points)
