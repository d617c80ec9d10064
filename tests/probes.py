"""Tiny methods that show what the runner does, with next to nothing to compile or fit."""

import numpy as np

import jfer
from jfer.config import FaceSettings, TrainSettings


class Pixels(jfer.Extractor):
    gain: float = 1

    def pick(self, span):
        return [span.apex]

    def __call__(self, faces):
        return faces[0].ravel() * self.gain


class Nearest(jfer.Method):
    """One nearest neighbour, which is right on noise only if it has seen a copy."""

    method: str = "nearest"
    face: FaceSettings = FaceSettings(size=16)
    train: TrainSettings = TrainSettings()

    def extractor(self):
        return Pixels()

    def fit(self, samples, folds, workspace):
        for fold in folds:
            yield self.remember(samples, fold.train)

    def remember(self, samples, rows):
        return samples.features[rows], np.eye(len(samples.classes))[samples.labels[rows]]

    def predict(self, features, state):
        return state[1][abs(state[0] - features).sum(1).argmin()]

    def score(self, state, features, known):
        return np.stack([self.predict(one, state) for one in features])


def noise(rng, clips=6, frames=12):
    return rng.integers(256, size=(clips, frames, 16, 16), dtype=np.uint8)


def noise_features(rng, count=24):
    return {
        "features": rng.normal(size=(count, 10)),
        "label": np.array(["a", "b"])[np.arange(count) % 2],
        "subject": np.repeat(list("xyz"), count // 3),
    }
