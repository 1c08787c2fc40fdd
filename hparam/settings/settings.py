"""Everything that a study file can set.

A setting's docstring is its entry in docs/reference/settings.md, which `make docs` writes.
"""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from hparam.base.durations import Seconds
from hparam.base.errors import suggestion
from hparam.base.export_formats import DEFAULT_FORMAT, FORMATS
from hparam.base.records import Count, Fraction, Record, Seed
from hparam.settings.functions import CodeSettings
from hparam.settings.sources import PrepareSettings, ReadSettings
from hparam.space.bodies import BODY_NAMES
from hparam.space.dimensions import Choice, Point, count_values, describe, nearest
from hparam.space.parameters import PARAMETERS
from hparam.space.settings import SpaceSettings

Precision = Literal["float32", "bfloat16"]
Symmetry = Literal["left_right", "up_down", "transpose", "rotate_90", "rotate_180"]

DEFAULT_TRIALS = 50
_MAX_GRID_POINTS = 10**6
_MAX_LOGICAL_DEVICES = 256
_MAX_FOLDS = 32


def _clamp(number: float) -> float:
    """Limit a huge or tiny number, so that int64 and float32 can hold it."""
    return min(max(number, 1e-30), type(number)(2**62)) if number else number


class _Table(Record):
    @field_validator("*")
    @classmethod
    def _clamp_sizes(cls, value: Any, info: ValidationInfo) -> Any:
        is_size = type(value) in (int, float) and info.field_name != "seed"
        return _clamp(value) if is_size else value


class ScheduleSettings(_Table):
    batch_size: Count | None = None
    """The first batch size. Default: the power of two nearest to 4.5 n^0.3 for n training rows, or
    to 3 n^0.3 with a grid or windows."""
    max_batch_size: Count | None = None
    """The batch grows up to this size. Default: 8 times the first, or less for very few or very
    wide rows."""
    growth: Literal["plateau", "epoch", "none"] = "plateau"
    """When the batch size doubles. With `plateau`, it also does so as a run's course goes by."""
    detector: Literal["patience", "slope"] = "patience"
    """Whether plateaus are found in the validation objective, or in the training loss's slope."""
    patience: Count | None = None
    """Evaluations without a gain that make a plateau. Default: 2 to 12, for about 200 steps."""
    min_gain: Fraction | None = None
    """The smallest gain that counts, as a share of the remaining error: of each head's, or of 1
    minus a score such as `r2` or `auc`. Default: 0.001, or 0.01 with a grid or windows."""
    slope_window: Count = 5
    """The slope test looks at the steps of this many evaluations."""
    cut_factor: float = Field(default=0.3, gt=0, lt=1)
    """A cut multiplies the learning rate by this."""
    max_cuts: int = Field(default=3, ge=0)
    """The plateau after this many cuts ends the trial."""
    warmup_epochs: float = Field(default=0, ge=0)
    """Epochs before a plateau or its screening may stop a trial."""
    max_epochs: float | None = Field(default=None, gt=0)
    """Epochs after which a trial ends. It is then also the unit of
    `space.length`. Default: a trial ends at its length, or without one after 200 epochs."""
    rows_per_evaluation: Count | None = None
    """Training rows between evaluations. Default: one epoch, or a few with folds, and at most
    500,000 rows. A trial's are then spaced further apart as it goes on."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_size and self.max_batch_size and self.batch_size > self.max_batch_size:
            raise ValueError("batch_size is above max_batch_size. Lower it, or raise the other.")
        return self


class OptimizerSettings(_Table):
    method: Literal["auto", "adamw", "muon"] = "auto"
    """Muon updates weight matrices of at least 16 by 16, and leaves the rest to AdamW. `auto`
    leaves the choice to `space.optimizer`, and is AdamW for your own model."""
    clip_norm: float = Field(default=1.0, gt=0)
    """Gradients are scaled down so that their global norm is at most this."""
    average_decay: Fraction = 0.997
    """Per-step decay of the weight average that is evaluated and exported. 0 switches it off."""
    precision: Literal["auto", Precision] = "auto"
    """Of large matrix products and a mixer's tokens in training. `auto` is bfloat16 if the CPU
    or GPU that trains has it. A GPU then also takes TF32 for other products. A study records that
    choice. Evaluations and exports are always float32."""
    compiler: Literal["auto", "graph", "xla"] = "auto"
    """`auto` switches to XLA once a trial has kept one batch size for long enough to repay the
    compilation. It never does for convolutions and wide layers, where XLA is slower. `xla` is
    refused with folds, sparse rows, or one model on several devices."""


class GpuSettings(_Table):
    trials_per_device: Count = Field(default=1, le=1024)
    """Trials that share a GPU, up to 1,024."""
    memory_fraction: float | None = Field(default=None, gt=0, le=1)
    """The share of a GPU's memory that each trial takes. Default: as needed."""


class TrainSettings(_Table):
    epochs: float | None = Field(default=None, gt=0)
    """The total length, in epochs of the data's size at the start. Default: until it converges."""
    include_test: bool = False
    """Whether a refit learns the test rows too, such as a series' newest steps. It then has no test
    score."""
    rate_multiplier: float = Field(default=1.0, gt=0)
    """Multiplies the learning rate."""
    follow: bool = False
    """Whether to take in new data between evaluations."""
    rows_per_new_row: float = Field(default=8.0, gt=0)
    """When following, each new row earns this much credit, and each row trained on spends 1."""
    max_credit: Count | None = None
    """The most credit that can be saved up. Default: what all the present rows would earn."""
    rows_per_export: Count | None = None
    """Training rows between generations. Default: a tenth of `epochs`; when following, one
    evaluation's; with no `epochs`, about 5 million."""
    format: Literal[*FORMATS] = DEFAULT_FORMAT  # type: ignore[valid-type]
    """The format of each generation."""
    weights: Literal["averaged", "raw", "both"] = "averaged"
    """Which weights are published."""
    cooldown_share: Fraction = 0.0
    """The last share of the rows before each generation, which is trained at a lower rate."""
    cooldown_factor: float = Field(default=0.1, gt=0, le=1)
    """The cooldown multiplies the learning rate by this."""
    only_if_better: bool = False
    """Whether a generation must beat the last one that was published, on validation. The first
    must then beat the weights of `--from`."""
    keep_recent: Count = 3
    """How many of the latest checkpoints to keep."""
    keep_long_term: int = Field(default=5, ge=0)
    """How many older checkpoints to keep, spread over the whole run."""
    keep_generations: Count | None = None
    """How many of the latest generations to keep. Default: all."""


class ExportSettings(_Table):
    prefix: str = "model"
    """Replaces `model` in the names of a C export's files, structs and function."""

    @field_validator("prefix")
    @classmethod
    def _require_identifier(cls, given: str) -> str:
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", given, re.ASCII) or given.lower() == "example":
            raise ValueError(
                f"{given!r} cannot name the C files. Give up to 64 letters, digits and "
                "underscores that start with a letter, other than example."
            )
        return given


class Settings(_Table):
    trials: Count | None = None
    """Trials in the whole study: complete, pruned and failed. Default: 50, or no limit if only
    `time` is set."""
    stop_after_stale_trials: Count | None = None
    """No more trials start once this many in a row have screened no better. Default: off."""
    folds: Literal["auto"] | int = "auto"
    """Each trial trains this many models, up to 32, on the training and validation rows together.
    1 keeps the validation split. `auto` takes folds on small data that was split at random."""
    time: Seconds | None = None
    """The limit for one run: seconds, or text like `"1h30m"`. Running trials lower their rate as
    it nears, and end with their best model so far."""
    workers: Count | None = Field(default=None, le=100_000)
    """Trials at a time, up to 100,000. Default: one per core, within a container's limits, with
    1 GiB for each."""
    devices: str = "auto"
    """`"auto"` is the CPU for a small model, and otherwise the GPUs, if they work. Or `"cpu"`,
    GPUs by number (`"0,1"`), or `"cpu:N"` for up to 256 logical devices."""
    seed: Seed = 0
    """With one worker and no limit on time or latency, a seed gives the same study, unless the
    data is too large for the free memory, which then decides the order of the rows."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """A grid has up to a million points."""
    prune: bool = True
    """Whether trials are screened, and have a length. If not, each trains until it converges."""
    objective: str | None = None
    """Any metric: `"auc"`, or `"HEAD.auc"` where several heads report it. For two classes, `f1`,
    `balanced_accuracy` and `mcc` also choose the threshold. Default: the error."""
    head_weights: dict[str, Annotated[float, Field(ge=0), AfterValidator(_clamp)]] = Field(
        default_factory=dict
    )
    """A table of weights by head. 0 switches a head off. Default: the manifest's."""
    validate_on_larger: bool = False
    """Whether to swap the training and validation splits if training is the larger."""
    least_category_rows: Count = 5
    """A category, or a pair of them, with fewer training rows is treated as unknown, so that no
    export reveals those rows. 1 is more accurate where most categories are rare."""
    body: str | dict[str, str] = "auto"
    """[The body](models.md#bodies) for the inputs with most axes, or a table of bodies by
    input. With `auto`, the shape of an input's rows decides, or leaves the search a choice."""
    symmetries: list[Symmetry] = Field(default_factory=list)
    """The moves that leave a board or a field as valid as before: `left_right`, `up_down`,
    `transpose`, `rotate_90` and `rotate_180`. Each training row gets a random combination."""
    symmetric_arrays: list[str] | None = None
    """The arrays that `symmetries` move. Default: those with a value or a class for each cell."""
    space: SpaceSettings = SpaceSettings()
    enqueue: list[Point] = Field(default_factory=list)
    """Trials to run right after trial 0, like `[{ depth = 4, width = 64 }]`. Parameters that they
    leave out are trial 0's."""
    max_parameters: Count | None = None
    """A search trains no model with more trainable weights, and a student has no more."""
    max_latency_ms: float | None = Field(default=None, gt=0)
    """A search trains no model that takes more CPU time for one request, nor does a student."""
    latency_format: Literal[*FORMATS] = DEFAULT_FORMAT  # type: ignore[valid-type]
    """The format in which latency is measured and limited."""
    latency_batch_size: Count = Field(default=1, le=100_000)
    """The rows in a request that is timed, up to 100,000."""
    checkpoint_interval: Seconds = 20.0
    """Seconds of training between two checkpoints, which is the most that a kill can cost."""
    hang_timeout: Seconds = 600.0
    """A worker that shows no progress for this many seconds is ended. Raise it if one block of
    rows, or one call of your code, takes longer."""
    tensorboard: bool = False
    """Whether to write each trial's evaluations as TensorBoard scalars too."""
    code: CodeSettings = CodeSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    gpu: GpuSettings = GpuSettings()
    train: TrainSettings = TrainSettings()
    export: ExportSettings = ExportSettings()
    read: ReadSettings = ReadSettings()
    prepare: PrepareSettings = PrepareSettings()

    @field_validator("devices", mode="before")
    @classmethod
    def _read_devices(cls, given: object) -> str:
        devices = given if isinstance(given, list | tuple) else [given]
        text = ",".join(map(str, devices)).replace(" ", "")
        if not re.fullmatch(r"auto|cpu(:[1-9]\d*)?|\d+(,\d+)*", text):
            raise ValueError(f"{given!r} names no devices. Give auto, cpu, or GPUs like 0,1.")
        if float(text.partition(":")[2] or 1) > _MAX_LOGICAL_DEVICES:
            raise ValueError(f"{given!r} is too many. Give up to cpu:{_MAX_LOGICAL_DEVICES}.")
        return text

    @field_validator("folds", mode="before")
    @classmethod
    def _require_countable_folds(cls, given: object) -> object:
        if given != "auto" and not (type(given) is int and 1 <= given <= _MAX_FOLDS):
            raise ValueError(f"{given!r} is not allowed. Give auto, or 1 to {_MAX_FOLDS}.")
        return given

    @field_validator("body", mode="before")
    @classmethod
    def _require_known_bodies(cls, given: object) -> object:
        bodies = given.values() if isinstance(given, dict) else [given]
        known = ("auto", *BODY_NAMES)
        for body in bodies:
            if body not in known:
                raise ValueError(f"{body!r} is not a body. {suggestion(str(body), known)}")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.space.custom and not self.code.names:
            raise ValueError("nothing reads space.custom. Name a function under [code].")
        if self.sampler == "grid" and self.enqueue:
            raise ValueError("a grid takes no enqueue. Add those values to its space instead.")
        if self.sampler == "grid" and self._count_grid_points() > _MAX_GRID_POINTS:
            raise ValueError(
                f"the grid has {self._count_grid_points():,} points, and the most is "
                f"{_MAX_GRID_POINTS:,}. Give the space fewer values, or choose another sampler."
            )
        for point in self.enqueue:
            for name, value in point.items():
                self._require_in_space(name, value)
        return self

    def _require_in_space(self, name: str, value: Choice) -> None:
        given = self.space.given()
        if name not in PARAMETERS | given:
            cure = suggestion(name, PARAMETERS | given)
            raise ValueError(f"enqueue sets {name!r}, which is not a parameter. {cure}")
        if name in given and nearest(given[name], value) != value:
            raise ValueError(
                f"enqueue sets {name} to {value!r}, but the space has {describe(given[name])}. "
                "Change one of them."
            )

    @field_validator("enqueue", mode="after")
    @classmethod
    def _type_listed_values(cls, points: list[Point]) -> list[Point]:
        return [
            {
                name: PARAMETERS[name].typed(x) if name in PARAMETERS else x
                for name, x in point.items()
            }
            for point in points
        ]

    def excesses(self, n_parameters: int, latency_ms: float) -> dict[str, float]:
        """Return the share by which a model is over each serving limit: 0 or less if within it."""
        return {
            "max_parameters": n_parameters / (self.max_parameters or math.inf) - 1,
            "max_latency_ms": latency_ms / (self.max_latency_ms or math.inf) - 1,
        }

    @property
    def sets_training_length(self) -> bool:
        """Whether the user, and not the schedule, decides when a long training ends."""
        return bool(self.train.epochs or self.time or self.train.follow)

    @property
    def has_budget(self) -> bool:
        """Whether the strategy limits a trial's length. If not, it trains until it converges."""
        return self.prune and self.sampler != "grid"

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
