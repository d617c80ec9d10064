"""`protocol.adapt=person`: centring features on each person's own samples. No label is read."""

import numpy as np
from jaxtyping import Float, Shaped

from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.extraction.extractor import Extractor


def check_adaptable(extractor: Extractor, dataset: Dataset) -> None:
    """Refuse features that cannot be centred, and data that does not say who is who."""
    if dataset.stage != "features" and (extractor.per_frame or not extractor.can_centre):
        raise JferError(
            "protocol.adapt=person centres the features under a head, and this method's network "
            "needs its input as it is. Drop the key, or take a method such as dino-probe."
        )
    unnamed = dataset.ids[dataset.columns.get("subject", np.full(len(dataset), "")) == ""]
    if len(unnamed):
        raise JferError(
            f"protocol.adapt=person needs each sample's subject, and {unnamed[0]} has none. Add a "
            "'subject' column, or take subjects from file names with data.subject_pattern."
        )


def people_of(dataset: Dataset) -> Shaped[np.ndarray, " N"]:
    """Whose mean each sample is centred on. Each source dataset has its own, as its camera does."""
    sources = dataset.columns.get("dataset", np.full(len(dataset), ""))
    prefixes: np.ndarray = np.strings.add(sources, "/")
    return np.strings.add(prefixes, dataset.groups)


def centre_by_person(
    extractor: Extractor, features: Float[np.ndarray, "N ..."], people: Shaped[np.ndarray, " N"]
) -> Float[np.ndarray, "N ..."]:
    """Each sample's features, centred on the samples of the same person.

    Args:
        extractor: what gave the features. Its `centre` is applied to each person's.
        features: a row for each sample.
        people: a name for each sample. Nothing is left of a person's only sample.

    Returns:
        Features of the same shape, as floats.

    Example:
        >>> import jfer
        >>> features, people = np.array([[1.0], [7.0], [3.0]]), np.array(["a", "b", "a"])
        >>> centre_by_person(jfer.ApexFlow(size=28), features, people).tolist()
        [[-1.0], [0.0], [1.0]]
    """
    centred = np.empty(features.shape, features.dtype if features.dtype.kind == "f" else np.float32)
    order = np.argsort(people, kind="stable")
    starts = np.unique(people[order], return_index=True)[1]
    for rows in np.split(order, starts[1:]):
        centred[rows] = extractor.centre(features[rows].astype(np.float32))
    return centred


def adaptation_notes(dataset: Dataset) -> list[str]:
    """What a reader should know about the scores of an adapted run."""
    notes = [
        "ADAPTED: features were centred on each person's own samples, without their labels. The "
        "scores hold for new people of whom there are as many samples, as varied in expression."
    ]
    _, first, counts = np.unique(people_of(dataset), return_index=True, return_counts=True)
    alone = dataset.ids[first[counts == 1]]
    if len(alone):
        notes.append(
            f"Centring leaves nothing of a person's only sample, such as {alone[0]} "
            f"({len(alone)} in all). The scores include those."
        )
    return notes
