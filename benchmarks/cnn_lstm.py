"""A whole fit of cnn-lstm-small from aligned faces, beside two ways to do it in PyTorch.

The paper's way passes each window through the frozen VGG in each epoch; that time is scaled up from
the peer's time per image. The other way caches the features, as jfer does. The peer neither
validates nor checkpoints, so neither does jfer.
"""

import functools

import numpy as np
lazy import torch
lazy from torch import nn

from benchmarks import vgg
from benchmarks.timing import CORES, in_new_process, processes, row, timed
lazy import jfer
lazy from jfer.extraction.stacks import Sequences
lazy from jfer.methods.contract import Fold, Samples, Workspace

CASES = [(24, 25, 1), (24, 25, 4)]  # clips, frames of each, folds
EPOCHS, CLASSES, BATCH = 20, 6, 32


def torch_fit(frames, positions, labels, threads, width=128):
    torch.set_num_threads(threads)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    frames, positions, labels = (
        torch.from_numpy(a).to(device) for a in (frames, positions, labels)
    )
    frames = frames.float()
    frames = (frames - frames.mean(0)) / frames.norm(dim=1).mean()
    after = [nn.ReLU(), nn.Dropout(0.2)]
    dense = nn.Sequential(
        nn.Linear(frames.shape[1], width), *after, nn.Linear(width, width), *after
    )
    first, second = nn.LSTM(width, width), nn.LSTM(2 * width, width)
    classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, CLASSES))
    model = nn.ModuleList([dense, first, second, classifier]).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for _ in range(EPOCHS):
        order = torch.randperm(len(labels), device=device)
        for rows in torch.cat([order, order[: -len(order) % BATCH]]).split(BATCH):
            steps = dense(frames[positions[rows].T])
            last = second(torch.cat([first(steps)[0], steps], -1))[0][-1]
            loss = nn.functional.cross_entropy(classifier(last), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return loss.item()


def torch_with_own_threads(*arguments):
    return timed(lambda: torch_fit(*arguments, CORES), repeats=1).seconds


def measure(case):
    count, length, fold_count = case
    changes = {"train.epochs": EPOCHS, "train.validation": 0, "cnn.mirror": False}
    method = jfer.load_config("cnn-lstm-small", changes)
    side, rows = method.face.size, np.arange(count)
    faces = np.random.default_rng(0).integers(0, 256, (count, length, side, side, 3), np.uint8)
    tests = (
        [rows % fold_count == fold for fold in range(fold_count)] if fold_count > 1 else [rows < 0]
    )
    folds = [Fold("", ~test, test, ~test) for test in tests]
    compute = vgg.pipeline(method.cnn.blocks).compute

    def extract():
        return Sequences.of(np.concatenate(compute(list(faces))), np.full(count, length))

    def fit(clips):
        samples = Samples(clips, rows % CLASSES, tuple("abcdef"), rows.astype(str), rows)
        return list(method.fit(samples, folds, Workspace()))

    whole = timed(lambda: fit(extract()), repeats=1)
    clips = extract()
    training = timed(lambda: fit(clips), repeats=1)

    windows, _ = method.windows.cut(clips[folds[0].train], rows[folds[0].train] % CLASSES)
    arguments = clips.frames[:, 0], windows.positions, np.array(windows.labels)
    per_fold = in_new_process(torch_with_own_threads, *arguments)
    if fold_count >= CORES:
        with processes() as pool:
            fit_one = functools.partial(torch_fit, *arguments)
            together = timed(lambda: list(pool.map(fit_one, [1] * CORES)), repeats=1)
        per_fold = min(per_fold, together.seconds / CORES)
    some = faces.reshape(-1, side, side, 3)[:96]
    per_image = vgg.fastest_peer(some, method.cnn.blocks)[0] / len(some)

    uncached = fold_count * (per_fold + EPOCHS * windows.positions.size * per_image)
    cached = fold_count * per_fold + count * length * per_image
    work = f"cnn-lstm, {count} clips, {EPOCHS} epochs, {fold_count} fold{'s' * (fold_count > 1)}"
    return "\n".join(
        [
            row(f"{work}; the peer as in the paper", whole, uncached),
            row("The same; the peer caches features", whole, cached),
            row("The same, both from cached features", training, fold_count * per_fold),
        ]
    )
