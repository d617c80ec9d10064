"""Facial expression and micro-expression recognition in JAX, with leak-free evaluation.

Names load on first use, so importing jfer is quick and changes no JAX setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
