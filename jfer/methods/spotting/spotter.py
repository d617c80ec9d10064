"""The base class of methods for `task=spotting`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import FaceSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.recordings import EVENTS, Interval
from jfer.errors import JferError
from jfer.extraction.recordings.frames import FACE_SIZE, FaceMotion, FrameExtractor, Frames
from jfer.media.annotations import KINDS
from jfer.methods.contract import Fold, Method, Outputs, Samples, Workspace
from jfer.methods.spotting.peaks import Candidates, of_usual_length, peak_candidates
from jfer.tasks.spotting import Spotting
from jfer.tasks.spotting.marks import MOST_EVENTS, encoded
from jfer.tasks.spotting.thresholds import NEVER, Judged, best_threshold, judge
from jfer.types import Array, Columns, Details, Tree

_INNER_PARTS = 3

type Options = Mapping[str, Sequence[Candidates]]
"""For each kind, a recording's candidates under each of the settings among which a fit chooses."""


class WholeFace(FaceSettings):
    """The keys of `face`, with the size that suits the motion of the skin."""

    size: int = Field(FACE_SIZE, ge=16, le=1024)
    """The side of the aligned face, in pixels."""


class _Choice(NamedTuple):
    """For each of `KINDS`, which of its `Options` is used, and from which score."""

    options: Int[np.ndarray, " kinds"]
    thresholds: Float[np.ndarray, " kinds"]


def recording(samples: Samples, row: int) -> Frames:
    """One row's frames."""
    (table,) = samples.features[row : row + 1]
    return Frames.of(table)


def frame_numbers(frames: Frames, times: Float[np.ndarray, "N 2"]) -> Int[np.ndarray, "N 2"]:
    return np.rint(np.interp(times, frames.seconds, frames.numbers)).astype(int)


class Spotter(Method):
    """A method that scores each frame of a recording. jfer turns the scores into events.

    A subclass defines `frame_scores`, and `fit_scorer` if those are learned. Events are the peaks
    of the scores' moving mean. For each kind, their length and threshold are chosen on the
    training subjects.

    Example:
        >>> class Brows(Spotter):
        ...     def frame_scores(self, frames, scorer):
        ...         return abs(frames.features[:, 5:9]).sum(1)
        >>> Brows(method="brows").task
        'spotting'
    """

    tasks: ClassVar[tuple[str, ...]] = (Spotting.name,)

    task: str = Spotting.name
    """The kind of target."""
    face: WholeFace = WholeFace()
    """How a frame becomes an aligned face."""

    def prepare(self, dataset: Dataset) -> Dataset:
        """Refuse clips, and the keys that mean nothing for whole recordings.

        Args:
            dataset: a sample for each recording.

        Returns:
            That dataset.
        """
        if EVENTS not in dataset.columns:
            raise JferError(
                "A spotter takes whole recordings, and this command reads clips. For each frame's "
                "movements, use `jfer spot --traces`."
            )
        if not self.protocol.is_leak_free:
            raise JferError("A spotter chooses on training subjects only. Drop protocol.fit_on.")
        return dataset

    def extractor(self) -> FrameExtractor:
        """The method's first step.

        Returns:
            What gives `frames.features`. By default it is the motion of the skin.
        """
        return FaceMotion()

    def fit_scorer(
        self, recordings: Sequence[Frames], events: Sequence[Sequence[Interval]], seed: int
    ) -> Tree:
        """Learn what `frame_scores` needs. By default, nothing.

        It is also called for parts of the training subjects, so that thresholds are chosen on
        scores of people that it has not seen.

        Args:
            recordings: training recordings.
            events: those of each, with `onset` and `offset` as its `numbers`, `kind` and `label`.
            seed: for everything random.

        Returns:
            Numeric arrays in dicts, lists and tuples.
        """
        return None

    def frame_scores(self, frames: Frames, scorer: Tree) -> Float[Array, "T ..."]:
        """Score each frame of one recording: the higher, the likelier it is within an expression.

        Args:
            frames: its `features`, `numbers` and `seconds`, with a row for each frame.
            scorer: what `fit_scorer` gave.

        Returns:
            A score for each row; or two, for micro- and for macro-expressions.
        """
        raise JferError(f"{type(self).__name__} must define frame_scores(self, frames, scorer).")

    def _options(self, frames: Frames, scorer: Tree) -> Options:
        scores, rows = np.asarray(self.frame_scores(frames, scorer), float), len(frames.seconds)
        if scores.shape not in ((rows,), (rows, 1), (rows, 2)) or not np.isfinite(scores).all():
            raise JferError(
                f"frame_scores must give finite numbers of shape ({rows},) or ({rows}, 2) here, "
                f"and gave the shape {scores.shape}."
            )
        columns = np.broadcast_to(scores.reshape(rows, -1), (rows, len(KINDS))).T
        pairs = zip(KINDS, columns, strict=True)
        return {kind: list(peak_candidates(frames, column, kind)) for kind, column in pairs}

    def _labellers(self, samples: Samples, folds: Sequence[Fold]) -> Iterator[Tree]:
        """For each fold, what `_labels` needs."""
        return (None for _ in folds)

    def _labels(self, frames: Frames, times: Float[np.ndarray, "N 2"], labeller: Tree) -> list[int]:
        """The index of each event's class, or −1."""
        return [-1] * len(times)

    def _judged(self, samples: Samples, row: int, scorer: Tree) -> dict[str, list[Judged]]:
        frames, true = recording(samples, row), samples.labels[row]
        return {
            kind: [
                judge(true.frames(kind), frame_numbers(frames, times), scores)
                for times, scores in all_
            ]
            for kind, all_ in self._options(frames, scorer).items()
        }

    def _scorer(self, samples: Samples, rows: np.ndarray, seed: int) -> Tree:
        events = [marks.events for marks in samples.labels[rows]]
        return self.fit_scorer([recording(samples, row) for row in rows], events, seed)

    def _judged_apart(
        self, samples: Samples, rows: np.ndarray, seed: int
    ) -> Iterator[dict[str, list[Judged]]]:
        """Each training recording, under a scorer that was fitted on other subjects."""
        if len(rows) < 2:
            raise JferError("A learned scorer needs two or more training recordings. Add some.")
        parts = samples.inner_parts(rows, _INNER_PARTS, seed)
        for part in np.unique(parts):
            scorer = self._scorer(samples, rows[parts != part], seed)
            yield from (self._judged(samples, row, scorer) for row in rows[parts == part])

    def _worth_trying(self, kind: str, seconds: Sequence[float]) -> range:
        """Which of the `_options` suit events of those lengths."""
        return of_usual_length(kind, seconds)

    def _choose(
        self, kind: str, judged: Sequence[Mapping[str, list[Judged]]], targets: np.ndarray
    ) -> tuple[int, float]:
        """The option and the threshold that score best on the training recordings."""
        seconds = [
            (offset - onset + 1) / marks.rate
            for marks in targets
            for onset, offset in marks.frames(kind).tolist()
        ]
        if not seconds:
            return 0, NEVER
        tried = {
            option: best_threshold([one[kind][option] for one in judged])
            for option in self._worth_trying(kind, seconds)
        }
        best = max(tried, key=lambda option: tried[option][1])
        return best, tried[best][0]

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[Tree]:
        """Yield each fold's scorer, and its choice for each kind, from training subjects alone.

        Args:
            samples: the features and events of all recordings.
            folds: masks over those rows, each with its seed.
            workspace: it is not used.

        Yields:
            The state of each fold.
        """
        unlearned: dict[int, dict[str, list[Judged]]] = {}  # the same in every fold
        for fold, labeller in zip(folds, self._labellers(samples, folds), strict=True):
            rows = samples.rows(fold.train)
            scorer = self._scorer(samples, rows, fold.seed)
            if scorer is None:
                unlearned |= {r: self._judged(samples, r, None) for r in rows if r not in unlearned}
                judged = [unlearned[row] for row in rows]
            else:
                judged = list(self._judged_apart(samples, rows, fold.seed))
            choices = [self._choose(kind, judged, samples.labels[rows]) for kind in KINDS]
            choice = _Choice(*map(np.array, zip(*choices, strict=True)))
            yield {"scorer": scorer, "choice": choice, "labeller": labeller}

    def predict(self, features: Array, state: Tree) -> Any:
        """Find one recording's events. Their number varies, so it cannot be compiled.

        Args:
            features: the recording's frames as one array.
            state: what `fit` gave for the fold.

        Returns:
            A row of onset, offset, kind and class for each event, and then rows of −1.
        """
        frames = Frames.of(np.asarray(features))
        options, found = self._options(frames, state["scorer"]), []
        for kind, option, threshold in zip(KINDS, *state["choice"], strict=True):
            times, scores = options[kind][option]
            found += [
                (-score, *ends, kind)
                for ends, score in zip(times, scores, strict=True)
                if score >= threshold
            ]
        kept = sorted(found)[:MOST_EVENTS]
        times = np.array([one[1:3] for one in kept]).reshape(-1, 2)
        numbers = frame_numbers(frames, times).tolist()
        events = [
            Interval(onset, offset, kind)
            for (onset, offset), (*_, kind) in zip(numbers, kept, strict=True)
        ]
        return encoded(events, self._labels(frames, times, state["labeller"]))

    def score(self, state: Tree, features: Any, known: Columns) -> np.ndarray:
        """Run `predict` on many recordings.

        Args:
            state: what `fit` gave for the fold.
            features: the recordings' frames.
            known: it is not used.

        Returns:
            The outputs of each.
        """
        return np.stack([self.predict(one, state) for one in features])

    def outputs(self, state: Tree, features: Any, known: Columns) -> Outputs:
        """Give what `score` gives. A whole recording has no embedding.

        Args:
            state: what `fit` gave for the fold.
            features: the recordings' frames.
            known: it is not used.

        Returns:
            The outputs, and an empty vector for each recording.
        """
        return Outputs(self.score(state, features, known), np.zeros((len(features), 0), np.float32))

    def details(self, state: Tree, test_features: Any) -> Details:
        """Show the thresholds in the table of folds.

        Args:
            state: what `fit` gave for the fold.
            test_features: they are not used.

        Returns:
            The threshold of each kind, or NaN if no event of that kind is predicted.
        """
        thresholds = np.where(
            state["choice"].thresholds < NEVER, state["choice"].thresholds, np.nan
        )
        return {f"{kind}_threshold": one for kind, one in zip(KINDS, thresholds, strict=True)}
