"""Kernels on the sparse node-by-word matrix."""

import numpy as np

from nrl_fast.kernels.jit import kernel
from nrl_fast.kernels.matrices import Csr
from nrl_fast.kernels.sampling import NONE, AliasTables


@kernel
def select_largest_entries(matrix: Csr, out: Csr, start_row: int, end_row: int) -> None:
    """Fill rows `start_row:end_row` of `out` with the largest entries of `matrix`, in descending order.

    `out.indptr` sets the number of entries in each row.
    """
    for row in range(start_row, end_row):
        start, stop = out.indptr[row], out.indptr[row + 1]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            index = min(start + entry - matrix.indptr[row], stop)
            while index > start and out.values[index - 1] < matrix.values[entry]:
                if index < stop:
                    out.columns[index], out.values[index] = out.columns[index - 1], out.values[index - 1]
                index -= 1
            if index < stop:
                out.columns[index], out.values[index] = matrix.columns[entry], matrix.values[entry]


@kernel
def mask_absent_words(node_words: AliasTables, nodes: np.ndarray, words: np.ndarray) -> None:
    """Set `words[i]` to NONE unless it occurs in row `nodes[i]` of `node_words`."""
    for i in range(len(nodes)):
        has_word = False
        if nodes[i] != NONE:
            for slot in range(node_words.indptr[nodes[i]], node_words.indptr[nodes[i] + 1]):
                has_word |= node_words.slots[node_words.stride * slot] == words[i]
        words[i] = words[i] if has_word else NONE
