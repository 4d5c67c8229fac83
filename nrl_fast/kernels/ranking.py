"""The element-wise steps of ranking. As NumPy calls, they would take most of the time of one list."""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.matrices import Csr

NODE_FEATURE_COUNT = 8  # see `compute_node_features`
_SQRT_HALF_BITS, _MANTISSA_BITS, _LOG_2 = 0x3F3504F3, 23, np.float32(np.log(2))
_ATANH_SERIES = tuple(np.float32(2 / power) for power in (1, 3, 5, 7))


@kernel
def weight_edges(edges: Csr, scale: float, out: np.ndarray) -> None:
    """Write 3 weights of each entry to the rows of `out`: 1 / degree, w / (its row's sum of w), and w.

    w is arcsinh(value / `scale`).
    """
    for row in range(len(edges.indptr) - 1):
        entries, total = range(edges.indptr[row], edges.indptr[row + 1]), 0.0
        for entry in entries:
            out[2, entry] = np.arcsinh(edges.values[entry] / scale)
            total += out[2, entry]
        for entry in entries:
            out[0, entry], out[1, entry] = 1 / len(entries), out[2, entry] / total


@kernel
def compute_node_features(
    edges: Csr,
    peers: Csr,
    queries: np.ndarray,
    candidate_values: np.ndarray,
    columns: np.ndarray,
    dots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write NODE_FEATURE_COUNT features of each pair (source i, columns[i, j]) to `out[:, i, j]`, and scale `dots`.

    A row of `candidate_values` has a node's log degree, 2 further features, and the factor of its `dots`. The features
    are the source's log degree, the mean log degree of its `edges`, the candidate's 3 features, the sum of the scaled
    `dots`, the norm of the source's row of `queries`, and the sum of its row of `peers`.
    """
    for row in range(len(columns)):
        targets = edges.columns[edges.indptr[row] : edges.indptr[row + 1]]
        log_degree, popularity, squared_norm, peer_weight = np.log1p(len(targets)), 0.0, 0.0, 0.0
        for target in targets:
            popularity += candidate_values[target, 0] / len(targets)
        for value in queries[row]:
            squared_norm += value * value
        for value in peers.values[peers.indptr[row] : peers.indptr[row + 1]]:
            peer_weight += value
        for j, column in enumerate(columns[row]):
            out[0, row, j], out[1, row, j], out[5, row, j] = log_degree, popularity, 0
            out[6, row, j], out[7, row, j] = np.sqrt(squared_norm), peer_weight
            for index in range(3):
                out[2 + index, row, j] = candidate_values[column, index]
            for group in range(len(dots)):
                dots[group, row, j] *= candidate_values[column, 3]
                out[5, row, j] += dots[group, row, j]


@inline
def _compute_log(x: np.float32) -> np.float32:
    """Return log(x) for x >= 1 without a library call, so that a loop over it is vectorised.

    With x = 2^e m and m within a factor of sqrt(2) of 1, it is e log(2) + 2 atanh((m - 1) / (m + 1)).
    """
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> np.int32(_MANTISSA_BITS)
    mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    a, b, c, d = _ATANH_SERIES
    return np.float32(np.int32(exponent)) * _LOG_2 + t * (a + t * t * (b + t * t * (c + t * t * d)))


@kernel
def standardize_features(
    features: np.ndarray, scales: np.ndarray, mean: np.ndarray, std: np.ndarray, out: np.ndarray
) -> None:
    """Set `out` to (sign(x) log(1 + |x|) - `mean`) / `std` for x = `features` / `scales`. Those 3 have one column."""
    for row in range(len(features)):
        values, results = features[row], out[row]
        scale, row_mean, row_std = scales[row, 0], mean[row, 0], std[row, 0]
        for i in range(len(values)):
            magnitude = _compute_log(np.float32(1) + abs(values[i]) / scale)
            results[i] = ((-magnitude if values[i] < 0 else magnitude) - row_mean) / row_std
