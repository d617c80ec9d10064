"""A frozen vision transformer's features under a ridge regression."""

from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float
from pydantic import Field

from jfer.config import FaceSettings
from jfer.extraction.transformer_features import TransformerFeatures
from jfer.heads.ridge import Ridge, RidgeSettings, View, fit_ridge, ridge_bytes, ridge_estimates
from jfer.methods.contract import SAMPLE_TASKS, Fold, Method, Samples, Workspace
from jfer.parallel.threads import map_heads, workers_for
from jfer.reports.panels import Panel, Table
from jfer.types import Array, Details


class _ProbeFaces(FaceSettings):
    size: int = Field(112, ge=16, le=1024)


class DinoProbe(Method):
    """The method `dino-probe`. Each pooling over frames has a ridge, and inner splits mix them."""

    tasks = SAMPLE_TASKS

    face: _ProbeFaces = _ProbeFaces()
    backbone: TransformerFeatures = TransformerFeatures()
    ridge: RidgeSettings = RidgeSettings()

    def extractor(self) -> TransformerFeatures:
        return self.backbone

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Ridge]:
        features = samples.features
        count = len(self.backbone.poolings(features.shape[1]))
        views = [View(one) for one in np.split(features, count, axis=1)]

        def fit_fold(fold: Fold) -> Ridge:
            rows = samples.rows(fold.train)
            parts = samples.inner_parts(rows, self.ridge.inner_folds, fold.seed)
            labels = samples.labels[rows]
            return fit_ridge(views, rows, labels, parts, samples.task, self.ridge.strengths)

        workers = workers_for(ridge_bytes(*views[0].features.shape))
        if len(folds) == 1:  # which keeps all cores for its linear algebra
            return map(fit_fold, folds)
        return map_heads(fit_fold, folds, workers=workers)

    def predict(self, features: Array, state: Ridge) -> Float[jax.Array, " C"]:
        return self.task_type.thresholded(ridge_estimates(state, features), state.thresholds)

    def evidence(self, state: Ridge, features: Array) -> Mapping[str, Array]:
        backbone, dimension = self.backbone, len(features)
        groups, cells = len(state.mix) * len(set(backbone.blocks)), 1 + backbone.grid**2
        if self.task_type.is_multi_target or dimension % (groups * cells):
            return {}
        support = (np.asarray(features, np.float32) - state.mean)[:, None] * state.weights
        label = (support.sum(0) + state.bias).argmax()
        by_cell = support[:, label].reshape(groups, cells, -1).sum(axis=(0, 2))
        return {"Support for the label, by cell": by_cell[1:].reshape(backbone.grid, -1)}

    def details(self, state: Ridge, test_features: np.ndarray) -> Details:
        return {
            "features": np.asarray(len(state.mean)),
            self.task_type.inner_key(): state.inner_score,
            "strengths": state.strengths,
            "mix": state.mix,
        }

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        strengths = np.median([fold["strengths"] for fold in details], axis=0)
        mix, used = np.median([fold["mix"] for fold in details], axis=0), strengths > 0
        table = Table(
            "The ridges",
            "What the inner splits chose for each pooling of a clip's frames: medians over folds.",
            {
                "Pooling": np.array(self.backbone.poolings(samples.features.shape[1]))[used],
                "Weight": mix[used],
                "Strength": strengths[used],
            },
        )
        return [table]
