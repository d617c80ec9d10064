"""A saved model, put to use."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.config import flatten
from jfer.datasets.dataset import Dataset
from jfer.deployment.calibration import Calibration
from jfer.deployment.remarks import remark_on
from jfer.deployment.sources import NOT_NAMED, Source, read_sources
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction.cache import Extracted
from jfer.faces.excerpts import Excerpt, excerpts, read_window
from jfer.media.files import printable
from jfer.media.spans import Span
from jfer.methods.contract import Method, known_columns
from jfer.methods.own import load_method
from jfer.methods.saved import SavedModel, read_model
from jfer.runtime import configure, fixed_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.store import outputs
from jfer.types import Array, Columns, Progress, no_progress
lazy from jfer.deployment import pictures as drawing

_SCORED_BYTES = 2**26  # of features at once

type Row = dict[str, Any]


class _Sample(NamedTuple):
    place: Row  # its path, and in a timeline its times
    found: Extracted | UnusableSampleError
    known: Columns = frozendict()


def _batches(samples: Iterable[_Sample]) -> Iterator[list[_Sample]]:
    batch, size = [], 0
    for sample in samples:
        batch.append(sample)
        size += sample.found.features.nbytes if isinstance(sample.found, Extracted) else 0
        if size > _SCORED_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """What `train` and `load_model` return."""

    saved: SavedModel

    def __repr__(self) -> str:
        return f"Model({self.card['method']} on {self.card['data']}, classes={self.classes})"

    @property
    def card(self) -> Mapping[str, Any]:
        return self.saved.card

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.card["classes"])

    @property
    def cautions(self) -> list[str]:
        """What to bear in mind when reading its predictions."""
        card, method = self.card, self.saved.method
        whole = method.face.detector == "none"
        cautions = [
            (code_digest(method) != card["code"], "The method's file has changed since training."),
            (whole, "Whole frames are taken as the face, since face.detector is none."),
            (
                card["cropped"] and not whole,
                "The model learned from ready-cropped faces, and jfer's crops may differ.",
            ),
            (
                card["kind"] == "flow",
                "The model learned from ready-made flow, and jfer's may differ.",
            ),
            (not card["calibration"]["samples"], "The probabilities are not calibrated."),
        ]
        return [text for holds, text in cautions if holds]

    def _need_pixels(self) -> None:
        if self.card["kind"] == "features":
            raise JferError(
                "The model was trained on ready-made features, so it cannot start from pixels. "
                "Give an .npz file with 'features'."
            )

    def scores(self, faces: Real[Array, "T H W ..."]) -> Float[jax.Array, " C"]:
        """One clip's scores from its aligned faces, as a pure function. The apex is its middle.

        Pixels run from 0 to 255. Faces in 0 to 1 are refused, except under `jit`, `vmap` or
        `grad`, which hide the values.
        """
        self._need_pixels()
        method, pipeline, count = self.saved.method, self.saved.pipeline, len(faces)
        extractor = pipeline.extractor
        if faces.shape[1:] != (shape := (method.face.size,) * 2 + (3,) * extractor.colour):
            raise JferError(f"The model takes T faces of shape {shape}, not {faces.shape}.")
        if not isinstance(faces, jax.core.Tracer) and 0 < np.abs(np.asarray(faces)).max() <= 1:
            raise JferError(
                f"The faces run from {faces.min():g} to {faces.max():g}. Scale pixels to 0 to 255."
            )
        picked = faces[np.array(extractor.pick(Span(0, count // 2, count - 1)))]
        features = extractor(jnp.asarray(extractor.gather(picked)), *pipeline.constants)
        return method.predict(features, jax.tree.map(jnp.asarray, self.saved.state))

    def probabilities(self, scores: Float[Array, "... C"]) -> Float[Array, "... C"]:
        """Calibrated probabilities from scores, as a pure function."""
        return Calibration(*map(self.card["calibration"].get, Calibration._fields))(scores)

    def _samples(self, dataset: Dataset) -> Iterator[_Sample]:
        pipeline = self.saved.pipeline
        results: Iterable[Extracted | UnusableSampleError] = ()
        if len(dataset) and dataset.has_pixels:
            self._need_pixels()
            results = pipeline.each(dataset)
        elif len(dataset):
            arrays = pipeline.extractor.from_arrays(dataset.stage, dataset.inputs)
            if list(arrays.shape[1:]) != (wanted := self.card["feature_shape"]):
                raise JferError(
                    f"{dataset.name} has features of shape {list(arrays.shape[1:])}, and the "
                    f"model was trained on {wanted}."
                )
            results = (Extracted(features, ()) for features in arrays)
        for row, found in enumerate(results):
            known = known_columns(dataset.columns, slice(row, row + 1))
            if isinstance(found, Extracted) and (remark := remark_on(dataset, row)):
                found = found._replace(notes=(remark, *found.notes))
            yield _Sample({"path": dataset.ids[row]}, found, known)
        for name, reason in dataset.excluded:
            yield _Sample({"path": name}, UnusableSampleError(reason))

    def _scored(self, samples: Sequence[_Sample]) -> Iterator[Row]:
        """A row for each sample, all of which have features."""
        method, state = self.saved.method, self.saved.state
        features = self.saved.pipeline.stack([one.found.features for one in samples])  # type: ignore[union-attr]
        known = {
            key: np.concatenate([one.known[key] for one in samples]) for key in samples[0].known
        }
        scores, annotations = method.score(state, features, known), method.annotate(state, features)
        for index, row in enumerate(scores):
            numbers = {"probability": self.probabilities(row), "score": row}
            yield {
                "predicted": self.classes[row.argmax()],
                **{
                    f"{kind}_{name}": value
                    for kind, values in numbers.items()
                    for name, value in zip(self.classes, values, strict=True)
                },
                **{name: text[index] for name, text in annotations.items()},
            }

    def _rows(self, samples: Iterable[_Sample]) -> Iterator[tuple[Row, _Sample]]:
        for batch in _batches(samples):
            scored = self._scored([one for one in batch if isinstance(one.found, Extracted)])
            for one in batch:
                if isinstance(one.found, Extracted):
                    yield one.place | next(scored) | {"note": "; ".join(one.found.notes)}, one
                else:
                    column = "note" if str(one.found) == NOT_NAMED else "problem"
                    yield one.place | {column: str(one.found)}, one

    def _columns(
        self, rows: Sequence[Row], places: Sequence[str], scores: bool
    ) -> dict[str, np.ndarray]:
        def named(kind: str) -> list[str]:
            return [f"{kind}_{name}" for name in self.classes]

        numbers, last = named("probability") + named("score") * scores, ["problem", "note"]
        keys = dict.fromkeys([*places, "predicted", *numbers, *itertools.chain(*rows)])
        order = [key for key in keys if key in numbers or key not in (*named("score"), *last)]
        return {
            key: np.array(
                [row.get(key, np.nan if key in (*numbers, *places[1:]) else "") for row in rows]
            )
            for key in order + last
        }

    @fixed_jax_settings()
    def predict(
        self,
        inputs: Source | Iterable[Source],
        *,
        scores: bool = False,
        pictures: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> dict[str, np.ndarray]:
        """The columns that `jfer predict` writes. A sample that cannot be used has a `problem`.

        Args:
            inputs: videos, images, folders, manifests, `.npz` files or mappings of their arrays.
            scores: add the method's own scores, as a run's `predictions.csv` has them.
            pictures: a folder for a picture of each sample's face, label and evidence.
        """
        datasets = read_sources(inputs, clips=self.card["kind"] != "stills")
        total, rows = sum(len(one) + len(one.excluded) for one in datasets), list[Row]()
        folder = Path(pictures).expanduser() if pictures else None
        held = outputs.hold_folder(folder, drawing.PICTURES) if folder else contextlib.nullcontext()
        with held, self.saved.blamed():
            for dataset in datasets:
                for index, (row, sample) in enumerate(self._rows(self._samples(dataset))):
                    rows.append(row)
                    if folder and isinstance(sample.found, Extracted):
                        name = f"{len(rows)}-{Path(row['path']).stem[:80]}.png"
                        file, features = folder / name, sample.found.features
                        drawing.write_picture(file, self.saved, dataset, index, features, row)
                    progress("Predicting", len(rows), total)
        return self._columns(rows, ["path"], scores)

    def _window(self, excerpt: Excerpt) -> Extracted | UnusableSampleError:
        pipeline, extractor = self.saved.pipeline, self.saved.pipeline.extractor
        try:
            faces = read_window(excerpt.clip, extractor.pick, pipeline.face, extractor.colour)
            return Extracted(pipeline.compute([extractor.gather(faces.pixels)])[0], faces.notes)
        except UnusableSampleError as error:
            return error.with_traceback(None)

    @fixed_jax_settings()
    def timeline(
        self,
        video: str | os.PathLike[str],
        seconds: float,
        *,
        step: float | None = None,
        fps: float | None = None,
        scores: bool = False,
        progress: Progress = no_progress,
    ) -> dict[str, np.ndarray]:
        """`predict` for windows of so many seconds, `step` apart; by default, half a window.

        The columns `start` and `end` are the times of each window's first and last frame. `fps` is
        for a folder of frames.
        """
        self._need_pixels()
        step = seconds / 2 if step is None else step
        if not all(0 < number < np.inf for number in (seconds, step, 1 if fps is None else fps)):
            raise JferError("A timeline's window, step and frame rate must be above zero.")
        path, colour = {"path": printable(video)}, self.saved.pipeline.extractor.colour

        def windows() -> Iterator[_Sample]:
            try:
                for done, one in enumerate(
                    excerpts(Path(video).expanduser(), seconds, step, fps, colour)
                ):
                    times = {"start": round(one.start, 3), "end": round(one.end, 3)}
                    yield _Sample(path | times, self._window(one))
                    progress("Windows", done + 1, one.total)
            except UnusableSampleError as error:
                yield _Sample(path, error)

        with self.saved.blamed():
            rows = [row for row, _ in self._rows(windows())]
        return self._columns(rows, ["path", "start", "end"], scores)


@fixed_jax_settings()
def load_model(
    folder: str | os.PathLike[str],
    *,
    method: str | os.PathLike[str] | type[Method] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Model:
    """Open what `train` saved.

    Args:
        method: for a user's own method, its file or class. A model never runs code by itself.
        overrides: `face` keys, other than the size, for inputs unlike the training data.
    """
    configure()
    for key in flatten(overrides or {}):
        if not key.startswith("face.") or key == "face.size":
            raise JferError(
                f"A model's '{key}' is fixed. Only the face keys, less face.size, can change."
            )
    own = (
        load_method(Path(method).expanduser()) if isinstance(method, str | os.PathLike) else method
    )
    return Model(read_model(Path(folder).expanduser(), own, overrides))
