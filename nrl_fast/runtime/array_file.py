"""An array in a file that several processes write, each its own range of rows."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np


class ArrayFile(NamedTuple):
    """A C-ordered array without a header. No process may read the file until all of its rows are written.

    The rows are written by system calls, because a shared mapping is not coherent between the hosts of a network file
    system. A task that is run again writes the same rows.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def write_rows(self, start: int, rows: np.ndarray) -> None:
        """Write `rows` from the row `start`."""
        with self.path.open("r+b") as stream:
            stream.seek(int(start) * math.prod(self.shape[1:]) * self.dtype.itemsize)
            stream.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
