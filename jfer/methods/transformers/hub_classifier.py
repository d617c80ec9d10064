"""An image classifier that was trained elsewhere, from the model hub or from a folder."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from jfer.config import FaceSettings
from jfer.datasets.dataset import Dataset
from jfer.datasets.spellings import label_key
from jfer.errors import JferError
from jfer.extraction.classifier_outputs import ClassifierOutputs
from jfer.extraction.pipeline import Pipeline
from jfer.methods.contract import Fold, Method, Outputs, Samples, Workspace
from jfer.methods.presets import load_config
from jfer.storage import digest
from jfer.store.transformer_files import CONFIG_FILE, TransformerFiles
from jfer.store.weight_files import is_hub_name
from jfer.types import Array, Columns

_SAME_EMOTION = frozendict(
    angry="anger",
    contemptuous="contempt",
    disgusted="disgust",
    afraid="fear",
    fearful="fear",
    happy="happiness",
    joy="happiness",
    sad="sadness",
    surprised="surprise",
)
_MOST_NAMED = 10


class _ClassifierFaces(FaceSettings):
    size: int = Field(224, ge=16, le=1024)


class LabelMap(NamedTuple):
    """Which of a model's outputs stand for which classes."""

    class_of: Int[Array, " labels"]  # −1 for a label that is none of the classes
    classes: Int[Array, " C"]  # their numbers, so that the state shows how many there are


def model_labels(weights: str) -> tuple[str, ...]:
    """A classifier's own labels, in the order of its outputs. Equal ones get their numbers."""
    files = TransformerFiles.open(weights)
    count, config = len(files.classifier()["bias"]), files.config
    if count < 2 or config.problem_type not in (None, "single_label_classification"):
        raise JferError(f"'{weights}' does not choose one of several classes, as jfer needs.")
    if config.id2label and set(config.id2label) != set(range(count)):
        raise JferError(
            f"'{weights}' has {count} outputs, so the id2label of its {CONFIG_FILE} must name "
            f"0 to {count - 1}."
        )
    labels = [config.id2label.get(index, "").strip() or f"LABEL_{index}" for index in range(count)]
    uses = collections.Counter(labels)
    return tuple(one if uses[one] == 1 else f"{one} ({i})" for i, one in enumerate(labels))


def _emotion_key(label: str) -> str:
    return _SAME_EMOTION.get(label_key(label), label_key(label))


def match_labels(labels: Sequence[str], classes: Sequence[str]) -> Int[np.ndarray, " labels"]:
    """Each label's place among the classes, or −1. A label may list synonyms, as ImageNet's do.

    >>> match_labels(["Happy", "calm", "tench, Tinca tinca"], ["tench", "happiness"]).tolist()
    [1, -1, 0]
    """
    exact = {label_key(name): place for place, name in enumerate(classes)}
    by_emotion = {_emotion_key(name): place for place, name in enumerate(classes)}

    def place_of(label: str) -> int:
        names = [label, *label.split(",")]
        same = (exact.get(label_key(name)) for name in names)
        alike = (by_emotion.get(_emotion_key(name)) for name in names)
        return next((place for place in itertools.chain(same, alike) if place is not None), -1)

    return np.array([place_of(label) for label in labels])


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more


class HubClassifier(Method):
    """The method `hub-classifier`. It learns nothing, and matches its labels to classes by name."""

    learns: ClassVar[bool] = False

    weights: str = ""
    """A ViT or DINOv2 image classifier: its name on the model hub, or its folder."""
    face: _ClassifierFaces = _ClassifierFaces()

    def extractor(self) -> ClassifierOutputs:
        return ClassifierOutputs(weights=self.weights, side=self.face.size)

    def prepare(self, dataset: Dataset) -> Dataset:
        if not self.weights:
            raise JferError(
                "hub-classifier needs a model. Give its name on the hub, or its folder, with "
                "--set weights=NAME."
            )
        labels, classes = model_labels(self.weights), sorted(set(dataset.labels.tolist()) - {""})
        if not classes:
            return dataset
        class_of = match_labels(labels, classes)
        unanswered = [name for place, name in enumerate(classes) if place not in class_of]
        unused = [label for label, place in zip(labels, class_of, strict=True) if place < 0]
        if len(unanswered) == len(classes):
            raise JferError(
                f"None of the classes of {dataset.name} ({_listed(classes)}) is a label of "
                f"'{self.weights}' ({_listed(labels)}). data.rename matches them up."
            )
        notes = []
        if unanswered:
            notes.append(
                f"The model has no label for {_listed(unanswered)}, so those samples count as "
                "wrong. data.rename and data.keep match the classes up."
            )
        if unused:
            notes.append(
                f"The model's labels that are not in the data are ignored: {_listed(unused)}."
            )
        # As a column the labels are part of the run's identity, so no run resumes under others.
        named = dataset.with_columns(model_labels=np.full(len(dataset), digest(labels)[:8]))
        return named.noting(*notes)

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[LabelMap]:
        class_of = match_labels(model_labels(self.weights), samples.classes)
        return itertools.repeat(LabelMap(class_of, np.arange(len(samples.classes))), len(folds))

    def predict(self, features: Array, state: LabelMap) -> Float[jax.Array, " C"]:
        shares = jax.nn.softmax(features[: len(state.class_of)], where=state.class_of >= 0)
        return jax.ops.segment_sum(shares, state.class_of, len(state.classes))

    def outputs(self, state: LabelMap, features: np.ndarray, known: Columns) -> Outputs:
        """The embedding is the class token."""
        return Outputs(self.score(state, features, known), features[:, len(state.class_of) :])


class ReadyClassifier(NamedTuple):
    """A classifier with all that predicting needs. Its scores are its `labels`' probabilities."""

    method: Method
    pipeline: Pipeline
    state: LabelMap
    labels: tuple[str, ...]


def is_classifier(name_or_folder: str | Path) -> bool:
    """Whether that is a transformers model's folder, or has the form of a name on the hub."""
    folder = Path(name_or_folder).expanduser()
    if folder.exists():
        return (folder / CONFIG_FILE).is_file()
    return is_hub_name(str(name_or_folder))


def open_classifier(
    name_or_folder: str | Path, overrides: Mapping[str, Any] | None = None
) -> ReadyClassifier:
    """A classifier with its own labels. Faces are cut at the size to which it would resize them."""
    weights = str(name_or_folder)
    labels, steps = model_labels(weights), TransformerFiles.open(weights).preprocessing
    keys = {"weights": weights, "face.size": max(16, steps.size), **(overrides or {})}
    method = load_config({"method": "hub-classifier"}, keys)
    pipeline = Pipeline.holding(method, method.extractor().constants())
    numbers = np.arange(len(labels))
    return ReadyClassifier(method, pipeline, LabelMap(numbers, numbers), labels)
