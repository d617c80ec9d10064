"""Small datasets with action units and values, for the tests of those tasks."""

import numpy as np
from scipy import ndimage

from jfer.datasets import synthetic

UNITS = {"task": "units", "data.units": [1, 4, 12]}
VALUES = {"task": "values", "data.values": ["valence", "arousal"]}
CELLS = {"negative": "4+L17", "positive": "6+R12B", "surprise": "1+2"}


def as_cells(present, units=(1, 4, 12)):
    return np.array(["+".join(map(str, np.compress(row, units))) or "0" for row in present])


def planted_features(rng, count=60, subjects=5, noise=0.0):
    """Features that show three units and two values, unless `noise` drowns them."""
    present, values = rng.random((count, 3)) < [0.5, 0.3, 0.3], rng.uniform(-1, 1, (count, 2))
    signal = np.hstack([present, (values + 1) / 2]).repeat(2, axis=1)
    return {
        "features": signal + (0.05 + noise) * rng.random(signal.shape),
        "aus": as_cells(present),
        "valence": values[:, 0],
        "arousal": 1000 + 50 * values[:, 1],
        "subject": np.array([f"s{row % subjects + 1:02d}" for row in range(count)]),
    }


def planted_flows(rng, count=45):
    """Each unit moves its own band of rows down, and the values say how far two patches move."""
    data = planted_features(rng, count)
    signal = data.pop("features")[:, ::2]
    flow = 0.05 * rng.normal(size=(count, 28, 28, 2)).astype(np.float32)
    flow[:, 26:, :, 1] -= 1  # of known size, since the methods scale each flow
    flow[:, :2, :, 1] += 1.5
    for band, top in enumerate((3, 7, 20, 11, 16)):
        flow[:, top : top + 4, 8:20, 1] += signal[:, band, None, None]
    return data | {"flow": flow}


def coded_clips(clips):
    """The synthetic clips without labels, but with units and values, of which some are masked."""
    cells = np.array([CELLS[label] for label in clips["label"]])
    valence = np.array(
        [{"negative": -0.6, "positive": 0.7}.get(one, 0.1) for one in clips["label"]]
    )
    arousal = np.where(clips["label"] == "surprise", 0.8, 0.2)
    arousal[::5] = -2
    rest = {key: column for key, column in clips.items() if key != "label"}
    return rest | {"aus": cells, "valence": valence, "arousal": arousal}


def planted_clips(rng, subjects=8, each=15, side=32):
    """Drawn faces whose brows rise by the value `raise`, in pixels, while their heads drift."""
    y, x = np.indices((side, side), np.float32)
    frames, rises = [], rng.uniform(0, 2, (subjects, each))
    for of_person in rises:
        person = synthetic.draw_person(rng, side)
        distances = np.hypot(abs(2 * x / side - 1) - person.eye[0], 2 * y / side - 1 - person.brow)
        brows = np.exp(-((distances / 0.2) ** 2))
        for rise in of_person:
            shifts = np.sin(np.linspace(0, np.pi, 5))[:, None, None] * rise * brows
            drifts = np.linspace(0, rng.normal(0, 0.2, 2), 5)
            places = [(y + down + shift, x + right) for shift, (down, right) in zip(shifts, drifts)]
            clip = [ndimage.map_coordinates(person.portrait, at, mode="nearest") for at in places]
            frames.append(
                np.clip(clip + rng.normal(0, 1, (5, side, side)), 0, 255).astype(np.uint8)
            )
    subject = np.repeat(np.arange(subjects), each)
    return {"frames": np.stack(frames), "raise": rises.ravel(), "subject": subject}
