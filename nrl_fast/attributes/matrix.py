"""The attribute matrix of the nodes: sparse columns followed by dense columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots, scale_rows_inplace, sum_row_squares
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_vectors, stack_row_blocks
from nrl_fast.runtime.threads import parallel_map_slices


class Column(NamedTuple):
    """The metadata of one column of `Attributes`."""

    name: str
    group: str  # the feature group: words, counts, categories, numbers, embedding or encoder, with any prefix `TYPE.`
    origin: str | None  # the source word or feature; None for a phrase, which is derived from two words


@dataclass(frozen=True)
class Attributes:
    """The matrix [sparse, dense]. A node without attributes has a zero row. Either submatrix may have no columns."""

    sparse: sp.csr_array  # words, counts and categories: float32, positive, int32 indices
    dense: np.ndarray  # numbers and embeddings: float32, centred, C order

    @classmethod
    def from_matrix(cls, matrix: sp.csr_array | np.ndarray) -> Self:
        row_count = matrix.shape[0]
        if isinstance(matrix, np.ndarray):
            return cls(sp.csr_array((row_count, 0), dtype=np.float32), matrix)
        return cls(matrix, np.zeros((row_count, 0), np.float32))

    @property
    def shape(self) -> tuple[int, int]:
        return self.sparse.shape[0], self.sparse.shape[1] + self.dense.shape[1]

    @property
    def present(self) -> np.ndarray:
        """A mask of the non-zero rows."""
        return (np.diff(self.sparse.indptr) > 0) | self.dense.any(axis=1)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> Attributes:
        return Attributes(self.sparse[rows], self.dense[rows])

    def __sizeof__(self) -> int:
        """Return the size of the arrays in bytes, which Dask uses to decide what to spill."""
        return self.sparse.data.nbytes + self.sparse.indices.nbytes + self.sparse.indptr.nbytes + self.dense.nbytes

    @classmethod
    def stack_row_blocks(cls, blocks: Sequence[Self]) -> Self:
        return cls(
            stack_row_blocks([block.sparse for block in blocks]), stack_row_blocks([block.dense for block in blocks])
        )

    def select_columns(self, columns: np.ndarray) -> Attributes:
        """Return the columns at the sorted indices `columns`. A submatrix that is selected entirely is not copied."""
        sparse_count = self.sparse.shape[1]
        sparse_columns, dense_columns = columns[columns < sparse_count], columns[columns >= sparse_count] - sparse_count
        dense = self.dense if len(dense_columns) == self.dense.shape[1] else self.dense.take(dense_columns, axis=1)
        return Attributes(self.sparse if len(sparse_columns) == sparse_count else self.sparse[:, sparse_columns], dense)

    def copy(self) -> Attributes:
        return Attributes(self.sparse.copy(), self.dense.copy())

    def to_array(self) -> np.ndarray:
        return np.hstack([self.sparse.toarray(), self.dense])

    def rescale_rows_inplace(self, norms: np.ndarray | float) -> Self:
        """Scale the rows to the L2 norms `norms` (a scalar, or one per row), in place. Zero rows are unchanged."""
        factors = norms * compute_inverse_norms(sum_row_squares(self.sparse) + compute_row_dots(self.dense, self.dense))
        factors, dense = factors.astype(np.float32), self.dense
        scale_rows_inplace(self.sparse, factors)
        parallel_map_slices(
            lambda rows: np.multiply(dense[rows], factors[rows, None], out=dense[rows]), len(dense), 8192
        )
        return self


def find_present_rows(attributes: RowPartitionedMatrix[Attributes]) -> np.ndarray:
    """Return `Attributes.present`, which is stored if `attributes` are distributed."""
    return map_vectors(lambda block: block.present, attributes)
