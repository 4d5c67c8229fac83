"""The operations of `runtime.partitioned` on Dask.

A matrix is a recipe for its row blocks. `map_row_blocks` only extends the recipe, so a chain of them is one task for
each block, which starts when a result is requested. A recipe starts from persisted blocks, or from scratch files.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from nrl_fast.runtime import mapped
from nrl_fast.runtime.array_file import ArrayFile
from nrl_fast.runtime.cluster.scratch import deserialize
from nrl_fast.runtime.cluster.tasks import TaskRunner, call_serialized
from nrl_fast.runtime.partitioned import DistributedMatrix, RowPartitionedMatrix, get_first_row, stack_row_blocks

_MAX_BLOCK_ROWS = 1 << 16  # 64 MB at 256 dimensions
_MIN_BLOCK_COUNT, _MIN_BLOCK_ROWS = 16, 2048  # below this, task overhead exceeds the computation
_SUM_FAN_IN = 4

# From a block's row range, the indices to select within it or None, and an iterator over its persisted inputs.
type _BlockGetter = Callable[[slice, np.ndarray | None, Iterator[Any]], Any]


class _Recipe(NamedTuple):
    get_block: _BlockGetter
    inputs: tuple[list[Future], ...] = ()  # for each persisted input, a future per row block
    mappings: frozenset[Any] = frozenset()  # of the files from which Dask may have to compute a block again


@dataclass
class Cluster(TaskRunner):
    """The Dask implementation of the `Backend` protocol."""

    def get_block_bounds(self, row_count: int) -> np.ndarray:
        """Return the row block boundaries, of shape (block_count + 1,).

        They depend only on `row_count`, so results do not depend on the workers.
        """
        block_count = max(
            1, min(_MIN_BLOCK_COUNT, row_count // _MIN_BLOCK_ROWS), math.ceil(row_count / _MAX_BLOCK_ROWS)
        )
        return np.arange(block_count + 1) * row_count // block_count

    def broadcast[Value](self, value: Value) -> Value:
        return self.scratch_directory.broadcast(value)

    def is_stored(self, array: np.ndarray) -> bool:
        return self.scratch_directory.contains(array)

    def store_array(self, array: np.ndarray) -> np.ndarray:
        return array if self.is_stored(array) else self.scratch_directory.write([array])

    def create_file(self, shape: tuple[int, ...], dtype: Any, is_zeroed: bool = True) -> ArrayFile:
        return self.scratch_directory.create(shape, dtype, is_zeroed)

    def open_file(self, file: ArrayFile) -> np.ndarray:
        return self.scratch_directory.open(file.path, file.dtype, file.shape)

    def from_blocks(self, tasks: Sequence[Any], row_count: int, first_row: Any) -> DistributedMatrix[Any]:
        """Return the matrix whose row blocks are the persisted `tasks`."""
        futures = [self.client.futures_of(task)[0] for task in tasks]
        return DistributedMatrix(self, _Recipe(_get_persisted_block, (futures,)), row_count, first_row)

    def generate_rows(self, function: Callable[[slice], Any], row_count: int) -> DistributedMatrix[Any]:
        payload = self.scratch_directory.serialize(function)
        recipe = _Recipe(partial(_generate_block, payload.data), (), frozenset(payload.mappings))
        return DistributedMatrix(self, recipe, row_count, function(slice(0, 1)))

    def scatter(self, matrix: RowPartitionedMatrix[Any]) -> DistributedMatrix[Any]:
        payload = self.scratch_directory.serialize(matrix)
        recipe = _Recipe(partial(_slice_block, payload.data), (), frozenset(payload.mappings))
        if isinstance(matrix, np.ndarray) and self.is_stored(matrix):
            return DistributedMatrix(self, recipe, len(matrix), mapped.gather_rows(matrix, np.zeros(1, int)), matrix)
        return DistributedMatrix(self, recipe, matrix.shape[0], matrix[:1])

    def map_row_blocks(
        self, function: Callable[..., Any], matrices: Sequence[RowPartitionedMatrix[Any]]
    ) -> DistributedMatrix[Any]:
        first_row = function(*map(get_first_row, matrices))
        return DistributedMatrix(self, self._extend_recipe(function, matrices), matrices[0].shape[0], first_row)

    def sum_row_blocks(self, function: Callable[..., Any], matrices: Sequence[RowPartitionedMatrix[Any]]) -> Any:
        """Return the sum of `function` over the row blocks, by a tree reduction."""
        recipe = self._extend_recipe(function, matrices)
        terms = self._submit_blocks(recipe, matrices[0].shape[0])
        while len(terms) > 1:  # the priority frees each term early
            terms = [
                self.client.submit(sum, terms[index + 1 : index + _SUM_FAN_IN], terms[index], pure=False, priority=1)
                for index in range(0, len(terms), _SUM_FAN_IN)
            ]
        self.wait_for_futures(terms)
        return self.fetch_result(terms[0])

    def iter_row_block_results(
        self, function: Callable[..., Any], matrices: Sequence[RowPartitionedMatrix[Any]]
    ) -> Iterator[Any]:
        recipe = self._extend_recipe(function, matrices)
        self.wait_for_futures(futures := self._submit_blocks(recipe, matrices[0].shape[0]))
        yield from map(self.fetch_result, futures)

    def store_matrix(self, matrix: DistributedMatrix) -> np.ndarray:
        file = self.create_file(matrix.shape, matrix.first_row.dtype, is_zeroed=False)
        self.wait_for_futures(self._submit_blocks(matrix.recipe, len(matrix), file))
        return self.open_file(file)

    def persist_blocks(self, matrix: DistributedMatrix[Any]) -> list[Any]:
        self.wait_for_futures(futures := self._submit_blocks(matrix.recipe, len(matrix)))
        self.retain_files(futures, matrix.recipe.mappings)
        return futures

    def persist_matrix(self, matrix: DistributedMatrix[Any]) -> DistributedMatrix[Any]:
        if matrix.array is not None or matrix.recipe.get_block is _get_persisted_block:
            return matrix
        if isinstance(matrix.first_row, np.ndarray):  # written once, whereas Dask spills a block again after each use
            return self.scatter(self.store_matrix(matrix))
        recipe = _Recipe(_get_persisted_block, (self.persist_blocks(matrix),), matrix.recipe.mappings)
        return DistributedMatrix(self, recipe, len(matrix), matrix.first_row)

    def fetch_rows(self, matrix: DistributedMatrix[Any], rows: np.ndarray) -> Any:
        """Return `matrix[rows]`, computing only those rows."""
        if matrix.array is not None:
            return mapped.gather_rows(matrix.array, rows)
        (distinct_rows, inverse), bounds = np.unique(rows, return_inverse=True), self.get_block_bounds(len(matrix))
        rows_by_block = np.split(distinct_rows, np.searchsorted(distinct_rows, bounds[1:-1]))
        selections = [block_rows - start for block_rows, start in zip(rows_by_block, bounds, strict=False)]
        self.wait_for_futures(futures := self._submit_blocks(matrix.recipe, len(matrix), selections=selections))
        return stack_row_blocks([matrix.first_row[:0], *self.fetch_result(futures)])[inverse]

    def _extend_recipe(self, function: Callable[..., Any], matrices: Sequence[RowPartitionedMatrix[Any]]) -> _Recipe:
        payload = self.scratch_directory.serialize(function)
        recipes = [(each if isinstance(each, DistributedMatrix) else self.scatter(each)).recipe for each in matrices]
        return _Recipe(
            partial(_map_block, payload.data, [recipe.get_block for recipe in recipes]),
            tuple(chain.from_iterable(recipe.inputs for recipe in recipes)),
            frozenset(payload.mappings).union(*(recipe.mappings for recipe in recipes)),
        )

    def _submit_blocks(
        self,
        recipe: _Recipe,
        row_count: int,
        file: ArrayFile | None = None,
        selections: Sequence[np.ndarray] | None = None,
    ) -> list[Future]:
        """Start a task that returns each block, or writes it to `file`. An empty selection gets no task."""
        arguments: list[tuple[Any, ...] | None] = []
        for index, bounds in enumerate(pairwise(self.get_block_bounds(row_count).tolist())):
            selection = None if selections is None else selections[index]
            is_empty = selection is not None and not len(selection)
            inputs = (futures[index] for futures in recipe.inputs)
            arguments.append(None if is_empty else (*bounds, selection, *inputs))
        return self.submit(partial(_compute_block, recipe.get_block, file), arguments)


def _compute_block(
    get_block: _BlockGetter, file: ArrayFile | None, start: int, stop: int, selection: np.ndarray | None, *inputs: Any
) -> Any:
    block = get_block(slice(start, stop), selection, iter(inputs))
    return block if file is None else file.write_rows(start, block)


def _map_block(data: bytes, getters: list[_BlockGetter], *location: Any) -> Any:
    return call_serialized(data, *[get_block(*location) for get_block in getters])


def _get_persisted_block(_: slice, selection: np.ndarray | None, inputs: Iterator[Any]) -> Any:
    return next(inputs) if selection is None else next(inputs)[selection]


def _slice_block(data: bytes, rows: slice, selection: np.ndarray | None, _: Iterator[Any]) -> Any:
    return deserialize(data)[rows if selection is None else rows.start + selection]


def _generate_block(data: bytes, rows: slice, selection: np.ndarray | None, _: Iterator[Any]) -> Any:
    block = call_serialized(data, rows)
    return block if selection is None else block[selection]
