"""Readers of the datasets that were gathered in the wild."""
