"""Orbax for a process that saves on its own, whatever other processes there are.

Orbax's v1 API waits for all processes at each save, and its own handler writes NumPy arrays from
the first process only.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def _read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file, np.load(file) as stored:
        return stored["arr_0"]


class _LocalArrays(ocp.type_handlers.NumpyHandler):
    """Each leaf as an `.npz` file, whose checksum shows any damage."""

    def typestr(self) -> str:
        return "jfer.npz"

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        for value, info in zip(values, infos, strict=True):
            np.savez(str(info.parent_dir / f"{info.name}.npz"), value, allow_pickle=False)
        return []

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
        return [_read_array(Path(info.parent_dir, f"{info.name}.npz")) for info in infos]


def _is_news(record: logging.LogRecord) -> bool:
    """At each save, Orbax warns that it finds none of the files of its own handler."""
    return "Skipping merge of OCDBT" not in str(record.msg)


def checkpointer() -> ocp.Checkpointer:
    logging.getLogger("absl").addFilter(_is_news)
    index, handlers = jax.process_index(), ocp.type_handlers
    alone = ocp.options.MultiprocessingOptions(index, {index}, f"process{index}")
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False,
        multiprocessing_options=alone,
        type_handler_registry=handlers.create_type_handler_registry(
            (np.ndarray, _LocalArrays()), (jax.Array, handlers.ArrayHandler())
        ),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
