"""Commands built on runs: sweeps, comparisons, robustness, checks and export."""
