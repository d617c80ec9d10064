"""A fitted method with all that predicting needs, written to a model's folder and read back."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from jfer.errors import JferError
from jfer.extraction.pipeline import Pipeline
from jfer.methods.contract import Method
from jfer.methods.presets import is_built_in, load_config
from jfer.store import model_folder
from jfer.types import Tree


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SavedModel:
    """A fitted method.

    Attributes:
        card: what it was trained on, its `classes` and its `calibration`.
        seen: hashes of each frame and each file that it, or a model that it started from, was
            trained on. Unless the card says `knows_frames`, some are known by their files alone.
        references: for each limit in its card, what a sample's distance is measured from.
    """

    method: Method
    pipeline: Pipeline
    state: Tree
    card: Mapping[str, Any]
    seen: np.ndarray
    references: Mapping[str, tuple[np.ndarray, ...]] = frozendict()


def write_model(folder: Path, model: SavedModel, readme: str) -> None:
    """Save a model, with `readme` as the text of its README.md."""
    model_folder.write_folder(
        folder,
        card=model.card,
        config=model.method.model_dump(mode="json", exclude={"compute"}),
        tree=[model.state, model.pipeline.constants, model.seen, model.references],
        detector_file=model.pipeline.face.yunet_file,
        readme=readme,
    )


def read_model(
    folder: Path, own: type[Method] | None = None, overrides: Mapping[str, Any] | None = None
) -> SavedModel:
    """Open a model. A user's method is given as `own`, since no stored name is ever imported."""
    record = model_folder.read_record(folder)
    try:
        config = model_folder.read_config(folder, record)
        if own is None and not is_built_in(config["method"]):
            raise JferError(
                f"The model in {folder} is of a user's own method, {config['method']}. "
                "If you trust that file, give it with --method."
            )
        method = load_config(config, overrides, own=own)
        method.task_type.from_card(record["card"])  # to refuse a damaged card now
        tree = model_folder.read_tree(folder, record, type(method).predict)
        state, constants, seen, *references = tree  # version 1 has none
        pipeline = Pipeline.holding(method, constants)
        return SavedModel(method, pipeline, state, record["card"], seen, *references)
    except (AttributeError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise model_folder.damaged(folder, model_folder.RECORD) from error
