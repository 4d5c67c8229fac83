"""Row-partitioned matrices, with one row per node: in memory, or as a `DistributedMatrix` on a cluster.

The methods are written once against these functions. In memory, each reduces to one call on the whole matrix. On a
cluster, the callback runs on each row block, and must not modify its arguments, because a task may be retried.

A graph, or a vector with one number per node, is a plain array in both cases. On a cluster it is stored: mapped from a
scratch file that the workers wrote. A stored array must not be modified, and what is derived from it is stored too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np

from nrl_fast.runtime.array_file import ArrayFile


class RowPartitionedMatrix[Block = np.ndarray](Protocol):
    """A matrix with one row per node. Indexing a subset of its rows returns a `Block`.

    In memory it is a `Block` itself: an array, a sparse matrix or `Attributes`. On a cluster it is a
    `DistributedMatrix`.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray | slice, /) -> Block: ...


class Backend(Protocol):
    """Runs this module's operations on a `DistributedMatrix`. `runtime.cluster` implements it with Dask."""

    def get_available_bytes(self) -> float: ...

    def count_workers(self) -> int: ...

    def count_partitions(self, byte_count: float) -> int: ...

    def start_tasks[Job](self, function: Callable[[Job], Any], jobs: Sequence[Job]) -> list[Any]: ...

    def map_results[Result](self, function: Callable[[int, Any], Result], results: Sequence[Any]) -> list[Result]: ...

    def run_tasks[Job, Result](self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]: ...

    def broadcast[Value](self, value: Value) -> Value: ...

    def is_stored(self, array: np.ndarray) -> bool: ...

    def store_array(self, array: np.ndarray) -> np.ndarray: ...

    def create_file(self, shape: tuple[int, ...], dtype: Any, is_zeroed: bool = True) -> ArrayFile: ...

    def open_file(self, file: ArrayFile) -> np.ndarray: ...

    def generate_rows[Block](self, function: Callable[[slice], Block], row_count: int) -> DistributedMatrix[Block]: ...

    def scatter[Block](self, matrix: RowPartitionedMatrix[Block]) -> DistributedMatrix[Block]: ...

    def map_row_blocks[Block](
        self, function: Callable[..., Block], matrices: Sequence[RowPartitionedMatrix[Any]]
    ) -> DistributedMatrix[Block]: ...

    def sum_row_blocks[Value](
        self, function: Callable[..., Value], matrices: Sequence[RowPartitionedMatrix[Any]]
    ) -> Value: ...

    def iter_row_block_results[Value](
        self, function: Callable[..., Value], matrices: Sequence[RowPartitionedMatrix[Any]]
    ) -> Iterator[Value]: ...

    def store_matrix(self, matrix: DistributedMatrix) -> np.ndarray: ...

    def persist_blocks(self, matrix: DistributedMatrix[Any]) -> list[Any]: ...

    def persist_matrix[Block](self, matrix: DistributedMatrix[Block]) -> DistributedMatrix[Block]: ...

    def fetch_rows[Block](self, matrix: DistributedMatrix[Block], rows: np.ndarray) -> Block: ...


_active_backend: ContextVar[Backend | None] = ContextVar("cluster", default=None)


@dataclass(frozen=True, eq=False)
class DistributedMatrix[Block = np.ndarray]:
    """A lazily computed matrix on a cluster, split into row blocks at `cluster.get_block_bounds(row_count)`."""

    cluster: Backend
    recipe: Any  # by which `cluster` computes a row block
    row_count: int
    first_row: Any  # held by the client, to infer the type and column count of a result without running a task
    array: np.ndarray | None = None  # the whole matrix, if it is stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.row_count, *self.first_row.shape[1:]

    def __len__(self) -> int:
        return self.row_count

    def __getitem__(self, rows: np.ndarray | slice) -> Block:
        """Fetch `rows` into the client process. Intended for small selections."""
        return self.cluster.fetch_rows(
            self, np.arange(*rows.indices(self.row_count)) if isinstance(rows, slice) else rows
        )


def get_backend() -> Backend | None:
    return _active_backend.get()


@contextmanager
def use_backend(cluster: Backend | None) -> Iterator[None]:
    """Make `cluster` the active backend inside this context. None selects in-memory execution."""
    token = _active_backend.set(cluster)
    try:
        yield
    finally:
        _active_backend.reset(token)


def is_distributed(matrix: RowPartitionedMatrix[Any]) -> bool:
    return isinstance(matrix, DistributedMatrix)


def scatter[Block](matrix: RowPartitionedMatrix[Block]) -> RowPartitionedMatrix[Block]:
    """Return `matrix` as a `DistributedMatrix` if a cluster is active, and otherwise unchanged."""
    cluster = get_backend()
    return matrix if cluster is None or isinstance(matrix, DistributedMatrix) else cluster.scatter(matrix)


def broadcast[Value](value: Value) -> Value:
    """Prepare `value` to be read by many tasks. On a cluster, its large arrays are stored."""
    cluster = get_backend()
    return value if cluster is None else cluster.broadcast(value)


def find_storing_backend(array: np.ndarray) -> Backend | None:
    """Return the active cluster if `array` is stored on it, and otherwise None."""
    cluster = get_backend()
    return cluster if cluster is not None and cluster.is_stored(array) else None


def generate_rows[Block](function: Callable[[slice], Block], row_count: int) -> RowPartitionedMatrix[Block]:
    """Return the matrix whose row range `rows` is `function(rows)`. It is distributed if a cluster is active."""
    if (cluster := get_backend()) is None:
        return cast(RowPartitionedMatrix[Block], function(slice(0, row_count)))
    return cluster.generate_rows(function, row_count)


def map_row_blocks[Block](
    function: Callable[..., Block], *matrices: RowPartitionedMatrix[Any]
) -> RowPartitionedMatrix[Block]:
    """Return `function(*matrices)`. Row i of the result must depend only on row i of each matrix."""
    cluster = _find_backend(matrices)
    return (
        cast(RowPartitionedMatrix[Block], function(*matrices))
        if cluster is None
        else cluster.map_row_blocks(function, matrices)
    )


def sum_row_blocks[Value](function: Callable[..., Value], *matrices: RowPartitionedMatrix[Any]) -> Value:
    """Return `function(*matrices)`, which must be additive over row blocks."""
    cluster = _find_backend(matrices)
    return function(*matrices) if cluster is None else cluster.sum_row_blocks(function, matrices)


def iter_row_block_results[Value](function: Callable[..., Value], matrix: RowPartitionedMatrix[Any]) -> Iterator[Value]:
    """Yield `function(block)` for each row block. In memory the whole matrix is one block."""
    if isinstance(matrix, DistributedMatrix):
        return matrix.cluster.iter_row_block_results(function, [matrix])
    return iter([function(matrix)])


def map_vectors(function: Callable[..., np.ndarray], *vectors: RowPartitionedMatrix[Any]) -> np.ndarray:
    """Return `map_row_blocks` as one array. If any of `vectors` is stored or distributed, the workers store it."""
    return to_memmap(map_row_blocks(function, *map(_scatter_if_stored, vectors)))


def sum_vectors[Value](function: Callable[..., Value], *vectors: np.ndarray) -> Value:
    """Return `sum_row_blocks`, which the workers compute if any of `vectors` is stored."""
    return sum_row_blocks(function, *map(_scatter_if_stored, vectors))


def _scatter_if_stored(matrix: RowPartitionedMatrix[Any]) -> RowPartitionedMatrix[Any]:
    return scatter(matrix) if isinstance(matrix, np.ndarray) and find_storing_backend(matrix) else matrix


def get_first_row[Block](matrix: RowPartitionedMatrix[Block]) -> Block:
    """Return a one-row block with the type and column count of `matrix`. Callers must not rely on its values."""
    return matrix.first_row if isinstance(matrix, DistributedMatrix) else matrix[:1]


def persist[Matrix: RowPartitionedMatrix[Any]](matrix: Matrix) -> Matrix:
    """Compute and cache a distributed `matrix`, so that later uses do not recompute it."""
    return cast(Matrix, matrix.cluster.persist_matrix(matrix)) if isinstance(matrix, DistributedMatrix) else matrix


def gather[Block](matrix: RowPartitionedMatrix[Block]) -> Block:
    """Return the whole `matrix` in the client process. On a cluster, use only for a small one."""
    if isinstance(matrix, DistributedMatrix):
        return stack_row_blocks(list(iter_row_block_results(lambda block: block, matrix)))
    return cast(Block, matrix)


def to_memmap(matrix: RowPartitionedMatrix) -> np.ndarray:
    """Return a dense `matrix` as one array. The workers store a distributed one, whose mapping outlives the cluster."""
    if not isinstance(matrix, DistributedMatrix):
        return gather(matrix)
    return matrix.cluster.store_matrix(matrix) if matrix.array is None else matrix.array


def stack_row_blocks(blocks: Sequence[Any]) -> Any:
    """Concatenate row blocks vertically: arrays, sparse matrices, or objects with their own stacking method."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    if hasattr(blocks[0], "stack_row_blocks"):
        return blocks[0].stack_row_blocks(blocks)
    import scipy.sparse as sp  # deferred: a plain search needs only NumPy

    return sp.vstack(blocks, format="csr")


def _find_backend(matrices: Sequence[RowPartitionedMatrix[Any]]) -> Backend | None:
    return next((matrix.cluster for matrix in matrices if isinstance(matrix, DistributedMatrix)), None)
