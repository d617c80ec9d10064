"""Readers of the micro-expression datasets."""
