"""Histograms on three orthogonal planes, Fisher selection and a kernel SVM.

Zhang, Lu, Jiang, Hong, Zhao and Zhang, "Micro-expression recognition based on Fisher feature
selection".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import jax
import numpy as np
from jaxtyping import Float, Real, UInt8
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from jfer.config import Settings
from jfer.errors import UnusableSampleError
from jfer.extraction.extractor import Extractor
from jfer.features.blocks import PLANES, check_fit
from jfer.features.gradients import higo_top, hog_top
from jfer.features.lbp import MOST_POINTS, lbp_top, uniform_bins
from jfer.features.temporal import interpolate_natively, magnify_motion
from jfer.heads.selection import (
    Problem,
    SelectionSvm,
    SelectionSvmSettings,
    feature_support,
    fit_selection_svms,
    padded,
    selection_svm_scores,
)
from jfer.heads.svm import Grid
from jfer.media.spans import Span
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.reports.panels import Curves, FaceMaps, Panel
from jfer.types import Array, Columns, Details


class Descriptor(Extractor):
    """The clip from onset to offset, brought to a fixed length, as block histograms."""

    kind: Literal["lbp", "hog", "higo"] = "lbp"
    frames: int = Field(10, ge=3, le=1000)
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt] = (6, 6, 3)
    points: int = Field(8, ge=2, le=MOST_POINTS)
    radii: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (2.0, 2.0, 1.0)
    bins: int = Field(8, ge=1, le=64)
    magnify: NonNegativeFloat = 0.0

    @property
    def layout(self) -> tuple[int, ...]:
        """The features as (rows, columns, time, plane, bin)."""
        bins = uniform_bins(self.points) if self.kind == "lbp" else self.bins
        return (*self.blocks, len(PLANES), bins)

    def pick(self, span: Span) -> Sequence[int]:
        if span.onset == span.offset:
            raise UnusableSampleError("it is a single frame, and the descriptor needs a clip")
        return range(span.onset, span.offset + 1)

    def gather(self, faces: UInt8[Any, "picked H W"]) -> Float[Any, "T H W"]:
        # Apart from the rest, on the host, since every length of clip would be compiled anew.
        return interpolate_natively(faces, self.frames)

    def __call__(self, faces: Real[Array, "T H W"]) -> Float[jax.Array, " D"]:
        if self.magnify:
            faces = magnify_motion(faces, self.magnify)
        if self.kind == "lbp":
            return lbp_top(faces, self.blocks, points=self.points, radii=self.radii)
        return (hog_top if self.kind == "hog" else higo_top)(faces, self.blocks, bins=self.bins)


class SelectSettings(Settings):
    keep: Grid[PositiveInt | Literal["all"]] = (100, 200, 400, 800, 1600, 3200, "all")

    def counts(self, dimension: int) -> list[int]:
        return sorted({dimension if n == "all" else min(n, dimension) for n in self.keep})


class FisherTop(Method):
    descriptor: Descriptor = Descriptor()
    select: SelectSettings = SelectSettings()
    svm: SelectionSvmSettings = SelectionSvmSettings()

    @model_validator(mode="after")
    def _blocks_fit(self) -> Self:
        descriptor, side = self.descriptor, self.face.size
        rows, columns, time = descriptor.radii if descriptor.kind == "lbp" else (1, 1, 1)
        margins = [math.ceil(radius) for radius in (time, rows, columns)]
        try:
            check_fit((descriptor.frames, side, side), margins, descriptor.blocks)
        except ValueError as error:
            raise ValueError(f"{error}. Lower descriptor.blocks or descriptor.radii") from error
        return self

    def extractor(self) -> Descriptor:
        return self.descriptor

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[SelectionSvm]:
        problems = [
            Problem(
                rows,
                samples.inner_parts(rows, self.svm.inner_folds, fold.seed),
                fold.learn & ~fold.train,
            )
            for fold in folds
            for rows in [samples.rows(fold.train)]
        ]
        return fit_selection_svms(
            samples.features,
            samples.labels,
            len(samples.classes),
            problems,
            self.select.counts(samples.features.shape[1]),
            self.svm,
            self.compute.group_size,
        )

    def predict(self, features: Array, state: SelectionSvm) -> Float[jax.Array, " C"]:
        return selection_svm_scores(state, self.svm.kernel, features)

    def score(
        self, state: SelectionSvm, features: np.ndarray, known: Columns
    ) -> Float[np.ndarray, "N C"]:
        return super().score(padded(state), features, known)

    def evidence(self, state: SelectionSvm, features: Array) -> Mapping[str, Array]:
        rows, columns = self.descriptor.blocks[:2]
        if len(features) != math.prod(self.descriptor.layout):
            return {}
        blocks = np.asarray(state.kept) // (len(features) // (rows * columns))
        shares = feature_support(state, self.svm.kernel, features)
        by_block = np.bincount(blocks, np.asarray(shares), rows * columns)
        return {"Support for the label, by block": by_block.reshape(rows, columns)}

    def details(self, state: SelectionSvm, test_features: np.ndarray) -> Details:
        return {
            "features": np.asarray(len(state.kept)),
            "C": state.c,
            "inner_uf1": state.inner_uf1.max(),
            "uf1_curve": state.inner_uf1,
            "accuracy_curve": state.inner_accuracy,
            "best": state.ranking[: len(state.kept)],
        }

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        dimension, layout = samples.features.shape[1], self.descriptor.layout
        panels: list[Panel] = [
            Curves(
                title="Accuracy against the number of features kept",
                caption="On inner splits of the training subjects, at the best C for each number: "
                "each fold, and their median. A fold keeps the number with its best UF1.",
                x_label="Features kept",
                y_label="Score on inner splits",
                x=np.array(self.select.counts(dimension)),
                series={
                    name: np.stack([fold[f"{name.lower()}_curve"] for fold in details])
                    for name in ("Accuracy", "UF1")
                },
                log_x=True,
            )
        ]
        if dimension == math.prod(layout) and len(details[0]["best"]):
            shares = [
                np.bincount(fold["best"], minlength=dimension) / len(fold["best"])
                for fold in details
            ]
            by_place = 100 * np.mean(shares, axis=0).reshape(layout).sum(axis=(2, 4))
            panels.append(
                FaceMaps(
                    title="Where the selected features lie",
                    caption="By plane and by block of the face, as descriptor.blocks lays the "
                    "features out, averaged over folds. XY is appearance; XT and YT are horizontal "
                    "and vertical motion. A fold that kept all features counts its best ones.",
                    unit="% of selected",
                    maps={
                        f"{plane}: {by_place[..., index].sum():.0f}%": by_place[..., index]
                        for index, plane in enumerate(PLANES)
                    },
                )
            )
        return panels
