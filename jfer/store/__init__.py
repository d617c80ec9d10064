"""What lies on disk: run folders, saved models, pretrained weights, and the rule for `--out`."""
