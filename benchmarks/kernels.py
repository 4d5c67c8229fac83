"""How far the CBOW kernel is from this machine's limits, on one thread at 100 dimensions.

    python benchmarks/kernels.py
    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= python benchmarks/kernels.py      with AVX2 only

The arithmetic limit is a loop of nothing but multiply-adds on rows in registers. The memory limit is a loop that only
updates random rows, prefetched as the kernel's are. Walks are uniformly random nodes, the worst case for the caches.
"""

import timeit

import numba
import numpy as np

from nrl_fast.kernels.negative_sampling import SPAN_LENGTH, create_batch
from nrl_fast.kernels.rows import (
    BLOCK_SIZE,
    allocate_table,
    get_padded_dimension,
    load_row,
    prefetch_row_for_write,
    store_row,
)
from nrl_fast.kernels.tiles import LANES, add_to_row
from nrl_fast.kernels.word2vec import train_cbow

DIMENSION, WALK_LENGTH, WALK_COUNT, WINDOW, NEGATIVE_COUNT = 100, 40, 8000, 5, 5
POSITION_COUNT = WALK_LENGTH * WALK_COUNT
# Per position: each scored row needs a dot product and 2 updates, and each of the 2 running sums needs 5 row
# operations.
ROW_OPERATIONS = 3 * (1 + NEGATIVE_COUNT) + 2 * 5
FETCHED_ROWS = 2 + NEGATIVE_COUNT / LANES


@numba.njit
def run_multiply_adds(table, count):
    first, second = load_row(table, 0), load_row(table, 1)
    for _ in range(count // 2):
        first, second = 1 + 0.5 * first, 1 + 0.5 * second
    store_row(table, 0, first + second)


@numba.njit
def update_rows(table, rows):
    step = load_row(table, 0)
    for i in range(len(rows)):
        prefetch_row_for_write(table, rows[min(i + 16, len(rows) - 1)])
        add_to_row(table, rows[i], step)


def measure_nanoseconds(function, count):
    """Return the minimum time of 9 calls of `function`, in nanoseconds, divided by `count`."""
    return min(timeit.repeat(function, number=1, repeat=9)) / count * 1e9


def time_kernel_and_memory(node_count, rng):
    """Return the nanoseconds per position of `train_cbow`, and of its random row updates alone."""
    combined = allocate_table(2 * node_count, DIMENSION)
    combined.array[:] = rng.normal(0, 0.1, combined.array.shape[1])
    V, T = combined._replace(array=combined.array[:node_count]), combined._replace(array=combined.array[node_count:])
    walks = rng.integers(node_count, size=(WALK_LENGTH, WALK_COUNT), dtype=np.int32)
    radii = rng.integers(1, WINDOW + 1, (WALK_COUNT // LANES, -(-WALK_LENGTH // SPAN_LENGTH)), np.int32)
    negatives = rng.integers(node_count, size=(POSITION_COUNT // LANES, NEGATIVE_COUNT), dtype=np.int32)
    learning_rate, batch, rows = (
        np.float32(1e-4),
        create_batch(DIMENSION, NEGATIVE_COUNT),
        rng.integers(2 * node_count, size=2 * POSITION_COUNT),
    )
    kernel_ns = measure_nanoseconds(
        lambda: train_cbow(V, T, walks, radii, negatives, learning_rate, batch), POSITION_COUNT
    )
    return kernel_ns, FETCHED_ROWS * measure_nanoseconds(lambda: update_rows(combined, rows), len(rows))


def main():
    table = allocate_table(2, 3 * BLOCK_SIZE)  # 6 independent dependency chains also fit in AVX2's registers
    block_ns = min(
        measure_nanoseconds(lambda table=table: run_multiply_adds(table, 10**6), 10**6) / len(table.block_count_tag)
        for table in (table, allocate_table(2, DIMENSION))
    )
    arithmetic_ns = block_ns * ROW_OPERATIONS * get_padded_dimension(DIMENSION) / BLOCK_SIZE
    print("| Nodes | Kernel, ns a position | Arithmetic alone | Memory alone |\n|---|---|---|---|")
    for node_count in (200, 20_000, 1_000_000):
        kernel_ns, memory_ns = time_kernel_and_memory(node_count, np.random.default_rng(0))
        print(f"| {node_count:,} | {kernel_ns:.0f} | {arithmetic_ns:.0f} | {memory_ns:.0f} |")


if __name__ == "__main__":
    main()
