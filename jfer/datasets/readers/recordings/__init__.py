"""Readers of events that are marked in whole recordings."""
