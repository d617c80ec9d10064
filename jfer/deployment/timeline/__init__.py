"""Scoring each person of a recording in windows that slide along it."""
