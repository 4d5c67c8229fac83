"""Starts and stops the processes of a cluster on this machine, which only this run can connect to."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, SpecCluster, Worker
from threadpoolctl import threadpool_limits

from nrl_fast.runtime.cluster.monitor import WORKER_TIMEOUT_SECONDS
from nrl_fast.runtime.cluster.tasks import SPILL_FRACTION
from nrl_fast.runtime.cluster.tls import IsolatedSecurity
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log

_CLOSE_TIMEOUT_SECONDS = 10
_SETTINGS = {
    # A column block or a partition takes most of a worker's memory, so little else may stay resident. Pausing frees
    # nothing, and terminating a worker at its limit would lose its results while other workers may have free memory.
    "distributed.worker.memory.target": SPILL_FRACTION,
    "distributed.worker.memory.spill": False,
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.memory.spill-compression": False,
    # These timers only feed diagnostics, and each idle worker runs them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # Let malloc reuse freed blocks. Returning each one to the OS would take a third of the run time.
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.deploy.lost-worker-timeout": WORKER_TIMEOUT_SECONDS,  # after which a restart is abandoned
}


class _WithoutHttpServer:
    def start_http_server(self, *_args: Any, **_kwargs: Any) -> None:
        """Do nothing. Dask has no option for this, and opens an unauthenticated port even without a dashboard."""


class _Scheduler(_WithoutHttpServer, Scheduler):
    pass


class _Worker(_WithoutHttpServer, Worker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        threadpool_limits(1, user_api="blas")  # Dask does this only where OMP_NUM_THREADS is unset


@contextmanager
def open_local_client(worker_count: int, memory_limit: int, spill_directory: Path) -> Iterator[Client]:
    """Yield a client of `worker_count` new processes with `memory_limit` bytes each, and stop them on exit.

    Every connection uses mutual TLS with a key that is generated here. Dask has no transport over Unix sockets.
    """
    security = IsolatedSecurity.temporary()
    server_options = {"host": "127.0.0.1", "protocol": "tls", "security": security, "dashboard": False}
    nanny_options = server_options | {"worker_class": _Worker, "nthreads": 1, "memory_limit": memory_limit}
    nanny_options |= {"silence_logs": logging.CRITICAL}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS | {"temporary-directory": str(spill_directory)}))
        with _block_terminal_signals():
            try:
                cluster = SpecCluster(
                    scheduler={"cls": _Scheduler, "options": server_options | {"port": 0}},
                    workers={index: {"cls": Nanny, "options": nanny_options} for index in range(worker_count)},
                    security=security,
                    silence_logs=logging.CRITICAL,
                    shutdown_on_close=False,  # or a failed close is repeated as Python exits
                )
            except RuntimeError as error:
                raise InputError(f"The local cluster ({get_flag('memory')}) did not start: {error}") from error
            stack.callback(_stop_cluster, cluster)
        client = Client(cluster, set_as_default=False)
        stack.callback(close_ignoring_errors, client.close)
        yield client


def close_ignoring_errors(close: Callable[[float], Any]) -> bool:
    """Return whether `close(timeout)` succeeded. A failure must not fail a finished run, or mask a run's own error."""
    try:
        close(_CLOSE_TIMEOUT_SECONDS)
    except Exception as error:
        log.debug("Closing the Dask cluster failed: %r", error)
        return False
    return True


def _stop_cluster(cluster: SpecCluster) -> None:
    """Kill the workers first: their data is disposable, and a graceful exit waits for tasks and deletes spill files."""
    nannies = list(cluster.workers.values())
    _kill_workers(nannies)
    if not close_ignoring_errors(cluster.close):
        _kill_workers(nannies)  # any that a nanny was already restarting
        close_ignoring_errors(lambda timeout: cluster.sync(cluster.scheduler.close, callback_timeout=timeout))


def _kill_workers(nannies: list[Nanny]) -> None:
    for nanny in nannies:
        with suppress(AttributeError, ProcessLookupError):  # the process may exit at any moment
            if pid := nanny.pid:
                nanny.close_gracefully()  # disables the restart
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
    with suppress(AttributeError):
        while any(nanny.is_alive() for nanny in nannies) and time.monotonic() < deadline:
            time.sleep(0.01)


@contextmanager
def _block_terminal_signals() -> Iterator[None]:
    """Processes started in this block inherit a mask for SIGINT and SIGHUP, so that only this process stops them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        resource_tracker.ensure_running()
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, original_mask)
