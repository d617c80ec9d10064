"""Declining to answer for samples that are unlike the training data."""
