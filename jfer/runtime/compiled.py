"""A compilation cache that replaces its damaged entries.

JAX writes an entry in place and never replaces one. After a kill or a full disk it would warn and
compile again on every start. It has no public hook for this, so its file cache is subclassed.
"""

import contextlib
lazy from compression import zstd

from jax._src import compilation_cache
from jax._src.lru_cache import LRUCache

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _is_whole(entry: bytes) -> bool:
    try:
        return bool(compilation_cache.decompress_executable(entry))
    except Exception:  # each compressor that JAX may choose has its own error
        return False


class _CheckedCache(LRUCache):
    """The entries keep JAX's format, so other programs can share the folder."""

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):  # such as an entry that another command has just cleared
            entry = super().get(key)
            if entry is None or _is_whole(entry):
                return entry
            (self.path / f"{key}-cache").unlink()
        return None

    def put(self, key: str, value: bytes) -> None:
        if value.startswith(_ZSTD_MAGIC):  # JAX leaves out the checksum that shows a changed byte
            checksum: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
            value = zstd.compress(zstd.decompress(value), options=checksum)
        with contextlib.suppress(OSError):  # a full or read-only cache only costs time
            super().put(key, value)


def check_compiled_entries() -> None:
    """Make JAX check the entries of the cache that it opens at its next compilation."""
    compilation_cache.LRUCache = _CheckedCache  # type: ignore[misc]
