"""The value that every reader returns."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from jfer.datasets.spilling import kept_rows
from jfer.datasets.tables.units import WRITTEN_UNITS
from jfer.media.annotations import Hints, KeyFrames

type Stage = Literal["files", "frames", "image", "flow", "features"]


class Remark(NamedTuple):
    """A sample that is left out, and why."""

    id: str
    reason: str


class Unusable(NamedTuple):
    """An annotated sample that cannot be used, and so is missing from a score."""

    id: str
    label: str
    group: str
    split: str
    cells: Mapping[str, str] = frozendict()  # of all columns, among them its other targets


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Samples and what is known about them, as `load_dataset` returns it.

    It is immutable and holds no decoded file. Its length is the number of samples.

    Attributes:
        name: what the user calls it.
        stage: what `inputs` holds: paths, or arrays that enter a method at that stage.
        inputs: one path or array per sample.
        columns: text arrays with one entry per sample. `id` and `label` are always there.
        other_columns: the source's further columns, as arrays of `str` objects. Those that a
            config's `data.values` names are also among the `columns`.
        excluded: samples that the source lists and that are left out, with reasons.
        notes: what a reader of the results should know.
        layout: the kind of source, such as `manifest` or `casme2`.
        protocol: the makers' protocol; `cross` if the test rows are another dataset.
        faults: mistakes in the source for which `load_dataset` refuses it.
        class_sets: the makers' ways to label it, each from id to class; or why one is absent.
        whole: the dataset as read, once a class set has been chosen from it.
        identities: for each sample, an array of hashes of its decoded frames, once they are known.
        unusable: those of `excluded` that the user wanted: all but the classes that a config drops.
        source_rows: for each sample, its index in the table or the arrays that were read.
        row_of_message: for each of `notes` and `faults` that is about one row, that row's index.
        source_name: the file name of the manifest, if it was one.
        row_numbers: the number that the manifest's editor shows for each index of `source_rows`.

    Examples:
        >>> import jfer
        >>> arrays = {"features": np.eye(3), "label": ["sad", "glad", ""], "subject": list("abb")}
        >>> dataset = jfer.load_dataset(arrays)
        >>> dataset.labels.tolist(), dataset.groups.tolist()
        (['sad', 'glad'], ['a', 'b'])
        >>> dataset.excluded
        (Remark(id='2', reason='it has no label'),)
    """

    name: str
    stage: Stage
    inputs: np.ndarray
    columns: Mapping[str, np.ndarray]
    excluded: tuple[Remark, ...] = ()
    notes: tuple[str, ...] = ()
    layout: str = "arrays"
    protocol: Literal["auto", "loso", "kfold", "split", "lodo", "cross"] = "auto"
    faults: tuple[str, ...] = ()
    class_sets: Mapping[str, Mapping[str, str] | str] = dataclasses.field(
        default_factory=dict, repr=False
    )
    whole: Dataset | None = dataclasses.field(default=None, repr=False)
    identities: np.ndarray | None = dataclasses.field(default=None, repr=False)
    unusable: tuple[Unusable, ...] = dataclasses.field(default=(), repr=False)
    source_rows: np.ndarray | None = dataclasses.field(default=None, repr=False)
    row_of_message: Mapping[str, int] = dataclasses.field(default_factory=dict, repr=False)
    other_columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict, repr=False)
    source_name: str = dataclasses.field(default="", repr=False)
    row_numbers: Sequence[int] = dataclasses.field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def ids(self) -> np.ndarray:
        """Each sample's unique name, as text."""
        return self.columns["id"]

    @property
    def labels(self) -> np.ndarray:
        """Each sample's class, as text."""
        return self.columns["label"]

    @property
    def has_pixels(self) -> bool:
        """Whether the inputs are pictures or their files, and not ready-made flows or features."""
        return self.stage not in ("flow", "features")

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """Each sample's subject, or its id if it has none. No fold divides a group."""
        subjects = self.columns.get("subject", self.ids)
        return np.where(subjects == "", self.ids, subjects)

    @property
    def are_single_frames(self) -> np.ndarray:
        """Which samples are one frame of a clip: their two ends are the same."""
        blank = np.full(len(self), "")
        onset, offset, start, end = (
            self.columns.get(key, blank) for key in ("onset", "offset", "start", "end")
        )
        has_frames = (onset != "") | (offset != "")
        return np.where(has_frames, onset == offset, (start != "") & (start == end))

    def shares_samples(self, other: Dataset) -> bool:
        """Whether one was made from the other with no change to a row or a column."""
        return self.inputs is other.inputs and self.columns is other.columns

    def source(self, row: int) -> Path | np.ndarray:
        """One sample's path or array. An image comes as a clip of one frame.

        Args:
            row: the sample's index.

        Returns:
            A file or a folder of frames, or the sample's part of the `inputs`.

        Example:
            >>> import jfer
            >>> dataset = jfer.load_dataset({"image": np.full((1, 8, 8), 99), "label": ["joy"]})
            >>> dataset.source(0).shape
            (1, 8, 8)
        """
        return self.inputs[row][None] if self.stage == "image" else self.inputs[row]

    def place(self, row: int) -> str:
        """Where a sample is written, such as `clips.csv, row 7`, or else its id.

        Args:
            row: the sample's index.

        Returns:
            Text for a message.

        Example:
            >>> import jfer
            >>> jfer.load_dataset({"features": [[1]], "label": ["joy"], "id": ["a"]}).place(0)
            "arrays, sample 'a'"
        """
        if self.source_name and self.source_rows is not None:
            return f"{self.source_name}, row {self.row_numbers[self.source_rows[row]]}"
        return f"{self.name}, sample '{self.ids[row]}'"

    def _is_annotated(self, row: int) -> bool:
        return bool(self.labels[row]) or any(cells[row] for cells in self.other_columns.values())

    def _cells(self, row: int, keys: tuple[str, ...]) -> list[str]:
        return [self.columns[key][row] if key in self.columns else "" for key in keys]

    def key_frames(self, row: int) -> KeyFrames:
        """One sample's annotated onset, apex and offset, and its start and end in seconds.

        Args:
            row: the sample's index.

        Returns:
            The five, each None where it is not annotated.

        Example:
            >>> import jfer
            >>> jfer.load_dataset({"features": [[1]], "label": ["joy"], "apex": [7]}).key_frames(0)
            KeyFrames(onset=None, apex=7, offset=None, start=None, end=None)
        """
        frames = self._cells(row, ("onset", "apex", "offset"))
        times = self._cells(row, ("start", "end"))
        onset, apex, offset = (int(cell) if cell else None for cell in frames)
        start, end = (float(cell) if cell else None for cell in times)
        return KeyFrames(onset, apex, offset, start, end)

    def hints(self, row: int) -> Hints:
        """What the columns say of one sample's face and frame rate.

        Args:
            row: the sample's index.

        Returns:
            Whether it is cropped, its eyes and box, which may be empty, and its rate or None.

        Example:
            >>> import jfer
            >>> jfer.load_dataset({"features": [[1]], "label": ["joy"], "fps": [200]}).hints(0)
            Hints(cropped=False, eyes=(), box=(), fps=200.0)
        """
        cropped, eyes, box, fps = self._cells(row, Hints._fields)
        return Hints(
            cropped=bool(cropped),
            eyes=tuple(map(float, eyes.split())),
            box=tuple(map(float, box.split())),
            fps=float(fps) if fps else None,
        )

    def with_columns(self, **columns: Sequence[str] | np.ndarray) -> Dataset:
        """A copy with these text columns added or replaced. Each has one entry per sample.

        Args:
            **columns: the cells by name. They become text, and are not checked or tidied.

        Returns:
            The copy.

        Example:
            >>> import jfer
            >>> dataset = jfer.load_dataset({"features": np.eye(2), "label": ["joy", "fear"]})
            >>> dataset.with_columns(subject=["ann", "bo"]).groups.tolist()
            ['ann', 'bo']
        """
        arrays = {name: np.array(cells, str) for name, cells in columns.items()}
        others = dict(self.other_columns)
        if "aus" in columns:
            others.pop(WRITTEN_UNITS, None)
        return copy.replace(self, columns={**self.columns, **arrays}, other_columns=others)

    def without(self, reasons: Mapping[int, str], *, by_choice: bool = False) -> Dataset:
        """A copy with some samples moved to `excluded`.

        Args:
            reasons: for each row to leave out, why.
            by_choice: whether the user asked for it. If not, the annotated ones become `unusable`.

        Returns:
            The other samples, in their order.

        Example:
            >>> import jfer
            >>> dataset = jfer.load_dataset({"features": np.eye(2), "label": ["joy", "fear"]})
            >>> rest = dataset.without({0: "it is blurred"})
            >>> rest.labels.tolist(), rest.excluded
            (['fear'], (Remark(id='0', reason='it is blurred'),))
        """
        if not reasons:
            return self
        keep = np.ones(len(self), bool)
        keep[list(reasons)] = False
        excluded = [Remark(str(self.ids[row]), reasons[row]) for row in sorted(reasons)]
        splits = self.columns.get("split", np.full(len(self), ""))
        columns = self.ids, self.labels, self.groups, splits
        lost = [] if by_choice else [row for row in sorted(reasons) if self._is_annotated(row)]
        every_column = {**self.other_columns, **self.columns}
        unusable = []
        for row in lost:
            sample, label, group, split = (str(column[row]) for column in columns)
            cells = {name: str(column[row]) for name, column in every_column.items()}
            unusable.append(Unusable(sample, label, group, split, cells))
        return copy.replace(
            self,
            inputs=kept_rows(self.inputs, keep),
            columns={name: column[keep] for name, column in self.columns.items()},
            other_columns={name: column[keep] for name, column in self.other_columns.items()},
            excluded=(*self.excluded, *excluded),
            unusable=(*self.unusable, *unusable),
            identities=None if self.identities is None else self.identities[keep],
            source_rows=None if self.source_rows is None else self.source_rows[keep],
        )

    def with_unusable_relabelled(self, label_of: Callable[[Unusable], str]) -> Dataset:
        """A copy whose `unusable` samples have new labels. One that loses its label is dropped."""
        pairs = ((sample, label_of(sample)) for sample in self.unusable)
        kept = (one._replace(label=label) for one, label in pairs if label or not one.label)
        return copy.replace(self, unusable=tuple(kept))

    def noting(self, *notes: str) -> Dataset:
        """A copy with more `notes`.

        Args:
            *notes: sentences, which a run's summary and report show.

        Returns:
            The copy.

        Example:
            >>> import jfer
            >>> jfer.load_dataset({"features": [[1]], "label": ["joy"]}).noting("Posed.").notes
            ('Posed.',)
        """
        return copy.replace(self, notes=(*self.notes, *notes))
