"""The saved model that `train.init_from` names, and the check that it has seen no test subject."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt64

from jfer.datasets.dataset import Dataset
from jfer.datasets.identity import FrameIndex
from jfer.errors import JferError
from jfer.evaluation import old_hashes
from jfer.evaluation.drawn_weights import have_same_weights
from jfer.extraction.pipeline import Pipeline
from jfer.methods.contract import Method
from jfer.methods.saved import SavedModel, read_model
from jfer.store.model_folder import read_record

_KNOWS_ONLY_FILES = (
    "The model of train.init_from dates from jfer 0.2.1, and knows its training samples only by "
    "their files. It saw none of the files tested here. Train it again to rule out copies in other "
    "formats too."
)


def starting_folder(method: Method) -> Path | None:
    """The folder of `train.init_from`, if the method has that key and it is set."""
    given = getattr(getattr(method, "train", None), "init_from", "")
    return Path(given).expanduser() if given else None


def read_starting_model(
    method: Method, pipeline: Pipeline, at_hand: SavedModel | None = None
) -> SavedModel | None:
    """That model, which must be of the same method and the same frozen layers.

    `at_hand` is the model in that folder, if it has been read already.
    """
    folder = starting_folder(method)
    if folder is None:
        return None
    name = read_record(folder)["config"]["method"]
    if name != method.method:
        raise JferError(
            f"train.init_from is a model of {name}, and this config is {method.method}."
        )
    model = at_hand or read_model(folder, type(method))
    if not have_same_weights(model.pipeline, pipeline):
        raise JferError(
            "train.init_from was trained on top of other frozen layers than this config's. "
            f"Use the settings in {folder / 'model.json'}."
        )
    return model


def refuse_seen_subjects(
    start: SavedModel,
    dataset: Dataset,
    fingerprints: UInt64[np.ndarray, " N"],
    tested: Bool[np.ndarray, " N"],
) -> list[str]:
    """Refuse to test anyone on whose files or frames the model was trained. Returns notes."""
    knows_frames = start.card.get("knows_frames")
    is_seen = FrameIndex.of(dataset.identities, dataset.groups).showing(start.seen)
    if knows_frames:
        is_seen |= np.isin(fingerprints, start.seen)
    else:
        is_seen |= np.isin(old_hashes.possible_fingerprints(dataset), start.seen).any(axis=1)
    both = np.intersect1d(dataset.groups[is_seen], dataset.groups[tested])
    if len(both):
        raise JferError(
            f"train.init_from was trained on '{both[0]}', which is tested here "
            f"({len(both)} in all), so the score would be inflated. Start from a model "
            "of other people."
        )
    return [] if knows_frames else [_KNOWS_ONLY_FILES]
