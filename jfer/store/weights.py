"""Pretrained weights, from the model hub by name or from a user's safetensors file."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors
lazy import huggingface_hub

from jfer.errors import JferError
from jfer.runtime import cache_folder

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILE = "model.safetensors"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".pkl", ".h5", ".t7", ".caffemodel")


def _from_hub(name: str) -> Path:
    placed = cache_folder() / "weights" / name / _HUB_FILE
    if placed.exists():
        return placed
    try:
        # What is there already is used as it is, so that no new upload changes a run's scores.
        cached = huggingface_hub.try_to_load_from_cache(name, _HUB_FILE)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, _HUB_FILE)
        )
    except Exception as error:  # the client lets its HTTP library's own errors through
        raise JferError(
            f"The weights '{name}' cannot be downloaded. Get {_HUB_FILE} from "
            f"https://huggingface.co/{name} and save it as {placed}."
        ) from error


def weights_file(name_or_file: str) -> Path:
    file = Path(name_or_file).expanduser()
    if file.is_file():
        return file
    if _HUB_NAME.fullmatch(name_or_file) and file.suffix not in _FILE_SUFFIXES:
        return _from_hub(name_or_file)
    raise JferError(
        f"The weights '{name_or_file}' are neither a file nor a name on the model hub, "
        "such as timm/vgg16.tv_in1k."
    )


def load_weights(
    name_or_file: str, wanted: Callable[[str], bool] = lambda name: True
) -> dict[str, np.ndarray]:
    """The `wanted` arrays, under the names that they have in the file."""
    file = weights_file(name_or_file)
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            return {name: stored.get_tensor(name) for name in filter(wanted, stored.keys())}
    except safetensors.SafetensorError as error:
        raise JferError(
            f"{file} is not a whole safetensors file ({error}). jfer reads no pickled weights; "
            "safetensors.torch.save_file converts them."
        ) from error
