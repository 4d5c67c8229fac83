"""Top-k selection for many queries, over tiles of scores from a blocked matrix product.

Each query's row of `Heaps` is a min-heap, so its worst entry is at index 0. Few scores reach that threshold, so they
are compared with it 32 at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from nrl_fast.kernels.jit import inline, kernel, subroutine
from nrl_fast.kernels.rows import intrinsic

_VECTOR_SIZE = 32


class Heaps(NamedTuple):
    """One min-heap per query. Both arrays have shape (query_count, k); an empty slot has score -inf and column -1."""

    scores: np.ndarray
    columns: np.ndarray


class ExcludedColumns(NamedTuple):
    """The excluded columns of each query, in CSR layout and sorted within each row."""

    indptr: np.ndarray
    columns: np.ndarray


@intrinsic
def _compare_to_threshold(_: Any, tile: Any, index: Any, threshold: Any) -> Any:
    """Return a bit mask in which bit i is `tile.flat[index + i] >= threshold`, for i < `_VECTOR_SIZE`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type, int32 = ir.VectorType(ir.FloatType(), _VECTOR_SIZE), ir.IntType(32)
        address = builder.gep(context.make_array(tile)(context, builder, args[0]).data, [args[1]])
        scores = builder.load(builder.bitcast(address, vector_type.as_pointer()), align=4)
        first = builder.insert_element(vector_type(ir.Undefined), args[2], int32(0))
        thresholds = builder.shuffle_vector(first, first, ir.VectorType(int32, _VECTOR_SIZE)(None))
        mask = builder.bitcast(builder.fcmp_ordered(">=", scores, thresholds), ir.IntType(_VECTOR_SIZE))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(tile, types.int64, types.float32), generate


@intrinsic
def _count_trailing_zeros(_: Any, mask: Any) -> Any:
    return mask(mask), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@inline
def _is_better(score: float, column: int, other_score: float, other_column: int) -> bool:
    """Compare by score; a tie goes to the lower column."""
    return (score > other_score) | ((score == other_score) & (column < other_column))


@inline
def _replace_root(scores: np.ndarray, columns: np.ndarray, score: float, column: int) -> None:
    """Replace the heap's root with (`score`, `column`) and sift it down."""
    parent, child = 0, 1
    while child < len(scores):
        if child + 1 < len(scores):
            child += _is_better(scores[child], columns[child], scores[child + 1], columns[child + 1])
        if not _is_better(score, column, scores[child], columns[child]):
            break
        scores[parent], columns[parent] = scores[child], columns[child]
        parent, child = child, 2 * child + 1
    scores[parent], columns[parent] = score, column


@subroutine
def _contains_sorted(sorted_values: np.ndarray, value: int) -> bool:
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_values[middle] < value else (low, middle)
    return low < len(sorted_values) and sorted_values[low] == value


@kernel
def push_scores(
    tile: np.ndarray, rows: np.ndarray, column_ids: np.ndarray, excluded: ExcludedColumns, heaps: Heaps
) -> None:
    """Push the scores of `tile` onto `heaps`, skipping the pairs in `excluded`.

    `tile` is C-contiguous, and `tile[i, j]` is the score of query `rows[i]` for column `column_ids[j]`.
    """
    column_count = len(column_ids)
    for tile_row, row in enumerate(rows):
        scores, columns = heaps.scores[row], heaps.columns[row]
        excluded_columns = excluded.columns[excluded.indptr[row] : excluded.indptr[row + 1]]
        for start in range(0, column_count, _VECTOR_SIZE):
            is_full_vector = start + _VECTOR_SIZE <= column_count
            mask = (
                _compare_to_threshold(tile, tile_row * column_count + start, scores[0])
                if is_full_vector
                else (1 << (column_count - start)) - 1
            )
            while mask:
                index = start + _count_trailing_zeros(mask)
                mask &= mask - 1
                score, column = tile[tile_row, index], column_ids[index]
                if _is_better(score, column, scores[0], columns[0]) and not (
                    len(excluded_columns) and _contains_sorted(excluded_columns, column)
                ):
                    _replace_root(scores, columns, score, column)


@inline
def _sort_heap(scores: np.ndarray, columns: np.ndarray) -> None:
    for last in range(len(scores) - 1, 0, -1):
        root = scores[0], columns[0]
        _replace_root(scores[:last], columns[:last], scores[last], columns[last])
        scores[last], columns[last] = root


@kernel
def sort_heaps(heaps: Heaps) -> None:
    """Sort each heap in place by descending score (heapsort)."""
    for row in range(len(heaps.scores)):
        _sort_heap(heaps.scores[row], heaps.columns[row])


@kernel
def rank_columns(columns: np.ndarray, scores: np.ndarray, top_columns: np.ndarray, top_scores: np.ndarray) -> None:
    """Write the best of each row of `columns` and `scores` to `top_columns` and `top_scores`, by descending score.

    The column -1 is padding, in the input and in the output, where it comes last and has the score -inf.
    """
    for row in range(len(columns)):
        heap_scores, heap_columns = top_scores[row], top_columns[row]
        heap_scores[:], heap_columns[:] = -np.inf, -1
        for i, column in enumerate(columns[row]):
            if column != -1 and _is_better(scores[row, i], column, heap_scores[0], heap_columns[0]):
                _replace_root(heap_scores, heap_columns, scores[row, i], column)
        _sort_heap(heap_scores, heap_columns)
