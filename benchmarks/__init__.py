"""jfer beside its peers, on synthetic input. Run `python -m benchmarks`."""
