"""On a host with a GPU: compare its numerics with the CPU's, kill and resume, and time PyTorch.

It needs no network and no data, and prints Markdown. On a host with no GPU, the CPU stands in for
one, with the accelerator's forms.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import tempfile

import jax
import numpy as np
import optax

import jfer
from benchmarks import autoencoder, networks
from benchmarks.__main__ import hardware, print_table
from benchmarks.gpu.cases import NETWORK_CASES, array_cases
from benchmarks.timing import in_new_process, processes
from jfer.platforms import accelerator_forms

_NETWORK_TOLERANCE = 1e-4  # TF32 would be off by about 1e-3
_SPAWN = multiprocessing.get_context("spawn")
_TINY_NETWORK = "GRU", (4, 8)


def _network_cases(tiny):
    return [_TINY_NETWORK] if tiny else NETWORK_CASES


def _flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def _logits_after_training(name, shape):
    data, folds = networks.samples(shape, 32), jfer.loso_folds(np.arange(32) % 2)
    init = functools.partial(networks.init, name, shape)
    trained = jfer.train_folds(0, init, networks.loss, optax.sgd(0.01), data, folds, epochs=2)
    return jfer.predict_folds(lambda model, batch: model(batch[0]), trained, data, folds)


def results(on_accelerator, tiny):
    """Each function's and network's outputs on one platform, and the difference that it allows."""
    if not on_accelerator:
        jax.config.update("jax_platforms", "cpu")
    found = {}
    with accelerator_forms() if on_accelerator else contextlib.nullcontext():
        for name, case in (array_cases(16, 12, 256) if tiny else array_cases()).items():
            twice = [np.stack([argument] * 2) for argument in case.arguments]
            outputs = jfer.map_samples(case.function, *twice, group_size=min(2, case.group))
            found[f"`{name}`"] = _flat(outputs), case.tolerance
        for name, shape in _network_cases(tiny):
            found[f"{name}, trained"] = _logits_after_training(name, shape), _NETWORK_TOLERANCE
    return found


def check_numerics(tiny):
    with processes(1) as first, processes(1) as second:
        sides = first.submit(results, False, tiny), second.submit(results, True, tiny)
        on_cpu, on_accelerator = (side.result() for side in sides)
    print("| Result | Relative difference from the CPU | Limit | Passes |\n" + "|---" * 4 + "|")
    verdicts = []
    for name, (expected, limit) in on_cpu.items():
        difference = np.linalg.norm(on_accelerator[name][0] - expected) / np.linalg.norm(expected)
        verdicts.append(difference <= limit)
        print(f"| {name} | {difference:.0e} | {limit:.0e} | {'yes' if verdicts[-1] else 'NO'} |")
    return all(verdicts)


def train(folder, tiny, is_killed=False):
    """Two networks as one model, since max pooling and batch norm both have sums to reorder.

    Gives the step at which it began, and its weights and losses.
    """
    shape, subjects = ((4, 4, 1), 2) if tiny else ((28, 28, 3), 8)
    data, folds = networks.samples(shape, 16), jfer.loso_folds(np.arange(16) % subjects)
    reports = []

    def init(key):
        return [networks.init(name, shape, key) for name in ("Small CNN", "ResNet")]

    def loss(models, batch, key):
        return sum(networks.loss(model, batch, key) for model in models)

    def progress(stage, done, total):
        reports.append(done)
        if is_killed and 2 * done > total:
            os.kill(os.getpid(), signal.SIGKILL)

    options = {"epochs": 1000, "batch_size": 8 if tiny else 32, "checkpoint_seconds": 0}
    options |= {"checkpoints": folder, "progress": progress}
    with accelerator_forms():
        trained = jfer.train_folds(0, init, loss, optax.adam(1e-4), data, folds, **options)
    models = [trained.model(fold) for fold in range(subjects)]
    return reports[0] / reports[-1], _flat((models, trained.losses))


def check_resume(tiny):
    """Each of the three processes compiles for itself, so the compiler must repeat itself too."""
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as broken:
        _, expected = in_new_process(train, whole, tiny)
        killed = _SPAWN.Process(target=train, args=(broken, tiny, True))
        killed.start()
        killed.join()
        share, resumed = in_new_process(train, broken, tiny)
    if killed.exitcode != -signal.SIGKILL or not 0 < share < 1:
        print(f"Training was NOT interrupted: the second run began at {share:.0%}.")
        return False
    differing = np.count_nonzero(resumed != expected)
    print(
        f"Killed, and resumed at {share:.0%} of training: {differing:,} of {len(expected):,} "
        "weights and losses differ from those of an unbroken run."
    )
    return not differing


def time_networks(tiny):
    print_table([("networks", case) for case in _network_cases(tiny)])
    return True


def time_autoencoders(tiny):
    print_table([("autoencoder", (40, 2, 8) if tiny else autoencoder.CASES[0])])
    return True


PARTS = {
    "numerics": check_numerics,
    "resume": check_resume,
    "networks": time_networks,
    "autoencoders": time_autoencoders,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default all")
    parser.add_argument("--tiny", action="store_true", help="only to try the command itself")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

    print(in_new_process(hardware))
    failed = []
    for name in arguments.parts or PARTS:
        print()
        if not PARTS[name](arguments.tiny):
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    from benchmarks.gpu import host_check as importable  # whose functions a new process can find

    importable.main()
