"""Encodes numeric features as counts, embeddings or measurements, according to their values and not their container."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.counts import TfidfWeighting
from nrl_fast.attributes.matrix import Column
from nrl_fast.runtime.threads import parallel_map_slices

type Matrix = sp.csr_array | np.ndarray

_SAMPLE_ROWS = 20_000  # rows from which scales are estimated
_MIN_WIDE_COLUMNS = 16
_QUANTILE_LEVELS = np.linspace(0, 1, 17)


def sample_evenly(count: int, max_count: int) -> np.ndarray:
    """Return min(`count`, `max_count`) evenly spaced indices in [0, `count`): a deterministic sample."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(np.int64)


def compute_rank_scale(quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of evenly spaced `quantiles`, and the mean rank in [0, 1] of each."""
    distinct, tie_groups = np.unique(quantiles, return_inverse=True)
    return distinct, np.bincount(tie_groups, np.linspace(0, 1, len(quantiles))) / np.bincount(tie_groups)


def select_dense_columns(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    selected = matrix if len(columns) == matrix.shape[1] else matrix[:, columns]
    return selected if isinstance(selected, np.ndarray) else selected.toarray()


def fill_missing_with_zero(matrix: Matrix) -> sp.csr_array:
    """Return a sparse float32 copy of `matrix` with NaN replaced by zero."""
    sparse = sp.csr_array(matrix, dtype=np.float32, copy=True)
    sparse.data[np.isnan(sparse.data)] = 0
    sparse.eliminate_zeros()
    return sparse


def find_count_columns(matrix: Matrix) -> np.ndarray:
    """Return a mask of the count columns, estimated from 2,000 rows.

    A candidate is binary, or contains a zero and is not both mostly non-zero and 10 times the median magnitude. The
    candidates are counts if there are at least 16, and they are all binary or at most a third non-zero.
    """
    column_count, sample = matrix.shape[1], matrix[sample_evenly(matrix.shape[0], 2000)]
    # Only NaN differs from itself.
    is_missing = np.isnan(sample) if isinstance(sample, np.ndarray) else sample != sample
    sample = fill_missing_with_zero(sample)
    # Zero rows count as missing, so that an embedding that few nodes have is not classified as sparse counts.
    nonzero_rows = np.flatnonzero(np.diff(sample.indptr))
    if not len(nonzero_rows):
        return np.full(column_count, sp.issparse(matrix))
    observed_counts = len(nonzero_rows) - is_missing[nonzero_rows].sum(axis=0)
    nonzero_counts = np.bincount(sample.indices, minlength=column_count)
    is_binary = np.bincount(sample.indices[sample.data != 1], minlength=column_count) == 0
    magnitude = np.bincount(sample.indices, abs(sample.data), column_count) / np.maximum(nonzero_counts, 1)
    is_large = (nonzero_counts > observed_counts / 2) & (magnitude > 10 * np.median(magnitude[nonzero_counts > 0]))
    # Even the most frequent word is absent from some text.
    is_count = is_binary | ((nonzero_counts < observed_counts) & ~is_large)
    is_sparse = is_binary[is_count].all() or nonzero_counts[is_count].sum() <= observed_counts[is_count].sum() / 3
    return is_count & (is_sparse and np.count_nonzero(is_count) >= _MIN_WIDE_COLUMNS)


@dataclass(frozen=True)
class CountEncoder:
    """Sparse columns, weighted by TF-IDF. If `signed`, each is split into its positive and its negative component."""

    columns: np.ndarray
    signed: bool
    scale_factors: (
        np.ndarray
    )  # per selected column: median / mean if its mean value exceeds 20 times the median, else 1
    weighting: TfidfWeighting

    @classmethod
    def fit(cls, matrix: Matrix, columns: np.ndarray) -> Self:
        counts = cls._select_columns(matrix, columns)
        signed = bool((counts.data < 0).any())
        counts = cls._split_signs(counts) if signed else counts
        weighting = TfidfWeighting.fit(counts)
        scale_factors = np.ones(len(weighting.selected_columns), np.float32)
        if weighting.idf is None and len(scale_factors):
            totals = np.bincount(counts.indices, counts.data)[weighting.selected_columns]
            magnitude = totals / np.bincount(counts.indices)[weighting.selected_columns]
            is_outlier = magnitude > 20 * np.median(magnitude)
            scale_factors[is_outlier] = np.median(magnitude) / magnitude[is_outlier]
        return cls(columns, signed, scale_factors, weighting)

    def describe(self, features: list[str]) -> list[Column]:
        signs, indices = np.divmod(self.weighting.selected_columns, len(self.columns))
        origins = [features[column] for column in self.columns[indices]]
        return [Column("-" * sign + origin, "counts", origin) for sign, origin in zip(signs, origins, strict=True)]

    def encode(self, matrix: Matrix) -> sp.csr_array:
        counts = self._select_columns(matrix, self.columns)
        counts = self._split_signs(counts) if self.signed else counts.maximum(0)
        counts = counts[:, self.weighting.selected_columns]
        counts.data *= self.scale_factors[counts.indices]
        return self.weighting.transform_inplace(counts)

    @staticmethod
    def _select_columns(matrix: Matrix, columns: np.ndarray) -> sp.csr_array:
        return fill_missing_with_zero(matrix if len(columns) == matrix.shape[1] else matrix[:, columns])

    @staticmethod
    def _split_signs(counts: sp.csr_array) -> sp.csr_array:
        return sp.hstack([counts.maximum(0), (-counts).maximum(0)], format="csr")


@dataclass(frozen=True)
class EmbeddingEncoder:
    """Columns on a common scale, such as a sentence embedding. They are centred and keep their relative scales."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, columns: np.ndarray) -> Self | None:
        """Fit on `sample` (rows, len(columns)), or return None if the columns are not an embedding.

        An embedding has at least 16 columns (64 unless most have negative values), and the 90th percentile of their
        standard deviations is at most 10 times the 10th.
        """
        if len(columns) < _MIN_WIDE_COLUMNS:
            return None
        centre, std = np.nanmean(sample, axis=0), np.nanstd(sample, axis=0)
        low_std, high_std = np.quantile(std, [0.1, 0.9])
        signed = np.mean(np.nanmin(sample, axis=0) < 0) > 0.5
        if not 0 < high_std <= 10 * low_std or not (signed or len(columns) >= 4 * _MIN_WIDE_COLUMNS):
            return None
        scale = 3 * high_std / np.maximum(std, 3 * high_std)  # below 1 only for an outlier column, such as a price
        return cls(columns, centre, scale / np.linalg.norm(scale * std))

    def describe(self, features: list[str]) -> list[Column]:
        return [Column(features[column], "embedding", features[column]) for column in self.columns]

    def encode(self, matrix: Matrix) -> np.ndarray:
        """Return rows with a mean squared norm of 1, and NaN for a missing value or a zero row."""
        result = np.empty((matrix.shape[0], len(self.columns)), np.float32)

        def encode_block(rows: slice) -> None:
            values = select_dense_columns(matrix[rows], self.columns)
            result[rows] = np.clip((values - self.centre) * self.scale, -1e15, 1e15)
            result[rows][~values.any(axis=1)] = np.nan

        parallel_map_slices(encode_block, len(result))
        return result


@dataclass(frozen=True)
class QuantileEncoder:
    """Columns with separate units. Each value becomes its quantile rank, which is robust to outliers and units.

    A rank r in [0, 1] is encoded as the point (-cos πr, sin πr) of a semicircle, because L2 normalisation of the row
    would reduce a single number to its sign. With 16 or more columns, only -cos πr is used.
    """

    columns: np.ndarray
    quantiles: np.ndarray  # shape (columns, len(_QUANTILE_LEVELS))
    centre: np.ndarray

    @classmethod
    def fit(cls, sample: np.ndarray, columns: np.ndarray) -> Self:
        quantiles = np.nanquantile(sample, _QUANTILE_LEVELS, axis=0).T
        return cls(columns, quantiles, np.nanmean(cls._map_to_semicircle(sample, quantiles), axis=0))

    def describe(self, features: list[str]) -> list[Column]:
        origins = [features[column] for column in self.columns]
        columns = [Column(origin + suffix, "numbers", origin) for suffix in ("", " (middling)") for origin in origins]
        return columns[: len(self.centre)]

    def encode(self, matrix: Matrix) -> np.ndarray:
        """Return rows with a mean squared norm of about 1, and NaN for a missing value."""
        result = np.empty((matrix.shape[0], len(self.centre)), np.float32)

        def encode_block(rows: slice) -> None:
            points = self._map_to_semicircle(select_dense_columns(matrix[rows], self.columns), self.quantiles)
            result[rows] = (points - self.centre) / np.sqrt(0.6 * len(self.columns))

        parallel_map_slices(encode_block, len(result), 8192)
        return result

    @staticmethod
    def _map_to_semicircle(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        angles = np.empty(values.shape, np.float32)
        for column, knots in enumerate(quantiles):
            angles[:, column] = np.pi * np.interp(values[:, column], *compute_rank_scale(knots))
        return -np.cos(angles) if len(quantiles) >= _MIN_WIDE_COLUMNS else np.hstack([-np.cos(angles), np.sin(angles)])


def fit_dense(matrix: Matrix, columns: np.ndarray) -> EmbeddingEncoder | QuantileEncoder | None:
    """Fit an encoder on the non-count `columns`, ignoring empty and constant ones. Return None if none remains."""
    values = select_dense_columns(matrix, columns)
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    if len(columns) >= _MIN_WIDE_COLUMNS:
        rows = np.intersect1d(rows, np.flatnonzero(values.any(axis=1)), assume_unique=True)
    if not len(rows):
        return None
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    sample = values[rows[sample_evenly(len(rows), _SAMPLE_ROWS)]].astype(np.float64)
    # A rare binary feature or a mostly missing column may be constant in the sample: append its extremes.
    is_constant_in_sample = ~(np.fmin.reduce(sample) < np.fmax.reduce(sample))
    if is_constant_in_sample.any():
        sample = np.vstack([sample, np.where(is_constant_in_sample, [low, high], np.nan)])
    varies = low < high
    if not varies.any():
        return None
    return EmbeddingEncoder.fit(sample[:, varies], columns[varies]) or QuantileEncoder.fit(
        sample[:, varies], columns[varies]
    )
