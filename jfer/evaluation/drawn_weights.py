"""Recognising frozen weights that an extractor draws from a seed.

The config decides them, but their last bits, and so their hash, differ between releases of JAX.
A run's sketch of its features shows any larger change.
"""

import contextlib
import json
from pathlib import Path

from jfer.extraction.pipeline import Pipeline
from jfer.methods.contract import Method
from jfer.methods.saved import read_model
from jfer.store import model_folder

WEIGHTS_KEY = "pretrained network"
"""The key of the weights' hash among a run's hashes."""


def have_same_weights(first: Pipeline, second: Pipeline) -> bool:
    """Whether two pipelines hold equal weights, or draw them alike."""
    is_drawn_alike = first.extractor.draws_weights and first.extractor == second.extractor
    return is_drawn_alike or first.weights_digest == second.weights_digest


def earlier_digests(method: Method, pipeline: Pipeline, folder: Path) -> set[str]:
    """The hashes that runs or a model in `folder` may hold of the weights that `pipeline` draws."""
    if not pipeline.extractor.draws_weights:
        return set()
    digests = set()
    for pattern in ("run.json", "*/run.json", "*/cells/*/run.json"):
        for record in folder.glob(pattern):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                digests.add(json.loads(record.read_bytes())["data"][WEIGHTS_KEY])
    is_model = (folder / model_folder.RECORD).exists()
    if is_model and model_folder.read_record(folder)["config"]["method"] == method.method:
        digests.add(read_model(folder, type(method)).pipeline.weights_digest)
    return digests
