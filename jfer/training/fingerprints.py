"""Knowing a call to `train_folds` again, so that only the same call resumes its checkpoints."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jfer.errors import JferError
from jfer.parallel.keys import is_key
from jfer.storage import digest, write_atomically
from jfer.types import Tree

_RECORD = "call.json"
_FORMAT_VERSION = 1
_BYTES_AT_ONCE = 2**26
_NAMING_PARAMETERS = frozenset({"name", "debug_info"})


def array_digest(array: Any) -> str:
    """A hash of an array's type, shape and values. It may be larger than memory."""
    array = np.atleast_1d(jax.random.key_data(array) if is_key(array) else array)
    hashed = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    step = max(1, _BYTES_AT_ONCE // max(1, array[:1].nbytes))
    for start in range(0, len(array), step):
        hashed.update(array[start : start + step].tobytes())
    return hashed.hexdigest()


def _is_plain(value: Any) -> bool:
    """Whether its `repr` is the same in every process."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | np.generic | np.dtype)


def _operations(jaxpr: Any) -> Iterator[Any]:
    """What a traced program does, in order, without the names of functions and variables."""
    numbers: dict[Any, int] = {}

    def identify(value: Any) -> int | str:
        if isinstance(value, Literal):
            return array_digest(value.val)
        return numbers.setdefault(value, len(numbers))

    yield [array_digest(constant) for constant in jaxpr.consts]
    yield [identify(value) for value in jaxpr.invars]
    for equation in jaxpr.eqns:
        parameters = {
            name: repr(value)
            for name, value in equation.params.items()
            if name not in _NAMING_PARAMETERS and _is_plain(value)
        }
        values = [identify(value) for value in (*equation.invars, *equation.outvars)]
        yield [equation.primitive.name, parameters, values]
        for inner in jaxprs_in_params(equation.params):
            yield list(_operations(inner))
    yield [identify(value) for value in jaxpr.outvars]


def program_digest(fn: Callable[..., Tree], *shapes: Tree) -> str:
    """A hash of what `fn` computes on such arrays, with every number that it closes over."""
    return digest(list(_operations(jax.make_jaxpr(fn)(*shapes))))


def claim_for_call(folder: Path, call: Mapping[str, Any]) -> None:
    """Note in a new folder which call it belongs to, or refuse one that belongs to another.

    Args:
        folder: the folder of checkpoints.
        call: a JSON value for each part of the call, under the name that a refusal gives it.
    """
    file, remedy = folder / _RECORD, "Give another `checkpoints` folder"
    if not file.exists():
        if folder.is_file() or any(folder.glob("[!.]*")):
            raise JferError(f"{folder} holds something other than checkpoints of folds. {remedy}.")
        try:
            write_atomically(file, json.dumps({"format_version": _FORMAT_VERSION, "call": call}))
        except OSError as error:
            raise JferError(f"{folder} cannot be written ({error.strerror}). {remedy}.") from error
        return
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] > _FORMAT_VERSION:
            raise JferError(f"{folder} was written by a newer jfer. Upgrade jfer.")
        changed = [name for name, value in call.items() if record["call"][name] != value]
    except (ValueError, KeyError, TypeError) as error:
        raise JferError(f"{file} is damaged. Delete {folder} to train again.") from error
    if changed:
        raise JferError(
            f"The checkpoints in {folder} are of a call that differs in its "
            f"{' and '.join(changed)}. {remedy}, or delete this one to train again."
        )
