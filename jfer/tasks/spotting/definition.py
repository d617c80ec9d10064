"""`Spotting`, the task of finding each expression's frames in a whole recording."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from natsort import natsorted
from numpy.typing import ArrayLike

from jfer.config import DataSettings
from jfer.datasets import recordings
from jfer.datasets.dataset import Dataset, Unusable
from jfer.datasets.loading import DataLike, load_recordings
from jfer.datasets.recordings import EVENTS, Interval, events_text, parse_events
from jfer.datasets.spellings import label_key
from jfer.datasets.tables.headers import column_of
from jfer.errors import JferError
from jfer.media.annotations import KINDS
from jfer.tasks.bootstrap import defined, interval
from jfer.tasks.multi_target import ratio
from jfer.tasks.plots import Confusion, Plot
from jfer.tasks.prediction_tables import PredictionTable
from jfer.tasks.spotting import tables as interval_tables
from jfer.tasks.spotting.marks import MOST_EVENTS, Marks, as_array, decoded
from jfer.tasks.spotting.matching import Matches, checked_intervals, matched_pairs
from jfer.tasks.spotting.tables import PREDICTED, RATE, SOURCE, TRUE
from jfer.tasks.task import Metric, Statistics, Task
from jfer.types import Array, Columns

_F1 = Metric("f1", "F1")
_BY_KIND = (Metric("f1_micro", "Micro F1"), Metric("f1_macro", "Macro F1"))
_STRS = Metric("strs", "STRS")
_UNLABELLED = ("expression",)

# A row of statistics has the `Matches` of all events and of each kind, the number of events with
# no kind, and then the hits by their true class and their predicted one, or none.
_SETS = ("both", *KINDS)
_COUNTS = len(_SETS) * len(Matches._fields)


def _classes(targets: np.ndarray) -> tuple[str, ...]:
    labels = {label_key(event.label): event.label for one in targets for event in one.events}
    return tuple(natsorted(filter(None, labels.values()))) or _UNLABELLED


def _f1(counts: Float[np.ndarray, "*batch 3"]) -> np.ndarray:
    hits, false_alarms, misses = np.moveaxis(counts, -1, 0)
    return ratio(2 * hits, 2 * hits + false_alarms + misses)


def _recognition_f1(confusion: Float[np.ndarray, "*batch C C+1"]) -> np.ndarray:
    """The harmonic mean of macro precision and macro recall. NaN if no hit was given a class."""
    right = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, given = confusion.sum(-1), confusion[..., :-1].sum(-2)
    classes = np.where(given.sum(-1) > 0, (true + given > 0).sum(-1), np.nan)
    precision = (right / np.maximum(given, 1)).sum(-1) / classes
    recall = (right / np.maximum(true, 1)).sum(-1) / classes
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


class Spotting(Task):
    """A sample is a recording, and its target and its prediction are each one `Marks`.

    The `names` are the classes of the events' labels.

    Example:
        >>> task, true, found = Spotting.from_arrays([[[0, 9], [50, 59]], []], [[[[1, 9]], []]])
        >>> float(task.scores(true, found[0][0])["f1"].round(3))
        0.667
    """

    name = "spotting"
    metrics = (_F1, *_BY_KIND, _STRS)
    headline = plain = _F1
    loss_title = ""
    names_key = "classes"
    estimator_kinds = ()
    trivial_title = "No events"
    metrics_explained = (
        "A hit overlaps a true event by half their union or more. Counts are summed over all "
        "recordings, and F1 ignores an event's kind. STRS is F1 times the F1 of the hits' classes."
    )
    report_sections = Path(__file__).with_name("sections.html.jinja")
    required_columns = ("onset",)
    why_no_model = (
        "A method for task=spotting is not saved as a model. `jfer spot` needs none, and takes "
        "the threshold in a run's report as --threshold."
    )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return MOST_EVENTS, 4

    # Targets and folds.

    @classmethod
    def load(cls, data: DataLike, settings: DataSettings) -> Dataset:
        return load_recordings(data, settings)

    @classmethod
    def read(cls, dataset: Dataset, settings: DataSettings) -> tuple[Self, np.ndarray]:
        cells = zip(dataset.columns[EVENTS].tolist(), dataset.columns[recordings.RATE], strict=True)
        targets = as_array(Marks(tuple(parse_events(text)), float(rate)) for text, rate in cells)
        for name, marks in zip(dataset.ids, targets, strict=True):
            if len(marks.events) > MOST_EVENTS:
                raise JferError(f"{name} has over {MOST_EVENTS:,} events. Cut it into parts.")
        return cls(_classes(targets)), targets

    @classmethod
    def from_arrays(
        cls, targets: ArrayLike, predictions: Sequence[ArrayLike]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        def as_marks(videos: Any, name: str) -> np.ndarray:
            each = (checked_intervals(one, name).tolist() for one in videos)
            return as_array(Marks(tuple(Interval(*pair) for pair in sorted(one))) for one in each)

        true, found = as_marks(targets, TRUE), [as_marks(one, PREDICTED) for one in predictions]
        if any(len(one) != len(true) for one in found):
            raise JferError(f"Give a list of intervals for each of the {len(true)} recordings.")
        return cls(_UNLABELLED), true, [one[None] for one in found]

    def training_problem(self, targets: np.ndarray) -> str:
        if any(marks.events for marks in targets):
            return ""
        return "no event is left on which to choose a threshold. Add other subjects' events."

    def caption(self, target: Any) -> str:
        return "with events" if target.events else "no events"

    def most_unlike(self, candidates: np.ndarray, targets: np.ndarray) -> int:
        return int(np.argmax([len(marks.events) for marks in candidates]))

    def loss(self, outputs: Float[Array, "*rows C"], targets: Array) -> Float[jax.Array, " *rows"]:
        raise JferError("task=spotting has no loss of its own. Derive the method from Spotter.")

    # Scoring.

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        each = (decoded(one, self.names) for one in outputs.reshape(-1, *self.output_shape))
        return as_array(each).reshape(outputs.shape[:-2])

    def _sums(self, true: Marks, predicted: Marks) -> Float[np.ndarray, " S"]:
        counts = []
        for kind in (None, *KINDS):
            labelled, found = true.frames(kind), predicted.frames(kind)
            hits = len(matched_pairs(labelled, found)[0])
            counts += [hits, len(found) - hits, len(labelled) - hits]
        kindless = sum(not event.kind for event in (*true.events, *predicted.events))
        index = {label_key(name): number for number, name in enumerate(self.names)}
        confusion = np.zeros((len(self.names), len(self.names) + 1))
        for row, column in zip(*matched_pairs(true.frames(), predicted.frames()), strict=True):
            label, answer = (
                label_key(one.label) for one in (true.events[row], predicted.events[column])
            )
            if label in index:
                confusion[index[label], index.get(answer, -1)] += 1
        return np.concatenate([counts, [kindless], confusion.ravel()])

    def statistics(
        self, targets: np.ndarray, predicted: np.ndarray, group_of: Int[np.ndarray, " N"]
    ) -> Statistics:
        each = np.stack(list(map(self._sums, targets, predicted, strict=True)))
        sums = np.zeros((group_of.max() + 1, each.shape[1]))
        np.add.at(sums, group_of, each)
        return sums

    def _parts(self, totals: Float[np.ndarray, "*batch S"]) -> tuple[np.ndarray, np.ndarray]:
        """The counts of each of the sets, and the confusion of the hits' classes."""
        batch, classes = totals.shape[:-1], len(self.names)
        counts = (
            totals[..., :_COUNTS].reshape(*batch, len(_SETS), len(Matches._fields)).astype(float)
        )
        counts[..., 1:, :][totals[..., _COUNTS] > 0] = np.nan  # some events' kinds are unknown
        return counts, totals[..., _COUNTS + 1 :].reshape(*batch, classes, classes + 1)

    def scores_from(self, totals: Float[np.ndarray, "*batch S"]) -> dict[str, np.ndarray]:
        counts, confusion = self._parts(totals)
        scores = {one.key: _f1(counts[..., at, :]) for at, one in enumerate((_F1, *_BY_KIND))}
        return scores | {_STRS.key: np.asarray(scores[_F1.key] * _recognition_f1(confusion))}

    def trivial_answer(self, targets: np.ndarray) -> np.ndarray:
        return as_array(Marks() for _ in targets)

    def breakdown(
        self,
        by_seed: Float[np.ndarray, "seeds S"],
        resampled: Float[np.ndarray, "draws seeds S"],
        trivial: Float[np.ndarray, " S"],
    ) -> dict[str, Any]:
        counts, confusion = self._parts(by_seed)
        per_kind = {}
        for name, (hits, false_alarms, misses) in zip(_SETS, counts.sum(0), strict=True):
            if not np.isnan(hits):
                per_kind[name] = Matches(int(hits), int(false_alarms), int(misses))._asdict() | {
                    "precision": defined(ratio(hits, hits + false_alarms)),
                    "recall": defined(ratio(hits, hits + misses)),
                }
        recognition = {
            _F1.key: defined(_recognition_f1(confusion).mean()),
            "interval": interval(_recognition_f1(self._parts(resampled)[1]).mean(1)),
            "confusion": confusion.sum(0)[:, :-1].astype(int).tolist(),
        }
        return {"per_kind": per_kind, "recognition": recognition}

    def with_errors(
        self, targets: np.ndarray, predicted: np.ndarray, unscored: Sequence[Unusable]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        missed = as_array(Marks(tuple(parse_events(one.cells[EVENTS]))) for one in unscored)
        nothing = np.tile(self.trivial_answer(missed), (len(predicted), 1))
        return self, np.concatenate([targets, missed]), np.concatenate([predicted, nothing], axis=1)

    @classmethod
    def plots(cls, metrics: Mapping[str, Any], predictions: Columns) -> Sequence[Plot]:
        counts = np.array(metrics["recognition"]["confusion"])
        caption = "Each row is a true class of the events that were found."
        plot = Confusion("The classes of the hits", caption, metrics[cls.names_key], counts)
        return [plot] if counts.any() else []

    # Tables of predictions.

    def target_columns(self, targets: np.ndarray) -> Columns:
        texts = np.array([events_text(marks.events) for marks in targets], str)
        return {RATE: np.array([f"{marks.rate:g}" for marks in targets], str), TRUE: texts}

    def prediction_columns(self, predicted: np.ndarray) -> Columns:
        return {PREDICTED: np.array([events_text(marks.events) for marks in predicted], str)}

    def output_columns(self, outputs: np.ndarray) -> Columns:
        return {}  # they are the predictions

    def error_sizes(self, outputs: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " N"]:
        return np.zeros(len(targets))  # no one picture shows a recording's mistakes

    @classmethod
    def answer_header(cls, header: str) -> str:
        return "onset" if header == PREDICTED or column_of(header) == "onset" else ""

    @classmethod
    def is_own_table(cls, headers: Collection[str]) -> bool:
        has_intervals = {"onset", "offset"} <= set(map(column_of, headers))
        lists_events = has_intervals and (SOURCE in headers or PREDICTED not in headers)
        return lists_events or {TRUE, PREDICTED, RATE} <= set(headers)

    @classmethod
    def tidy_table(cls, columns: Columns, locate: Callable[[int], str], *, is_run: bool) -> Columns:
        lists_events = "onset" in map(column_of, columns)
        return interval_tables.by_recording(columns, locate) if lists_events else columns

    @classmethod
    def on_same_samples(cls, tables: Sequence[PredictionTable]) -> Sequence[PredictionTable]:
        reference = max(tables, key=lambda table: (table.is_run, TRUE in table.columns))
        return [
            table if table.is_run else interval_tables.on_recordings_of(table, reference)
            for table in tables
        ]

    @classmethod
    def from_tables(
        cls, tables: Sequence[PredictionTable]
    ) -> tuple[Self, np.ndarray, list[np.ndarray]]:
        rates = interval_tables.rates_of(tables)
        given = [table for table in tables if TRUE in table.columns]
        if not given:
            raise JferError(
                f"{tables[0].name} has no true intervals. Compare it with a run, or add them, with "
                f"a column {SOURCE} that says {TRUE} or {PREDICTED}."
            )
        targets, *others = (
            interval_tables.read_marks(table, table.columns[TRUE][0], rates) for table in given
        )
        for table, theirs in zip(given[1:], others, strict=True):
            for name, one, other in zip(table.ids, targets, theirs, strict=True):
                if not np.array_equal(one.frames(), other.frames()):
                    raise JferError(
                        f"The true events of '{name}' differ in {given[0].name} and {table.name}. "
                        "Only runs on the same events can be compared."
                    )
        predicted = [
            np.stack(
                [interval_tables.read_marks(one, row, rates) for row in one.columns[PREDICTED]]
            )
            for one in tables
        ]
        return cls(_classes(targets)), targets, predicted

    def plotted_columns(self) -> dict[str, str]:
        return {}
