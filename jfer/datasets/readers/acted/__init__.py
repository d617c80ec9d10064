"""Readers of the open datasets of acted emotions."""
