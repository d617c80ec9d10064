"""Checking a table's boxes against its pictures, since four numbers can be read in two ways.

The twelve boxes that reach farthest are compared with their pictures. If they run off as width and
height but fit as two corners, the manifest is refused. Otherwise, if one has under 60% of its area
inside, all are compared and such rows are left out. Corners that also fit as width and height
cannot be told from them, so look at the contact sheets of `jfer check`.
"""

import copy

import numpy as np
from jaxtyping import Float

from jfer.datasets.dataset import Dataset
from jfer.errors import UnusableSampleError
from jfer.media.opening import open_clip

_PROBES = 12
_LEAST_SHARE_INSIDE = 0.6
_REMEDY = "Write left, top, width and height, in pixels of the upright picture"


def _picture_sizes(dataset: Dataset, rows: np.ndarray) -> Float[np.ndarray, "N 2"]:
    """Width and height. They are NaN for a file that cannot be read, which is reported later."""
    sizes = np.full((len(rows), 2), np.nan)
    of_file: dict[object, tuple[int, ...]] = {}
    for index, row in enumerate(rows):
        source = dataset.source(row)
        name = row if isinstance(source, np.ndarray) else source
        try:
            if name not in of_file:
                with open_clip(source) as clip:
                    of_file[name] = clip.frame(0).shape[1::-1]
            sizes[index] = of_file[name]
        except UnusableSampleError:
            continue
    return sizes


def _share_inside(
    boxes: Float[np.ndarray, "N 4"], sizes: Float[np.ndarray, "N 2"]
) -> Float[np.ndarray, " N"]:
    corners, extents = boxes[:, :2], boxes[:, 2:]
    far_corners = corners + extents
    inside = far_corners.clip(max=sizes) - corners.clip(min=0)
    return (inside.clip(min=0) / extents).prod(axis=1)


def _could_be_corners(boxes: Float[np.ndarray, "N 4"]) -> bool:
    """Whether every box has a face's shape as two corners, and they are not squares as given."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    squares = (abs(boxes[:, 2] - boxes[:, 3]) <= 1).all() and (abs(width - height) > 2).any()
    return bool(((width > height / 2) & (height > width / 2)).all() and not squares)


def _are_corners(boxes: Float[np.ndarray, "N 4"], sizes: Float[np.ndarray, "N 2"]) -> bool:
    """Whether the boxes fit their pictures as corners, and often do not as width and height."""
    # A box that starts at the picture's edge is much the same either way.
    starts_inside = boxes[:, :2] > boxes[:, 2:] / 5
    runs_off = (starts_inside & (boxes[:, :2] + boxes[:, 2:] > sizes + 1)).any(axis=1)
    return runs_off.mean() >= 0.25 and not (boxes[:, 2:] > 1.1 * sizes).any()


def with_checked_boxes(dataset: Dataset) -> Dataset:
    """Leave out rows whose box runs far off its picture. Boxes that are corners are a fault.

    Only the pictures of the boxes that reach farthest are opened, unless one of those is wrong.
    """
    if "box" not in dataset.columns or not dataset.has_pixels:
        return dataset
    rows = np.flatnonzero(dataset.columns["box"] != "")
    if not len(rows):
        return dataset
    cells = dataset.columns["box"][rows]
    boxes = np.array([cell.split() for cell in cells.tolist()], float)
    reach = boxes[:, :2] + boxes[:, 2:]
    probes = np.unique(np.argsort(-reach, axis=0, kind="stable")[: _PROBES // 2])
    sizes = _picture_sizes(dataset, rows[probes])

    if _could_be_corners(boxes) and _are_corners(boxes[probes], sizes):
        example = probes[np.nanargmin(_share_inside(boxes[probes], sizes))]
        cause = (
            f"The boxes of {dataset.name} run off their pictures, and fit them as two corners: "
            f"{dataset.ids[rows[example]]} has the box '{cells[example]}'. {_REMEDY}."
        )
        reason = f"its box seems to be two corners. {_REMEDY}"
        faulty = copy.replace(dataset, faults=(*dataset.faults, cause))
        return faulty.without(dict.fromkeys(rows.tolist(), reason))

    if not (_share_inside(boxes[probes], sizes) < _LEAST_SHARE_INSIDE).any():
        return dataset
    far_off = _share_inside(boxes, _picture_sizes(dataset, rows)) < _LEAST_SHARE_INSIDE
    return dataset.without(
        {
            int(row): f"its box '{cell}' runs far off the picture, as two corners would. {_REMEDY}"
            for row, cell in zip(rows[far_off], cells[far_off], strict=True)
        }
    )
