"""Arrays with one entry per edge: files in the scratch directory, of which this process holds one chunk at a time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow
from nrl_fast.data.node_values import NodeValues
from nrl_fast.runtime.mapped import release_scratch_pages

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster

CHUNK_SIZE = 1 << 21


def iter_slices(count: int) -> Iterator[slice]:
    """Yield slices of `CHUNK_SIZE` that cover `count` entries (one if it is 0), releasing mapped pages after each."""
    for start in range(0, max(count, 1), CHUNK_SIZE):
        yield slice(start, start + CHUNK_SIZE)
        release_scratch_pages()


def write_columns(cluster: Cluster, chunks: Iterable[Sequence[np.ndarray | None]]) -> list[Any]:
    """Write each column of `chunks` to its own file and return the memory maps. A column that is None stays None."""
    with ExitStack() as stack:
        streams: list[Any] = []
        files: list[Any] = []
        for chunk in chunks:
            while len(files) < len(chunk):
                files.append(cluster.scratch_directory.allocate_path())
                streams.append(stack.enter_context(files[-1].open("wb")))
            for stream, values in zip(streams, chunk, strict=True):
                stream.write(b"" if values is None else np.ascontiguousarray(values).data)
        sizes = [stream.tell() for stream in streams]
    return [
        None if values is None else cluster.scratch_directory.open(file, values.dtype, (size // values.itemsize,))
        for file, size, values in zip(files, sizes, chunk, strict=True)
    ]


class TableWriter:
    """Appends Arrow columns to a file in the scratch directory."""

    def __init__(self, cluster: Cluster, schema: pa.Schema) -> None:
        self._scratch_directory, self._file = cluster.scratch_directory, cluster.scratch_directory.allocate_path()
        self._writer = pa.ipc.new_stream(str(self._file), schema)

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)

    def finish(self) -> pa.Table:
        """Close the file, and return a table whose buffers map it."""
        self._writer.close()
        data = self._scratch_directory.open(self._file, np.uint8, (self._file.stat().st_size,))
        return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


class IdWriter(TableWriter):
    """Appends ids to a file in the scratch directory."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, pa.schema({"id": arrow.STRING}))

    def write_ids(self, ids: NodeValues | None) -> None:
        if ids is not None:
            self.write(pa.table({"id": ids.values.cast(arrow.STRING)}))


def stream_results(cluster: Cluster, tasks: Iterable[Any]) -> Iterator[Any]:
    """Yield the results of `tasks` in order.

    Unlike `cluster.iter_results`, it prefetches only two tasks per worker thread, so that no result is spilled to disk.
    """
    max_pending, pending = 2 * max(1, sum(cluster.client.nthreads().values())), deque[Any]()
    for task in tasks:
        pending.append(cluster.client.compute(task))
        if len(pending) > max_pending:
            yield cluster.fetch_result(pending.popleft())
    while pending:
        yield cluster.fetch_result(pending.popleft())
