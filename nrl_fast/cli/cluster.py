"""The options that run `train` on a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from nrl_fast.cli.inputs import FILE, Params
from nrl_fast.cli.options import combine_decorators
from nrl_fast.io.results.output import is_inside
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.signals import allow_interrupt, defer_signals
from nrl_fast.runtime.threads import count_threads

cluster_options = combine_decorators(
    [
        click.option("--memory", metavar="SIZE", help="Stay under this much memory, such as 8GB, by working on disk."),
        click.option(
            "--workers", metavar="N", type=click.IntRange(1, 1024), help="Processes, with --memory.  [default: 1]"
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Train on the workers of this running Dask scheduler."),
        click.option(
            "--work-folder",
            metavar="DIRECTORY",
            type=FILE,
            help="For a cluster's scratch files.  [default: the output's]",
        ),
    ]
)


@contextmanager
def open_cluster(params: Params, output: str, n_jobs: int) -> Iterator[None]:
    """Start or connect to the cluster that `params` request, if any, for the duration of this context."""
    memory, worker_count, address, scratch_directory = (
        params[name] for name in ("memory", "workers", "scheduler", "work_folder")
    )
    if address is not None and (memory is not None or worker_count):
        raise InputError("A running cluster (--scheduler) has its own workers: leave out --memory and --workers.")
    if memory is None and address is None and (worker_count or scratch_directory):
        raise InputError("--workers and --work-folder go with --memory SIZE, and --work-folder with --scheduler too.")
    if memory is None and address is None:
        yield
        return
    import pyarrow as pa

    from nrl_fast.runtime.cluster.start import connect_to_scheduler, start_local_cluster

    pa.set_memory_pool(pa.system_memory_pool())  # the default pool retains 100 MB for threads that have finished
    scratch_directory, verbose = scratch_directory or Path(output).parent, not params["quiet"]
    if is_inside(scratch_directory, output):
        raise InputError(
            f"--work-folder {scratch_directory} must be outside the output {output}, which is replaced as a whole."
        )
    with defer_signals(), ExitStack() as stack:
        if address is None:
            stack.enter_context(
                start_local_cluster(memory, worker_count or 1, count_threads(n_jobs), scratch_directory, verbose)
            )
        else:
            with allow_interrupt():  # connecting may block until the timeout
                stack.enter_context(connect_to_scheduler(address, scratch_directory, verbose))
        with allow_interrupt():
            yield
