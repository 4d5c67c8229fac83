"""Context managers that start a local cluster or connect to a running one, and clean up on exit."""

import errno
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from nrl_fast.runtime.cluster.jobs import Cluster
from nrl_fast.runtime.cluster.local import close_ignoring_errors, open_local_client
from nrl_fast.runtime.cluster.monitor import build_scheduler_error
from nrl_fast.runtime.cluster.scratch import ScratchDirectory
from nrl_fast.runtime.cluster.tasks import LIBRARY_MEMORY_BYTES, SPILL_FRACTION
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import format_gigabytes, require_memory
from nrl_fast.runtime.partitioned import use_backend
from nrl_fast.runtime.signals import remove_on_exit

type AnyPath = str | os.PathLike[str]

_CONNECT_TIMEOUT_SECONDS = 30
_MIN_PROCESS_BYTES = 650_000_000  # per process: its libraries and a few row blocks
_CLIENT_FRACTION = 0.18  # of --memory, reserved for the client while the workers run


@contextmanager
def attach_client(
    client: Client, parent_directory: AnyPath, verbose: bool = False, is_local: bool = False, **limits: Any
) -> Iterator[Cluster]:
    """Make `client` the active backend inside this context. All its workers must be able to read `parent_directory`.

    `is_local` means that they all run on this machine.
    """
    with _create_temporary_directory(parent_directory) as path:
        cluster = Cluster(client, ScratchDirectory(path, Path(parent_directory).resolve(), is_local), verbose, **limits)
        try:
            cluster.monitor.wait_for_workers()
            with use_backend(cluster), client.as_current():
                yield cluster
        except InputError:
            raise
        except KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers died while they ran the task {error.task}, probably out of "
                f"memory. Give each worker more: raise {get_flag('memory')}, or lower {get_flag('workers')}."
            ) from error
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise cluster.scratch_directory.build_disk_full_error() from error
            if isinstance(error, CommClosedError) or client.status != "running":
                raise build_scheduler_error() from error
            if isinstance(error, CancelledError):
                raise InputError(f"The Dask scheduler cancelled the run's tasks: {error}") from error
            raise
        finally:
            cluster.release_results()


@contextmanager
def connect_to_scheduler(address: str, parent_directory: AnyPath, verbose: bool) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({get_flag('scheduler')}).") from error
    try:
        with attach_client(client, parent_directory, verbose) as cluster:
            yield cluster
    finally:
        close_ignoring_errors(client.close)


@contextmanager
def start_local_cluster(
    memory: str, worker_count: int, thread_count: int, parent_directory: AnyPath, verbose: bool
) -> Iterator[Cluster]:
    """Start `worker_count` local processes, which together with the client stay under `memory` (such as "8GB")."""
    total_bytes = _parse_memory_size(memory)
    worker_bytes = int((total_bytes - max(_MIN_PROCESS_BYTES, _CLIENT_FRACTION * total_bytes)) / worker_count)
    # Workers idle while the client runs.
    client_bytes = total_bytes - worker_count * (LIBRARY_MEMORY_BYTES + SPILL_FRACTION * worker_bytes)
    if worker_bytes < _MIN_PROCESS_BYTES:
        minimum = format_gigabytes(max(worker_count + 1, worker_count / (1 - _CLIENT_FRACTION)) * _MIN_PROCESS_BYTES)
        raise InputError(
            f"{get_flag('memory')} {memory} is too small: with {get_flag('workers')} {worker_count}, it must be "
            f"at least {minimum}."
        )
    require_memory(total_bytes, f"{get_flag('memory')} {memory}")
    with (
        _create_temporary_directory(parent_directory) as spill_directory,
        open_local_client(worker_count, worker_bytes, spill_directory) as client,
        attach_client(
            client,
            parent_directory,
            verbose,
            is_local=True,
            client_memory_bytes=client_bytes,
            thread_count=max(1, thread_count // worker_count),
        ) as cluster,
    ):
        yield cluster


def _parse_memory_size(size: str) -> int:
    try:
        if size.strip()[-1:].isalpha():
            return parse_bytes(size)
    except ValueError:
        pass
    raise InputError(f"{get_flag('memory')} must be a size with its unit, such as 8GB or 1500MB, not {size!r}.")


@contextmanager
def _create_temporary_directory(parent_directory: AnyPath) -> Iterator[Path]:
    if not Path(parent_directory).is_dir():
        raise InputError(
            f"The scratch directory {os.fspath(parent_directory)} ({get_flag('work_folder')}) does not exist."
        )
    # The mode is 0700. The underscore makes readers skip it, if the parent is an input directory.
    with remove_on_exit(Path(tempfile.mkdtemp(prefix="_nrl-fast-work-", dir=parent_directory)).resolve()) as path:
        yield path
