"""Fisher selection and a chi-square SVM with a nested grid, over all folds, beside scikit-learn.

The peer ranks once per split and builds one Gram matrix per number of features, which all values
of C share. It runs a fold per core, and its time is scaled up by the number of folds.
"""

import time

import joblib
import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.feature_selection import f_classif
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.svm import SVC

from benchmarks.timing import CORES, row, timed
lazy import jfer
lazy from jfer.methods.contract import Fold, Samples, Workspace

CASES = [(246, 19_116, 26), (164, 12_744, 16), (500, 4_000, 10)]  # samples, features, subjects
COUNTS, COSTS = (100, 200, 400, 800, 1600, 3200), (0.25, 1, 4, 16)


def peer_predictions(features, labels, train, test, counts, costs, whole):
    ranking = np.argsort(-f_classif(features[train], labels[train])[0])
    for count in counts:
        if count < features.shape[1]:
            kept = features[:, ranking[:count]]
            gram = additive_chi2_kernel(kept[np.r_[train, test]], kept[train]) / 2
        else:
            gram = whole[np.ix_(np.r_[train, test], train)]
        inside, across = gram[: len(train)], gram[len(train) :]
        for c in costs:
            svc = SVC(kernel="precomputed", C=c / -inside.mean(), class_weight="balanced")
            yield svc.fit(inside, labels[train]).predict(across)


def peer_fold(features, labels, rows, parts, test, whole):
    counts = (*COUNTS, features.shape[1])
    grid = [(count, c) for count in counts for c in COSTS]
    predicted = np.empty((len(grid), len(rows)), int)
    for part in range(parts.max() + 1):
        split = rows[parts != part], rows[parts == part]
        predicted[:, parts == part] = list(
            peer_predictions(features, labels, *split, counts, COSTS, whole)
        )
    count, c = grid[np.argmax([f1_score(labels[rows], one, average="macro") for one in predicted])]
    return next(peer_predictions(features, labels, rows, test, [count], [c], whole))


def measure(case):
    count, dimension, subjects = case
    generator, ids = np.random.default_rng(0), np.arange(count)
    labels, groups = generator.integers(5, size=count), ids % subjects
    features = generator.random((count, dimension), np.float32)
    features[:, :200] += 0.2 * (np.arange(200) % 5 == labels[:, None])
    samples = Samples(features, labels, tuple("abcde"), ids.astype(str), groups.astype(str))
    folds = [Fold(str(s), groups != s, groups == s, groups != s) for s in range(subjects)]
    method = jfer.load_config("fisher-top", {"select.keep": [*COUNTS, "all"], "svm.c": COSTS})

    def all_folds():
        states = method.fit(samples, folds, Workspace())
        return [
            jfer.map_samples(method.predict, features[fold.test], shared=(state,)).argmax(1)
            for fold, state in zip(folds, states, strict=True)
        ]

    ours = timed(all_folds)
    started = time.perf_counter()
    whole = additive_chi2_kernel(features) / 2  # once for all folds, as in jfer
    once = (time.perf_counter() - started) / CORES
    calls = [
        joblib.delayed(peer_fold)(
            features,
            labels,
            rows,
            samples.inner_parts(rows, 5, 0),
            np.flatnonzero(fold.test),
            whole,
        )
        for fold in folds[: 2 * CORES]
        for rows in [samples.rows(fold.train)]
    ]
    with joblib.Parallel(CORES) as parallel:
        peer = timed(lambda: parallel(calls), 1)
    get_reusable_executor().shutdown()  # idle workers would keep this process alive for minutes
    same = np.mean(np.concatenate(peer.result) == np.concatenate(ours.result[: len(calls)]))
    title = f"Selection and SVM, {count}×{dimension:,}, {subjects} folds"
    return row(title, ours, once + peer.seconds * subjects / len(calls), agreement=f"{same:.0%}")
