"""Whole recordings: features for each frame of each face, and the expressions found in them."""
