"""Random number generation, and O(1) weighted sampling by the alias method (Walker, 1977)."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.rows import prefetch_item
from nrl_fast.runtime.threads import run_all_jobs

NONE = -1  # sentinel for a missing node or word, as after the end of a walk or for a node without text
_PROBABILITY_ONE = 2**31 - 1  # probability 1 in int32 fixed point
_BLOCK_ENTRIES = 2**17


class AliasTables(NamedTuple):
    """One alias table per row of a sparse matrix. It samples the row's columns in proportion to their values."""

    indptr: np.ndarray
    # Per entry: the column and, unless all values are equal, its acceptance probability and its alias.
    slots: np.ndarray
    stride: int  # 1 or 3 values per entry, interleaved so that a draw causes one cache miss


def build_alias_tables(matrix: sp.csr_array) -> AliasTables:
    csr = as_csr(matrix)
    if (csr.values == csr.values[:1]).all():
        return AliasTables(csr.indptr, csr.columns, 1)
    slots = np.empty((matrix.nnz, 3), np.int32)
    # Row blocks are balanced by entry count, because the row of a frequent word can outweigh a thousand others.
    block_bounds = np.unique(
        [0, *np.searchsorted(csr.indptr, range(_BLOCK_ENTRIES, matrix.nnz, _BLOCK_ENTRIES)), matrix.shape[0]]
    )

    def fill_block(block: tuple[int, int]) -> None:
        start, end = block
        _fill_alias_tables(csr, slots, np.empty(np.diff(csr.indptr[start : end + 1]).max(), np.float64), start, end)

    run_all_jobs(fill_block, list(pairwise(block_bounds.tolist())))
    return AliasTables(csr.indptr, slots.ravel(), 3)


def build_alias_table(weights: np.ndarray) -> AliasTables:
    """Return a single table, with index 0, that samples index i in proportion to `weights[i]`."""
    return build_alias_tables(sp.csr_array(weights[None].astype(np.float32)))


def draw_samples(tables: AliasTables, table_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one sample per entry of `table_indices`, in the same shape. An empty table or index NONE gives NONE."""
    items = np.empty(table_indices.shape, np.int32)
    draw_items(tables, np.ascontiguousarray(table_indices, np.int32).ravel(), items.ravel(), create_rng_state(rng))
    return items


def create_rng_state(rng: np.random.Generator) -> np.ndarray:
    """Return a SplitMix64 counter of shape (1,), seeded from `rng`."""
    return rng.bit_generator.random_raw(1)


@inline
def _hash_counter(counter: np.uint64) -> np.uint64:
    """Return the SplitMix64 output for `counter` (Steele, Lea and Flood, 2014)."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def draw_bits(state: np.ndarray) -> np.uint64:
    state[0] += np.uint64(1)
    return _hash_counter(state[0])


@inline
def to_bounded_int(bound: int, bits: np.uint64) -> np.int64:
    """Return a uniform integer in [0, bound), computed from the upper 32 of `bits`."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@inline
def sample_slot(tables: AliasTables, row: int, bits: np.uint64) -> int:
    """Return a uniformly random slot of table `row`, or NONE if the table is empty or `row` is NONE."""
    if row == NONE:
        return NONE
    start, end = tables.indptr[np.uint32(row)], tables.indptr[np.uint32(row + 1)]
    return start + to_bounded_int(end - start, bits) if start < end else NONE


@inline
def resolve_alias(tables: AliasTables, slot: int, bits: np.uint64) -> int:
    """Return the column of `slot` or its alias.

    The choice uses the lower 32 of `bits`, so the caller can reuse the value that it passed to `sample_slot`.
    """
    if slot == NONE:
        return NONE
    if tables.stride == 1:
        return tables.slots[np.uint64(slot)]
    use_alias = np.int32(bits & np.uint64(_PROBABILITY_ONE)) >= tables.slots[np.uint64(3 * slot + 1)]
    return tables.slots[np.uint64(3 * slot + 2 * use_alias)]


@kernel
def draw_items(tables: AliasTables, table_indices: np.ndarray, items: np.ndarray, state: np.ndarray) -> None:
    """Set `items[i]` to a sample from table `table_indices[i]`, and advance `state`."""
    # Three passes per batch, each prefetching what the next one reads, so that cache misses overlap.
    counter = state[0] + np.uint64(1)
    for start in range(0, len(table_indices), 128):
        batch = range(np.uint64(start), np.uint64(min(start + 128, len(table_indices))))
        for i in batch:
            prefetch_item(tables.indptr, table_indices[i])
        for i in batch:
            prefetch_item(
                tables.slots, tables.stride * sample_slot(tables, table_indices[i], _hash_counter(counter + i))
            )
        for i in batch:
            bits = _hash_counter(counter + i)  # recompute the slot, which may not fit in the int32 `items`
            items[i] = resolve_alias(tables, sample_slot(tables, table_indices[i], bits), bits)
    state[0] += np.uint64(len(table_indices))


@kernel
def _fill_alias_tables(
    matrix: Csr, slots: np.ndarray, scaled_weights: np.ndarray, start_row: int, end_row: int
) -> None:
    """Fill `slots` for rows `start_row:end_row`. `scaled_weights` is a workspace as long as the longest row.

    Each entry below the row's mean gets an entry above the mean as its alias, which may then fall below the mean
    itself.
    """
    for row in range(start_row, end_row):
        start, count = matrix.indptr[row], matrix.indptr[row + 1] - matrix.indptr[row]
        total = 0.0
        for i in range(count):
            total += matrix.values[start + i]
        for i in range(count):
            scaled_weights[i] = matrix.values[start + i] / total * count
            slots[start + i, 0] = slots[start + i, 2] = matrix.columns[start + i]
            slots[start + i, 1] = _PROBABILITY_ONE
        overfull = 0
        for i in range(count):
            underfull = i
            while underfull <= i and scaled_weights[underfull] < 1:
                while overfull < count and scaled_weights[overfull] < 1:
                    overfull += 1
                if overfull == count:  # only rounding error is left
                    break
                slots[start + underfull, 1] = np.int32(scaled_weights[underfull] * _PROBABILITY_ONE)
                slots[start + underfull, 2] = matrix.columns[start + overfull]
                scaled_weights[overfull] -= 1 - scaled_weights[underfull]
                underfull = overfull
