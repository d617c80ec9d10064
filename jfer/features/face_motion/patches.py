"""The places on a face whose motion is measured.

Places are in eye distances from the point between the eyes, to the right and down in the picture.
Left and right in a region's name are the person's own.
"""

import numpy as np

_ON_BOTH_SIDES = (
    ("brow", 0.25, -0.36),
    ("brow", 0.62, -0.38),
    ("cheek", 0.5, 0.38),
    ("cheek", 0.68, 0.7),
    ("mouth corner", 0.46, 1.08),
)
_OTHERS = (
    ("between brows", 0, -0.2),
    ("nose", 0, 0.45),
    ("nose", -0.28, 0.65),
    ("nose", 0.28, 0.65),
    ("upper lip", -0.2, 0.97),
    ("upper lip", 0.2, 0.97),
    ("lower lip", -0.25, 1.3),
    ("lower lip", 0, 1.2),
    ("lower lip", 0.25, 1.3),
    ("chin", 0, 1.55),
)
_PATCHES = (
    *((f"right {name}", -x, y) for name, x, y in _ON_BOTH_SIDES),
    *((f"left {name}", x, y) for name, x, y in _ON_BOTH_SIDES),
    *_OTHERS,
)

PLACES = np.array([(x, y) for _, x, y in _PATCHES])
"""The centre of each patch."""

REGIONS = tuple(dict.fromkeys(name for name, _, _ in sorted(_PATCHES, key=lambda one: one[2])))
"""The names of the regions, from the top of the face down."""

_IS_IN_REGION = np.array([[name == region for region in REGIONS] for name, _, _ in _PATCHES])
REGION_MEANS = _IS_IN_REGION / _IS_IN_REGION.sum(0)
"""A value for each patch, times this matrix, is the mean for each region."""

MIRRORED = np.array([PLACES.tolist().index([-x, y]) for x, y in PLACES.tolist()])
"""For each patch, the one on the other side of the face."""
