"""Pictures of predictions: one sample with its evidence, a video's timeline, or embeddings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jfer.datasets.dataset import Dataset
from jfer.deployment.answers import EMBEDDING, leading_columns, task_of
from jfer.deployment.declining.objections import DECLINED
from jfer.faces.reading import read_faces
from jfer.methods.saved import SavedModel
from jfer.reports.embeddings import embedding_panel
from jfer.reports.figures import figure_files, render
from jfer.reports.tables import rounded
from jfer.store import outputs
from jfer.tasks.task import Task

PICTURES = outputs.Contents("set of pictures", is_exclusive=False)

_ARROWS = 14  # along a side
_SQUARE = (0, 1, 1, 0)
_MARGIN = 0.03
_LONGEST_NAME = 30
_MOST_SERIES = 40
_FEWEST_EMBEDDINGS = 3


def _overlay(axes: Any, values: np.ndarray) -> None:
    if values.ndim == 2:  # opaque where it is large: red above zero, and blue below
        top = np.abs(values).max() or 1
        alpha = 0.75 * np.abs(values) / top
        axes.imshow(values, cmap="bwr", vmin=-top, vmax=top, alpha=alpha, extent=_SQUARE)
        return
    stride = max(1, len(values) // _ARROWS)
    flow = (values - np.median(values, axis=(0, 1)))[stride // 2 :: stride, stride // 2 :: stride]
    y, x = (np.indices(flow.shape[:2]) * stride + stride // 2 + 0.5) / len(values)
    scale = np.linalg.norm(flow, axis=-1).max() * _ARROWS / 1.3 or 1
    axes.quiver(
        x, y, *np.moveaxis(flow, -1, 0), color="#ffd400", angles="xy", scale=scale, width=0.008
    )


def _shortened(column: str, text: str) -> str:
    return text[-60:] if column == "path" else text[:100]


def _sample(
    face: np.ndarray, evidence: Mapping[str, Any], task: Task, row: Mapping[str, Any]
) -> Figure:
    plotted = leading_columns(task, row)
    figure = Figure(figsize=(2.7 * (2 + len(evidence)), 3.3), layout="constrained")
    *pictures, bars = figure.subplots(1, 2 + len(evidence))
    lengths = [row.get(column, np.nan) for column in plotted]
    answer = row.get("predicted") or ", ".join(map(rounded, lengths))
    answer = "declined" if row["note"].startswith(DECLINED) else answer[:_LONGEST_NAME]
    for axes, (title, values) in zip(pictures, [(answer, None), *evidence.items()], strict=True):
        axes.imshow(face, cmap="gray", vmin=0, vmax=255, extent=_SQUARE)
        if values is not None:
            _overlay(axes, np.asarray(values, float))
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    names = [name[:_LONGEST_NAME] for name in plotted.values()]
    bars.barh(range(len(plotted)), np.nan_to_num(lengths), tick_label=names)
    bars.set(xlim=task.plotted_range, xlabel=task.plotted_title, ylim=(len(plotted) - 0.5, -0.5))
    texts = {key: text for key, text in row.items() if isinstance(text, str) and key != "predicted"}
    figure.suptitle(
        "   ".join(f"{key}: {_shortened(key, text)}" for key, text in texts.items() if text),
        fontsize=8,
    )
    return figure


def write_picture(
    file: Path,
    model: SavedModel,
    dataset: Dataset,
    index: int,
    features: np.ndarray,
    row: Mapping[str, Any],
) -> None:
    """Draw one sample's face, answer and evidence."""
    face = np.full((2, 2), 128)
    if dataset.has_pixels:
        source, keys, hints = dataset.source(index), dataset.key_frames(index), dataset.hints(index)
        face = read_faces(
            source, keys, lambda span: [span.apex], model.pipeline.face, hints, colour=True
        ).pixels[0]
    is_declined = row["note"].startswith(DECLINED)
    evidence = {} if is_declined else model.method.evidence(model.state, features)
    picture = render(_sample, face, evidence, task_of(model), row)
    outputs.write_files(file.parent, PICTURES, {file.name: picture})


def _timeline(columns: Mapping[str, np.ndarray], task: Task) -> Figure:
    plotted = leading_columns(task, columns)
    series = list(
        dict.fromkeys(zip(columns["path"].tolist(), columns["face"].tolist(), strict=True))
    )
    shown = series[:_MOST_SERIES]
    is_declined = np.strings.startswith(columns["note"], DECLINED)
    figure = Figure(figsize=(10, 0.8 + 2.4 * len(shown)), layout="constrained")
    if len(shown) < len(series):
        figure.supxlabel(f"The table has {len(series) - len(shown)} more series.")
    for axes, (video, face) in zip(
        figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True
    ):
        rows = (columns["path"] == video) & (columns["face"] == face)
        middles = (columns["start"][rows] + columns["end"][rows]) / 2
        values = np.stack([columns[name][rows] for name in plotted], axis=1)
        lines = axes.plot(middles, values, marker="." if len(middles) < 200 else None)
        # Windows with no answer are marked along the foot, which also keeps them on the axis.
        foot = {"transform": axes.get_xaxis_transform(), "color": "grey", "linestyle": ""}
        for marked, marker in ((is_declined, "x"), (columns["problem"] != "", "|")):
            times = middles[marked[rows]]
            lines += axes.plot(times, np.full(len(times), _MARGIN), marker=marker, **foot)
        title = f"{video[-80:]}, face {face}" + (", adapted" if "adapted" in columns else "")
        axes.set(title=title, xlabel="Seconds", ylabel=task.plotted_title)
        if task.plotted_range:
            low, high = task.plotted_range
            axes.set_ylim(low - _MARGIN * (high - low), high + _MARGIN * (high - low))
    names = [*(name[:_LONGEST_NAME] for name in plotted.values()), "declined", "not scored"]
    figure.legend(lines, names, loc="outside upper center", ncols=5)
    return figure


def timeline_picture(columns: Mapping[str, np.ndarray], task: Task) -> bytes:
    """A PNG of each person's answers over time."""
    return render(_timeline, columns, task)


def embedding_pictures(name: str, columns: Mapping[str, np.ndarray]) -> dict[str, bytes | str]:
    """The files of a figure of the embeddings by answer and by person; none for under three."""
    has_vector = np.isfinite(columns[EMBEDDING]).any(axis=1)
    if has_vector.sum() < _FEWEST_EMBEDDINGS:
        return {}
    rows = {key: column[has_vector] for key, column in columns.items()}
    groupings: dict[str, Any] = {key: rows[key] for key in ("predicted", "subject") if key in rows}
    if "face" in rows:
        groupings["face"] = [
            f"{Path(a).name}, {b}" for a, b in zip(rows["path"], rows["face"], strict=True)
        ]
    if "predicted" in rows:
        groupings["predicted"] = np.where(rows["predicted"] == "", "(declined)", rows["predicted"])
    panel = embedding_panel(rows[EMBEDDING], groupings or {"path": rows["path"]}, ids=rows["path"])
    return figure_files(name, panel, "adapted" if "adapted" in rows else "")
