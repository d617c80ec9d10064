"""What the methods compile must lower for CUDA and TPU. That is no proof that it runs there.

Each method is fitted and scored with mapped work exported in place of being run, and with a
constant for its results.
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import QUICK_FISHER, QUICK_FOREST, QUICK_LSTM, QUICK_METHODS, coded_rows, write_rows
from tiny_transformers import FINETUNE, LABELS, PROBE, SIDE, write_transformer

import jfer
from jfer.evaluation.inputs import ExperimentInputs, as_samples
from jfer.features.face_motion.patches import PLACES
from jfer.features.face_motion.pulses import pulse_scores
from jfer.features.face_motion.velocities import HEAD_VALUES
from jfer.methods.contract import Workspace, known_columns
from jfer.methods.presets import presets, split_sweep
from jfer.parallel import programs
from jfer.parallel.memory import shapes_of
from jfer.parallel.placement import Placement
from jfer.training.steps import Trainer, Validator

PLATFORMS = ("cuda", "tpu")
BASELINE = {"face.size": 32, "train.epochs": 1}
END_TO_END = {"backbone.frozen": 0, "backbone.shared": False, "train.validation": 0.3}
CASES = {
    **{name: (name, keys) for name, keys in QUICK_METHODS.items()},
    "ststnet": ("ststnet", BASELINE),
    "sssnet": ("sssnet", BASELINE),
    "hog-top": ("fisher-top", QUICK_FISHER | {"descriptor.kind": "hog", "descriptor.magnify": 2}),
    "higo-top": (
        "fisher-top",
        QUICK_FISHER | {"descriptor.kind": "higo", "svm.kernel": "intersection"},
    ),
    "separate lstm": ("cnn-lstm-small", QUICK_LSTM | {"lstm.variant": "separate"}),
    "end to end forest": ("attribute-forest", QUICK_FOREST | END_TO_END | {"balance.faces": 16}),
    "hog": (
        "attribute-forest",
        {"face.size": 32, "features.kind": "hog", "classifier.kind": "svm"},
    ),
    "sift": ("attribute-forest", {"face.size": 32, "features.kind": "sift", "forest.trees": 2}),
    "gabor": ("attribute-forest", {"face.size": 32, "features.kind": "gabor", "forest.trees": 2}),
    "dino-probe": ("dino-probe", PROBE | {"backbone.weights": "./tiny"}),
    "dino-finetune": ("dino-finetune", FINETUNE | {"backbone.weights": "./tiny"}),
    "hub-classifier": ("hub-classifier", {"face.size": SIDE, "weights": "./tiny"}),
}


def export(jitted, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:  # some forms are chosen while tracing
        patch.setattr(jax, "default_backend", lambda: "gpu")
        return jax.export.export(jitted, platforms=PLATFORMS)(*arguments, **options)


class Watched:
    """A jitted function that is also exported when the host calls it."""

    def __init__(self, jitted, exports):
        self.jitted, self.exports = jitted, exports

    def __getattr__(self, name):
        return getattr(self.jitted, name)

    def __call__(self, *arguments, **options):
        is_traced = any(isinstance(one, jax.core.Tracer) for one in jax.tree.leaves(arguments))
        if not is_traced and self not in self.exports:
            self.exports[self] = export(self.jitted, *arguments, **options)
        return self.jitted(*arguments, **options)


@pytest.fixture
def exports(monkeypatch, tmp_path):
    """What has been exported so far, by function."""
    monkeypatch.setenv("JFER_CACHE_DIR", str(tmp_path / "cache"))  # for the false features
    exports, jit = {}, jax.jit

    def run(layout, fn, *dealt, shared=(), consume=0):
        pair = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[0, :1], 2, 0), dealt)
        arguments = shapes_of((pair, jax.tree.map(np.asarray, shared)))
        dtypes = ("bfloat16", "float32") if isinstance(fn, Trainer | Validator) else ()
        forms = [type(fn)(dataclasses.replace(fn.learner, dtype=dtype)) for dtype in dtypes]
        for one in forms or [fn]:
            if (key := (one, *jax.tree.leaves(arguments))) not in exports:

                def group(pair, shared, one=one):
                    return jax.vmap(lambda entry: one(*entry, *shared))(pair)

                exports[key] = export(jit(group), *arguments)
        shapes = [(layout.devices, layout.slots, *out.shape[1:]) for out in exports[key].out_avals]
        results = [
            np.full(shape, 0.5).astype(out.dtype)
            for shape, out in zip(shapes, exports[key].out_avals)
        ]
        return exports[key].out_tree.unflatten(results)

    def watch_new(*arguments, **options):
        caller = sys._getframe(1).f_globals["__name__"]
        is_ours = caller.startswith(("jfer.methods", "jfer.heads"))
        jitted = jit(*arguments, **options)
        return Watched(jitted, exports) if is_ours else jitted

    for name in presets():  # so that all modules are there to be searched
        jfer.load_config(split_sweep(name)[0])
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("jfer.") else ():
            if isinstance(value, jax.stages.Wrapped):
                monkeypatch.setattr(module, key, Watched(value, exports))
    monkeypatch.setattr(Placement, "run", run)
    monkeypatch.setattr(jax, "jit", watch_new)
    return exports


@pytest.mark.parametrize("case", CASES)
def test_each_method_lowers(case, exports, manifest, vgg_file, tmp_path):
    name, keys = CASES[case]
    write_transformer(tmp_path / "tiny", labels=LABELS)
    method = jfer.load_config(
        name, keys | ({"cnn.weights": str(vgg_file)} if "lstm" in name else {})
    )
    inputs = ExperimentInputs.read(method, write_rows("clips.csv", coded_rows(manifest)))
    dataset, features, _ = inputs.extract(lambda *_: None)
    samples = as_samples(dataset, features)
    (fold,) = inputs.plan(dataset, samples).folds
    assert exports
    (state,) = method.fit(samples, [fold], Workspace())
    exports.clear()
    features = samples.features[fold.test]
    method.score(state, features, known_columns(samples.columns, fold.test))
    assert exports
    method.annotate(state, features)
    method.details(state, features)


def test_flow_spotter_lowers():
    """Only its extractor and its search are compiled. Its thresholds are chosen on the host."""
    method, steps = jfer.load_config("flow-spotter"), 256
    faces = np.zeros((9, method.face.size, method.face.size), np.uint8)
    assert export(jax.jit(method.extractor().__call__), faces).platforms == PLATFORMS
    paths = np.zeros((steps, *PLACES.shape), np.float32)
    causes = np.zeros((steps, HEAD_VALUES + 1), np.float32)
    bounds, known = np.zeros((steps, 2), np.int32), np.ones(steps, bool)
    assert export(jax.jit(pulse_scores), paths, causes, bounds, known).platforms == PLATFORMS


def test_every_method_has_a_case():
    def method(name):
        return jfer.load_config(split_sweep(name)[0]).method

    covered = [method(name) for name, _ in CASES.values()]
    assert set(map(method, presets())) == {*covered, "flow-spotter"}


def test_the_mapper_lowers_with_an_entry_on_several_devices(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    mapped = programs.program_for(lambda entry, shared: entry @ shared, 2, 1, 3)
    arguments = (np.ones(1, np.int32), (np.ones((1, 4, 5), np.float32),), (np.ones(5, np.float32),))
    assert export(mapped.__wrapped__, (), programs.Operands(*arguments)).nr_devices == 3


def test_what_lowers_only_for_cpus_is_caught(exports):
    with pytest.raises(NotImplementedError, match="tpu|cuda"):
        jfer.map_samples(jax.lax.linalg.schur, jnp.ones((2, 3, 3)))
