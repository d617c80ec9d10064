"""Final models: training one on everything, and predicting on new files."""
