"""Histograms on three orthogonal planes, Fisher selection and a kernel SVM.

Zhang, Lu, Jiang, Hong, Zhao and Zhang, "Micro-expression recognition based on Fisher feature
selection".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Float
from pydantic import model_validator

from jfer.datasets.dataset import Dataset
from jfer.extraction.top_histograms import Descriptor
from jfer.features.blocks import PLANES, check_fit
from jfer.heads.selection import (
    SelectionFold,
    SelectionSvm,
    SelectionSvmSettings,
    SelectSettings,
    feature_support,
    fit_selection_svms,
    pad_kept,
    selection_svm_scores,
)
from jfer.heads.selection_forms import selection_workers
from jfer.heads.svm import Svm
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Samples, Workspace
from jfer.reports.panels import Curves, FaceMaps, Panel
from jfer.tasks.task import Metric
from jfer.types import Array, Columns, Details


class FisherTop(Method):
    """The method `fisher-top`. docs/fisher-top.md has its keys."""

    tasks = SAMPLE_TASKS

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

    def check_size(self, dataset: Dataset) -> None:
        shape = self.descriptor.layout if dataset.has_pixels else dataset.inputs.shape[1:]
        dimension = math.prod(shape)
        selection_workers(len(dataset), dimension, self.select.counts(dimension), self.svm.kernel)

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[SelectionSvm]:
        def split(fold: Fold) -> SelectionFold:
            rows = samples.rows(fold.train)
            parts = samples.inner_parts(rows, self.svm.inner_folds, fold.seed)
            return SelectionFold(rows, parts, np.flatnonzero(fold.learn & ~fold.train))

        return fit_selection_svms(
            samples.features,
            samples.labels,
            samples.task,
            [split(fold) for fold in folds],
            self.select.counts(samples.features.shape[1]),
            self.svm,
            self.compute.group_size,
        )

    def predict(self, features: Array, state: SelectionSvm) -> Float[jax.Array, " C"]:
        scores = selection_svm_scores(state, self.svm.kernel, features)
        return self.task_type.thresholded(scores, state.thresholds)

    def score(
        self, state: SelectionSvm, features: np.ndarray, known: Columns
    ) -> Float[np.ndarray, "N C"]:
        return super().score(pad_kept(state), features, known)

    def evidence(self, state: SelectionSvm, features: Array) -> Mapping[str, Array]:
        rows, columns = self.descriptor.blocks[:2]
        if len(features) != math.prod(self.descriptor.layout) or not isinstance(state.svm, Svm):
            return {}
        blocks = np.asarray(state.kept) // (len(features) // (rows * columns))
        shares = feature_support(state, self.svm.kernel, features)
        by_block = np.bincount(blocks, np.asarray(shares), rows * columns)
        return {"Support for the label, by block": by_block.reshape(rows, columns)}

    def details(self, state: SelectionSvm, test_features: np.ndarray) -> Details:
        return {
            "features": np.asarray(len(state.kept)),
            "C": state.c,
            self.task_type.inner_key(): state.inner_score.max(),
            _curve_key(self.task_type.headline): state.inner_score,
            _curve_key(self.task_type.plain): state.inner_plain_score,
            "best": state.ranking[: len(state.kept)],
        }

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        dimension = samples.features.shape[1]
        panels: list[Panel] = [self._inner_curves(dimension, details)]
        if dimension == math.prod(self.descriptor.layout) and len(details[0]["best"]):
            panels.append(self._selected_places(dimension, details))
        return panels

    def _inner_curves(self, dimension: int, details: Sequence[Details]) -> Curves:
        plotted, headline = self.task_type.plotted_metrics(), self.task_type.headline
        return Curves(
            title=f"{plotted[0].title} against the number of features kept",
            caption="On inner splits of the training subjects, at the best C for each number: each "
            f"fold, and their median. A fold keeps the number with its best {headline.title}.",
            x_label="Features kept",
            y_label="Score on inner splits",
            x=np.array(self.select.counts(dimension)),
            series={
                metric.title: np.stack([fold[_curve_key(metric)] for fold in details])
                for metric in plotted
            },
            log_x=True,
        )

    def _selected_places(self, dimension: int, details: Sequence[Details]) -> FaceMaps:
        shares = [
            np.bincount(fold["best"], minlength=dimension) / len(fold["best"]) for fold in details
        ]
        percent = 100 * np.mean(shares, axis=0).reshape(self.descriptor.layout)
        by_place = percent.sum(axis=(2, 4))  # over time and bins, which leaves blocks and planes
        return FaceMaps(
            title="Where the selected features lie",
            caption="By plane and by block of the face, as descriptor.blocks lays the features "
            "out, averaged over folds. XY is appearance; XT and YT are horizontal and vertical "
            "motion. A fold that kept all features counts its best ones.",
            unit="% of selected",
            maps={
                f"{plane}: {by_place[..., index].sum():.0f}%": by_place[..., index]
                for index, plane in enumerate(PLANES)
            },
        )


def _curve_key(metric: Metric) -> str:
    """The name in `details` of a metric's inner score for each number of features."""
    return f"{metric.key}_curve"
