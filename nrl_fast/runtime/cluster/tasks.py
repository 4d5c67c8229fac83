"""Submits tasks to a Dask cluster, and waits for them. Dask schedules them, spills their results and retries them."""

import math
import mmap
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count, groupby
from typing import Any

import numpy as np
from dask import delayed
from distributed import Client, Future, get_worker, wait

from nrl_fast.runtime.cluster.monitor import ClusterMonitor
from nrl_fast.runtime.cluster.scratch import ScratchDirectory, deserialize
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import format_gigabytes, release_free_memory
from nrl_fast.runtime.mapped import release_scratch_pages
from nrl_fast.runtime.progress import create_progress_bar
from nrl_fast.runtime.threads import open_thread_pool

LIBRARY_MEMORY_BYTES = 450_000_000  # resident size of a process with the libraries loaded
SPILL_FRACTION = 0.2  # of a local worker's memory. Dask spills a larger result, and reloads it for each use
_PARTITION_FRACTION = 0.5  # of a worker's available memory, for a partition of mean size

_large_task_lock = threading.Lock()


@dataclass
class TaskRunner:
    client: Client
    scratch_directory: ScratchDirectory
    verbose: bool = False
    client_memory_bytes: float = math.inf  # bytes available to the client process
    thread_count: int | None = None  # per task; set only if each worker runs one task at a time
    _step_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    _futures: weakref.WeakSet[Future] = field(default_factory=weakref.WeakSet)
    _retained_mappings: set[mmap.mmap] = field(default_factory=set)  # of the files that `make_task`'s tasks read

    @cached_property
    def monitor(self) -> ClusterMonitor:
        return ClusterMonitor(self.client, self.scratch_directory.path)

    def check_client_memory(self, purpose: str, byte_count: int) -> None:
        """Raise InputError unless `byte_count` bytes fit in the client process beside its libraries."""
        if (required := byte_count + LIBRARY_MEMORY_BYTES) > self.client_memory_bytes:
            raise InputError(
                f"{purpose} needs about {format_gigabytes(required)} of memory in this process, which is limited to "
                f"{format_gigabytes(self.client_memory_bytes)}. Increase {get_flag('memory')}, or use fewer workers."
            )

    def get_available_bytes(self) -> float:
        """Return the bytes available to a large task on the smallest worker."""
        return min(self.monitor.wait_for_workers().values()) - LIBRARY_MEMORY_BYTES

    def count_workers(self) -> int:
        return len(self.monitor.wait_for_workers())

    def count_partitions(self, byte_count: float) -> int:
        """Return the smallest multiple of the worker count that splits `byte_count` bytes into tasks that fit."""
        worker_count, task_bytes = self.count_workers(), _PARTITION_FRACTION * self.get_available_bytes()
        return worker_count * max(1, math.ceil(byte_count / worker_count / max(task_bytes, 1 << 24)))

    def make_task(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Like `dask.delayed(function)`, but pass the function's large arrays through the scratch directory."""
        payload = self.scratch_directory.serialize(function)
        self._retained_mappings.update(payload.mappings)
        run = partial(_run_task, partial(call_serialized, payload.data), False, self.thread_count)
        return lambda *arguments, **delayed_options: delayed(run, "task", pure=False, **delayed_options)(*arguments)

    def submit(
        self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...] | None], is_large: bool = False
    ) -> list[Future]:
        """Start `function(*each)` for each of `arguments` that is not None. They may contain futures.

        Consecutive ranges of `arguments` prefer one worker each, so the same row block of all matrices is on the same
        worker. A worker runs one `is_large` task at a time, on all its threads.
        """
        workers = sorted(self.monitor.wait_for_workers())
        run = partial(_run_task, function, is_large, self.thread_count)
        futures = []
        for worker, group in groupby(enumerate(arguments), lambda pair: pair[0] * len(workers) // len(arguments)):
            if columns := list(zip(*(each for _, each in group if each is not None), strict=True)):
                futures += self.client.map(run, *columns, pure=False, workers=workers[worker], allow_other_workers=True)
        self._futures.update(futures)
        return futures

    def start_tasks[Job](self, function: Callable[[Job], Any], jobs: Sequence[Job]) -> list[Any]:
        """Start `function(job)` as a large task for each of `jobs`, and return the futures."""
        payload = self.scratch_directory.serialize(function)
        futures = self.submit(partial(call_serialized, payload.data), [(job,) for job in jobs], is_large=True)
        self.retain_files(futures, payload.mappings)
        return futures

    def run_tasks[Job, Result](self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """Run `start_tasks` to completion. The iterator fetches the results one at a time."""
        self.wait_for_futures(futures := self.start_tasks(function, jobs))
        return map(self.fetch_result, futures)

    def map_results[Result](self, function: Callable[[int, Any], Result], results: Sequence[Any]) -> list[Result]:
        """Return `function(index, result)` for each of `results`, which are futures or persisted tasks."""
        payload = self.scratch_directory.serialize(function)
        arguments = [(index, self.client.futures_of(result)[0]) for index, result in enumerate(results)]
        self.wait_for_futures(futures := self.submit(partial(call_serialized, payload.data), arguments))
        return self.fetch_result(futures)

    def retain_files(self, futures: Sequence[Future], mappings: Collection[mmap.mmap | np.ndarray]) -> None:
        """Keep the files of `mappings` as long as any of `futures`, which Dask may have to compute again."""
        for future in futures:
            weakref.finalize(future, len, mappings)

    def persist(self, tasks: Sequence[Any]) -> list[Any]:
        """Run the delayed `tasks` to completion, and keep their results on the workers."""
        results = self.client.persist(list(tasks), optimize_graph=False) if tasks else []
        self.wait_for_futures(self.client.futures_of(results))
        return results

    def wait_for_futures(self, futures: list[Future]) -> None:
        """Return when all `futures` have finished, or raise the error of one."""
        release_scratch_pages()
        release_free_memory()
        self._futures.update(futures)
        with create_progress_bar(len(futures), f"Step {next(self._step_numbers)}", self.verbose) as bar:

            def check_progress() -> None:
                self.scratch_directory.require_free_space()
                for future in futures:
                    if future.status in ("error", "cancelled"):
                        future.result()  # raises the task's own error
                bar.update(sum(future.status == "finished" for future in futures) - bar.n)

            while any(future.status != "finished" for future in futures):
                check_progress()
                self.monitor.wait_for_result(partial(wait, futures), check_progress)

    def iter_results(self, tasks: Sequence[Any]) -> Iterator[Any]:
        """Run `tasks`, and fetch their results one at a time."""
        return (self.fetch_result(self.client.futures_of(task)[0]) for task in self.persist(tasks))

    def fetch_result(self, futures: Future | list[Future]) -> Any:
        """Like `client.gather`, but raise InputError instead of hanging if the workers or the scheduler are lost."""
        return self.monitor.wait_for_result(partial(self.client.gather, futures))

    def release_results(self) -> None:
        """Free all of this run's results and stop its tasks. A traceback would otherwise keep them on the workers."""
        for future in list(self._futures):
            future.release()


def call_serialized(data: bytes, *arguments: Any) -> Any:
    """Call the function that `ScratchDirectory.serialize` pickled as `data`."""
    return deserialize(data)(*arguments)


def _run_task(function: Callable[..., Any], is_large: bool, thread_count: int | None, *arguments: Any) -> Any:
    """Call `function` on a worker. A large task holds the worker's lock."""
    with ExitStack() as stack:
        if is_large:
            stack.enter_context(_large_task_lock)
            stack.callback(release_free_memory)
            release_free_memory()
        thread_count = thread_count or (get_worker().state.nthreads if is_large else 1)
        if thread_count > 1:
            stack.enter_context(open_thread_pool(thread_count))
        return function(*arguments)
