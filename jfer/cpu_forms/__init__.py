"""Fast forms for a CPU of the layers in ordinary networks, and the rewriting that puts them in."""

from jfer.cpu_forms.rewriting import with_cpu_forms

__all__ = ["with_cpu_forms"]
