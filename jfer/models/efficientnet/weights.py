"""From the arrays of a timm EfficientNet to the state of `EfficientNet`."""

from collections.abc import Mapping

import jax
import numpy as np
from flax import nnx

from jfer.errors import JferError
from jfer.models.efficientnet.network import STAGES, EfficientNet, Variant
from jfer.types import Tree

_NORM = frozendict(scale="weight", bias="bias", mean="running_mean", variance="running_var")
_ENDS = frozendict({1: ("conv_stem", "bn1"), STAGES: ("conv_head", "bn2")})
_GATE = frozendict(squeeze="se.conv_reduce", excite="se.conv_expand")
_PLAIN_BLOCK = frozendict(filter=("conv_dw", "bn1"), project=("conv_pw", "bn2"))
_EXPANDING_BLOCK = frozendict(
    expand=("conv_pw", "bn1"),
    filter=("conv_dw", "bn2"),
    project=("conv_pwl", "bn3"),
)


def _place(layer: str) -> tuple[int, int]:
    """The stage and the repeat of a layer with a name such as `stage3_1`."""
    number, repeat = layer.removeprefix("stage").split("_")
    return int(number), int(repeat)


def _timm_name(layer: str, *path: str) -> str:
    number, repeat = _place(layer)
    prefix = "" if number in _ENDS else f"blocks.{number - 2}.{repeat}."
    if path[0] in _GATE:
        return f"{prefix}{_GATE[path[0]]}.{'weight' if path[1] == 'kernel' else 'bias'}"
    block = _PLAIN_BLOCK if number == 2 else _EXPANDING_BLOCK
    convolution, norm = _ENDS.get(number) or block[path[0]]
    return prefix + (
        f"{convolution}.weight" if path[-1] == "kernel" else f"{norm}.{_NORM[path[-1]]}"
    )


def _timm_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """timm's kernels are (out, in, k, k), also where `in` or `k` is one."""
    match shape:
        case (inputs, outputs):
            return (outputs, inputs, 1, 1)
        case (height, width, channels):  # depthwise
            return (channels, 1, height, width)
        case (height, width, inputs, outputs):
            return (outputs, inputs, height, width)
    return shape


def efficientnet_state(
    arrays: Mapping[str, np.ndarray], variant: Variant, *, first: int = 1, last: int = STAGES
) -> Tree:
    """The weights and batch statistics of those stages, as `nnx.update` takes them."""
    model = nnx.eval_shape(lambda: EfficientNet(variant, first=first, last=last, rngs=nnx.Rngs(0)))

    def convert(path: tuple[jax.tree_util.DictKey, ...], wanted: jax.Array) -> np.ndarray:
        name, shape = _timm_name(*(str(part.key) for part in path[1:])), _timm_shape(wanted.shape)
        if name not in arrays or arrays[name].shape != shape:
            found = f"has the shape {arrays[name].shape}" if name in arrays else "is missing"
            raise JferError(
                f"These are not the weights of timm's efficientnet_{variant}: '{name}', "
                f"of shape {shape}, {found}."
            )
        array = arrays[name].astype(np.float32)
        return (array.transpose(2, 3, 1, 0) if array.ndim == 4 else array).reshape(wanted.shape)

    state = jax.tree.map_with_path(convert, nnx.to_pure_dict(nnx.state(model)))
    # B1 has B0's widths, so its weights would fit B0 with some blocks silently left out.
    for layer in model.layers:
        number, repeat = _place(layer)
        extra = f"blocks.{number - 2}.{repeat + 1}.conv_dw.weight"
        if extra in arrays and f"stage{number}_{repeat + 1}" not in model.layers:
            raise JferError(
                f"These weights have more blocks than efficientnet_{variant}: '{extra}'."
            )
    return state
