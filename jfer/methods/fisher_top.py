"""Histograms on three orthogonal planes, Fisher selection and a kernel SVM.

Zhang, Lu, Jiang, Hong, Zhao and Zhang, "Micro-expression recognition based on Fisher feature
selection".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Self

import jax
import numpy as np
from jaxtyping import Float
from pydantic import PositiveInt, model_validator

from jfer.config import Settings
from jfer.extraction.top_histograms import Descriptor
from jfer.features.blocks import PLANES, check_fit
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
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.reports.panels import Curves, FaceMaps, Panel
from jfer.types import Array, Columns, Details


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
