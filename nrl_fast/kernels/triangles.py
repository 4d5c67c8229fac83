"""Local clustering coefficients, from the edges among a few neighbours of each node."""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.matrices import Csr


@inline
def _has_entry(graph: Csr, row: int, column: int) -> bool:
    """Search the sorted columns of `row`, which is not empty."""
    low, high = np.int64(graph.indptr[row]), np.int64(graph.indptr[row + 1] - 1)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if graph.columns[middle] < column else (low, middle)
    return graph.columns[low] == column


@kernel
def estimate_clustering(graph: Csr, samples: np.ndarray, out: np.ndarray, start: int, end: int) -> None:
    """Set `out[start:end]` to the fraction of pairs of neighbours that are adjacent in the symmetric `graph`, or NaN.

    `samples` holds relative positions in [0, 1), in the shape (variants, neighbours, 1 + partners). A node with more
    neighbours tests each sampled neighbour against its partners. The variant is selected by degrees and not by node
    indices, so that a subgraph around the node gives the same estimate.
    """
    for row in range(start, end):
        first, degree = graph.indptr[row], graph.indptr[row + 1] - graph.indptr[row]
        is_sampled, pair_count, adjacent_count, key = degree > samples.shape[1], 0, 0, np.int64(degree)
        for entry in range(first, first + 3 * is_sampled):
            key = 31 * key + graph.indptr[graph.columns[entry] + 1] - graph.indptr[graph.columns[entry]]
        fractions = samples[key % len(samples)]
        for i in range(min(degree, len(fractions))):
            left = graph.columns[first + (int(fractions[i, 0] * degree) if is_sampled else i)]
            for j in range(fractions.shape[1] - 1 if is_sampled else i):
                right = graph.columns[first + (int(fractions[i, j + 1] * degree) if is_sampled else j)]
                if left != right:
                    pair_count += 1
                    adjacent_count += _has_entry(graph, left, right)
        out[row] = adjacent_count / pair_count if pair_count else np.nan
