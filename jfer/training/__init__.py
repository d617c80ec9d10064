"""Mapping work over samples, folds and devices; the training loop; checkpoints."""
