"""Do mixup or pretraining help flow-ensemble's networks? Judged on inner splits alone.

    python -m benchmarks.flow_trials megc2019_flow.npz [--every N]

Each leave-one-subject-out fold's training subjects are split four ways. A variant's score is the
UF1 of its pooled held-out decisions, averaged over the folds. No fold's test subject is predicted.
"""

import argparse
import copy
import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import jfer
from jfer.config import TrainSettings
from jfer.evaluation.inputs import ExperimentInputs
from jfer.features.flow import mirror_flow
from jfer.methods.flow.flow_autoencoder import AutoencoderSettings
from jfer.methods.inner_fits import inner_folds
from jfer.models import Autoencoder
from jfer.models.batch_last import dropout
from jfer.training.loop import train_jobs
from jfer.training.variables import bind, in_evaluation_mode
from jfer.types import no_progress

SPLITS = 4
PRETRAINING = TrainSettings(epochs=50)  # flow-autoencoder's score is flat from here on


def components(flows):
    """u and v of centred flows, as the grey images that an autoencoder takes."""
    return jnp.moveaxis(flows[..., :2], -1, 0) + 0.5


class Encoders(nnx.Module):
    """flow-autoencoder's two encoders, under the dense layers of the ensemble's networks."""

    def __init__(self, side, classes, rngs):
        self.u, self.v = Autoencoder(rngs=rngs), Autoencoder(rngs=rngs)
        self.hidden = nnx.Linear(2 * 8 * (side // 4) ** 2, 128, rngs=rngs)
        self.output = nnx.Linear(128, classes, rngs=rngs)

    def __call__(self, flows, key):
        u, v = components(flows)
        codes = jnp.stack([self.u.encode(u), self.v.encode(v)], 1).reshape(len(flows), -1)
        return self.output(dropout(key, jax.nn.relu(self.hidden(codes)), 0.5))


@dataclasses.dataclass(frozen=True)
class Variant:
    """A network and its loss, for the training loop."""

    method: jfer.Method
    classes: int
    mixup: float = 0  # the parameter of the beta distribution
    encoders: bool = False

    def build(self, rngs):
        side = self.method.flow.size
        if self.encoders:
            network = Encoders(side, self.classes, rngs)
        else:
            network = self.method.network((side, side, 3), self.classes, rngs)
        return nnx.Dict(network=network, class_weights=nnx.Variable(jnp.ones(self.classes)))

    def loss(self, model, batch, key):
        flows, labels = batch
        augment_key, mix_key, dropout_key = jax.random.split(key, 3)
        flows = jax.vmap(self.method.augment)(jax.random.split(augment_key, len(flows)), flows)
        targets = jax.nn.one_hot(labels, self.classes) * model.class_weights[...][None]
        if self.mixup:  # batches are shuffled, so a row's neighbour is a random partner
            share = jax.random.beta(mix_key, self.mixup, self.mixup)
            flows, targets = (share * x + (1 - share) * jnp.roll(x, 1, 0) for x in (flows, targets))
        return optax.softmax_cross_entropy(model.network(flows, dropout_key), targets).mean()

    def probabilities(self, flow, params):
        network = in_evaluation_mode(bind(self, params)).network
        return jax.nn.softmax(network(jnp.stack([flow, mirror_flow(flow)]), None)).mean(0)


def pretrained_encoders(flows, jobs):
    """For each job, both autoencoders, trained on its rows alone."""
    images = np.asarray(components(flows)).reshape(-1, *flows.shape[1:3])
    pairs = [
        copy.replace(job, key=job.key + np.uint32(part), rows=job.rows + part * len(flows))
        for job in jobs
        for part in (0, 1)
    ]
    trained = train_jobs(AutoencoderSettings(), pairs, images, PRETRAINING)
    return [{"u": u.params, "v": v.params} for u, v in itertools.batched(trained, 2, strict=True)]


def inner_scores(variant, samples, flows, splits, *, pretrain=False):
    """For each outer fold, the UF1 of the variant's networks on its inner splits."""
    jobs = [samples.job(inner) for some in splits for inner in some]
    starts = {
        job.name: samples.task.network_constants(samples.labels[job.rows], balance=True)
        for job in jobs
    }
    if pretrain:
        for job, encoders in zip(jobs, pretrained_encoders(flows, jobs), strict=True):
            starts[job.name]["network"] = encoders
    trained = train_jobs(
        variant,
        jobs,
        (flows, samples.labels),
        variant.method.train,
        start=lambda some: [starts[job.name] for job in some],
    )
    scores = []
    for some in splits:
        outputs = [
            jfer.map_samples(variant.probabilities, flows[inner.test], shared=(one.params,))
            for inner, one in zip(some, trained, strict=False)
        ]
        labels = np.concatenate([samples.labels[inner.test] for inner in some])
        scores.append(jfer.uf1(labels, np.concatenate(outputs).argmax(1)))
    return np.array(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth outer fold")
    arguments = parser.parse_args()

    method = jfer.load_config("flow-ensemble")
    inputs = ExperimentInputs.read(method, arguments.data)
    dataset, features, _ = inputs.extract(no_progress)
    samples, flows = inputs.samples(dataset, features), jfer.map_samples(method.flow, features)
    folds = inputs.plan(dataset, samples).folds[:: arguments.every]
    # Each fold has a seed of its own, so that the folds' inner splits differ.
    seeded = [copy.replace(fold, seed=seed) for seed, fold in enumerate(folds)]
    splits = [inner_folds(samples, fold, SPLITS) for fold in seeded]

    plain = Variant(method, len(samples.classes))
    trials = {
        "The preset's network": (plain, False),
        "With mixup, 0.4": (copy.replace(plain, mixup=0.4), False),
        "The autoencoders' encoders, from scratch": (copy.replace(plain, encoders=True), False),
        "The same, pretrained": (copy.replace(plain, encoders=True), True),
    }
    print("| Variant | Inner UF1 | Folds in which it beats the preset's |\n|---|---|---|")
    baseline = None
    for name, (variant, pretrain) in trials.items():
        scores = inner_scores(variant, samples, flows, splits, pretrain=pretrain)
        baseline = scores if baseline is None else baseline
        wins = f"{(scores > baseline).sum()} of {len(scores)}"
        print(f"| {name} | {scores.mean():.3f} | {wins} |", flush=True)


if __name__ == "__main__":
    main()
