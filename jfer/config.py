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
    folds: int = Field(10, ge=2)
    fit_on: Literal["train", "all"] = "train"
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
    subject_pattern: str = ""
    join: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    test_on: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    # Whether equal subject names in several sources are one person. TOML has no value for unset.
    same_people: bool | None = Field(None, exclude_if=lambda answer: answer is None)
    rename: Pairs[_Name] = ()
    merge: Pairs[_Names] = ()
    keep: _Names = ()
    # The targets of task=units and task=values. They are left out of configs that have none.
    units: Annotated[_Units, AfterValidator(_distinct)] = Field((), exclude_if=operator.not_)
    values: Annotated[_Names, AfterValidator(_distinct)] = Field((), exclude_if=operator.not_)


class FaceSettings(Settings):
    """How a frame becomes an aligned face."""

    detector: Literal["auto", "haar", "yunet", "none"] = "auto"
    yunet_file: str = ""
    realign: bool = False
    follow: Literal["auto", "always", "never"] = "auto"
    apex: Literal["middle", "spot"] = "middle"
    size: int = Field(128, ge=16, le=1024)


class TrainSettings(Settings):
    """How a network is trained."""

    epochs: int = Field(600, ge=1, le=100_000)
    batch_size: int = Field(32, ge=1, le=65_536)
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = Field(0, ge=0)
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    init_from: str = ""


class ComputeSettings(Settings):
    """How work is laid out. A run may resume with other values."""

    group_size: int = Field(0, ge=0)
    checkpoint_seconds: float = Field(30, ge=0)
    split_batches: Literal["auto", "always", "never"] = "auto"


class ExperimentSettings(Settings):
    """The keys that every method has."""

    method: str
    task: str = "classes"
    seed: int = Field(0, ge=0)
    seeds: int = Field(1, ge=1, le=100)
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
