"""The `Dataset` value, and how samples, classes and people are told apart."""
