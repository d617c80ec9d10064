"""attribute-forest. `method.py` has its three steps."""
