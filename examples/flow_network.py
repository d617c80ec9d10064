"""A small network on onset-to-apex optical flow.

jfer run examples/flow_network.py --data manifest.csv --set hidden=32
"""

import math

import jax
import jax.numpy as jnp
from flax import nnx

import jfer


class Network(nnx.Module):
    def __init__(self, inputs, hidden, classes, rngs):
        self.hidden = nnx.Linear(inputs, hidden, rngs=rngs)
        self.dropout = nnx.Dropout(0.3)
        self.output = nnx.Linear(hidden, classes, rngs=rngs)

    def __call__(self, flows, key):  # the key is None outside training
        values = nnx.relu(self.hidden(flows.reshape(len(flows), -1)))
        return self.output(self.dropout(values, deterministic=key is None, rngs=key))


class FlowNetwork(jfer.Classifier):
    hidden: int = 64  # a field is a config key

    def extractor(self):
        return jfer.ApexFlow(size=28)

    def network(self, shape, classes, rngs):
        return Network(math.prod(shape), self.hidden, classes, rngs)

    def inputs(self, flow):
        return jfer.normalize_flow(flow, mode="median") - 0.5

    def augment(self, key, flow):
        mirrored = flow[:, ::-1] * jnp.array([-1, 1])
        return jnp.where(jax.random.bernoulli(key), mirrored, flow)
