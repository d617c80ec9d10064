"""Compile jfer for an H100, with no GPU, and report loops, kernels and memory as Markdown.

It needs XLA's CUDA plugin and `ptxas`, as docs/gpu.md says. The exit status is 1 if anything fails
to compile or breaks a limit.
"""

import argparse
import functools
import sys
from collections import Counter
from unittest import mock

import jax
import numpy as np
import optax

import jfer
from benchmarks import networks
from benchmarks.gpu import h100
from benchmarks.gpu.cases import NETWORK_CASES, array_cases
from benchmarks.gpu.dry_run import dry_run
from jfer.extraction.pipeline import Pipeline
from jfer.media.spans import Span
from jfer.methods.contract import Fold, Samples, Workspace
from jfer.methods.presets import presets
from jfer.parallel.memory import model_bytes
from jfer.training import loop

_MOST_TRIPS = 30
_SOLVER_LOOPS = 15  # TV-L1's warps, outer steps and inner steps, at each of five scales
_MOST_SCRATCH = 4 * 10**9  # of an array function
_ESTIMATE_TOLERANCE = 0.25
_CLIPS, _SUBJECTS = 442, 68  # as in MEGC2019
_WITH_TRITON = frozendict(xla_gpu_enable_triton_gemm=True)  # deterministic operations turn it off


def _describe_loops(loops):
    counts = Counter("open" if trips is None else f"{trips} trips" for trips in loops)
    return ", ".join(f"{count} × {kind}" for kind, count in counts.items()) or "none"


def report(name, group_size, program, faults=(), estimate=""):
    """Print one row, and return whether it is within all limits."""
    faults = list(faults)
    if program.memory > h100.MEMORY:
        faults.append("does not fit")
    if program.rounded_products:
        faults.append(f"{program.rounded_products} products in TF32")
    memory = f"{program.memory / 1e9:.2f} GB"
    cells = name, group_size, _describe_loops(program.loops), program.kernels, memory, estimate
    print(f"| {' | '.join(map(str, cells))} | {'; '.join(faults) or 'ok'} |")
    return not faults


def check_function(name, function, arguments, group_size):
    shapes = [jax.ShapeDtypeStruct((group_size, *one.shape), one.dtype) for one in arguments]
    h100.compile_function(jax.vmap(function), *shapes, options=_WITH_TRITON)
    program, faults = h100.compile_function(jax.vmap(function), *shapes), []
    if function is jfer.tvl1_flow:
        if len(program.loops) > _SOLVER_LOOPS:
            faults.append("loops besides the solver's")
    elif any(trips is None or trips > _MOST_TRIPS for trips in program.loops):
        faults.append("a long loop")
    if program.scratch > _MOST_SCRATCH:
        faults.append("too much scratch memory")
    return report(name, group_size, program, faults)


def check_head(name, fit):
    """Heads are fitted on the host, and score samples on the device."""
    rows = np.arange(60)
    features = np.random.default_rng(0).random((len(rows), 400), np.float32)
    heads = fit(features, rows % 3, jfer.loso_folds(rows % 2))
    with dry_run() as launches:
        heads.score(features, fold=0)
    return report(name, launches[-1].group_size, launches[-1].compile())


def check_training(name, train, models_in_one_program=1):
    """The loop's own program for the first group of models that `train` starts."""
    spy = mock.patch.object(loop, "models_at_once", wraps=loop.models_at_once)
    with dry_run() as launches, spy as models_at_once:
        train()
    launch, faults = launches[-1], []
    program = launch.compile()
    ratio = launch.group_size * model_bytes(*models_at_once.call_args.args) / program.memory
    if launch.group_size < models_in_one_program:
        faults.append(f"{models_in_one_program} models are not one program")
    if abs(ratio - 1) > _ESTIMATE_TOLERANCE:
        faults.append("the estimate is off")
    return report(name, launch.group_size, program, faults, f"{ratio:.0%}")


def _extract_one_clip(method):
    extractor = method.extractor()
    pipeline = Pipeline(extractor, method.face, extractor.constants())
    frames = len(extractor.pick(Span(onset=0, apex=5, offset=11)))
    faces = np.zeros((frames, method.face.size, method.face.size, 3), np.uint8)
    gathered = extractor.gather(faces if extractor.colour else faces[..., 0])
    return pipeline, pipeline.compute([gathered], cached=True)[0]


def check_extraction(name, method):
    with dry_run() as launches:
        _extract_one_clip(method)
    return report(name, launches[-1].group_size, launches[-1].compile())


def _fit_preset(method):
    pipeline, features = _extract_one_clip(method)
    rows = np.arange(_CLIPS)
    subjects = (rows % _SUBJECTS).astype(str)
    targets = rows % 3 if method.task == "classes" else np.eye(3, dtype=np.float32)[rows % 3]
    features, names = pipeline.stack([features] * _CLIPS), ("1", "2", "4")
    samples = Samples(
        features, targets, names, rows.astype(str), subjects, task_type=method.task_type
    )
    everyone = np.unique(subjects).tolist()
    folds = [Fold(one, subjects != one, subjects == one, subjects != one) for one in everyone]
    next(method.fit(samples, folds, Workspace()))


def _train_network(name, shape):
    init, folds = functools.partial(networks.init, name, shape), np.arange(_CLIPS) % _SUBJECTS
    data = networks.samples(shape, _CLIPS)
    jfer.train_folds(0, init, networks.loss, optax.adam(1e-3), data, jfer.loso_folds(folds))


def checks():
    """Each row's name, its check, and the check's other arguments."""
    for name, case in array_cases().items():
        yield f"`{name}`", check_function, case.function, case.arguments, case.group
    rows = jax.ShapeDtypeStruct((10_000, 19_116), np.float32)
    yield "`chi_square_kernel`, 10,000 rows", check_function, jfer.chi_square_kernel, [rows] * 2, 1
    for fit in (jfer.selection_svm_folds, jfer.rbf_svm_folds, jfer.forest_folds):
        yield f"`{fit.__name__}`, scoring", check_head, fit
    for name, shape in NETWORK_CASES:
        train = functools.partial(_train_network, name, shape)
        yield f"{name}, training", check_training, train, _SUBJECTS
    for name, file in presets().items():
        if file.parent.name == "sweeps":
            continue
        # The pretrained dense layers would be downloaded, and change nothing in the program.
        method = jfer.load_config(name, {"cnn.pretrained_dense": False} if "lstm" in name else {})
        yield f"{name}, extraction", check_extraction, method
        if hasattr(method, "train"):
            models = 2 * _SUBJECTS if name == "flow-autoencoder" else 1
            train = functools.partial(_fit_preset, method)
            yield f"{name}, training", check_training, train, models


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows whose names hold one of these")
    words = parser.parse_args().words or [""]
    sys.stdout.reconfigure(line_buffering=True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.config.update("jax_enable_compilation_cache", False)  # only a GPU could load its entries
    chosen = [row for row in checks() if any(word in row[0] for word in words)]
    if not chosen:
        parser.error("no row's name holds any of those words")
    try:
        h100.device()
    except (RuntimeError, NotImplementedError) as error:
        parser.error(f"XLA's CUDA plugin is missing. docs/gpu.md says how to get it. ({error})")

    print("| Program | Group | Loops | Kernels | Memory | Estimate | Limits |\n" + "|---" * 7 + "|")
    failed = []
    for name, check, *arguments in chosen:
        try:
            passed = check(name, *arguments)
        except jax.errors.JaxRuntimeError as error:
            print(f"| {name} | | | | | | does not compile: {str(error).splitlines()[0]} |")
            passed = False
        if not passed:
            failed.append(name)
    sys.exit(f"Failed: {'; '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
