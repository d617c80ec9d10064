import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import QUICK_LSTM, command
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from scipy.special import expit
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import jfer
from jfer.datasets import spilling
from jfer.datasets.digests import sample_digests
from jfer.extraction.pipeline import Pipeline, extract_features
from jfer.extraction.stacks import Sequences
from jfer.media.spans import Span
from jfer.methods.cnn_lstm.windows import WindowSettings
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.models import SkipLstm, VggConvolutions
from jfer.models.vgg import weights as vgg_weights
from jfer.models.vgg.winograd import winograd_conv, winograd_kernel

pytestmark = pytest.mark.usefixtures("one_program")


@pytest.fixture
def method(vgg_file):
    return jfer.load_config("cnn-lstm-small", QUICK_LSTM | {"cnn.weights": str(vgg_file)})


def plain_conv(images, kernel):
    padded, (_, height, width, _) = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), images.shape
    shifts = itertools.product(range(3), repeat=2)
    return sum(padded[:, y : y + height, x : x + width] @ kernel[y, x] for y, x in shifts)


@pytest.mark.parametrize("shape", [(2, 8, 12, 5), (1, 7, 1, 3), (3, 20, 19, 2)])
def test_winograd_equals_a_plain_convolution(shape, rng):
    images, kernel = rng.normal(size=shape), rng.normal(size=(3, 3, shape[-1], 4))
    result = jax.jit(winograd_conv)(images, winograd_kernel(kernel))
    np.testing.assert_allclose(result, plain_conv(images, kernel), atol=2e-4)


def test_vgg_equals_plain_convolutions_on_weights_in_pytorchs_layout(vgg_file, rng):
    weights, images = load_file(vgg_file), rng.normal(size=(2, 26, 34, 3))
    model = nnx.eval_shape(lambda: VggConvolutions(3, rngs=nnx.Rngs(0)))
    model = nnx.merge(nnx.graphdef(model), vgg_weights.convolution_params(weights, 3))
    maps = images
    for block, depth in enumerate((2, 2, 3), 1):
        for name in (f"conv{block}_{layer + 1}" for layer in range(depth)):
            kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0).astype(float)
            maps = np.maximum(plain_conv(maps, kernel) + weights[f"{name}.bias"], 0)
        _, height, width, depth = maps.shape
        maps = maps[:, : height // 2 * 2, : width // 2 * 2]
        maps = maps.reshape(2, height // 2, 2, width // 2, 2, depth).max((2, 4))
    np.testing.assert_allclose(nnx.jit(lambda m, x: m(x))(model, images), maps, atol=1e-3)


def test_the_lstm_and_its_gradient_equal_the_equations(rng):
    graph, shapes = nnx.split(nnx.eval_shape(lambda: SkipLstm(3, (4, 2), rngs=nnx.Rngs(0))))
    params = jax.tree.map(
        lambda leaf: rng.uniform(-1, 1, leaf.shape).astype("f"), nnx.to_pure_dict(shapes)
    )
    steps = rng.normal(size=(5, 2, 3))

    def plain(params):
        inputs = steps
        for layer in params["layers"].values():
            memory = output = np.zeros((2, len(layer["recurrent"]["kernel"])))
            outputs = []
            for x in inputs @ layer["input"]["kernel"] + layer["input"]["bias"]:
                i, f, g, o = np.split(x + output @ layer["recurrent"]["kernel"], 4, 1)
                memory = expit(f) * memory + expit(i) * np.tanh(g)
                outputs.append(output := expit(o) * np.tanh(memory))
            inputs = np.concatenate([outputs, steps], -1)
        return np.sum(np.square(outputs))

    ours = jax.jit(jax.value_and_grad(lambda p: jnp.square(nnx.merge(graph, p)(steps)).sum()))
    value, gradient = ours(params)
    params = jax.tree.map(lambda leaf: np.asarray(leaf, float), params)
    nudge = jax.tree.map(lambda leaf: 1e-6 * rng.normal(size=leaf.shape), params)
    change = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(nudge), strict=True))
    np.testing.assert_allclose(value, plain(params), rtol=1e-5)
    np.testing.assert_allclose(
        change, plain(jax.tree.map(np.add, params, nudge)) - plain(params), rtol=1e-3
    )


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 8), st.integers(1, 8))
def test_windows_cover_their_own_clip_and_no_other(lengths, length, stride):
    clips = Sequences.of(np.arange(2 * sum(lengths)).reshape(-1, 2, 1), np.array(lengths))
    settings = WindowSettings(length=length, stride=min(stride, length))
    windows, of_clip = settings.cut(clips, np.arange(len(lengths)))
    for label, (frames, rows) in enumerate(zip(clips, of_clip)):
        batch = windows.batch(rows)
        assert set(batch.steps.ravel()) == set(frames.ravel())
        assert {*batch.labels} == {label} and {*batch.lengths} == {min(length, len(frames))}
        assert (np.diff(batch.steps[:, : batch.lengths[0], 0]) == 2).all()


def test_a_device_cuts_the_batches_that_the_host_does(rng):
    clips = Sequences.of(rng.random((16, 2, 3)).astype("float16"), np.array([1, 4, 11]))
    windows, of_clip = WindowSettings(length=4, stride=2).cut(clips, np.arange(3))
    rows = np.concatenate([*of_clip])[::-1]
    chex.assert_trees_all_equal(jax.jit(type(windows).batch)(windows, rows), windows.batch(rows))


def fitted(method, lengths, rng):
    """With as many features and classes as the synthetic clips give, to share compiled code."""
    clips = Sequences.of(rng.random((sum(lengths), 2, 2048)).astype("float16"), np.array(lengths))
    rows = np.arange(len(lengths))
    samples = Samples(clips, rows % 3, ("a", "b", "c"), rows.astype(str), rows.astype(str))
    (state,) = method.fit(samples, [Fold("", rows >= 0, rows < 0, rows >= 0)], Workspace())
    return clips, state


def test_any_length_is_scored_alike_by_one_compilation(method, rng, compilations):
    clips, state = fitted(method, [1, 2, 3, 4, 9, 40], rng)
    compilations.clear()
    scores = np.concatenate([method.score(state, clips[row : row + 1], {}) for row in range(6)])
    assert not compilations
    np.testing.assert_allclose(scores, method.score(state, clips, {}), atol=1e-6)

    # Alone, with a window of its own length, a short clip has no padding at all.
    short, long = [*clips][1], [*clips][4]
    unpadded = jfer.load_config(method, {"windows.length": 2})
    np.testing.assert_allclose(jax.jit(unpadded.predict)(short, state), scores[1], atol=1e-5)
    both = jax.jit(jax.vmap(method.predict, (0, None)))(np.stack([long, long[::-1]]), state)
    np.testing.assert_allclose(both[0], scores[4], atol=1e-5)
    assert not np.allclose(both[1], scores[4], atol=1e-5)


def test_the_evidence_at_a_place_is_the_slope_as_its_features_leave_the_mean(method, rng):
    clips, state = fitted(method, [5] * 6, rng)
    clip, mean = np.float32(next(iter(clips))), state.network.params["mean"]
    (support,) = method.evidence(state, clip).values()
    place = np.unravel_index(np.abs(support).argmax(), (4, 4))
    is_there = np.zeros((5, 2, 4, 4, 128))
    is_there[:, 0, *place] = 1
    step, predict = 0.01 * is_there.reshape(clip.shape) * (clip - mean), jax.jit(method.predict)
    above, below = (np.log(predict(clip + sign * step, state)).max() for sign in (1, -1))
    np.testing.assert_allclose(np.array(support)[place], (above - below) / 0.02, rtol=0.02)


def test_separate_freezes_dense_layers_that_were_trained_per_frame(method, rng, monkeypatch):
    from jfer.methods.cnn_lstm import method as cnn_lstm

    stages, train = [], cnn_lstm.train_jobs
    monkeypatch.setattr(
        cnn_lstm, "train_jobs", lambda *a, **k: stages.append([*train(*a, **k)]) or stages[-1]
    )
    _, state = fitted(jfer.load_config(method, {"lstm.variant": "separate"}), [5] * 6, rng)
    (per_frame,), _ = stages
    chex.assert_trees_all_equal(state.network.params["dense"], per_frame.params["dense"])
    assert "lstm" not in per_frame.params and per_frame.params["dense"]["fc7"]["bias"].any()
    assert state.network.params["lstm"]["layers"][1]["input"]["kernel"].shape == (16, 64)


def test_the_order_of_frames_is_learned_where_a_mean_is_at_chance(method, rng):
    """Every clip of a subject has the same three pictures; only their order is its class."""
    orders = {"abc": [0, 1, 2], "cba": [2, 1, 0], "bac": [1, 0, 2]}
    pictures = np.kron(rng.uniform(60, 200, (3, 4, 4)), np.ones((4, 4)))
    people = pictures + rng.normal(0, 8, (4, 1, 16, 16))
    rows = [
        (f"s{n}", name, people[n][order]) for n in range(4) for name, order in [*orders.items()] * 6
    ]
    subject, label, frames = map(np.array, zip(*rows))
    frames = (frames + rng.normal(0, 4, frames.shape)).clip(0, 255).astype(np.uint8)
    data = {"frames": frames, "label": label, "subject": subject}
    data["split"] = np.where(subject == "s0", "test", "train")

    result = jfer.evaluate(
        method, data, overrides={"train.epochs": 15, "train.learning_rate": 0.01}
    )
    assert result.metrics["accuracy"] > 0.95
    report = (result.folder / "report.html").read_text()
    assert "Validation accuracy" in report and "Estimates over time" in report

    arrays = jfer.extract(method, data)
    means = arrays["frame_features"].reshape(len(label), 3, -1).mean(1, dtype=float)
    model, folds = RidgeClassifier(), LeaveOneGroupOut()
    assert cross_val_score(model, means, label, groups=subject, cv=folds).mean() < 0.5


def test_short_clips_share_a_call_on_the_devices(method, clips, monkeypatch):
    calls, compute = [], Pipeline.compute
    monkeypatch.setattr(
        Pipeline, "compute", lambda *a, **k: calls.append(len(a[1])) or compute(*a, **k)
    )
    dataset = jfer.load_dataset(clips)
    assert len(list(Pipeline.of(method, dataset).each(dataset))) == 24 and calls == [24]


def test_features_that_outgrow_memory_lie_on_disk_unchanged(method, clips, monkeypatch):
    dataset = jfer.load_dataset(clips)
    held = extract_features(method, dataset, sample_digests(dataset)).features
    monkeypatch.setattr(spilling, "host_memory", lambda: 2 * held.frames.nbytes)
    spilled = extract_features(method, dataset, sample_digests(dataset)).features
    assert isinstance(spilled.frames, np.memmap) and not isinstance(held.frames, np.memmap)
    np.testing.assert_array_equal(spilled.frames, held.frames)


def test_colour_and_mirroring_reach_the_network(method, rng):
    frames = rng.integers(256, size=(1, 2, 16, 16, 3), dtype=np.uint8)
    frames = np.concatenate([frames, frames[:, :, :, ::-1], frames[..., ::-1]])
    features = jfer.extract(method, {"frames": frames, "label": ["a"] * 3})["frame_features"]
    plain, mirrored, swapped = features.reshape(3, 2, 2, -1)
    np.testing.assert_allclose(mirrored, plain[:, ::-1], rtol=2e-3, atol=1e-3)
    assert not np.allclose(swapped, plain, atol=0.1)


def test_vgg_face_input_is_centred_and_not_scaled():
    white = np.full(3, 255)
    np.testing.assert_allclose(
        vgg_weights.preprocess(white, "vgg-face"), [125.8, 150.2, 161.4], atol=0.1
    )
    np.testing.assert_allclose(
        vgg_weights.preprocess(white, "vgg-face-bgr"), [161.4, 150.2, 125.8], atol=0.1
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "cnn.weights=timm/absent",
            "Get model.safetensors from https://huggingface.co/timm/absent and save it as /",
        ),
        ("cnn.weights=models/face.safetensors", "neither a file nor a name"),
        ("cnn.weights=pickled.pth", "reads no pickled weights"),
        ("cnn.weights=other.safetensors", "not VGG-16's"),
        ("cnn.preprocessing=auto", "set cnn.preprocessing"),
        ("cnn.pretrained_dense=true", "need face.size=224"),
    ],
)
def test_missing_or_wrong_weights_are_refused(
    setting, message, manifest, vgg_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "pickled.pth").write_bytes(b"\x80\x02 not safetensors")
    save_file(
        {"conv.weight": np.zeros((8, 3, 3, 3)), "conv.bias": np.zeros(8)}, "other.safetensors"
    )
    flags = [
        f"--set=cnn.weights={vgg_file}",
        "--set=cnn.preprocessing=imagenet",
        f"--set={setting}",
    ]
    result = command("run", "cnn-lstm-small", "--data", manifest, *flags)
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize(
    ("length", "picked"),
    [
        (1, [0]),
        (2, [0, 1]),
        (8, range(8)),
        (19, range(0, 19, 2)),
        (37, range(0, 37, 4)),
        (50, range(0, 50, 4)),
    ],
)
def test_the_small_preset_sees_a_short_clip_to_its_end(length, picked):
    span = Span(onset=5, apex=5 + length // 2, offset=4 + length)
    extractor = jfer.load_config("cnn-lstm-small").extractor()
    assert list(extractor.pick(span)) == [5 + frame for frame in picked]
