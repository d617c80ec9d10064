"""Spreading work over devices, cores and processes."""
