"""Datasets: reading them, decoding their media, aligning faces, and drawing synthetic ones."""
