"""Hashes of all that decides a run besides its config, so that a change is noticed and named."""

from collections.abc import Mapping
from typing import Any

from jfer.datasets.dataset import Dataset
from jfer.evaluation.drawn_weights import WEIGHTS_KEY
from jfer.evaluation.starting_model import starting_folder
from jfer.extraction.pipeline import Pipeline
from jfer.faces import detectors
from jfer.methods.contract import Method
from jfer.runtime.user_code import code_digest
from jfer.storage import digest
from jfer.store.model_folder import read_record


def run_hashes(
    method: Method, pipeline: Pipeline, dataset: Dataset, digests: Mapping[str, str]
) -> dict[str, Any]:
    """The `data` of `run.json`. Its keys are the words that a message uses."""
    start = starting_folder(method)
    optional = {
        WEIGHTS_KEY: pipeline.weights_digest,
        "method's code": code_digest(method),
        "starting model": start and read_record(start)["digest"],
    }
    return {
        "number of samples": len(dataset),
        **{
            f"{name} column": digest(cells.tolist())
            for name, cells in dataset.columns.items()
            if name != "landmarks"  # where they are used, they are the content
        },
        "content": digest([digests[name] for name in dataset.ids]),
        "face model": detectors.identity(pipeline.face)["yunet_file"],
        **{name: value for name, value in optional.items() if value},
    }
