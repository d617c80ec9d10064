"""A ready image classifier, run on a face with its own preprocessing."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real
lazy from PIL import Image

from jfer.datasets.dataset import Stage
from jfer.errors import JferError
from jfer.extraction.still_faces import Still
from jfer.models.vit.weights import Preprocessing
from jfer.store.transformer_files import TransformerFiles, holding
from jfer.types import Array, Tree


def _resizing(side: int, steps: Preprocessing) -> Float[np.ndarray, "S side"]:
    """The matrix that does to one axis of a face what the model's image processor does."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    resized = np.asarray(identity.resize((side, steps.size), Image.Resampling(steps.resample)))
    margin = max(0, (steps.side - steps.size + 1) // 2)  # a larger crop is padded with black
    padded = np.pad(resized, [(margin, margin), (0, 0)])
    start = (len(padded) - steps.side) // 2
    return padded[start : start + steps.side]


class ClassifierOutputs(Still):
    """The logits of a ViT or DINOv2 image classifier, followed by the class token."""

    colour: ClassVar[bool] = True
    group_size: ClassVar[int] = 1
    can_centre: ClassVar[bool] = False

    weights: str
    side: int  # of the faces

    def from_arrays(self, stage: Stage, arrays: np.ndarray) -> np.ndarray:
        raise JferError(f"This method cannot start from '{stage}'. Give it frames or files.")

    def constants(self) -> tuple[Tree, Tree, Tree]:
        files = TransformerFiles.open(self.weights)
        steps = files.preprocessing
        return files.params(steps.side), files.classifier(), _resizing(self.side, steps)

    def __call__(
        self, faces: Real[Array, "1 H W 3"], params: Tree, head: Tree, resize: Array
    ) -> Float[jax.Array, " D"]:
        with jax.default_matmul_precision("highest"):
            pixels = jnp.asarray(faces, jnp.float32)
            images = jnp.einsum("ij,kl,tjlc->tikc", resize, resize, pixels).clip(0, 255)
            (tokens,) = holding(params)(images)
            # ViT classifies the class token, and DINOv2 that and the mean of the patches.
            summary = jnp.concatenate([tokens[0], tokens[1:].mean(0)])[: len(head["kernel"])]
            return jnp.concatenate([summary @ head["kernel"] + head["bias"], tokens[0]])
