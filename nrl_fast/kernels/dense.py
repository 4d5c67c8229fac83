"""Single-pass operations on blocks of dense rows of any dimension, several times faster than in NumPy."""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel

_MIN_NORM = np.float32(1e-15)  # a row with a smaller L2 norm is treated as zero


@kernel
def decode_bfloat16(bfloat16_bits: np.ndarray, float32_bits: np.ndarray) -> None:
    """Write the float32 bit pattern of each value of `bfloat16_bits` to `float32_bits`."""
    for i in range(len(bfloat16_bits)):
        float32_bits[i] = np.uint32(bfloat16_bits[i]) << np.uint32(16)


@kernel
def encode_bfloat16(float32_bits: np.ndarray, bfloat16_bits: np.ndarray) -> None:
    """Round each value of `float32_bits` to the nearest bfloat16, and write its bit pattern to `bfloat16_bits`."""
    for i in range(len(float32_bits)):
        bfloat16_bits[i] = np.uint32(float32_bits[i] + np.uint32(0x8000)) >> np.uint32(16)


@inline
def _compute_norm(row: np.ndarray) -> np.float32:
    squared_norm = np.float32(0)
    for j in range(len(row)):
        squared_norm += row[j] * row[j]
    return np.sqrt(squared_norm)


@kernel
def accumulate_normalized_rows(rows: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """Add weights[i] * rows[i] / |rows[i]| to `sums[:-1]`, and weights[i] to `sums[-1]`, for each nonzero row i."""
    for i in range(len(rows)):
        norm = _compute_norm(rows[i])
        if norm > _MIN_NORM:
            factor = weights[i] / norm
            for j in range(rows.shape[1]):
                sums[j] += factor * rows[i, j]
            sums[-1] += weights[i]


@kernel
def centre_rows(rows: np.ndarray, mean: np.ndarray, target_norms: np.ndarray) -> None:
    """Replace each row x with x / |x| - `mean`, rescaled to its entry of `target_norms`. Zero rows stay zero."""
    for i in range(len(rows)):
        norm = _compute_norm(rows[i])
        for j in range(rows.shape[1]):
            rows[i, j] -= norm * mean[j]
        centred_norm = _compute_norm(rows[i])
        factor = target_norms[i] / centred_norm if centred_norm > _MIN_NORM else np.float32(0)
        for j in range(rows.shape[1]):
            rows[i, j] *= factor
