"""What both checks run: every public array function at a real size, and six networks."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import jfer
from benchmarks.networks import NETWORKS
from jfer.datasets import synthetic
from jfer.features.crops import face_crops
from jfer.features.face_motion.pulses import pulse_scores
from jfer.features.face_motion.velocities import face_velocities
from jfer.features.flow import with_strain
from jfer.features.flow_views import flow_views
from jfer.features.kernels import growing_grams, rbf_kernel
from jfer.features.stills import dense_sift, hog, landmark_geometry


class ArrayCase(NamedTuple):
    function: Callable  # of one sample
    arguments: tuple[np.ndarray, ...]
    group: int = 256  # samples in one `vmap`
    tolerance: float = 1e-5  # of the difference between platforms, relative to the result's length


NETWORK_CASES = [
    (name, network.shapes[0]) for name, network in NETWORKS.items() if name != "EfficientNet-B0"
]


def array_cases(side=128, samples=246, features=19_116):
    """By name. The sizes are those of a face, and of LBP-TOP on CASME II."""
    rng = np.random.default_rng(0)
    clip = synthetic.draw_clip(synthetic.draw_person(rng, side), "positive", rng, frames=10)
    face, flow = clip[0], rng.standard_normal((side, side, 2), np.float32)
    rows, labels = rng.random((samples, features), np.float32), rng.integers(5, size=samples)
    counts = [features // 2**halvings for halvings in range(7, 1, -1)]
    blocks, partial = (6, 6, 3), functools.partial

    def augment_flow(flow):
        return jfer.augment_flow(jax.random.key(abs(1000 * flow[0, 0, 0]).astype(int)), flow)

    paths = rng.standard_normal((1536, 45), np.float32).cumsum(0) / 1000

    def pulses(skin, causes):
        bounds, known = np.tile([0, len(skin) - 1], (len(skin), 1)), np.ones(len(skin), bool)
        return pulse_scores(skin.reshape(len(skin), -1, 2), causes, bounds, known).scores

    return {
        # Rounding can change the step at which the solver stops, or the bin of a voxel on an edge.
        "tvl1_flow": ArrayCase(jfer.tvl1_flow, (face, clip[5]), tolerance=1e-2),
        "lbp_top": ArrayCase(partial(jfer.lbp_top, blocks=blocks), (clip,), tolerance=1e-3),
        "hog_top": ArrayCase(partial(jfer.hog_top, blocks=blocks), (clip,)),
        "higo_top": ArrayCase(partial(jfer.higo_top, blocks=blocks), (clip,)),
        "interpolate_time": ArrayCase(partial(jfer.interpolate_time, frames=16), (clip,)),
        "magnify_motion": ArrayCase(jfer.magnify_motion, (clip,)),
        "gabor_magnitudes": ArrayCase(jfer.gabor_magnitudes, (face,)),
        "hog": ArrayCase(hog, (face,), tolerance=1e-3),
        "dense_sift": ArrayCase(dense_sift, (face,)),
        "face_crops": ArrayCase(partial(face_crops, size=112), (face[..., None],)),
        "landmark_geometry": ArrayCase(landmark_geometry, (rng.random((68, 2), np.float32),)),
        "normalize_flow": ArrayCase(partial(jfer.normalize_flow, mode="median"), (flow,)),
        "optical_strain": ArrayCase(jfer.optical_strain, (flow,)),
        "mirror_flow": ArrayCase(jfer.mirror_flow, (flow,)),
        "augment_flow": ArrayCase(augment_flow, (flow,)),
        "flow_views": ArrayCase(lambda flow: flow_views(with_strain(flow)), (flow[:28, :28],)),
        "face_velocities": ArrayCase(face_velocities, (clip,), group=8, tolerance=1e-3),
        "pulse_scores": ArrayCase(pulses, (paths[:, 5:], paths[:, :5]), group=1, tolerance=1e-3),
        "fisher_score": ArrayCase(jfer.fisher_score, (rows, labels), group=1, tolerance=1e-4),
        "chi_square_kernel": ArrayCase(jfer.chi_square_kernel, (rows, rows), group=1),
        "intersection_kernel": ArrayCase(jfer.intersection_kernel, (rows, rows), group=1),
        "rbf_kernel": ArrayCase(partial(rbf_kernel, gamma=1 / features), (rows, rows), group=1),
        "growing_grams": ArrayCase(
            partial(growing_grams, "chi-square", counts=counts), (rows.T,), group=1
        ),
    }
