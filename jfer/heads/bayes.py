"""Naive Bayes from the action units of one region to expressions, and the fusion of regions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.types import Array

type Fusion = Literal["equal", "learned", "joint"]
FUSIONS: tuple[Fusion, ...] = get_args(Fusion.__value__)


class NaiveBayes(NamedTuple):
    """Bernoulli naive Bayes on the units of one region."""

    prior: Float[Array, " C"]
    likelihood: Float[Array, "C U"]  # of a unit being present


class RegionalBayes(NamedTuple):
    """The regions' models, and how much each region counts for each class."""

    models: tuple[NaiveBayes, ...]  # one per region
    weights: Float[Array, "R C"]


def unit_frequencies(
    present: Bool[np.ndarray, "N U"],
    labels: Int[np.ndarray, " N"],
    classes: int,
    smoothing: float = 0,
) -> Float[np.ndarray, "C U"]:
    """The share of each class's samples that show each unit; zero for a class without any."""
    members = np.eye(classes)[labels].T
    counts = members.sum(1, keepdims=True) + 2 * smoothing
    return (members @ present + smoothing) / np.where(counts > 0, counts, 1)


def fit_naive_bayes(
    present: Bool[np.ndarray, "N U"], labels: Int[np.ndarray, " N"], classes: int, smoothing: float
) -> NaiveBayes:
    """Add `smoothing` to every count. A class unseen in training is never predicted."""
    counts = np.bincount(labels, minlength=classes)
    prior = np.where(counts > 0, counts + smoothing, 0)
    likelihood = unit_frequencies(present, labels, classes, smoothing)
    return NaiveBayes((prior / prior.sum()).astype(np.float32), likelihood.astype(np.float32))


def posterior(model: NaiveBayes, present: Bool[Array, "*N U"]) -> Float[jax.Array, "*N C"]:
    """P(class | units), in which an absent unit is evidence too."""
    prior, likelihood = (jnp.expand_dims(part, range(present.ndim - 1)) for part in model)
    each = jnp.where(present[..., None, :], likelihood, 1 - likelihood)
    return jax.nn.softmax(jnp.log(prior) + jnp.log(each).sum(-1))


def region_weights(
    frequencies: Sequence[Float[np.ndarray, "C _U"]],
    related: Sequence[Bool[np.ndarray, "C _U"]],
    counted: Bool[np.ndarray, "R C"],
) -> Float[np.ndarray, "R C"]:
    """Each region's share in the summed frequencies of a class's related units.

    Only the regions `counted` for a class get a share: an equal one if none shows a related unit.
    """
    sums = counted * [(f * r).sum(1) for f, r in zip(frequencies, related, strict=True)]
    sums = np.where(sums.any(0), sums, counted)
    return (sums / sums.sum(0)).astype(np.float32)


def region_posteriors(
    head: RegionalBayes, present: Sequence[Bool[Array, "*N _U"]]
) -> Float[jax.Array, "*N R C"]:
    """Each region's `posterior`, given the units of each."""
    return jnp.stack([posterior(*one) for one in zip(head.models, present, strict=True)], axis=-2)


def fuse(
    head: RegionalBayes, posteriors: Float[Array, "*N R C"], fusion: Fusion
) -> Float[jax.Array, "*N C"]:
    """Probabilities from the regions' sum, plain or weighted, or from their product.

    The product, with the prior counted once, is naive Bayes on all units together.
    """
    tiny = jnp.finfo(jnp.float32).tiny
    sample_axes = range(posteriors.ndim - 2)
    if fusion == "joint":
        prior = jnp.expand_dims(head.models[0].prior, sample_axes)
        log_prior = jnp.log(jnp.maximum(prior, tiny))[..., None, :]
        evidence = jnp.log(jnp.maximum(posteriors, tiny)) - log_prior
        return jax.nn.softmax(jnp.log(prior) + evidence.sum(-2))
    weights = jnp.expand_dims(head.weights, sample_axes) if fusion == "learned" else 1
    fused = jnp.sum(posteriors * weights, axis=-2)
    return fused / jnp.maximum(fused.sum(-1, keepdims=True), tiny)
