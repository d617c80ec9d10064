"""Frozen settings that all methods share."""

import operator
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

PROTOCOL_NAMES = {
    "loso": "leave-one-subject-out",
    "kfold": "subject-wise k-fold",
    "split": "fixed split",
    "lodo": "leave-one-dataset-out",
    "none": "no training",
}


class Settings(BaseModel):
    """An immutable, hashable table of a config. Unknown keys are errors.

    It is a pydantic model: subclass it, and give each key a type and a default. As a field of a
    method, it is a table whose keys `--set` and sweeps reach by their dotted names.

    Example:
        >>> class Head(Settings):
        ...     width: int = 64
        >>> Head(width=32)
        Head(width=32)
    """

    # Deferred, since a command uses few of the tables that it imports.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ProtocolSettings(Settings):
    """How samples are divided into folds."""

    kind: Literal["auto", "loso", "kfold", "split", "lodo"] = "auto"
    """`auto` is a known dataset's own protocol; otherwise `split` if the data has one, else
    `loso`."""
    folds: int = Field(10, ge=2)
    """The number of folds under `kfold`."""
    fit_on: Literal["train", "all"] = "train"
    """`all` learns and selects features on the test samples too, which is not leak-free."""
    adapt: Literal["none", "person"] = "none"
    """With `person`, features are centred on each person's own samples, whose labels play no part.
    A test person's prediction then depends on their other samples, and every output says so."""

    @property
    def is_leak_free(self) -> bool:
        return self.fit_on == "train"


def _names(value: Any) -> Any:
    """Class names need no quotes on the command line: `anger,fear` and `[anger, fear]` serve."""
    if isinstance(value, str):
        return [name.strip() for name in value.strip("[]").split(",")]
    return [value] if isinstance(value, int) else value


def _unit_number(value: Any) -> Any:
    """`4` and `AU4` are one action unit."""
    return value.strip().upper().removeprefix("AU") if isinstance(value, str) else value


def _distinct(names: tuple[Any, ...]) -> tuple[Any, ...]:
    if len({str(name).casefold() for name in names}) < len(names):
        raise ValueError("it must list each one once")
    return names


def _paths(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError("it must be a table")
    return sorted(value.items())


type _Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
type _Names = Annotated[tuple[_Name, ...], BeforeValidator(_names)]
type _Unit = Annotated[int, Field(ge=1, le=99), BeforeValidator(_unit_number)]
type _Units = Annotated[tuple[_Unit, ...], BeforeValidator(_names)]
type Pairs[Value] = Annotated[
    tuple[tuple[_Name, Value], ...],
    BeforeValidator(_pairs),
    PlainSerializer(lambda pairs: dict(pairs)),
]
"""A table with the user's own keys, held as pairs so that settings stay hashable."""


class DataSettings(Settings):
    """Which samples and targets of the data an experiment uses. The keys apply in this order."""

    class_set: str = "standard"
    """One of the makers' ways to label a dataset, or `all`; `jfer check` lists them. For units and
    values, `standard` is all samples."""
    subject_pattern: str = ""
    """A regular expression whose first group finds the subject in each sample's id, for data that
    names no subjects."""
    join: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    """Paths of datasets to add to `--data`, relative to the working folder."""
    test_on: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    """Paths of datasets to test on, after training on all samples of the others."""
    # TOML has no value for unset.
    same_people: bool | None = Field(None, exclude_if=lambda answer: answer is None)
    """Whether equal subject names in several datasets are one person. If true, they take the name
    that the first dataset gives, and your names also match a known dataset's."""
    rename: Pairs[_Name] = ()
    """A table from old class names to new ones. Letter case does not matter."""
    merge: Pairs[_Names] = ()
    """A table from new class names to lists of classes."""
    keep: _Names = ()
    """The classes to use; by default all. One that the data lacks is an error."""
    # These two are left out of configs that have none.
    units: Annotated[_Units, AfterValidator(_distinct)] = Field((), exclude_if=operator.not_)
    """The action units of `task=units`."""
    values: Annotated[_Names, AfterValidator(_distinct)] = Field((), exclude_if=operator.not_)
    """The columns of numbers of `task=values`, or intensities such as `au12`."""


class FaceSettings(Settings):
    """How a frame becomes an aligned face."""

    detector: Literal["auto", "haar", "yunet", "none"] = "auto"
    """`none` takes whole frames. `auto` is `haar`, and leaves cropped faces as they are."""
    yunet_file: str = ""
    """A YuNet model on this machine. Giving one selects YuNet."""
    realign: bool = False
    """Detect the face in every picture, even in one that is cropped already."""
    follow: Literal["auto", "always", "never"] = "auto"
    """Whether to follow the head. `auto` does so in clips of over a second."""
    apex: Literal["middle", "spot"] = "middle"
    """How to find the apex of a clip in which none is annotated."""
    size: int = Field(128, ge=16, le=1024)
    """The side of an aligned face, in pixels."""


class TrainSettings(Settings):
    """How a network is trained."""

    epochs: int = Field(600, ge=1, le=100_000)
    """Passes over the training samples."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Samples in a step. An epoch's first rows fill up its last batch."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's rate at the start."""
    schedule: Literal["constant", "cosine"] = "constant"
    """With `cosine`, the rate falls to zero."""
    weight_decay: float = Field(0, ge=0)
    """An L2 term, added to the gradient as PyTorch's Adam does."""
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """`bfloat16` keeps the weights and Adam in float32. `auto` uses it on accelerators."""
    init_from: str = ""
    """The folder of a saved model to start from."""


class ComputeSettings(Settings):
    """How work is laid out. A run may resume with other values."""

    group_size: int = Field(0, ge=0)
    """Models per `vmap` on a device. 0 means 1 on a CPU, and up to 256 on accelerators."""
    checkpoint_seconds: float = Field(30, ge=0)
    """The time between checkpoints."""
    split_batches: Literal["auto", "always", "never"] = "auto"
    """Whether one model may split its batches among several devices. With `auto`, a model of over 8
    MB does so if there are fewer folds than accelerators."""


class ExperimentSettings(Settings):
    """The keys that every method has."""

    method: str
    """A built-in method's name, or a Python file that defines one, relative to the config."""
    task: str = "classes"
    """The kind of target: `classes`, `units`, `values` or `spotting`."""
    seed: int = Field(0, ge=0)
    """Seeds the weights, the batch order, the subject splits and the bootstrap."""
    seeds: int = Field(1, ge=1, le=100)
    """How many seeds a run fits, counted from `seed`. Scores are their means."""
    data: DataSettings = DataSettings()
    protocol: ProtocolSettings = ProtocolSettings()
    face: FaceSettings = FaceSettings()
    compute: ComputeSettings = ComputeSettings()


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
