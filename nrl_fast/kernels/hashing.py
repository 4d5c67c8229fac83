"""String hashes that are the same in every process and release, so that they can be stored."""

import numpy as np

from nrl_fast.kernels.jit import kernel

_FNV_OFFSET, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


@kernel
def hash_strings(data: np.ndarray, bounds: np.ndarray, hashes: np.ndarray) -> None:
    """Set `hashes[i]` to the 32-bit FNV-1a hash of `data[bounds[i] : bounds[i + 1]]`, or to 0 if that is empty."""
    for index in range(len(hashes)):
        state = _FNV_OFFSET
        for offset in range(bounds[index], bounds[index + 1]):
            state = np.uint32((state ^ data[offset]) * _FNV_PRIME)
        hashes[index] = state if bounds[index + 1] > bounds[index] else 0
