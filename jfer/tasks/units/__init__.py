"""Scores of action units."""
