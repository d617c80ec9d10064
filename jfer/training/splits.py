"""Dividing subjects into parts, for outer folds and for tuning inside one."""

import numpy as np
from jaxtyping import Int, Shaped

from jfer.storage import digest


def subject_parts(
    subjects: Shaped[np.ndarray, " N"], parts: int, seed: int
) -> Int[np.ndarray, " N"]:
    """Number each sample with its subject's part, so that parts hold about as many samples.

    Labels and row order play no part. With fewer subjects than parts, each subject is a part.
    """
    names, subject_of, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    shuffled = np.argsort([digest([seed, name]) for name in names.tolist()])
    load, part_of = np.zeros(parts, int), np.zeros(len(names), int)
    # Large subjects go first, for balance; sizes within a factor of two stay shuffled.
    for subject in shuffled[np.argsort(-np.log2(sizes[shuffled]).astype(int), kind="stable")]:
        part_of[subject] = load.argmin()
        load[part_of[subject]] += sizes[subject]
    return part_of[subject_of]
