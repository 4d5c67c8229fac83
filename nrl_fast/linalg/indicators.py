"""Sparse indicator matrices. This module imports no numba, which encoding attributes does not need."""

import numpy as np
import scipy.sparse as sp


def encode_one_hot(codes: np.ndarray, column_count: int) -> sp.csr_array:
    """Return the float32 indicator matrix of shape (len(codes), column_count). A code of -1 gives an empty row."""
    is_known = codes >= 0
    indptr = np.append(0, np.cumsum(is_known)).astype(np.int32)
    return sp.csr_array(
        (np.ones(indptr[-1], np.float32), codes[is_known].astype(np.int32), indptr), (len(codes), column_count)
    )
