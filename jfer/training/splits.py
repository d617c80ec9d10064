"""Dividing subjects into parts, for outer folds and for tuning inside one."""

import numpy as np
from jaxtyping import Bool, Int, Shaped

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
    size_class = np.log2(sizes[shuffled]).astype(int)
    for subject in shuffled[np.argsort(-size_class, kind="stable")]:
        part_of[subject] = load.argmin()
        load[part_of[subject]] += sizes[subject]
    return part_of[subject_of]


def inner_parts(
    subjects: Shaped[np.ndarray, " N"], ids: Shaped[np.ndarray, " N"], parts: int, seed: int
) -> Int[np.ndarray, " N"]:
    """`subject_parts` of a fold's training samples; by sample if they are all one subject's."""
    return subject_parts(subjects if len(set(subjects)) > 1 else ids, parts, seed)


def validation_part(
    subjects: Shaped[np.ndarray, " N"], ids: Shaped[np.ndarray, " N"], share: float, seed: int
) -> Bool[np.ndarray, " N"]:
    """Whole subjects with about that share, at most half, of the samples.

    If all samples are one subject's, single samples are held out.
    """
    if not share:
        return np.zeros(len(subjects), bool)
    parts = inner_parts(subjects, ids, max(2, round(1 / share)), seed)
    return parts == parts.max()
