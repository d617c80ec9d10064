"""au-bayes for task=units: its first two steps, which end with the action units found."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jfer.datasets.dataset import Dataset
from jfer.heads.rbf import rbf_bytes
from jfer.heads.solvers import shared_masks
from jfer.heads.templates import Templates, fit_templates, sample_templates, vote_shares
from jfer.methods.au_bayes.method import AuBayes
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.parallel.threads import map_heads, workers_for
from jfer.reports.panels import Panel
from jfer.types import Array, Columns, Details, Tree

_ROUNDING = 1e-5  # a share of votes that equals the threshold counts


class Detector(NamedTuple):
    """The templates of some units that are sought in one place and coded in the same rows."""

    templates: Templates
    columns: Int[Array, " U"]  # the units' places in `data.units`


class DetectionState(NamedTuple):
    """What one fold's fit gives."""

    detectors: tuple[tuple[Detector, ...], ...]  # for each region, and then for all together
    inner_score: Float[Array, ""]


class AuDetection(AuBayes):
    """A unit is sought in the first region that lists it, and else in all regions together."""

    tasks = ("units",)

    def prepare(self, dataset: Dataset) -> Dataset:
        self._check_features(dataset)
        return dataset

    def _places(self) -> Int[np.ndarray, " C"]:
        """For each of `data.units`, the number of its region; one past the last if it has none."""
        listed = ["+".join(region.units).split("+") for _, region in self.regions]
        is_listed = [[str(unit) in one for one in listed] + [True] for unit in self.data.units]
        return np.argmax(is_listed, axis=1)

    def _by_place(self, features: Array) -> list[Array]:
        """The apex's features in each region, and then in all."""
        levels = features.reshape(*features.shape[:-1], self.gabor.intensities, -1)
        return [one[..., -1, :] for one in (*self.extractor().split(features), levels)]

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        settings, place_of = self.templates, self._places()

        def fit_fold(fold: Fold) -> DetectionState:
            rows = samples.rows(fold.learn)
            targets, train = samples.labels[rows], fold.train[rows]
            parts = samples.inner_parts(rows, settings.inner_folds, fold.seed)
            found = np.zeros(targets.shape, int)

            def fit_place(place: int, features: Array) -> Iterator[Detector]:
                for coded, columns in shared_masks(np.where(place_of == place, targets, np.nan)):
                    units, usable = targets[:, columns] == 1, coded & train
                    if settings.per_unit:
                        usable = sample_templates(units, usable, settings.per_unit, fold.seed)
                    if usable.any():
                        head, found[:, columns] = fit_templates(
                            np.asarray(features[rows]), units, coded, usable, parts, settings
                        )
                        yield Detector(head, np.flatnonzero(columns))

            by_place = enumerate(self._by_place(samples.features))
            detectors = tuple(tuple(fit_place(place, features)) for place, features in by_place)
            score = samples.task.selection_score(targets[train], found[train])
            return DetectionState(detectors, score)

        return map_heads(fit_fold, folds, workers=workers_for(rbf_bytes(*samples.features.shape)))

    def predict(self, features: Array, state: DetectionState) -> Float[jax.Array, " C"]:  # type: ignore[override]
        outputs = jnp.zeros(len(self.data.units))
        for detectors, of_place in zip(state.detectors, self._by_place(features), strict=True):
            for head, columns in detectors:
                thresholds = jnp.full(len(columns), head.threshold - _ROUNDING)
                scores = self.task_type.thresholded(vote_shares(head, of_place), thresholds)
                outputs = outputs.at[columns].set(scores)
        return outputs

    def annotate(self, state: Tree, features: np.ndarray) -> Columns:
        return {}

    def details(self, state: Tree, test_features: np.ndarray) -> Details:
        features = np.asarray(sum(self.extractor().sizes))
        return {"features": features, self.task_type.inner_key(): state.inner_score}

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        return ()
