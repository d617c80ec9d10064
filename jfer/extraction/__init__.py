"""Label-free features: extractors, running them over a dataset, and the cache."""
