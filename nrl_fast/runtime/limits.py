"""Size and memory limits, checked before the work starts so that a run does not fail midway."""

import ctypes
import math
import sys

import psutil

from nrl_fast.runtime import cgroups
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

MAX_NODES = MAX_ENTRIES = 2**31 - 1  # sparse matrices have 32-bit indices
MAX_DIMENSIONS = 2048
CLUSTER_ADVICE = (
    f" `train` can work on disk with {get_flag('memory')} SIZE, "
    f"or on a Dask cluster with {get_flag('scheduler')} ADDRESS."
)

# `ulimit -v` limits address space, of which libraries reserve far more than they use. If a reservation fails, OpenBLAS
# retries indefinitely and LLVM aborts, so the limit is checked first. The byte counts were measured on x86-64 Linux.
LIBRARY_ADDRESS_BYTES = 1_000_000_000  # all libraries loaded, with one thread
KERNEL_ADDRESS_BYTES = 280_000_000  # the portion of the above that is reserved only when training starts
THREAD_ADDRESS_BYTES = 150_000_000  # per thread, if there are several: a stack, a malloc arena and BLAS buffers


def get_address_space_limit() -> float:
    """Return the address space limit (`ulimit -v`) in bytes, or inf if there is none."""
    if sys.platform != "linux":
        return math.inf
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return math.inf if limit == psutil.RLIM_INFINITY else limit


def require_memory(size: int, purpose: str, reserved: int = 0, advice: str = "") -> None:
    """Raise InputError if `size` bytes exceed the available memory.

    `reserved` additional bytes count against `ulimit -v` only. The message starts with `purpose` and ends with
    `advice`.
    """
    for required, available, limit_description in (
        (size + reserved, get_address_space_limit() - psutil.Process().memory_info().vms, " under `ulimit -v`"),
        (size, cgroups.get_available_memory(), " under the container's limit"),
        (size, psutil.virtual_memory().available, ""),
    ):
        if required > available:
            raise InputError(
                f"{purpose} needs about {format_gigabytes(required)} of memory, "
                f"but {format_gigabytes(available)} is free{limit_description}.{advice}"
            )


def require_address_space(thread_count: int = 1) -> None:
    """Raise InputError if the libraries and `thread_count` threads alone would exceed `ulimit -v`."""
    required = LIBRARY_ADDRESS_BYTES + estimate_thread_address_bytes(thread_count)
    if required > get_address_space_limit():
        subject, advice = (
            (f"Running {thread_count} threads", f", or lower n_jobs ({get_flag('n_jobs')})")
            if thread_count > 1
            else ("This", "")
        )
        raise InputError(
            f"{subject} needs about {format_gigabytes(required)} of address space before any data is loaded, "
            f"but `ulimit -v` allows {format_gigabytes(get_address_space_limit())}. Raise the limit{advice}."
        )


def release_free_memory() -> None:
    """Return freed heap memory to the OS. glibc retains it in per-thread arenas, where large arrays cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def estimate_thread_address_bytes(thread_count: int) -> int:
    """Return the bytes of address space that a pool of `thread_count` threads reserves."""
    return THREAD_ADDRESS_BYTES * thread_count if thread_count > 1 else 0


def format_gigabytes(byte_count: float) -> str:
    return f"{max(byte_count, 0) / 1e9:,.2f} GB"
