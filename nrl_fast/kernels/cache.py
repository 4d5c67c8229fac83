"""numba's on-disk cache, made robust to concurrent compilation and to corrupt files."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _PerSignatureCacheFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip `target_context.refresh()`, which imports the lowering code that only compilation needs."""
        return self._load_overload(sig, target_context)


class _PerSignatureCacheFiles:
    """Uses one index file per signature.

    With numba's single index, two processes can assign the same data file to different signatures.
    """

    def __init__(self, directory: str, name: str, source_stamp: Any) -> None:
        self.directory, self.name, self.source_stamp = directory, name, source_stamp

    def load(self, key: Any) -> Any:
        try:
            return self._get_cache_file(key).load(key)
        except Exception:  # a corrupt pickle can raise any exception; the kernel is then recompiled
            return None

    def save(self, key: Any, data: Any) -> None:
        cache_file = self._get_cache_file(key)
        with suppress(OSError):  # on a full disk the kernel runs uncached
            cache_file.flush()  # `save` would otherwise read the old index, which may be corrupt
            cache_file.save(key, data)

    def _get_cache_file(self, key: Any) -> IndexDataCacheFile:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return IndexDataCacheFile(self.directory, f"{self.name}.{digest}", self.source_stamp)
