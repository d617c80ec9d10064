"""Run the named benchmarks, or all of them, and print a Markdown table."""

import argparse
import importlib
import os
import tempfile

lazy import jax
lazy import joblib

from benchmarks.timing import in_new_process
lazy import jfer

BENCHMARKS = (
    "tvl1",
    "autoencoder",
    "networks",
    "cd6me",
    "descriptors",
    "gabor",
    "selection",
    "vgg",
    "cnn_lstm",
    "efficientnet",
    "dinov2",
    "videos",
    "spotting",
)


def measure(name, case):
    jfer.configure()
    return importlib.import_module(f"benchmarks.{name}").measure(case)


def cases(name):
    return importlib.import_module(f"benchmarks.{name}").CASES


def hardware():
    return f"{joblib.cpu_count()} cores, {jax.devices()[0].device_kind}, jax {jax.__version__}"


def print_table(named_cases):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # a peer needs the GPU's memory too
    print("| Work | jfer | Peer | Ratio | Compiling | Memory | Agreement |\n" + "|---" * 7 + "|")
    for name, case in named_cases:
        # A new process and an empty cache, so that compile time and memory are this case's.
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JFER_CACHE_DIR"] = cache
            print(in_new_process(measure, name, case), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")

    print(in_new_process(hardware), end="\n\n")
    print_table((name, case) for name in names for case in in_new_process(cases, name))


if __name__ == "__main__":
    from benchmarks import __main__ as importable  # whose functions a new process can find

    importable.main()
