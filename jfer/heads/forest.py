"""Entropy forests, grown by scikit-learn and kept as tables of nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from pydantic import Field
lazy from sklearn.ensemble import RandomForestClassifier

from jfer.config import Settings
from jfer.heads.quick_import import import_from_sklearn
from jfer.heads.scaling import next_power_of_two, pad_rows
from jfer.types import Array

_PADDED_UP_TO = 2**20


class ForestSettings(Settings):
    """The size of each forest, and the fewest samples with which a group gets its own."""

    trees: int = Field(100, ge=1, le=10_000)
    """In every forest."""
    depth: int = Field(20, ge=1, le=200)
    """The greatest depth of a tree."""
    min_group: int = Field(50, ge=2)
    """The fewest training faces for a group's own forest, and for learning attributes at all."""


class Forest(NamedTuple):
    """Trees as one table of splits and one of leaves.

    A *link* points to a node: 0, 1, 2... are the rows of splits, and −1, −2, −3... those of leaves.
    """

    roots: Int[Array, "*forests trees"]  # links
    feature: Int[Array, " splits"]
    threshold: Float[Array, " splits"]  # a value above it takes the second child
    children: Int[Array, "splits 2"]  # links
    leaves: Float[Array, "leaves C"]


def _tree_tables(tree: Any, present: Int[np.ndarray, " c"], classes: int) -> Forest:
    """One of scikit-learn's trees, which has seen the classes `present`."""
    is_leaf = tree.children_left < 0
    links = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1).astype(np.int32)
    exact = tree.threshold[~is_leaf]
    # Rounded down, a threshold divides float32 values exactly as scikit-learn's float64 one does.
    rounded = exact.astype(np.float32)
    leaves = np.zeros((is_leaf.sum(), classes), np.float32)
    leaves[:, present] = tree.value[is_leaf, 0]
    return Forest(
        roots=links[0],
        feature=tree.feature[~is_leaf].astype(np.int32),
        threshold=np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        children=links[np.stack([tree.children_left, tree.children_right], 1)[~is_leaf]],
        leaves=leaves,
    )


def _shifted(links: np.ndarray, splits: int, leaves: int) -> np.ndarray:
    """The links once their tables come after that many other splits and leaves."""
    return np.where(links < 0, links - leaves, links + splits).astype(np.int32)


def stack_forests(forests: Sequence[Forest]) -> Forest:
    """One pair of tables for all, whose `roots` gain a leading axis."""
    splits = leaves = 0
    moved = []
    for forest in forests:
        roots = _shifted(np.asarray(forest.roots), splits, leaves)
        children = _shifted(np.asarray(forest.children), splits, leaves)
        moved.append(forest._replace(roots=roots[None], children=children))
        splits += len(forest.feature)
        leaves += len(forest.leaves)
    return jax.tree.map(lambda *tables: np.concatenate(tables), *moved)


def pad_forest(forest: Forest) -> Forest:
    """Small tables padded to a power of two, so that folds share compiled code."""
    rows = next_power_of_two(len(forest.leaves))
    if rows > _PADDED_UP_TO and len(forest.feature):
        return forest
    roots, *tables = map(np.asarray, forest)
    return Forest(roots, *(pad_rows(table, rows) for table in tables))


def from_estimator(estimator: RandomForestClassifier, classes: int) -> Forest:
    """The tables of a forest that was fitted on some of the labels 0 to `classes` − 1."""
    trees = [_tree_tables(one.tree_, estimator.classes_, classes) for one in estimator.estimators_]
    return stack_forests(trees)


def fit_forest(
    features: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    classes: int,
    settings: ForestSettings,
    seed: int,
) -> Forest:
    """Grow a forest on all cores. The number of cores does not change the result."""
    estimator = import_from_sklearn("ensemble").RandomForestClassifier(
        settings.trees,
        criterion="entropy",
        max_depth=settings.depth,
        random_state=seed % 2**32,
        n_jobs=-1 if features.size > 2**14 else 1,  # starting threads takes longer than tiny trees
    )
    return from_estimator(estimator.fit(features.astype(np.float32, copy=False), labels), classes)


def forest_probabilities(
    forest: Forest, features: Float[Array, " D"], depth: int
) -> Float[jax.Array, "*forests C"]:
    """The mean of the leaves that one sample reaches, in trees of at most `depth` levels."""
    roots, feature, threshold, children, leaves = map(jnp.asarray, forest)
    values = jnp.asarray(features, jnp.float32)

    def descend(_: jax.Array, links: jax.Array) -> jax.Array:
        split = jnp.maximum(links, 0)
        side = (values[feature[split]] > threshold[split]).astype(jnp.int32)
        return jnp.where(links < 0, links, children[split, side])

    reached = jax.lax.fori_loop(0, depth, descend, roots) if len(feature) else roots
    return leaves[-1 - reached].mean(-2)
