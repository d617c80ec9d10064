"""What a dataset holds and what is wrong with it, before any method sees it.

`jfer check --json` prints these keys:

- `name`, `layout`, `protocol`: how the path was read.
- `samples`, `subjects`: counts, which include samples that fail only when decoded.
- `classes`, `units`, `sources`, `splits`: counts by name.
- `per_subject`, `class_sets`: counts by class, for each subject and each class set.
- `decoded`, `cropped`: how many samples were decoded, and how many of those count as crops.
- `contact_sheets`: their paths. Each has 120 faces, at the apex for clips.
- `problems`: a sentence for each. Decoded samples are compared by their frames, others by their
  files.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted

from jfer.config import DataSettings, FaceSettings, ProtocolSettings
from jfer.datasets.class_sets import OUTSIDE_SET
from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import fingerprint, once_per_source, source_digest
from jfer.datasets.identity import FrameIndex, Identity, as_column, read_identified
from jfer.datasets.loading import DataLike, read_dataset
from jfer.datasets.readers.manifest import MISSING
from jfer.datasets.shared_videos import SharedVideos
from jfer.datasets.targets import has_targets, known_units, unit_targets, value_targets
from jfer.errors import JferError, UnusableSampleError
from jfer.evaluation.protocols import protocol_kind
from jfer.faces import detectors
from jfer.faces.reading import Faces
from jfer.media.opening import open_clip
from jfer.parallel.threads import in_chunks
from jfer.reports import contact_sheet
from jfer.runtime import cache_folder
from jfer.storage import digest, write_atomically
from jfer.store import outputs
from jfer.types import Progress, no_progress

MOST_DECODED = 600
_MOST_NAMED = 10
_ROWS_PER_UPDATE = 48
_SHEETS = outputs.Contents("check", is_exclusive=False, is_final=True)


@dataclasses.dataclass(frozen=True)
class Inspection:
    """`summary` is what `jfer check --json` prints. `faults` are its problems that stop a run."""

    summary: dict[str, Any]
    faults: tuple[str, ...]


class _DecodedSample(NamedTuple):
    identity: Identity
    cropped: bool


def _counts(cells: Sequence[str] | np.ndarray) -> dict[str, int]:
    counts = collections.Counter(map(str, cells))
    return {name: counts[name] for name in natsorted(counts) if name}


def _survey(dataset: Dataset, progress: Progress) -> tuple[list[str], dict[int, list[str]]]:
    """The hash of every sample's source and what its files' headers show, with no decoding."""

    def one(row: int) -> tuple[str, UnusableSampleError | tuple[str, ...]]:
        try:
            with open_clip(dataset.source(row)) as clip:
                clip.check_headers()
                return source_digest(dataset, row), clip.notes
        except UnusableSampleError as error:
            return "", error.with_traceback(None)

    hashes, remarks = [], {}
    for row, (content, found) in enumerate(once_per_source(dataset, one)):
        hashes.append(content or digest(f"unusable {row}"))
        if found:
            remarks[row] = [str(found)] if isinstance(found, Exception) else list(found)
        if len(hashes) % _ROWS_PER_UPDATE == 0 or len(hashes) == len(dataset):
            progress("Reading headers", len(hashes), len(dataset))
    return hashes, remarks


def _identities(
    dataset: Dataset, sources: Sequence[str], decoded: Mapping[int, _DecodedSample]
) -> np.ndarray:
    """Each sample's frames where it was decoded, and a hash of its source and key frames."""

    def identity(row: int, source: str) -> Identity:
        of_source = np.array([fingerprint(digest([source, dataset.key_frames(row)]))])
        return np.append(decoded[row].identity, of_source) if row in decoded else of_source

    return as_column(list(itertools.starmap(identity, enumerate(sources))))


def _duplicates(dataset: Dataset, identities: np.ndarray) -> Iterator[str]:
    for rows in FrameIndex.of(identities, dataset.groups).clusters():
        names = ", ".join(dataset.ids[rows[:_MOST_NAMED]])
        more = f" and {len(rows) - _MOST_NAMED} more" if len(rows) > _MOST_NAMED else ""
        differences = []
        for key in ("label", "subject", "split"):
            values = list(_counts(dataset.columns[key][rows])) if key in dataset.columns else []
            if len(values) > 1:
                differences.append(f" They differ in {key}: {', '.join(values[:_MOST_NAMED])}.")
        frames = [identities[row][:-1] for row in rows if len(identities[row]) > 1]
        are_equal = all(np.array_equal(frames[0], other) for other in frames[1:])
        kind = "are exact duplicates" if are_equal else "share frames"
        if are_equal or differences:  # one person's clips may well start from one neutral frame
            yield f"{names}{more}: these {kind}.{''.join(differences)}"


def _crossing_subjects(dataset: Dataset) -> Iterator[str]:
    if not dataset.columns.keys() >= {"subject", "split"}:
        return
    first: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name, subject, split in zip(
        dataset.ids, dataset.groups, dataset.columns["split"], strict=True
    ):
        first[subject].setdefault(split, name)
    for subject, names in first.items():
        if len(names) > 1:
            places = " and ".join(f"{split} ({name})" for split, name in names.items())
            yield f"Subject '{subject}' crosses the split: it is in {places}."


def _rows_to_decode(dataset: Dataset, most: int) -> list[int]:
    """Rows in the order of their classes: as many of each class as fit, evenly spread."""
    classes = [np.flatnonzero(dataset.labels == label) for label in np.unique(dataset.labels)]
    chosen: list[int] = []
    for done, rows in enumerate(sorted(classes, key=len)):
        count = min(len(rows), (most - len(chosen)) // (len(classes) - done))
        chosen += rows[np.linspace(0, len(rows) - 1, count).round().astype(int)].tolist()
    return sorted(chosen, key=lambda row: (dataset.labels[row], row))


def _tiles(
    dataset: Dataset,
    rows: Sequence[int],
    face: FaceSettings,
    remarks: dict[int, list[str]],
    decoded: dict[int, _DecodedSample],
    progress: Progress,
) -> Iterator[contact_sheet.Tile]:
    """Each row's face at its apex. What decoding shows is added to `remarks` and `decoded`."""

    videos = SharedVideos(dataset, rows)

    def one(index: int) -> Faces | str:
        row = videos.order[index]
        try:
            source = videos.take(row)
            faces, identity = read_identified(
                dataset, row, lambda span: span[1:], face, source=source
            )
        except UnusableSampleError as error:
            return str(error)
        decoded[row] = _DecodedSample(identity, faces.cropped)
        return faces

    def in_reading_order() -> Iterator[Faces | str]:
        for chunk in in_chunks(one, len(rows)):
            progress("Aligning faces", max(chunk) + 1, len(rows))
            yield from chunk.values()

    for row, found in zip(rows, videos.reordered(in_reading_order()), strict=True):
        pixels = None if isinstance(found, str) else found.pixels[0]
        notes = (found,) if isinstance(found, str) else found.notes
        if notes:
            remarks[row] = list(dict.fromkeys([*remarks.get(row, ()), *notes]))
        yield contact_sheet.Tile(pixels, dataset.labels[row], dataset.ids[row], row in remarks)


def _write_sheets(pages: Iterator[tuple[str, bytes]], out: Path | None, name: str) -> list[Path]:
    """Write the pages to `out`, or else to the cache, under `name`."""
    if out:
        with outputs.hold_folder(out, _SHEETS):
            return outputs.write_files(out, _SHEETS, pages)
    files = []
    for page, content in pages:
        files.append(cache_folder() / "checks" / name / page)
        write_atomically(files[-1], content)
    return files


def _class_sets(dataset: Dataset) -> dict[str, dict[str, int]]:
    whole = dataset if dataset.whole is None else dataset.whole
    return {
        name: _counts([labels.get(sample, "") for sample in whole.ids.tolist()])
        for name, labels in whole.class_sets.items()
        if isinstance(labels, Mapping) and name != "all"
    }


def _unit_counts(dataset: Dataset) -> dict[str, int]:
    units = known_units(dataset)
    counts = unit_targets(dataset, units)[0].sum(axis=0).tolist() if units else []
    return {f"AU{unit}": count for unit, count in zip(units, counts, strict=True)}


def _contents(dataset: Dataset) -> dict[str, Any]:
    labels_of = collections.defaultdict(list)
    for subject, label in zip(dataset.columns.get("subject", ()), dataset.labels, strict=False):
        labels_of[str(subject)].append(label)
    subjects = natsorted(labels_of.keys() - {""})
    return {
        "name": dataset.name,
        "layout": dataset.layout,
        "samples": len(dataset),
        "subjects": len(subjects),
        "classes": _counts(dataset.labels),
        "class_sets": _class_sets(dataset),
        "units": _unit_counts(dataset),
        "sources": _counts(dataset.columns.get("dataset", ())),
        "splits": _counts(dataset.columns.get("split", ())),
        "per_subject": {subject: _counts(labels_of[subject]) for subject in subjects},
    }


def inspect_dataset(
    data: DataLike,
    settings: DataSettings = DataSettings(class_set="all"),
    face: FaceSettings = FaceSettings(),
    *,
    everything: bool = False,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> Inspection:
    """Hash and header-check all samples; decode, align and draw some, or `everything`.

    The contact sheets go to `out`, or else to the cache.
    """
    face = detectors.prepare(face.model_copy(update={"size": contact_sheet.SIDE}))
    if out is not None and any(out.glob("faces-*.png")):  # pages of two checks must not mix
        raise JferError(f"{out} holds contact sheets already. Give another --out.")
    dataset = read_dataset(data, settings)
    value_targets(dataset, settings.values)  # which refuses an absent column
    problems = [*dataset.faults, *_crossing_subjects(dataset)]
    protocol = None
    if any(dataset.labels) or has_targets(dataset) or settings.values:
        try:
            protocol = protocol_kind(dataset, ProtocolSettings())
        except JferError as error:
            problems.append(str(error))

    rows: list[int] = []
    sheets: list[Path] = []
    remarks: dict[int, list[str]] = {}
    duplicates: list[str] = []
    decoded: dict[int, _DecodedSample] = {}
    if dataset.has_pixels:  # equal flows or features may well be chance
        hashes, remarks = _survey(dataset, progress)
        rows = _rows_to_decode(dataset, len(dataset) if everything else MOST_DECODED)
        drawn = [
            detectors.identity(face),
            [(hashes[row], dataset.ids[row], dataset.labels[row]) for row in rows],
        ]
        pages = contact_sheet.pages(_tiles(dataset, rows, face, remarks, decoded, progress))
        sheets = _write_sheets(pages, out, digest(drawn)[:12])
        duplicates = list(_duplicates(dataset, _identities(dataset, hashes, decoded)))

    problems += [f"{dataset.ids[row]}: {note}." for row in sorted(remarks) for note in remarks[row]]
    problems += [*duplicates, *dataset.notes]
    problems += [
        f"{name} is left out: {reason}."
        for name, reason in dataset.excluded
        if not reason.startswith((OUTSIDE_SET, MISSING))
    ]
    summary = {
        **_contents(dataset),
        "protocol": protocol,
        "decoded": len(rows),
        "cropped": sum(one.cropped for one in decoded.values()),
        "contact_sheets": list(map(str, sheets)),
        "problems": problems,
    }
    return Inspection(summary, dataset.faults)
