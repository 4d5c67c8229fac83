"""Minima and maxima over the neighbours of each node."""

import numpy as np

from nrl_fast.kernels.jit import kernel


@kernel
def update_neighbour_extremes(
    indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> None:
    """Lower `minima[i]` and raise `maxima[i]` to include `values[j]`, for each entry (i, j) of a CSR matrix."""
    for row in range(len(indptr) - 1):
        low, high = minima[row], maxima[row]
        for entry in range(indptr[row], indptr[row + 1]):
            neighbour = values[columns[entry]]
            for j in range(len(low)):
                low[j] = neighbour[j] if neighbour[j] < low[j] else low[j]
                high[j] = neighbour[j] if neighbour[j] > high[j] else high[j]
