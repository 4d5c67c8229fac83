"""Runs short GIL-free jobs on threads. Short jobs keep Ctrl-C and progress bars responsive."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from typing import Any

from nrl_fast.runtime import cgroups
from nrl_fast.runtime.limits import (
    LIBRARY_ADDRESS_BYTES,
    THREAD_ADDRESS_BYTES,
    get_address_space_limit,
    require_address_space,
)


class _Pool(ThreadPoolExecutor):
    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count)
        self.thread_count = thread_count

    def submit[Result](self, work: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        """Run `work` in an empty context.

        Free-threaded Python copies the caller's context to a new thread. A nested job would then deadlock on its own
        pool.
        """
        return super().submit(Context().run, work, *arguments, **keywords)


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


def count_usable_cores() -> int:
    """Return the number of cores in the affinity mask, reduced to fit a cgroup CPU quota or `ulimit -v`."""
    # Reserves two thirds for data.
    max_threads = (get_address_space_limit() - LIBRARY_ADDRESS_BYTES) / THREAD_ADDRESS_BYTES / 3
    cores = math.ceil(min(os.process_cpu_count() or 1, cgroups.get_cpu_quota()))
    return max(1, int(min(cores, max_threads)))


def count_threads(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`. As in scikit-learn, -1 is all usable cores, -2 all but one. None is -1."""
    n_jobs = n_jobs or -1
    return n_jobs if n_jobs > 0 else max(1, count_usable_cores() + 1 + n_jobs)


def configure_library_limits() -> None:
    """Set environment variables that keep native libraries within a cgroup CPU quota and `ulimit -v`.

    Call this only in a process that nrl-fast owns, before the libraries load.
    """
    if min(cgroups.get_cpu_quota(), get_address_space_limit()) < math.inf:
        # OpenBLAS and Arrow size their pools by it too.
        os.environ.setdefault("OMP_NUM_THREADS", str(count_usable_cores()))
    if get_address_space_limit() < math.inf:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's allocator reserves 1 GB up front


class _SerialBlas:
    """Limits BLAS to one thread while any fit runs, since its idle threads busy-wait on the pool's cores."""

    def __init__(self) -> None:
        self.lock, self.reference_count, self.limits = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        from threadpoolctl import threadpool_limits  # deferred: a plain search starts no threads

        with self.lock:
            self.reference_count += 1
            if self.reference_count == 1:
                self.limits.enter_context(threadpool_limits(1, user_api="blas"))

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.reference_count -= 1
            if self.reference_count == 0:
                self.limits.close()


_serial_blas = _SerialBlas()


@contextmanager
def open_thread_pool(n_jobs: int | None) -> Iterator[None]:
    """Provide `run_jobs` with a pool of `count_threads(n_jobs)` threads. They are joined on exit, so `fork` is safe."""
    thread_count = count_threads(n_jobs)
    if thread_count > 1:
        require_address_space(thread_count)
    with _serial_blas, _Pool(thread_count) as pool:
        token = _pool.set(pool if thread_count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)
            pool.shutdown(cancel_futures=True)


def run_jobs[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Yield `work(job)` for each job, in order. Without a pool, or inside a job, run on the calling thread."""
    pool = _pool.get()
    return map(work, jobs) if pool is None or len(jobs) < 2 else pool.map(work, jobs)


def run_all_jobs[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """Return `list(run_jobs(work, jobs))`. The threads pull from a shared queue, without involving the caller."""
    pool = _pool.get()
    if pool is None or len(jobs) < 2:
        return list(map(work, jobs))
    pending, results = deque(range(len(jobs))), {}

    def process_queue() -> None:
        try:
            while (job_index := _try_pop(pending)) is not None:
                results[job_index] = work(jobs[job_index])
        finally:
            pending.clear()  # after an error, the other threads stop too

    try:
        for future in [pool.submit(process_queue) for _ in range(min(pool.thread_count, len(jobs)))]:
            future.result()
    finally:
        pending.clear()
    return [results[job_index] for job_index in range(len(jobs))]


def _try_pop(pending: deque[int]) -> int | None:
    with suppress(IndexError):
        return pending.popleft()
    return None


def parallel_map_slices[Result](
    work: Callable[[slice], Result], row_count: int, block_size: int = 2048
) -> list[Result]:
    """Return `work(row_slice)` for consecutive slices of `block_size` rows, computed in parallel.

    The slices do not depend on the thread count, so neither does the result.
    """
    return run_all_jobs(
        work, [slice(start, min(start + block_size, row_count)) for start in range(0, row_count, block_size)]
    )
