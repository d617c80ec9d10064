"""Fitting attribute-forest: a balanced sample, the network, the attribute forest, the head."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.errors import JferError
from jfer.extraction.pipeline import Extraction
from jfer.heads.forest import Forest, fit_forest, pad_forest
from jfer.heads.forest_conditional import ConditionalForest, fit_conditional_forest
from jfer.heads.rbf import RbfSvm, fit_rbf_svm
from jfer.methods.attribute_forest.groups import (
    Estimator,
    Members,
    Possible,
    balanced_sample,
    likeliest_group,
    only_group,
)
from jfer.methods.attribute_forest.recipe import AttributeForestState, Recipe
from jfer.methods.contract import Fold, Samples, Workspace, known_columns
from jfer.parallel.mapping import map_samples, on_devices
from jfer.training.loop import Trained, train_jobs
from jfer.training.splits import subject_parts
from jfer.types import Progress, Tree

_ROWS_AT_ONCE = 2048  # read from what may be a file on disk
_CHECKED_PARTS = 5

type Rows = Int[np.ndarray, " n"]
type Mask = Bool[np.ndarray, " N"]
type Vectors = Float[np.ndarray, "n D"]


def _start(recipe: Recipe, saved: AttributeForestState | None, classes: int) -> Tree:
    """A saved model's weights, with its classifier if that fits; or else the backbone's."""
    if saved is None:
        return {"backbone": recipe.backbone.late.load(recipe.backbone.weights)}
    if saved.network is None:
        raise JferError("The model that train.init_from names has no network to start from.")
    params = {"backbone": {}} | saved.network.params
    if len(params["classifier"]["bias"]) != classes:
        del params["classifier"]
    return params


@dataclasses.dataclass(frozen=True, eq=False)
class _FoldFit:
    """The steps of one fold's fit. Each reads only the rows that it is given, and the photos."""

    recipe: Recipe
    samples: Samples
    photos: Extraction | None  # of `attributes.data`
    seed: int

    def _possible(self, rows: Rows) -> Possible:
        """The cells that each of those rows may be in, and then each of the photos."""
        possible = self.recipe.attributes.possible
        of_rows = possible(known_columns(self.samples.columns, rows), len(rows))
        if not self.photos:
            return of_rows
        photos = self.photos.dataset
        return np.concatenate([of_rows, possible(photos.columns, len(photos))])

    def _describe(self, fn: Callable[..., Tree], rows: Rows, weights: Tree) -> Tree:
        """`fn(features, weights)` of those rows, and then of the photos."""
        sources, weights = [(self.samples.features, rows)], on_devices(weights)
        if self.photos:
            sources.append((self.photos.features, np.arange(len(self.photos.features))))
        parts = [
            map_samples(fn, features[some[start : start + _ROWS_AT_ONCE]], shared=(weights,))
            for features, some in sources
            for start in range(0, len(some), _ROWS_AT_ONCE)
        ]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def _attribute_forest(self, vectors: Vectors, known: Rows, members: Members) -> Forest:
        """A forest from faces to their groups, grown on those whose group is `known`."""
        placed = known >= 0
        return pad_forest(
            fit_forest(vectors[placed], known[placed], len(members), self.recipe.forest, self.seed)
        )

    def _shares(self, vectors: Vectors, forest: Forest) -> Float[np.ndarray, "n groups"]:
        return map_samples(self.recipe.shares, vectors, shared=(forest,))

    def balanced(self, mask: Mask, start: Tree | None) -> Mask:
        """At most `balance.faces` of the marked rows. The starting backbone estimates groups."""
        recipe, samples, rows = self.recipe, self.samples, self.samples.rows(mask)
        if len(rows) <= recipe.balance.faces:
            return mask
        possible, group_of = self._possible(rows), np.zeros(len(rows), int)
        if (members := recipe.attributes.grouping(possible, recipe.forest.min_group)) is not None:
            group_of = only_group(possible, members)
            if (group_of[: len(rows)] < 0).any():
                if start:
                    vectors = self._describe(recipe.network().embed_face, rows, start["backbone"])
                else:
                    vectors = self._describe(recipe.embed, rows, None).face
                shares = self._shares(vectors, self._attribute_forest(vectors, group_of, members))
                group_of = likeliest_group(shares, possible, members)
        ids, labels = samples.ids[rows], samples.labels[rows]
        kept = balanced_sample(ids, group_of[: len(rows)], labels, recipe.balance.faces, self.seed)
        return np.isin(np.arange(len(mask)), rows[kept])

    def _held_back_tally(
        self, vectors: Vectors, possible: Possible, members: Members
    ) -> np.ndarray:
        """The tally when each part of the photos is estimated by a forest of the other parts."""
        attributes, known = self.recipe.attributes, only_group(possible, members)
        shares, judged = np.zeros((len(vectors), len(members))), np.zeros(len(vectors), bool)
        if self.photos:
            parts = subject_parts(self.photos.dataset.groups, _CHECKED_PARTS, self.seed)
            for held_back in np.unique(parts)[:, None] == parts:
                others = np.where(held_back, -1, known)
                if (others >= 0).any():
                    forest = self._attribute_forest(vectors, others, members)
                    shares[held_back] = self._shares(vectors[held_back], forest)
                    judged |= held_back
        return attributes.tally(attributes.estimates(shares[judged], members), possible[judged])

    def _estimator(self, vectors: Vectors, rows: Rows) -> tuple[Estimator | None, Rows]:
        """The attribute forest, and each row's known or else likeliest group."""
        recipe, possible, count = self.recipe, self._possible(rows), len(rows)
        members = recipe.attributes.grouping(possible, recipe.forest.min_group)
        if members is None or not recipe.conditions:
            return None, np.zeros(count, int)
        forest = self._attribute_forest(vectors, only_group(possible, members), members)
        checked = self._held_back_tally(vectors[count:], possible[count:], members)
        group_of = likeliest_group(self._shares(vectors[:count], forest), possible[:count], members)
        return Estimator(forest, members, checked), group_of

    def state(
        self, mask: Mask, trained: Trained | None, progress: Progress
    ) -> AttributeForestState:
        recipe, samples, rows = self.recipe, self.samples, self.samples.rows(mask)
        progress("Fitting the head", 0, 3)
        embedded = self._describe(recipe.embed, rows, trained)
        progress("Fitting the head", 1, 3)
        estimator, group_of = self._estimator(getattr(embedded, recipe.attributes.features), rows)
        progress("Fitting the head", 2, 3)
        fused, labels = embedded.fused[: len(rows)], samples.labels[rows]
        head: ConditionalForest | RbfSvm
        if recipe.classifier.kind == "svm":
            parts = samples.inner_parts(rows, recipe.svm.inner_folds, self.seed)
            head = fit_rbf_svm(fused, labels, parts, samples.task, recipe.svm)
        else:
            groups = len(estimator.members) if estimator else 0
            head = fit_conditional_forest(
                fused, labels, group_of, len(samples.classes), groups, recipe.forest, self.seed
            )
        progress("Fitting the head", 3, 3)
        faces, width = fused.shape
        return AttributeForestState(trained, estimator, head, np.asarray(faces), np.asarray(width))


def fit_folds(
    recipe: Recipe,
    samples: Samples,
    photos: Extraction | None,
    folds: Sequence[Fold],
    workspace: Workspace,
) -> Iterator[AttributeForestState]:
    """Train all folds' networks together, and then fit each fold's forests on its features."""
    has_network, classes = samples.features.ndim > 2, len(samples.classes)
    if workspace.start is not None and not has_network:
        raise JferError("train.init_from starts a network, and these features have none. Drop it.")
    start = _start(recipe, workspace.start, classes) if has_network else None
    fits = [_FoldFit(recipe, samples, photos, fold.seed) for fold in folds]
    masks, jobs = [], []
    for fit, fold in zip(fits, folds, strict=True):
        learn = fit.balanced(fold.train, start)
        masks.append(learn)
        if not np.array_equal(fold.learn, fold.train):
            learn = fit.balanced(fold.learn, start)
        learning = copy.replace(fold, train=learn)
        jobs.append(samples.job(learning, validation=recipe.train.validation))

    networks: Iterable[Trained | None] = [None] * len(folds)
    if has_network:
        networks = train_jobs(
            recipe.network(classes),
            jobs,
            (samples.features, samples.labels),
            recipe.train,
            start=start,
            compute=recipe.compute,
            checkpoints=workspace.checkpoints,
            progress=workspace.progress,
        )
    for fit, mask, trained in zip(fits, masks, networks, strict=True):
        yield fit.state(mask, trained, workspace.progress)
