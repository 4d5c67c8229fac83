"""Validates a cluster's workers, and waits for results without hanging when the workers or the scheduler are lost."""

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import dask
from distributed import Client, Worker
from distributed.system import MEMORY_LIMIT

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.version import compute_source_checksum

WORKER_TIMEOUT_SECONDS = 60  # without any worker. A nanny deletes the spill files before it restarts its worker
_SCHEDULER_TIMEOUT_SECONDS = 300  # for one reply. A scheduler does not reply while it loads a large task graph
_POLL_SECONDS = 0.25


class _WorkerReport(NamedTuple):
    source_checksum: str
    can_read_directory: bool
    memory_budget: float


@dataclass
class ClusterMonitor:
    client: Client
    scratch_directory: Path
    _memory_budgets: dict[str, float] = field(default_factory=dict)  # of the validated workers, by address

    def wait_for_workers(self) -> dict[str, float]:
        """Return each worker's memory budget in bytes, by address, once there is a worker. Validates new workers."""
        deadline = None
        while not (addresses := self._get_valid_workers()):
            deadline = deadline or time.monotonic() + WORKER_TIMEOUT_SECONDS
            if time.monotonic() > deadline:
                raise InputError(
                    f"All Dask workers died, and none restarted within {WORKER_TIMEOUT_SECONDS} s. The usual cause "
                    "is that the system ran out of memory and killed them."
                    if self._memory_budgets
                    else "The Dask scheduler has no worker. Start some with `dask worker ADDRESS`."
                )
            time.sleep(_POLL_SECONDS)
        return {address: self._memory_budgets[address] for address in addresses}

    def wait_for_result[Result](
        self, call: Callable[[], Awaitable[Result]], on_poll: Callable[[], None] = lambda: None
    ) -> Result:
        """Await `call()` on the client's event loop. Meanwhile check the workers and call `on_poll` periodically.

        Dask's `timeout=` cannot do this polling: each TimeoutError forms a reference cycle with the awaited futures,
        which keeps their results on the workers until the next garbage collection.
        """

        async def await_call() -> Result:
            return await call()

        pending = asyncio.run_coroutine_threadsafe(await_call(), cast(Any, self.client.loop).asyncio_loop)
        try:
            while concurrent.futures.wait([pending], _POLL_SECONDS).not_done:
                self.wait_for_workers()
                on_poll()
            return pending.result()
        finally:
            pending.cancel()

    def _get_valid_workers(self) -> list[str]:
        try:
            addresses = list(self.client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT_SECONDS))
        except OSError as error:
            raise build_scheduler_error() from error
        if new_addresses := [address for address in addresses if address not in self._memory_budgets]:
            reports = self.client.run(_inspect_worker, self.scratch_directory, workers=new_addresses, on_error="return")
            for address, report in reports.items():
                if not isinstance(report, OSError):  # the worker died before it replied
                    self._memory_budgets[address] = self._validate_report(address, report).memory_budget
        return [address for address in addresses if address in self._memory_budgets]

    def _validate_report(self, address: str, report: _WorkerReport | Exception) -> _WorkerReport:
        advice = "Install this version of nrl-fast on every worker, and restart the workers."
        if isinstance(report, Exception):  # the worker could not import `_inspect_worker`
            raise InputError(f"The worker {address} has no nrl-fast, or another version ({report!r}). {advice}")
        if report.source_checksum != compute_source_checksum():
            raise InputError(
                f"The worker {address} has another version of nrl-fast: its source checksum is "
                f"{report.source_checksum}, not {compute_source_checksum()}. {advice}"
            )
        if not report.can_read_directory:
            raise InputError(
                f"The worker {address} cannot read this user's files in {self.scratch_directory.parent}. "
                f"Name a shared {get_flag('work_folder')}, and run the workers as this user."
            )
        return report


def build_scheduler_error() -> InputError:
    return InputError("Lost the connection to the Dask scheduler: it has stopped, or is unreachable.")


def _inspect_worker(scratch_directory: Path, dask_worker: Worker) -> _WorkerReport:
    """Run on a worker. Its budget is the memory at which Dask pauses or terminates it, or else the machine's memory."""
    manager, memory_budget = dask_worker.memory_manager, float(MEMORY_LIMIT)
    if manager.memory_limit:
        terminate_fraction = dask_worker.nanny and dask.config.get("distributed.worker.memory.terminate")
        memory_budget = manager.memory_limit * min(manager.memory_pause_fraction or 1, terminate_fraction or 1, 1)
    return _WorkerReport(compute_source_checksum(), os.access(scratch_directory, os.R_OK | os.X_OK), memory_budget)
