"""One reader for each way in which data lies on disk."""
