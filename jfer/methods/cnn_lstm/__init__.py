"""cnn-lstm. `method.py` has its three steps."""
