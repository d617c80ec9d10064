"""A dataset's action units and numbers as arrays of targets, each with its mask.

In a cell of `aus`:

- `12`, `R12B`, `4+L10`, `L12 or L14`, `ref(7B)+43`, `10A/B`, `R14+17+soft focus`: every unit that
  it names is present, and the others are absent.
- `4(k)`, `AU4:0`: unit 4 is absent. `0`, `none`, `neutral`: no unit is present.
- `?`, blank or unreadable: the whole row is masked. `4+?`: unit 4 is present, the others masked.

In a column for one unit, a value above 0 is present, and a blank, -1 or 9 is masked.

In a column of values, a blank, `?` or missing value is masked, and text is refused with its row and
column. In `valence` and `arousal`, AffectNet's -2 and Aff-Wild2's -5 are masked if the source's
other values are fractions from -1 to 1.

The value `au12` is unit 12's intensity. It comes from a column such as `AU12` or `AU12_r`, or else
from `aus`: 1 to 5 for `12A` to `12E` or `12:1` to `12:5`, 2.5 for `12B/C`, and 0 where the unit is
absent. It is masked where the unit is present with no intensity, and throughout a source that gives
none for it.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from jfer.datasets.dataset import Dataset
from jfer.datasets.tables.cells import header_key, is_missing, number, visible
from jfer.datasets.tables.units import STRONGEST, WRITTEN_UNITS, read_coding
from jfer.errors import JferError

CODED_UNITS = "coded_aus"
"""The column that lists, for each row, the units that are known to be present or absent."""

_UNIT_HEADER = re.compile(r"au_?0?(\d\d?)(?:_([rc]))?")  # OpenFace adds _r and _c
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")  # or a decimal comma
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_ROWS_SEEN = 100
_AFFECT = ("valence", "arousal")
_NO_AFFECT = (-2, -5)  # of AffectNet and Aff-Wild2, whose values run from -1 to 1
_NO_INTENSITY = (-1, 9)  # of Aff-Wild2 and BP4D


def _all_columns(dataset: Dataset) -> dict[str, np.ndarray]:
    return {**dataset.other_columns, **dataset.columns}


def _rows_by_source(dataset: Dataset) -> Iterator[Bool[np.ndarray, " N"]]:
    sources = dataset.columns.get("dataset", np.zeros(len(dataset)))
    return (sources == source for source in np.unique(sources))


def _distinct(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different cells, in the order of their first rows, and each row's index among them."""
    places: dict[str, int] = {}
    of_row = np.array([places.setdefault(cell, len(places)) for cell in cells.tolist()], int)
    return list(places), of_row


def _unit_headers(dataset: Dataset, preferred_suffix: str) -> dict[int, str]:
    """The column of each unit that has one, such as `au12`."""
    matches = filter(None, map(_UNIT_HEADER.fullmatch, _all_columns(dataset)))
    ranked = sorted(matches, key=lambda match: (not match[2], match[2] == preferred_suffix))
    return {int(match[1]): match[0] for match in ranked}


def _no_value_marks(header: str, values: Float[np.ndarray, " N"]) -> tuple[int, ...]:
    """The numbers that stand for no value in one source's column. On wider scales none does."""
    values = values[~np.isnan(values)]
    if header in _AFFECT:
        others = values[~np.isin(values, _NO_AFFECT)]
        return _NO_AFFECT if (abs(others) <= 1).all() and (others % 1).any() else ()
    if _UNIT_HEADER.fullmatch(header):
        others = values[~np.isin(values, _NO_INTENSITY)]
        return _NO_INTENSITY if ((others >= 0) & (others <= STRONGEST)).all() else ()
    return ()


def _numbers(dataset: Dataset, header: str) -> Float[np.ndarray, " N"]:
    """A column's numbers, with NaN where there is none."""
    cells, of_row = _distinct(_all_columns(dataset)[header])
    parsed = np.full(len(cells), np.nan)
    has_decimal_commas = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)

    def refusal(index: int, cause: str) -> JferError:
        place = dataset.place(int(np.argmax(of_row == index)))
        return JferError(f"{place}: {header} '{cells[index][:40]}' is {cause}.")

    for index, cell in enumerate(cells):
        if cell == "?" or is_missing(cell, header):
            continue
        if _THOUSANDS.fullmatch(cell) and not has_decimal_commas:
            raise refusal(index, "ambiguous. Write a decimal point, and no other separator")
        try:
            parsed[index] = number(visible(cell))
        except ValueError:
            cause = "not a number. Write one, or leave the cell blank if there is no value"
            raise refusal(index, cause) from None
    values = parsed[of_row]
    for rows in _rows_by_source(dataset):
        values[rows & np.isin(values, _no_value_marks(header, values[rows]))] = np.nan
    return values


def _listed_units(cells: np.ndarray, units: Sequence[int]) -> Bool[np.ndarray, "N U"]:
    """Which of the units each cell lists, where cells hold numbers alone."""
    distinct, of_row = _distinct(cells)
    listed = [[str(unit) in cell.split() for unit in units] for cell in distinct]
    return np.array(listed, bool).reshape(len(distinct), len(units))[of_row]


def _written_units(dataset: Dataset) -> np.ndarray:
    blank = np.full(len(dataset), "")
    return dataset.other_columns.get(WRITTEN_UNITS, dataset.columns.get("aus", blank))


def _coded_units(dataset: Dataset) -> np.ndarray:
    """The cells of `CODED_UNITS`. A source has coded the units that any of its rows names."""
    if CODED_UNITS in _all_columns(dataset):
        return _all_columns(dataset)[CODED_UNITS]
    written, coded = _written_units(dataset), np.full(len(dataset), "", object)
    for rows in _rows_by_source(dataset):
        cells, of_row = _distinct(written[rows])
        codings = [read_coding(cell) for cell in cells]
        named = {unit for coding in codings for unit in coding.intensities}
        known = [named if coding.is_complete else coding.intensities for coding in codings]
        coded[rows] = np.array([" ".join(map(str, sorted(one))) for one in known], object)[of_row]
    return coded


def unit_targets(
    dataset: Dataset, units: Sequence[int]
) -> tuple[Bool[np.ndarray, "N U"], Bool[np.ndarray, "N U"]]:
    """Which action units each sample shows, and of which that is known.

    They come from the `aus` column. A row whose cell is `?` or blank is unknown, and `0` says that
    no unit is present. A unit that no row of a source dataset names is unknown in all its rows.
    Where `aus` says nothing, a column such as `au12` serves, in which a value above 0 is present.

    Args:
        dataset: the samples.
        units: the numbers of the action units.

    Returns:
        `present` and `known`, with a column for each unit. An unknown unit is not present.

    Example:
        >>> import jfer
        >>> dataset = jfer.load_dataset({"features": np.eye(3), "aus": ["4+L10", "R12B", "?"]})
        >>> present, known = unit_targets(dataset, [4, 12, 17])
        >>> present.astype(int).tolist()
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
        >>> known.astype(int).tolist()
        [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    """
    present = _listed_units(dataset.columns.get("aus", np.full(len(dataset), "")), units)
    known = present | _listed_units(_coded_units(dataset), units)
    headers = _unit_headers(dataset, preferred_suffix="c")
    for index, unit in enumerate(units):
        if unit in headers:
            levels = _numbers(dataset, headers[unit])
            present[:, index] |= ~known[:, index] & (levels > 0)
            known[:, index] |= ~np.isnan(levels)
    return present, known


def known_units(dataset: Dataset) -> list[int]:
    """The action units that the dataset has coded, in any of its rows.

    Example:
        >>> import jfer
        >>> known_units(jfer.load_dataset({"features": np.eye(2), "aus": ["4+L10", "R12B"]}))
        [4, 10, 12]
    """
    cells = set(_coded_units(dataset).tolist())
    listed = {int(unit) for cell in cells for unit in re.findall(r"\d+", cell)}
    return sorted(listed | _unit_headers(dataset, preferred_suffix="c").keys())


def _intensities(dataset: Dataset, unit: int) -> Float[np.ndarray, " N"]:
    """From 0 to 5, as in `12B`. NaN throughout a source that gives none for this unit."""
    cells, of_row = _distinct(_written_units(dataset))
    levels = [
        coding.intensities.get(unit, 0 if coding.is_complete else math.nan)
        for coding in map(read_coding, cells)
    ]
    values = np.array(levels, float)[of_row]
    for rows in _rows_by_source(dataset):
        if not (values[rows] > 0).any():
            values[rows] = np.nan
    return values


def _values(dataset: Dataset, name: str) -> Float[np.ndarray, " N"] | None:
    """The numbers that go by a name; None if the dataset has none."""
    header = header_key(name)
    if header in _all_columns(dataset):
        return _numbers(dataset, header)
    match = _UNIT_HEADER.fullmatch(header)
    if not match:
        return None
    unit, headers = int(match[1]), _unit_headers(dataset, preferred_suffix="r")
    if unit in headers and not headers[unit].endswith("_c"):
        return _numbers(dataset, headers[unit])
    intensities = _intensities(dataset, unit)
    return None if np.isnan(intensities).all() else intensities


def _no_such_values(dataset: Dataset, name: str) -> JferError:
    if _UNIT_HEADER.fullmatch(header_key(name)):
        return JferError(
            f"{dataset.name} has no intensities of {name}. Give them in a column of that name, or "
            "in aus, as in 12B or 12:2. For whether a unit is present, set task=units."
        )
    others = [header for header in dataset.other_columns if " " not in header]
    choices = f" Its other columns are: {', '.join(others[:20])}." if others else ""
    return JferError(f"{dataset.name} has no column named {name}, as data.values says.{choices}")


def value_targets(
    dataset: Dataset, columns: Sequence[str]
) -> tuple[Float[np.ndarray, "N V"], Bool[np.ndarray, "N V"]]:
    """The numbers in some columns, and which of them are known.

    Unknown are blank cells, marks such as `NA` and `?`, and AffectNet's valence or arousal of -2.
    Without a column of that name, `au12` is unit 12's intensity in `aus`: 0 if it is absent,
    1 to 5 for A to E, and unknown if it is present with no intensity.

    Args:
        dataset: the samples.
        columns: headers, in any letter case.

    Returns:
        `values`, which are NaN where unknown, and `known`.

    Raises:
        JferError: if a column is absent, or one of its cells is text.

    Example:
        >>> import jfer
        >>> arrays = {"features": np.eye(3), "valence": [0.5, -2, 0], "aus": ["12B", "4", "12"]}
        >>> values, known = value_targets(jfer.load_dataset(arrays), ["valence", "au12"])
        >>> values.tolist()
        [[0.5, 2.0], [nan, 0.0], [0.0, nan]]
    """
    values = np.empty((len(dataset), len(columns)))
    for index, name in enumerate(columns):
        found = _values(dataset, name)
        if found is None:
            raise _no_such_values(dataset, name)
        values[:, index] = found
    return values, ~np.isnan(values)


def with_target_columns(dataset: Dataset, units: Sequence[int], values: Sequence[str]) -> Dataset:
    """A copy whose `columns` hold all that these targets follow from.

    A run's hashes, a join and an export then cover them, and rows that are left out later do not
    change what counts as coded. Values that this dataset lacks may be in one that it joins.
    """
    columns: dict[str, Sequence[str] | np.ndarray] = {}
    if units:
        columns[CODED_UNITS] = _coded_units(dataset)
        headers = _unit_headers(dataset, preferred_suffix="c")
        values = [*values, *(headers[unit] for unit in units if unit in headers)]
    for name in (name for name in values if header_key(name) not in dataset.columns):
        found = _values(dataset, name)
        if found is not None:
            columns[header_key(name)] = np.where(np.isnan(found), "", found.astype(str))
    if units and "aus" in dataset.columns and CODED_UNITS not in _all_columns(dataset):
        blank = np.sum(_written_units(dataset) == "")
        note = f"{blank} samples have a blank aus, so their units are unknown. Write 0 for no unit."
        dataset = dataset.noting(note) if blank else dataset
    return dataset.with_columns(**columns) if columns else dataset


def has_targets(dataset: Dataset) -> bool:
    """Whether there are units or values to learn. Whole numbers may just be misnamed classes."""
    cells = (cell for column in dataset.other_columns.values() for cell in column[:_ROWS_SEEN])
    return bool(usual_targets(dataset)) or any(map(_FRACTION.fullmatch, cells))


def usual_targets(dataset: Dataset) -> Mapping[str, np.ndarray]:
    """Those of the `other_columns` that are known as targets: valence, arousal and units."""
    return {
        header: cells
        for header, cells in dataset.other_columns.items()
        if header in (*_AFFECT, WRITTEN_UNITS, CODED_UNITS) or _UNIT_HEADER.fullmatch(header)
    }
