"""The colours and shapes that figures for print and the report's charts share."""

import numpy as np
from jaxtyping import Float
lazy from matplotlib import colormaps

from jfer.faces.alignment import EYES
from jfer.reports.panels import Gallery

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
GREY = "#525d6d"
MOST_IN_LEGEND = 14

FACE_SKETCH = (
    *(((x, y), 0.15, 0.06) for x, y in EYES.tolist()),
    ((0.5, 0.55), 0.16, 0.05),
    ((0.5, 0.73), 0.28, 0.09),
)
"""The eyes, nose and mouth of a usual aligned face, as ellipses: centre, width and height."""


def coloured(panel: Gallery) -> Float[np.ndarray, "rows columns H W 3"]:
    """A gallery's images as RGB from 0 to 1."""
    images = np.stack(list(panel.rows.values())).astype(float)
    return colormaps[panel.colours](images)[..., :3] if images.ndim == 4 else images.clip(0, 1)
