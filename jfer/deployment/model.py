"""A saved model, put to use."""

import contextlib
import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jfer.config import flatten
from jfer.deployment.answers import Wanted, answer, as_columns, is_adapted, task_of
from jfer.deployment.card import ADAPTED, NO_LIMIT, with_lacks
from jfer.deployment.queries import Query, dataset_queries, need_pixels
from jfer.deployment.ready_made import is_ready_made, open_ready_made
from jfer.deployment.sources import Source, read_sources
from jfer.errors import JferError
from jfer.extraction.cache import Extracted
from jfer.media.spans import Span
from jfer.methods.contract import Method
from jfer.methods.own import load_method
from jfer.methods.presets import is_built_in
from jfer.methods.saved import SavedModel, read_model
from jfer.runtime import configure, fixed_jax_settings
from jfer.runtime.user_code import code_digest
from jfer.store import outputs
from jfer.tasks.task import Task
from jfer.types import Array, Progress, no_progress
lazy from jfer.deployment import pictures as drawing
lazy from jfer.deployment.timeline.windows import PLACES, window_queries

_MOST_NAMES = 20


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
        names = f"{self.task.names_key}={self.classes}"
        if len(self.classes) > _MOST_NAMES:
            names = f"{len(self.classes)} {self.task.names_key}"
        return f"Model({self.card['method']} on {self.card['data']}, {names})"

    @property
    def card(self) -> Mapping[str, Any]:
        """What the model was trained on, how it is calibrated, and its `limit` or None.

        The card of a model from an earlier jfer lists what it `lacks`.
        """
        return with_lacks(self.saved.card, self.task)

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
        if not method.learns:
            cautions.append("jfer cannot know what the model was trained on.")
        elif code_digest(method) != card["code"]:
            cautions.append("The method's file has changed since training.")
        if is_adapted(self.saved):
            cautions.append(ADAPTED)
        if not card["limit"]:
            cautions += [NO_LIMIT, *card.get("lacks", ())]
        if method.face.detector == "none":
            cautions.append("Whole frames are taken as the face, since face.detector is none.")
        elif card["cropped"]:
            cautions.append(
                "The model learned from ready-cropped faces, and jfer's crops may differ."
            )
        if card["kind"] == "flow":
            cautions.append("The model learned from ready-made flow, and jfer's may differ.")
        return cautions + self.task.cautions(card)

    def scores(self, faces: Real[Array, "T H W ..."]) -> Float[jax.Array, " C"]:
        """One clip's scores from its aligned faces, as a pure function. The apex is its middle.

        Args:
            faces: frames of `face.size` on a side, with pixels from 0 to 255. Faces in 0 to 1 are
                refused, except under `jit`, `vmap` or `grad`, which hide the values.

        Returns:
            The method's own score for each of `classes`. This function never declines.
        """
        need_pixels(self.saved)
        if is_adapted(self.saved):
            raise JferError("An adapted model needs several samples of a person. Use `predict`.")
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

    @fixed_jax_settings()
    def predict(
        self,
        inputs: Source | Iterable[Source],
        *,
        scores: bool = False,
        embeddings: bool = False,
        decline: bool = True,
        pictures: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> dict[str, np.ndarray]:
        """The columns that `jfer predict` writes.

        A sample that cannot be used has a `problem`. One that lies beyond the model's limit has a
        blank `predicted`, NaN as its probabilities, and a `note` that starts with `declined`.

        Args:
            inputs: videos, images, folders, manifests, `.npz` files or mappings of their arrays.
                An adapted model takes all samples that have no `subject` as one person's.
            scores: add the method's own scores, as a run's `predictions.csv` has them.
            embeddings: add `embedding`, with a vector for each sample, or NaN if it has none; and
                `subject`, if the inputs name any.
            decline: whether to decline the samples that lie beyond the limit.
            pictures: a folder for a picture of each sample's face, label and evidence.
            progress: called with a stage's name, the work done and the work in all.

        Returns:
            `path`, `predicted`, `probability_CLASS` for each class, the method's own columns,
            `problem` and `note`, with a row per sample.
        """
        saved, wanted = self.saved, Wanted(scores, embeddings, decline)
        datasets = read_sources(inputs, clips=self.card["kind"] != "stills")
        total = sum(len(one) + len(one.excluded) for one in datasets)

        def queries() -> Iterator[Query]:
            each = (query for dataset in datasets for query in dataset_queries(saved, dataset))
            for done, query in enumerate(each, start=1):
                progress("Predicting", done, total)
                yield query

        folder = Path(pictures).expanduser() if pictures else None
        held = outputs.hold_folder(folder, drawing.PICTURES) if folder else contextlib.nullcontext()
        rows = []
        with held, _explaining_misfits(saved):
            for row, query in answer(saved, queries(), wanted):
                rows.append(row | {"subject": query.person} if embeddings and query.person else row)
                if folder and isinstance(query.found, Extracted) and query.origin:
                    file = folder / f"{len(rows)}-{Path(row['path']).stem[:80]}.png"
                    drawing.write_picture(file, saved, *query.origin, query.found.features, row)
        return as_columns(saved, rows, (), wanted)

    @fixed_jax_settings()
    def timeline(
        self,
        video: str | os.PathLike[str],
        seconds: float,
        *,
        step: float | None = None,
        fps: float | None = None,
        scores: bool = False,
        embeddings: bool = False,
        decline: bool = True,
        progress: Progress = no_progress,
    ) -> dict[str, np.ndarray]:
        """`predict` for each person in a recording, in windows that slide along it.

        Args:
            video: a video, or a folder of frames.
            seconds: the length of a window.
            step: the seconds from one window to the next; by default, half a window.
            fps: the frame rate of a folder of frames.
            scores: add the method's own scores.
            embeddings: add `embedding`, as `predict` does.
            decline: whether to decline the windows that lie beyond the model's limit.
            progress: called with a stage's name, the work done and the work in all.

        Returns:
            The columns of `predict`, with a row per person and window, one person after another.
            `face` numbers the people from 0, as `jfer spot` does. `start` and `end` are the times
            of a window's first and last frame. Where the face is mostly absent, the row has no
            label and a `problem`.
        """
        need_pixels(self.saved)
        step = seconds / 2 if step is None else step
        if not all(0 < number < np.inf for number in (seconds, step, 1 if fps is None else fps)):
            raise JferError("A timeline's window, step and frame rate must be above zero.")
        saved, wanted = self.saved, Wanted(scores, embeddings, decline)
        queries = window_queries(saved, Path(video), seconds, step, fps, progress)
        with _explaining_misfits(saved):
            rows = [row for row, _ in answer(saved, queries, wanted)]
        return as_columns(saved, sorted(rows, key=operator.itemgetter("face")), PLACES, wanted)


@fixed_jax_settings()
def load_model(
    folder: str | os.PathLike[str],
    *,
    method: str | os.PathLike[str] | type[Method] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Model:
    """Open what `train` saved, or a ViT image classifier that was trained elsewhere.

    Args:
        folder: the model's folder; or such a classifier's folder, or its name on the model hub.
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
    place = Path(folder).expanduser()
    if is_ready_made(place):
        return Model(open_ready_made(place, overrides))
    own = (
        load_method(Path(method).expanduser()) if isinstance(method, str | os.PathLike) else method
    )
    return Model(read_model(place, own, overrides))
