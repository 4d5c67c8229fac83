"""Column selection and TF-IDF weighting for sparse non-negative columns: words, categories and counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.rows import choose_rows_per_block, compute_inverse_norms, scale_rows_inplace, sum_row_squares
from nrl_fast.runtime.threads import parallel_map_slices

MAX_COLUMNS = 200_000
_SMALL_VOCABULARY_SIZE = 1000


@dataclass(frozen=True)
class TfidfWeighting:
    """A selection of columns, and their inverse document frequencies."""

    selected_columns: np.ndarray  # sorted indices of the selected input columns
    idf: np.ndarray | None  # None if the input has non-integer values, which are then used as weights

    @classmethod
    def fit(cls, counts: sp.csr_array, stop_words: np.ndarray | None = None) -> Self:
        """Select the columns of `counts` (rows, columns) that 2 or more rows use, except the mask `stop_words`.

        If at most 1,000 columns are in use and that would empty at least half of the non-empty rows, select all columns
        in use.
        """
        frequency = count_document_frequencies(counts)
        is_selected = select_informative_columns(frequency, stop_words)
        if np.count_nonzero(frequency) <= _SMALL_VOCABULARY_SIZE:
            covered_row_count = np.count_nonzero(counts @ is_selected.astype(np.float32))
            if 2 * covered_row_count <= np.count_nonzero(np.diff(counts.indptr)):
                is_selected = frequency > 0
        fitted, values = cls.from_frequencies(frequency, is_selected, counts.shape[0]), counts.data
        are_integers = all(
            parallel_map_slices(
                lambda entries: (values[entries] == np.rint(values[entries])).all(), len(values), 1 << 20
            )
        )
        return fitted if are_integers else cls(fitted.selected_columns, None)

    @classmethod
    def from_frequencies(cls, frequency: np.ndarray, is_selected: np.ndarray, row_count: int) -> Self:
        """Select the `MAX_COLUMNS` most frequent columns of the mask `is_selected`.

        idf = 1 + ln((1 + `row_count`) / (1 + `frequency`)).
        """
        selected = np.flatnonzero(is_selected)
        selected = np.sort(selected[np.argsort(-frequency[selected], kind="stable")[:MAX_COLUMNS]])
        return cls(selected, (1 + np.log((1 + row_count) / (1 + frequency[selected]))).astype(np.float32))

    def transform_inplace(self, counts: sp.csr_array) -> sp.csr_array:
        """Apply TF-IDF to `counts` (rows, selected columns), then L2-normalise the rows, in place.

        tf is 1 + ln(count) for count >= 1, else the count. If `idf` is None, only normalise.
        """

        def transform_block(rows: slice) -> None:
            entries = slice(counts.indptr[rows.start], counts.indptr[rows.stop])
            values = counts.data[entries]
            if self.idf is not None:
                values[:] = np.where(values < 1, values, 1 + np.log(values)) * self.idf[counts.indices[entries]]

        parallel_map_slices(transform_block, counts.shape[0], choose_rows_per_block(counts))
        return scale_rows_inplace(counts, compute_inverse_norms(sum_row_squares(counts)))


def count_document_frequencies(counts: sp.csr_array) -> np.ndarray:
    """Return the number of stored entries in each column of `counts`."""
    frequency = np.zeros(counts.shape[1], np.int64)
    np.add.at(frequency, counts.indices, 1)
    return frequency


def select_informative_columns(frequency: np.ndarray, stop_words: np.ndarray | None) -> np.ndarray:
    """Return a mask of the columns with `frequency` >= 2 that are not in the mask `stop_words`."""
    return frequency >= 2 if stop_words is None else (frequency >= 2) & ~stop_words
