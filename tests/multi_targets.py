"""Small datasets with action units and values, for the tests of those tasks."""

import numpy as np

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
