"""Pictures of predictions: one sample with its evidence, or a video's timeline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jfer.datasets.dataset import Dataset
from jfer.deployment.answers import task_of
from jfer.faces.reading import read_faces
from jfer.methods.saved import SavedModel
from jfer.reports.figures import render
from jfer.reports.tables import rounded
from jfer.store import outputs
from jfer.tasks.task import Task

PICTURES = outputs.Contents("set of pictures", is_exclusive=False)

_ARROWS = 14  # along a side
_SQUARE = (0, 1, 1, 0)
_MARGIN = 0.03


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


def _sample(
    face: np.ndarray, evidence: Mapping[str, Any], task: Task, row: Mapping[str, Any]
) -> Figure:
    plotted = task.plotted_columns()
    figure = Figure(figsize=(2.7 * (2 + len(evidence)), 3.3), layout="constrained")
    *pictures, bars = figure.subplots(1, 2 + len(evidence))
    answer = row.get("predicted") or ", ".join(rounded(row[column]) for column in plotted)
    for axes, (title, values) in zip(pictures, [(answer, None), *evidence.items()], strict=True):
        axes.imshow(face, cmap="gray", vmin=0, vmax=255, extent=_SQUARE)
        if values is not None:
            _overlay(axes, np.asarray(values, float))
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    lengths = [row[column] for column in plotted]
    bars.barh(range(len(plotted)), lengths, tick_label=list(plotted.values()))
    bars.set(xlim=task.plotted_range, xlabel=task.plotted_title, ylim=(len(plotted) - 0.5, -0.5))
    texts = {key: text for key, text in row.items() if isinstance(text, str) and key != "predicted"}
    figure.suptitle(
        "   ".join(f"{key}: {text[-60:]}" for key, text in texts.items() if text), fontsize=8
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
    evidence = model.method.evidence(model.state, features)
    picture = render(_sample, face, evidence, task_of(model), row)
    outputs.write_files(file.parent, PICTURES, {file.name: picture})


def _timeline(columns: Mapping[str, np.ndarray], task: Task) -> Figure:
    plotted = task.plotted_columns()
    videos = list(dict.fromkeys(columns["path"].tolist()))
    figure = Figure(figsize=(10, min(0.8 + 2.4 * len(videos), 100)), layout="constrained")
    for axes, video in zip(figure.subplots(len(videos), squeeze=False)[:, 0], videos, strict=True):
        rows = columns["path"] == video
        middles = (columns["start"][rows] + columns["end"][rows]) / 2
        values = np.stack([columns[name][rows] for name in plotted], axis=1)
        lines = axes.plot(middles, values, marker="." if len(middles) < 200 else None)
        axes.set(title=video[-80:], xlabel="Seconds", ylabel=task.plotted_title)
        if task.plotted_range:
            low, high = task.plotted_range
            axes.set_ylim(low - _MARGIN * (high - low), high + _MARGIN * (high - low))
    figure.legend(lines, list(plotted.values()), loc="outside upper center", ncols=7)
    return figure


def timeline_picture(columns: Mapping[str, np.ndarray], task: Task) -> bytes:
    """A PNG of each video's answers over time."""
    return render(_timeline, columns, task)
