"""NumPy's .npy format, alone or inside an archive, for arrays that need not fit in memory."""

import os
from contextlib import suppress
from typing import IO

import numpy as np

from nrl_fast.runtime import mapped


def write_npy(file: IO[bytes], array: np.ndarray, start_writeback: bool = False) -> None:
    """With `start_writeback`, the disk receives each block during the next, so that a later `fsync` waits less."""
    if array.ndim == 0 or array.dtype.hasobject or not array.flags.c_contiguous:
        np.lib.format.write_array(file, array, allow_pickle=False)
        return
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    for _, block in mapped.iter_blocks(array):
        file.write(block.reshape(-1).view(np.uint8).data)
        if start_writeback and hasattr(os, "posix_fadvise"):
            with suppress(OSError):  # a pipe takes no advice
                os.posix_fadvise(file.fileno(), file.tell() - block.nbytes, block.nbytes, os.POSIX_FADV_DONTNEED)


def map_npy(file: IO[bytes]) -> np.ndarray | None:
    """Memory-map the array at the current position of `file`. Return None if its layout requires a copy."""
    if np.lib.format.read_magic(file) != (1, 0):
        return None
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if is_fortran_order or dtype.kind not in "iuf" or file.tell() % dtype.alignment:
        return None
    return mapped.map_array(file, dtype, shape, file.tell())
