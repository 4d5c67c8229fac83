"""Stops SGD when it no longer improves the ranking of edges and words that it does not train on."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.products import expand_row_indices
from nrl_fast.linalg.rows import compute_row_dots
from nrl_fast.linalg.sampling import sample_indices
from nrl_fast.models.walks.partitions import Partition

_HELD_OUT_FRACTION = 0.02
_HELD_OUT_RANGE = (100, 2000)  # fewer entries would give too noisy a score, and are not held out
_NEGATIVE_COUNT = 4
_MIN_GAIN = 0.01  # in ROC AUC per round


class HeldOutEntries(NamedTuple):
    """Entries (i, j) of a sparse matrix, which the tables predict by `row_table`[i] . `column_table`[j]."""

    rows: np.ndarray
    columns: np.ndarray
    negative_rows: np.ndarray  # (negatives, entries): the rows of random entries
    row_table: np.ndarray
    column_table: np.ndarray

    def compute_auc(self) -> float:
        """Return the probability that an entry scores higher than its column does with a negative row."""
        columns = self.column_table[self.columns]
        positives, negatives = (compute_row_dots(self.row_table[i], columns) for i in (self.rows, self.negative_rows))
        return float(np.sign(positives - negatives).mean() + 1) / 2


class EarlyStopping:
    """Holds out a sample of the edges and words of `partition`. Train on the remainder, `self.partition`."""

    def __init__(self, partition: Partition) -> None:
        (V, T), (W, _), network = partition.node_tables, partition.word_tables, partition.network
        self._tests: list[HeldOutEntries] = []
        edges = self._hold_out(network.adjacency, V.array, T.array, partition.rng, not network.directed)
        self.partition = partition._replace(
            network=network._replace_unchecked(adjacency=edges),
            word_weights=self._hold_out(partition.word_weights, T.array, W.array, partition.rng),
        )
        self._scores = np.full(len(self._tests), -np.inf)

    def should_stop(self) -> bool:
        """Return whether no held-out AUC has risen by `_MIN_GAIN` since the previous call."""
        previous, self._scores = self._scores, np.array([test.compute_auc() for test in self._tests])
        return bool(self._tests) and bool((self._scores - previous < _MIN_GAIN).all())

    def _hold_out(
        self,
        matrix: sp.csr_array,
        row_table: np.ndarray,
        column_table: np.ndarray,
        rng: np.random.Generator,
        is_symmetric: bool = False,
    ) -> sp.csr_array:
        """Add a test on a sample of the entries of `matrix`, and return the matrix without them."""
        count = min(int(_HELD_OUT_FRACTION * matrix.nnz), _HELD_OUT_RANGE[1])
        if count < _HELD_OUT_RANGE[0]:
            return matrix
        entries, rows = sample_indices(matrix.nnz, count, rng), expand_row_indices(matrix)
        negative_rows = rng.choice(rows, (_NEGATIVE_COUNT, count))
        self._tests.append(
            HeldOutEntries(rows[entries], matrix.indices[entries], negative_rows, row_table, column_table)
        )
        mask = sp.csr_array((np.ones(count, bool), (rows[entries], matrix.indices[entries])), matrix.shape)
        return matrix - matrix.multiply(mask + mask.T if is_symmetric else mask)
