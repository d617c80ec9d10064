"""Frozen settings that all methods share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """An immutable, hashable table of a config. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ProtocolSettings(Settings):
    """How samples are divided into folds."""

    kind: Literal["auto", "loso", "kfold", "split"] = "auto"
    folds: int = Field(10, ge=2)
    fit_on: Literal["train", "all"] = "train"


class DataSettings(Settings):
    """Which samples and classes of the data an experiment uses."""


class FaceSettings(Settings):
    """How a frame becomes an aligned face."""

    detector: Literal["auto", "haar", "none"] = "auto"
    size: int = Field(128, ge=16, le=1024)


class TrainSettings(Settings):
    """How a network is trained."""

    epochs: int = Field(600, ge=1, le=100_000)
    batch_size: int = Field(32, ge=1, le=65_536)
    learning_rate: float = Field(1e-3, gt=0)


class ComputeSettings(Settings):
    """How work is laid out. A run may resume with other values."""

    group_size: int = Field(0, ge=0)
    checkpoint_seconds: float = Field(30, ge=0)
