"""Checking the plain arrays and numbers that users give to the public core."""

from typing import Any

import jax
import numpy as np
import pydantic

from jfer.config import Settings
from jfer.errors import JferError
from jfer.parallel.keys import is_key
from jfer.types import Tree


def checked_data(data: Tree, rows: int) -> Tree:
    """The data as NumPy arrays, each of which must be numeric and have so many rows."""

    def check(path: Any, leaf: Any) -> np.ndarray:
        name = f"data{jax.tree_util.keystr(path)}"
        array = leaf if isinstance(leaf, np.memmap) else np.asarray(leaf)
        if not array.ndim:
            raise JferError(
                f"{name} is a single {type(leaf).__name__}, not an array of {rows} rows. Give "
                "arrays in tuples or dicts, and turn a list of rows into one with np.asarray."
            )
        if not (jax.dtypes.issubdtype(array.dtype, np.number) or array.dtype == bool):
            raise JferError(
                f"{name} holds {array.dtype}, not numbers. Pad ragged rows to one shape, and "
                "number text with np.unique(..., return_inverse=True)."
            )
        if len(array) != rows:
            raise JferError(
                f"{name} has {len(array)} rows, and the folds have {rows}. Every array in the data "
                "needs one row per sample."
            )
        return array

    if not jax.tree.leaves(data):
        raise JferError("The data holds no arrays.")
    return jax.tree.map_with_path(check, data)


def key_integers(key: Any) -> list[int]:
    """The integers of one typed or raw random key. A plain seed stands for its key."""
    if isinstance(key, int | np.integer):
        key = jax.random.key(key)
    integers = np.asarray(jax.random.key_data(key) if is_key(key) else key)
    if integers.ndim != 1 or integers.dtype != np.uint32:
        raise JferError("`key` must be one random key, such as jax.random.key(0).")
    return integers.tolist()


def checked_settings[Table: Settings](table: type[Table], **values: Any) -> Table:
    """Keyword arguments as the table of a config that has keys of the same names."""
    try:
        return table(**values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise JferError(
            f"`{fault['loc'][0]}` cannot be {fault['input']!r}. {fault['msg']}."
        ) from error
