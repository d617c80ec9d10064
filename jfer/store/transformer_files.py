"""A pretrained ViT or DINOv2 as the transformers library saves it, on the hub or in a folder."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import pydantic
from flax import nnx
from flax.traverse_util import flatten_dict

from jfer.errors import JferError
from jfer.models.vit import Architecture, VisionTransformer
from jfer.models.vit.weights import (
    ModelConfig,
    Preprocessing,
    classifier_params,
    transformer_params,
)
from jfer.store.weight_files import WEIGHTS_FILE, from_hub, is_hub_name, pretrained
from jfer.training.variables import bind
from jfer.types import Tree

CONFIG_FILE = "config.json"

_FILES = (CONFIG_FILE, "preprocessor_config.json", WEIGHTS_FILE)
_LARGEST_CONFIG_BYTES = 2**24


def _find(name_or_folder: str) -> list[Path]:
    folder = Path(name_or_folder).expanduser()
    if not name_or_folder or not folder.is_dir():
        if is_hub_name(name_or_folder) and not folder.exists():
            return from_hub(name_or_folder, _FILES)
        raise JferError(
            f"The weights '{name_or_folder}' are neither a folder with {', '.join(_FILES)}, nor a "
            "name on the model hub, such as facebook/dinov2-small."
        )
    missing = [name for name in _FILES if not (folder / name).is_file()]
    if missing:
        raise JferError(
            f"{folder} has no {' and no '.join(missing)}. transformers writes them with "
            "save_pretrained, of the model and its image processor. jfer reads no pickled weights."
        )
    return [folder / name for name in _FILES]


def _read[Table: pydantic.BaseModel](file: Path, table: type[Table], source: str) -> Table:
    if file.stat().st_size > _LARGEST_CONFIG_BYTES:
        raise JferError(f"{file} is over 16 MiB, the limit for a model's config.")
    try:
        return table.model_validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"]
        if problem["loc"]:
            value = "missing" if problem["type"] == "missing" else repr(problem["input"])[:60]
            cause = f"{problem['loc'][0]} is {value}. {cause}"
        raise JferError(
            f"'{source}' is not a ViT or DINOv2 that jfer can run. In its {file.name}: {cause}."
        ) from error


@functools.cache
def _shapes(sizes: Architecture) -> dict[tuple, tuple[int, ...]]:
    """The shape of each array of such a network."""
    arrays = jax.eval_shape(lambda: nnx.to_pure_dict(nnx.state(sizes.build(nnx.Rngs(0)))))
    return {path: array.shape for path, array in flatten_dict(arrays).items()}


@dataclasses.dataclass(frozen=True, eq=False)
class TransformerFiles:
    """A model's two configs, and where its weights lie."""

    source: str
    config: ModelConfig
    preprocessing: Preprocessing
    weights: Path

    @classmethod
    def open(cls, name_or_folder: str) -> Self:
        """Find the files, which are downloaded if need be, and read the configs."""
        config, preprocessing, weights = _find(name_or_folder)
        return cls(
            name_or_folder,
            _read(config, ModelConfig, name_or_folder),
            _read(preprocessing, Preprocessing, name_or_folder),
            weights,
        )

    def _converted(self, convert: Callable[..., Tree], what: str, **options: Any) -> Tree:
        try:
            return pretrained(str(self.weights), convert, **options)
        except KeyError as error:
            raise JferError(f"'{self.source}' is not {what}: it has no array {error}.") from error
        except ValueError as error:
            raise JferError(f"'{self.source}' is not {what}: {error}.") from error

    def params(self, side: int) -> Tree:
        """The arrays of a `VisionTransformer` for images of that side."""
        params = self._converted(
            transformer_params,
            "a ViT or DINOv2 that jfer can run",
            heads=self.config.num_attention_heads,
            epsilon=self.config.epsilon,
            preprocessing=self.preprocessing,
            side=side,
        )
        sizes = Architecture.of(params)
        if sizes.side != side:
            raise JferError(
                f"'{self.source}' takes patches of {sizes.patch} pixels, so the faces' size cannot "
                f"be {side}. Take a multiple of {sizes.patch}, such as {sizes.side}."
            )
        for path, shape in _shapes(sizes).items():
            found = functools.reduce(operator.getitem, path, params).shape
            if found != shape:
                name = ".".join(map(str, path))
                raise JferError(f"In '{self.source}', {name} has shape {found}, not {shape}.")
        return params

    def classifier(self) -> Tree:
        """The `kernel` and `bias` of the last layer of an image classifier."""
        return self._converted(classifier_params, "an image classifier")


def holding(params: Tree) -> VisionTransformer:
    """The network with those arrays."""
    return bind(Architecture.of(params), params)


def load_transformer(name_or_folder: str | Path, *, size: int = 224) -> VisionTransformer:
    """Open a pretrained ViT or DINOv2 as a Flax NNX module, to call or to fine-tune.

    Args:
        name_or_folder: a name on the model hub, which is downloaded once; or a folder with
            `config.json`, `preprocessor_config.json` and `model.safetensors`.
        size: the side of the images that it will take, a multiple of its patches' side. The
            position embeddings are resized to it.

    Returns:
        The network, without any classifier. It takes RGB pixels from 0 to 255, and gives what
        transformers calls `last_hidden_state`.

    Raises:
        JferError: the files cannot be had, or are of another kind of model.

    Example:
        >>> network = load_transformer("facebook/dinov2-small", size=112)  # doctest: +SKIP
        >>> network(jnp.zeros((5, 112, 112, 3))).shape  # doctest: +SKIP
        (5, 65, 384)
    """
    params = TransformerFiles.open(str(name_or_folder)).params(size)
    return holding(jax.tree.map(jnp.asarray, params))
