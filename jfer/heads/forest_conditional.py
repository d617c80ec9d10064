"""One forest per group of people, backed by a forest of all of them (Liao and Xu)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.heads.forest import (
    Forest,
    ForestSettings,
    fit_forest,
    forest_probabilities,
    pad_forest,
    stack_forests,
)
from jfer.types import Array

_FLOOR = 1e-6  # under every group's share, since the known one may have got no vote


class ConditionalForest(NamedTuple):
    """The groups' forests. A group with none of its own has the pooled forest's roots."""

    forests: Forest  # one per group, then the pooled one
    seen: Bool[Array, "G C"]  # the classes that a group's own forest knows; none if it has none


def fit_conditional_forest(
    features: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    group_of: Int[np.ndarray, " N"],
    classes: int,
    groups: int,
    settings: ForestSettings,
    seed: int,
) -> ConditionalForest:
    """Grow the pooled forest, and one for each group in `group_of`, where −1 is no group.

    A group gets no forest of its own if it is everyone, or smaller than `settings.min_group`.
    """
    forests = [fit_forest(features, labels, classes, settings, seed)]
    forest_of = np.zeros(groups + 1, int)  # places in `forests`, with the pooled one's last
    seen = np.zeros((groups, classes), bool)
    for group in range(groups):
        rows = group_of == group
        if settings.min_group <= rows.sum() < len(rows):
            forest_of[group] = len(forests)
            seen[group, labels[rows]] = True
            forests.append(fit_forest(features[rows], labels[rows], classes, settings, seed))
    table = pad_forest(stack_forests(forests))
    return ConditionalForest(table._replace(roots=table.roots[forest_of]), seen)


def probabilities_by_group(
    head: ConditionalForest, features: Float[Array, " D"], depth: int
) -> tuple[Float[jax.Array, "G C"], Float[jax.Array, " C"]]:
    """p(class | group, sample) for each group, and the pooled forest's p(class | sample).

    The classes that a group's forest never saw keep their pooled probability, and that forest
    shares out the rest.
    """
    answers = forest_probabilities(head.forests, features, depth)
    own, pooled = answers[:-1], answers[-1:]
    rest = jnp.sum(pooled * head.seen, axis=1, keepdims=True)
    return jnp.where(head.seen, own * rest, pooled), pooled[0]


def restrict_shares(
    shares: Float[Array, "*N G"], possible: Bool[Array, "*N G"] | bool
) -> Float[Array, "*N G"]:
    """p(group | sample), given that the sample is in one of the `possible` groups."""
    kept = (shares + _FLOOR) * possible
    return kept / kept.sum(-1, keepdims=True)


def marginalise(
    by_group: Float[Array, "*N G C"],
    shares: Float[Array, "*N G"],
    possible: Bool[Array, "*N G"] | bool,
) -> Float[Array, "*N C"]:
    """Σ p(class | group, sample) p(group | sample). With one possible group, that one's."""
    return (restrict_shares(shares, possible)[..., None] * by_group).sum(-2)
