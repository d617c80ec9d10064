"""A saved model, put to use."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.config import flatten
from jfer.datasets.dataset import Dataset
from jfer.deployment.answers import Query, answer, as_columns, task_of
from jfer.deployment.remarks import remark_on
from jfer.deployment.sources import Source, read_sources
from jfer.errors import JferError, UnusableSampleError
from jfer.extraction.cache import Extracted
from jfer.faces.excerpts import Excerpt, excerpts, read_window
from jfer.media.files import printable
from jfer.media.spans import Span
from jfer.methods.contract import Method, known_columns
from jfer.methods.own import load_method
from jfer.methods.presets import is_built_in
from jfer.methods.saved import SavedModel, read_model
from jfer.runtime import configure, fixed_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.store import outputs
from jfer.tasks.task import Task
from jfer.types import Array, Progress, no_progress
lazy from jfer.deployment import pictures as drawing


@contextlib.contextmanager
def _explaining_misfits(saved: SavedModel) -> Iterator[None]:
    """Checksums do not stop a deliberate edit, and that shows only once the arrays are used."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        if not is_built_in(saved.method.method):  # its author needs the traceback
            raise
        cause = str(error).partition("\n")[0][:200]
        raise JferError(
            f"The model's arrays do not fit its config ({type(error).__name__}: {cause}). "
            "If it was edited, copy it again or train it anew."
        ) from error


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A fitted method, as `train` and `load_model` return it.

    `predict` and `timeline` go from files to a table. `scores` and `probabilities` are pure
    functions, for use in a JAX program.

    Example:
        >>> import jfer, tempfile
        >>> faces = np.random.default_rng(0).integers(256, size=(8, 32, 32), dtype=np.uint8)
        >>> keys = {"features.kind": "hog", "face.size": 32, "forest.trees": 10}
        >>> data = {"image": faces, "label": ["joy", "fear"] * 4}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = jfer.train("attribute-forest", data, out=folder, overrides=keys)
        >>> model.classes
        ('fear', 'joy')
        >>> list(model.predict({"image": faces}))[:4]
        ['path', 'predicted', 'probability_fear', 'probability_joy']
        >>> model.probabilities(np.array([0.5, 0.5])).tolist()
        [0.5, 0.5]
    """

    saved: SavedModel

    def __repr__(self) -> str:
        names = f"{self.task.names_key}={self.task.names}"
        return f"Model({self.card['method']} on {self.card['data']}, {names})"

    @property
    def card(self) -> Mapping[str, Any]:
        """What the model was trained on, and how it is calibrated."""
        return self.saved.card

    @property
    def task(self) -> Task:
        """The kind of target that the model predicts."""
        return task_of(self.saved)

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each of the model's scores, in their order."""
        return self.task.names

    @property
    def cautions(self) -> list[str]:
        """What to bear in mind when reading its predictions."""
        card, method, cautions = self.card, self.saved.method, []
        if code_digest(method) != card["code"]:
            cautions.append("The method's file has changed since training.")
        if method.face.detector == "none":
            cautions.append("Whole frames are taken as the face, since face.detector is none.")
        elif card["cropped"]:
            cautions.append(
                "The model learned from ready-cropped faces, and jfer's crops may differ."
            )
        if card["kind"] == "flow":
            cautions.append("The model learned from ready-made flow, and jfer's may differ.")
        return cautions + self.task.cautions(card)

    def _need_pixels(self) -> None:
        if self.card["kind"] == "features":
            raise JferError(
                "The model was trained on ready-made features, so it cannot start from pixels. "
                "Give an .npz file with 'features'."
            )

    def scores(self, faces: Real[Array, "T H W ..."]) -> Float[jax.Array, " C"]:
        """One clip's scores from its aligned faces, as a pure function. The apex is its middle.

        Args:
            faces: frames of `face.size` on a side, with pixels from 0 to 255. Faces in 0 to 1 are
                refused, except under `jit`, `vmap` or `grad`, which hide the values.

        Returns:
            The method's own score for each of `classes`.
        """
        self._need_pixels()
        method, pipeline, count = self.saved.method, self.saved.pipeline, len(faces)
        extractor = pipeline.extractor
        side = method.face.size
        shape = (side, side, 3) if extractor.colour else (side, side)
        if faces.shape[1:] != shape:
            raise JferError(f"The model takes T faces of shape {shape}, not {faces.shape}.")
        if not isinstance(faces, jax.core.Tracer) and 0 < np.abs(np.asarray(faces)).max() <= 1:
            raise JferError(
                f"The faces run from {faces.min():g} to {faces.max():g}. Scale pixels to 0 to 255."
            )
        picked = faces[np.array(extractor.pick(Span(0, count // 2, count - 1)))]
        features = extractor(jnp.asarray(extractor.gather(picked)), *pipeline.constants)
        return method.predict(features, jax.tree.map(jnp.asarray, self.saved.state))

    def probabilities(self, scores: Float[Array, "... C"]) -> Float[Array, "... C"]:
        """Calibrated probabilities from scores, as a pure function.

        Args:
            scores: what `scores` gives, with any leading axes.

        Returns:
            A probability for each of `classes`. The largest score stays the largest.
        """
        return self.task.calibrated(scores, self.card)

    def _queries(self, dataset: Dataset) -> Iterator[Query]:
        pipeline = self.saved.pipeline
        results: Iterable[Extracted | UnusableSampleError] = ()
        if len(dataset) and dataset.has_pixels:
            self._need_pixels()
            results = pipeline.each(dataset)
        elif len(dataset):
            arrays = pipeline.extractor.from_arrays(dataset.stage, dataset.inputs)
            wanted = self.card["feature_shape"]
            if list(arrays.shape[1:]) != wanted:
                raise JferError(
                    f"{dataset.name} has features of shape {list(arrays.shape[1:])}, and the "
                    f"model was trained on {wanted}."
                )
            results = (Extracted(features, ()) for features in arrays)
        for row, found in enumerate(results):
            known = known_columns(dataset.columns, slice(row, row + 1))
            remark = remark_on(dataset, row)
            if remark and isinstance(found, Extracted):
                found = found._replace(notes=(remark, *found.notes))
            yield Query({"path": dataset.ids[row]}, found, known)
        for name, reason in dataset.excluded:
            yield Query({"path": name}, UnusableSampleError(reason))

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
            progress: called with a stage's name, the work done and the work in all.

        Returns:
            `path`, `predicted`, `probability_CLASS` for each class, the method's own columns,
            `problem` and `note`, with a row per sample.
        """
        datasets = read_sources(inputs, clips=self.card["kind"] != "stills")
        total = sum(len(one) + len(one.excluded) for one in datasets)
        folder = Path(pictures).expanduser() if pictures else None
        held = outputs.hold_folder(folder, drawing.PICTURES) if folder else contextlib.nullcontext()
        rows = []
        with held, _explaining_misfits(self.saved):
            for dataset in datasets:
                for index, (row, query) in enumerate(answer(self.saved, self._queries(dataset))):
                    rows.append(row)
                    if folder and isinstance(query.found, Extracted):
                        file = folder / f"{len(rows)}-{Path(row['path']).stem[:80]}.png"
                        features = query.found.features
                        drawing.write_picture(file, self.saved, dataset, index, features, row)
                    progress("Predicting", len(rows), total)
        return as_columns(self.saved, rows, times=(), with_scores=scores)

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

        Args:
            video: a video, or a folder of frames.
            seconds: the length of a window.
            step: the seconds from one window to the next.
            fps: the frame rate of a folder of frames.
            scores: add the method's own scores.
            progress: called with a stage's name, the work done and the work in all.

        Returns:
            The columns of `predict`, with a row per window. `start` and `end` are the times of its
            first and last frame.
        """
        self._need_pixels()
        step = seconds / 2 if step is None else step
        if not all(0 < number < np.inf for number in (seconds, step, 1 if fps is None else fps)):
            raise JferError("A timeline's window, step and frame rate must be above zero.")
        path, colour = {"path": printable(video)}, self.saved.pipeline.extractor.colour

        def windows() -> Iterator[Query]:
            try:
                found = excerpts(Path(video).expanduser(), seconds, step, fps, colour)
                for done, excerpt in enumerate(found, start=1):
                    times = {"start": round(excerpt.start, 3), "end": round(excerpt.end, 3)}
                    yield Query(path | times, self._window(excerpt))
                    progress("Windows", done, excerpt.total)
            except UnusableSampleError as error:
                yield Query(path, error)

        with _explaining_misfits(self.saved):
            rows = [row for row, _ in answer(self.saved, windows())]
        return as_columns(self.saved, rows, times=("start", "end"), with_scores=scores)


@fixed_jax_settings()
def load_model(
    folder: str | os.PathLike[str],
    *,
    method: str | os.PathLike[str] | type[Method] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Model:
    """Open what `train` saved.

    Args:
        folder: the model's folder.
        method: for a user's own method, its file or class. A model never runs code by itself.
        overrides: `face` keys, other than the size, for inputs unlike the training data.

    Returns:
        The model, ready to predict.

    Example:
        >>> import jfer, tempfile
        >>> data = {"features": np.eye(2)[np.arange(12) % 2], "label": ["joy", "fear"] * 6}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = jfer.train("fisher-top", data, out=folder, calibrate=False)
        ...     load_model(folder)
        Model(fisher-top on arrays, classes=('fear', 'joy'))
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
