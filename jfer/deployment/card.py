"""What a model was trained on, as facts for programs and as a page for people."""

from collections.abc import Mapping
from typing import Any

from jfer.datasets.dataset import Dataset
from jfer.extraction.pipeline import Extraction
from jfer.extraction.stacks import Sequences
from jfer.media.opening import is_still
from jfer.methods.contract import Samples
from jfer.runtime.user_code import code_digest
from jfer.tasks.task import Task
lazy from jfer.evaluation.inputs import ExperimentInputs
lazy from jfer.reports.tables import markdown_text
lazy from jfer.store import run_folder

NO_LIMIT = "The model has no limit, so it answers for any input, however unlike its training data."
ADAPTED = (
    "The model is adapted: it centres each person's features on that person's samples, so an "
    "answer depends on the others. It needs several of each person, in varied expressions."
)

_LIMITS = (
    "The model repeats how the labellers of this data named facial movements. It does not read "
    "feelings, intentions or truthfulness, and may do far worse on other people, cameras or "
    "settings."
)
_KINDS = {
    "stills": "still images",
    "clips": "clips",
    "flow": "ready-made optical flow",
    "features": "ready-made features",
}


def _kind(dataset: Dataset) -> str:
    if dataset.stage == "files":
        stills = all(map(is_still, dataset.inputs[~dataset.are_single_frames]))
        return "stills" if stills else "clips"
    return {"image": "stills", "frames": "clips"}.get(dataset.stage, dataset.stage)


def describe(inputs: ExperimentInputs, found: Extraction, samples: Samples) -> dict[str, Any]:
    """The card's facts about the method and the training data."""
    method, dataset, features = inputs.method, found.dataset, found.features
    return {
        "method": method.method,
        "code": code_digest(method),
        "data": dataset.name,
        "kind": _kind(dataset),
        "cropped": 2 * found.cropped > len(dataset),
        "feature_shape": None if isinstance(features, Sequences) else list(features.shape[1:]),
        **samples.task.card_facts(samples.labels),
        "subjects": len({*dataset.columns.get("subject", ())} - {""}) or None,
        "excluded": len(dataset.excluded),
        "has_split": "split" in dataset.columns,
        "started_from": inputs.start and inputs.start.card["data"],
        "adapted": method.protocol.adapt == "person",
        "versions": run_folder.versions(),
    }


def with_lacks(card: Mapping[str, Any], task: Task) -> Mapping[str, Any]:
    """The card of a model in an earlier format, with what today's would have under `lacks`."""
    if "limit" in card:
        return card
    lacks = ["It was saved before jfer 0.4.0, so it lacks a limit. Train it anew to give it one."]
    if task.is_calibrated:
        lacks.append(
            "Its card lacks the reliability of its probabilities, and an SVM's come from votes."
        )
    return {**card, "limit": None, "lacks": lacks}


def _limit_line(card: Mapping[str, Any]) -> str:
    limit = card["limit"]
    if not limit:
        return NO_LIMIT
    what = "features or face lie" if limit["face"] else "features lie"
    return (
        f"It declines a sample whose {what} too far from the training data. The limit was set on "
        f"{limit['samples']} samples, with a tenth of the {limit['held_out']} held out at a time."
    )


def card_lines(card: Mapping[str, Any], task: Task) -> list[str]:
    """The card in a few sentences."""
    subjects = f" of {card['subjects']} subjects" if card["subjects"] else ""
    lines = [
        f"{card['method']}, trained on {card['data']}: {task.training_samples(card)} "
        f"samples{subjects}, as {_KINDS[card['kind']]}."
    ]
    if card["excluded"]:
        lines.append(f"{card['excluded']} more were left out; jfer run lists them with reasons.")
    if card["has_split"]:
        lines.append("All parts of the data's split were trained on, so none can test this model.")
    if card["started_from"]:
        lines.append(f"It started from a model of {card['started_from']}.")
    if card.get("adapted"):
        lines.append(ADAPTED)
    return [*lines, *task.card_lines(card), _limit_line(card), *card.get("lacks", ())]


def card_text(card: Mapping[str, Any], task: Task) -> str:
    """The model's `README.md`."""
    made = ", ".join(f"{name} {version}" for name, version in card["versions"].items())
    notes = [*card_lines(card, task), _LIMITS, f"Made with {made}. model.json has the config."]
    table = markdown_text(task.card_table(card), notes)
    return f"# A jfer model\n\n`jfer predict THIS_FOLDER FILE...`\n\n{table}"
