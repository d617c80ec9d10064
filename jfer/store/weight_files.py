"""Pretrained weights, from the model hub by name or from a user's safetensors file.

While a file is unchanged, each of its arrays is read, converted and hashed once, however many
folds, sweep cells and steps ask for it. What they share is read-only.
"""

import contextlib
import dataclasses
import re
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import safetensors
lazy import huggingface_hub

from jfer.errors import JferError
from jfer.media.content import content_digest
from jfer.runtime import cache_folder
from jfer.storage import digest, once_per_file
from jfer.types import Array, Tree

WEIGHTS_FILE = "model.safetensors"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".pkl", ".h5", ".t7", ".caffemodel")

type Shape = tuple[int, ...]

_digests_by_id: dict[int, str] = {}  # of read-only arrays, while they live


def is_hub_name(text: str) -> bool:
    """Whether it has the form of a name on the model hub, and not of a file of weights."""
    return bool(_HUB_NAME.fullmatch(text)) and Path(text).suffix not in _FILE_SUFFIXES


def _hub_file(name: str, file: str) -> Path:
    # What is there already is used as it is, so that no new upload changes a run's scores.
    cached = huggingface_hub.try_to_load_from_cache(name, file)
    if isinstance(cached, str):
        return Path(cached)
    # This fails at once without a network, where a download would retry for half a minute.
    huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, file))
    return Path(huggingface_hub.hf_hub_download(name, file))


def from_hub(name: str, files: Sequence[str]) -> list[Path]:
    """A model's files: those put in jfer's cache by hand, or the hub's, downloaded if need be."""
    folder, found = cache_folder() / "weights" / name, list[Path]()
    for file in files:
        try:
            found.append(folder / file if (folder / file).exists() else _hub_file(name, file))
        except huggingface_hub.errors.RemoteEntryNotFoundError as error:
            hint = " jfer reads no pickled weights." if file == WEIGHTS_FILE else ""
            raise JferError(f"The model '{name}' on the hub has no {file}.{hint}") from error
        except huggingface_hub.errors.RepositoryNotFoundError as error:
            raise JferError(
                f"'{name}' is no file or folder, and no public model on the hub. Check the "
                "spelling. For a private or gated model, set HF_TOKEN."
            ) from error
        except Exception as error:  # the client lets its HTTP library's own errors through
            lacking = [one for one in files[len(found) :] if not (folder / one).exists()]
            place = f"it as {folder / file}" if len(lacking) == 1 else f"them in {folder}"
            raise JferError(
                f"The weights '{name}' cannot be downloaded. Get {', '.join(lacking)} from "
                f"https://huggingface.co/{name} and save {place}."
            ) from error
    return found


def weights_file(name_or_file: str) -> Path:
    """The user's file, or the hub's file of that name, which is downloaded if need be."""
    file = Path(name_or_file).expanduser()
    if file.is_file():
        return file
    if is_hub_name(name_or_file):
        return from_hub(name_or_file, [WEIGHTS_FILE])[0]
    raise JferError(
        f"The weights '{name_or_file}' are neither a file nor a name on the model hub, "
        "such as timm/vgg16.tv_in1k."
    )


def read_only(tree: Tree) -> Tree:
    """The tree as NumPy arrays that hold their own memory and cannot be changed."""

    def lock(leaf: Array) -> np.ndarray:
        array = np.require(leaf, requirements="OWNDATA")
        array.flags.writeable = False
        return array

    return jax.tree.map(lock, tree)


@dataclasses.dataclass(frozen=True, eq=False)
class _WeightsFile:
    """One version of a file, with all that has been read from it and made of that."""

    path: Path
    shapes: dict[str, Shape]
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    converted: dict[Hashable, Tree] = dataclasses.field(default_factory=dict)

    def read(self, wanted: Callable[[Shape], bool]) -> dict[str, np.ndarray]:
        names = [name for name, shape in self.shapes.items() if wanted(shape)]
        unread = [name for name in names if name not in self.arrays]
        if unread:
            with _opened(self.path) as stored:
                for name in unread:
                    self.arrays[name] = stored.get_tensor(name)
                    self.arrays[name].flags.writeable = False
        return {name: self.arrays[name] for name in names}


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[safetensors.safe_open]:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            yield stored
    except safetensors.SafetensorError as error:
        raise JferError(
            f"{file} is not a whole safetensors file ({error}). jfer reads no pickled weights; "
            "safetensors.torch.save_file converts them."
        ) from error


@once_per_file
def _index(file: Path) -> _WeightsFile:
    with _opened(file) as stored:
        names = stored.keys()
        shapes = {name: tuple(stored.get_slice(name).get_shape()) for name in names}
    return _WeightsFile(file, shapes)


def _any_shape(shape: Shape) -> bool:
    return True


def load_weights(name_or_file: str) -> dict[str, np.ndarray]:
    """All of a file's arrays, under the names that they have in it."""
    return _index(weights_file(name_or_file)).read(_any_shape)


def pretrained(
    name_or_file: str,
    convert: Callable[..., Tree],
    *,
    wanted: Callable[[Shape], bool] = _any_shape,
    **options: Hashable,
) -> Tree:
    """A network's parameters: `convert(arrays, **options)` of the arrays with `wanted` shapes."""
    file = _index(weights_file(name_or_file))
    key = convert, wanted, frozendict(options)
    if key not in file.converted:
        file.converted[key] = read_only(convert(file.read(wanted), **options))
    return jax.tree.map(lambda array: array, file.converted[key])  # the caller may edit the dicts


def _array_digest(array: np.ndarray) -> str:
    if array.flags.writeable or not array.flags.owndata:  # so it may have changed since last time
        return content_digest(array)
    if id(array) not in _digests_by_id:
        _digests_by_id[id(array)] = content_digest(array)
        weakref.finalize(array, _digests_by_id.pop, id(array), None)
    return _digests_by_id[id(array)]


def weights_digest(tree: Tree) -> str:
    """A hash of a tree's arrays, or empty text if it has none. Stored runs hold it."""
    digests = [_array_digest(np.asarray(leaf)) for leaf in jax.tree.leaves(tree)]
    return digest(digests) if digests else ""
