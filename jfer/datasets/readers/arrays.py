"""Datasets held as arrays, in memory or in an `.npz` file."""

import sys
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jfer.datasets import spilling
from jfer.datasets.columns import COLUMNS, build_dataset
from jfer.datasets.dataset import Dataset, Stage
from jfer.datasets.readers.boxes import with_checked_boxes
from jfer.datasets.tables.cells import cell_text, header_key, is_missing
from jfer.errors import JferError
from jfer.media.files import printable

LARGEST_ARCHIVE_BYTES = 64 * 2**30

_PIECE_BYTES = 2**24
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, ValueError, tokenize.TokenError)
_SHAPES: dict[Stage, str] = {
    "features": "(N, D)",
    "flow": "(N, H, W, 2 or 3)",
    "image": "(N, H, W) or (N, H, W, 3)",
    "frames": "(N, T, H, W) or (N, T, H, W, 3)",
}
_KEYS = (*COLUMNS, *_SHAPES, "identity")
_NOT_COLUMNS = ("excluded", "notes")  # as `jfer extract` writes them


def _has_valid_shape(stage: Stage, values: np.ndarray) -> bool:
    if values.size == 0:
        return False
    if stage == "features":
        return values.ndim == 2
    if stage == "flow":
        return values.ndim == 4 and values.shape[-1] in (2, 3)
    grey = 3 if stage == "image" else 4
    return values.ndim == grey or values.shape[grey:] == (3,)


def _misplaced_axes(stage: Stage, shape: tuple[int, ...]) -> str:
    """What pixels of this shape seem to be, and the remedy; blank if nothing is amiss."""
    if stage not in ("image", "frames") or 0 in shape:
        return ""
    grey, sample = (3, "image") if stage == "image" else (4, "clip")
    if len(shape) == grey - 1:
        return f"one grey {sample}. Add an axis of samples with array[None]"
    if len(shape) == grey and (shape[-1] in (1, 3) or shape[-1] == 4 < shape[-2]):
        stills = ", or give still images under 'image'" if stage == "frames" else ""
        return (
            f"one {sample} with its colour channels last. "
            f"Add an axis of samples with array[None]{stills}"
        )
    if len(shape) == grey + 1 and shape[-1] in (1, 4):
        return "pixels with one or four channels. Keep array[..., 0] or array[..., :3]"
    if len(shape) == grey + 1 and shape[-1] != 3 and {1, 3} & set(shape[1:-2]):
        return "channels first. Move them to the last axis with numpy.moveaxis"
    if len(shape) in (grey, grey + 1) and min(shape[grey - 2 : grey]) <= 3:
        return "pictures at most 3 pixels wide or high. Check the order of the axes"
    return ""


def _check_numbers(name: str, stage: Stage, values: np.ndarray, ids: list[str]) -> None:
    if values.dtype.kind == "f":
        flat = values.reshape(len(values), -1)
        largest = np.maximum(flat.max(1), -flat.min(1)).astype(float)
        bad = np.flatnonzero(np.isnan(largest) | (largest >= 1e18))
        if len(bad):
            raise JferError(
                f"{name}: '{stage}' has NaN, infinite or huge values in {len(bad)} of "
                f"{len(values)} samples, first in '{ids[bad[0]]}'. Repair or remove them."
            )
    if stage in ("image", "frames") and values.dtype != np.uint8:
        low, high = values.min(), values.max()
        if low < 0 or not 1 < high <= 255:
            raise JferError(
                f"{name}: '{stage}' runs from {low:g} to {high:g}. Scale pixels to 0 to 255."
            )


def _code_points(text: np.ndarray) -> np.ndarray:
    return np.frombuffer(text.tobytes(), np.dtype("u4").newbyteorder(text.dtype.byteorder))


def _identities(name: str, table: np.ndarray, count: int) -> np.ndarray:
    """Each sample's hashes, from a table of shape (N, K) whose rows are padded with zeros."""
    if table.dtype != np.uint64 or table.ndim != 2 or len(table) != count:
        raise JferError(
            f"{name}: 'identity' is {table.dtype} of shape {table.shape}. It must be uint64 of "
            f"shape ({count}, K), as `jfer extract` writes it. People belong under 'subject'."
        )
    return np.fromiter((row[row != 0] for row in table), object, count)


def _is_column(given: Any, count: int) -> bool:
    """Whether an array with a name that jfer does not know has a number or a text per sample."""
    if isinstance(given, list | tuple):
        return len(given) == count and all(cell is None or np.isscalar(cell) for cell in given)
    shape, kind = getattr(given, "shape", ()), getattr(getattr(given, "dtype", None), "kind", "V")
    return shape in ((count,), (count, 1)) and kind in "fiubUOT"


def _array_on_disk(stream: IO[bytes]) -> np.ndarray:
    """The numbers of an `.npy` file, unpacked a piece at a time."""
    is_short = np.lib.format.read_magic(stream) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    if dtype.kind not in "fiub":
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
    pieces = iter(lambda: stream.read(_PIECE_BYTES), b"")
    values = spilling.concatenate(np.frombuffer(piece, dtype) for piece in pieces)
    return values.reshape(shape, order="F" if is_fortran else "C")


def _stored_array(archive: zipfile.ZipFile, member: str) -> np.ndarray | None:
    """An array of an `.npz` file. One with an unknown name is read only if it may be a column."""
    name = member.removesuffix(".npy").casefold()
    with archive.open(member) as stream:
        if name in _SHAPES and spilling.is_large(archive.getinfo(member).file_size):
            return _array_on_disk(stream)
        if name not in _KEYS:
            try:
                np.lib.format.read_magic(stream)
                shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            except _DAMAGE:
                return None
            if dtype.hasobject or shape[1:] not in ((), (1,)):
                return None
            stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def from_arrays(
    arrays: Mapping[str, Any], name: str = "arrays", *, labelled: bool = True
) -> Dataset:
    """A dataset of columns, such as `label`, and one of `features`, `flow`, `image` or `frames`."""
    stages = [stage for stage in _SHAPES if stage in arrays]
    if len(stages) != 1:
        raise JferError(
            f"{name} must hold exactly one of {', '.join(_SHAPES)}. "
            f"It holds: {', '.join(arrays) or 'nothing'}."
        )
    stage = stages[0]
    values = np.asarray(arrays[stage])
    if cause := _misplaced_axes(stage, values.shape):
        raise JferError(
            f"{name}: '{stage}' has shape {values.shape} and must be {_SHAPES[stage]}. "
            f"It seems to be {cause}."
        )
    if values.dtype.kind not in "fiub" or not _has_valid_shape(stage, values):
        raise JferError(
            f"{name}: '{stage}' is {values.dtype} of shape {values.shape}. "
            f"It must be numbers of shape {_SHAPES[stage]}."
        )

    cells = {"id": [str(row) for row in range(len(values))]}
    unknown = [key for key in arrays if header_key(key) not in (*_KEYS, *_NOT_COLUMNS)]
    others = [key for key in unknown if _is_column(arrays[key], len(values))]
    for key in (key for key in (*COLUMNS, *others) if key in arrays):
        column = np.asarray(arrays[key])
        if column.shape not in ((len(values),), (len(values), 1)):
            raise JferError(
                f"{name}: '{key}' has shape {column.shape}. "
                f"It needs one value for each of the {len(values)} samples."
            )
        if column.dtype.kind == "U" and _code_points(column).max(initial=0) > sys.maxunicode:
            raise JferError(f"{name}: '{key}' is not valid text. Save the file again.")
        if column.dtype.kind == "m":  # nanoseconds would be listed as plain integers
            column = column.astype("m8[us]")
        if np.ma.isMaskedArray(arrays[key]):
            column = np.ma.array(column, mask=arrays[key].mask)
        cells[header_key(key)] = [cell_text(cell) for cell in column.ravel().tolist()]
    cells["id"] = [
        str(row) if is_missing(cell, "id") else cell for row, cell in enumerate(cells["id"])
    ]
    if not labelled:
        cells["label"] = ["?"] * len(values)
    _check_numbers(name, stage, values, cells["id"])
    identities = None
    if "identity" in arrays:
        identities = _identities(name, np.asarray(arrays["identity"]), len(values))
    dataset = build_dataset(
        name, stage, values, cells, lambda row: f"{name}, index {row}", identities=identities
    )
    return with_checked_boxes(dataset)


def read_npz(path: Path, *, labelled: bool = True) -> Dataset:
    """Read the arrays that `from_arrays` takes from a file. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_ARCHIVE_BYTES:
                raise JferError(f"{path} unpacks to over 64 GiB. List files in a manifest instead.")
            arrays = {
                member.removesuffix(".npy").casefold(): _stored_array(archive, member)
                for member in archive.namelist()
            }
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise JferError(
                f"{path} holds Python objects, which jfer never unpickles. "
                "Save text columns with .astype(str)."
            ) from error
        raise JferError(f"{path} is not a readable .npz file: {error}.") from error
    return from_arrays(arrays, printable(path.stem), labelled=labelled)
