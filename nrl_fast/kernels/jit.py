"""Decorators that compile and cache kernels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from nrl_fast.kernels.cache import KernelCache
from nrl_fast.kernels.compiler import InnerCompiler, KernelCompiler
from nrl_fast.runtime.progress import log

# Kernels never allocate, so numba's reference counting is off: its atomic updates would slow every thread.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}  # all fast-math flags except nnan and ninf
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": _FAST_MATH, "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}
_SOURCE_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that is called from Python, releases the GIL, and is cached on disk."""
    # numba invalidates its cache only when the kernel's own file changes. Cache files are named after the function, so
    # a hash of all kernel sources in the name also invalidates them when an inlined function changes.
    function.__qualname__ += "_" + _SOURCE_HASH.hexdigest()[:12]
    dispatcher: Any = numba.njit(function, nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = KernelCache(function)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that is called only from kernels, and is always inlined."""
    return numba.njit(function, forceinline=True, **_INNER_OPTIONS)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that is called only from kernels, and is too large to compile again at each call site."""
    return numba.njit(function, **_INNER_OPTIONS)


@cache
def _log_compilation_once() -> None:
    log.info("Compiling kernels for this processor and dimension; later runs reuse them.")


class _CompileListener(event.Listener):
    def on_start(self, event: event.Event) -> None:
        # This is called for every compilation in the process. `__module__` is None for a generated function.
        if str(event.data["dispatcher"].py_func.__module__).startswith(f"{__package__}."):
            _log_compilation_once()

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())
