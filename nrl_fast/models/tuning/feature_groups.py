"""Splits the attributes into feature groups, one per modality, and scales the rows of each."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes, Column, find_present_rows
from nrl_fast.attributes.numeric import sample_evenly
from nrl_fast.attributes.products import project
from nrl_fast.attributes.shared_columns import MAX_SEPARATE_TYPES
from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.graphs import take_rows
from nrl_fast.linalg.products import multiply_and_gather
from nrl_fast.linalg.rows import compute_inverse_norms
from nrl_fast.linalg.rowwise import centre_and_normalize, compute_squared_norms, map_rows, sum_rows
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import (
    RowPartitionedMatrix,
    gather,
    generate_rows,
    get_first_row,
    is_distributed,
    map_row_blocks,
    map_vectors,
    persist,
    sum_row_blocks,
    to_memmap,
)
from nrl_fast.runtime.threads import parallel_map_slices

_MAX_LOW_DIMENSIONAL_COLUMNS = 32  # three times this many fit in the default 100 dimensions
MAX_BOILERPLATE_NORM = 0.5  # a row that is scaled to this norm or less is neither tested nor trained on
_MIN_DUPLICATE_COSINE = 0.95  # below 1, because a quantised encoder gives one text slightly different vectors
_DUPLICATE_SAMPLE_SIZE, _MIN_SAMPLED_DUPLICATES = 512, 5  # detects a row that 1% of the nodes share
_CORRELATION_SAMPLE_SIZE = 5000  # nodes, enough to detect a correlation of 0.05
_MIN_Z_SCORE = 8  # chi-squared has a long tail, and thousands of columns may be tested


@dataclass(frozen=True)
class FeatureGroup:
    """The attribute columns of one modality.

    A low-dimensional group is standardised where it is used. Any other has unit rows, scaled down for boilerplate.
    """

    name: str
    columns: np.ndarray  # indices in the full attribute matrix
    origins: np.ndarray  # for each column, the index of the word or feature that it encodes, or -1
    values: RowPartitionedMatrix[Attributes]  # (nodes, len(columns))
    has_values: np.ndarray  # mask of the nodes that have a value in this group
    row_norms: np.ndarray | None = None  # L2 norm of each row, if the group has boilerplate

    @property
    def is_low_dimensional(self) -> bool:
        return self.values.shape[1] <= _MAX_LOW_DIMENSIONAL_COLUMNS and self.name not in ("words", "edges")

    @property
    def is_bag_of_words(self) -> bool:
        """Whether the group is high-dimensional and sparse, so that each column is a separate observation of a node."""
        return not self.is_low_dimensional and not get_first_row(self.values).dense.size

    def select_rows(self, rows: np.ndarray | None) -> FeatureGroup:
        """Return the group of the nodes `rows`, or of all nodes if it is None, in this process."""
        if rows is None:
            return replace(self, values=gather(self.values))
        row_norms = None if self.row_norms is None else self.row_norms[rows]
        return replace(self, values=self.values[rows], has_values=self.has_values[rows], row_norms=row_norms)

    def project_rows(self, basis: np.ndarray) -> RowPartitionedMatrix:
        """Return `values` @ `basis` in bfloat16, centred, with rows scaled to `row_norms` (1 by default)."""
        return centre_and_normalize(project(self.values, basis, BFLOAT16), self.row_norms)


def split_feature_groups(
    attributes: RowPartitionedMatrix[Attributes], columns: list[Column], edges: sp.csr_array
) -> list[FeatureGroup]:
    """Return a group for each modality, and a separate one for its dense columns that correlate with nothing.

    To avoid a copy, a group may share memory with `attributes`, which is then scaled in place.
    """
    names = np.array([column.group for column in columns])
    origin_codes: dict[str | None, int] = {None: -1}
    origins = np.array([origin_codes.setdefault(column.origin, len(origin_codes) - 1) for column in columns])
    group_columns = {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}
    for name in [name for name in group_columns if name.endswith(("numbers", "embedding"))]:
        indices = group_columns[name]
        is_correlated = _find_correlated_columns(
            _get_dense_columns(select_columns(attributes, indices)), origins[indices], edges
        )
        if is_correlated.any() and not is_correlated.all():
            group_columns[name], group_columns[f"unrelated {name}"] = indices[is_correlated], indices[~is_correlated]
    group_values = {name: select_columns(attributes, indices) for name, indices in group_columns.items()}
    groups = [
        FeatureGroup(name, group_columns[name], origins[group_columns[name]], values, find_present_rows(values))
        for name, values in group_values.items()
    ]
    return [
        group if group.is_low_dimensional else _normalize_group(group) for group in groups if group.has_values.any()
    ]


def select_columns(
    attributes: RowPartitionedMatrix[Attributes], columns: np.ndarray
) -> RowPartitionedMatrix[Attributes]:
    return map_row_blocks(lambda rows: rows.select_columns(columns), attributes)


def _get_dense_columns(attributes: RowPartitionedMatrix[Attributes]) -> RowPartitionedMatrix:
    return map_row_blocks(lambda rows: rows.dense, attributes)


def fill_missing_rows(rows: np.ndarray, fallback: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Return row i of `rows` where `is_present[i]`, and row i of `fallback` elsewhere."""
    return np.where(is_present[:, None], rows, fallback)


def estimate_extra_group_count(network: Network, encoder: str | None) -> int:
    """Estimate the number of feature groups beyond the first, for the memory estimate that precedes encoding."""
    type_count = min(len(network.features_by_node_type), MAX_SEPARATE_TYPES)
    return max(0, (network.text is not None) + type_count + (encoder is not None) - 1)


def create_structure_group(node_count: int) -> FeatureGroup:
    """Return a group without columns that represents one-hot node ids. Smoothing it gives a spectral embedding."""
    no_columns, values = np.empty(0, np.intp), generate_rows(_create_empty_rows, node_count)
    return FeatureGroup("edges", no_columns, no_columns, values, np.broadcast_to(True, node_count))


def _create_empty_rows(rows: slice) -> Attributes:
    return Attributes.from_matrix(np.zeros((rows.stop - rows.start, 0), np.float32))


def standardize_columns[Matrix: RowPartitionedMatrix](matrix: Matrix) -> Matrix:
    """Return centred columns of equal variance, scaled to a mean squared row norm of 1. Constant columns become 0."""
    row_count = max(len(matrix), 1)
    means = (sum_rows(lambda rows: rows.sum(axis=0, dtype=np.float64), matrix) / row_count).astype(np.float32)
    variances = sum_rows(lambda rows: np.square(rows - means).sum(axis=0), matrix) / row_count
    is_varying = variances > 1e-8 * (variances + np.square(means, dtype=np.float64))  # less is rounding error
    factors = (is_varying * compute_inverse_norms(variances * is_varying.sum())).astype(np.float32)
    return map_rows(lambda rows: (rows - means) * factors, matrix)


def _find_correlated_columns(dense: RowPartitionedMatrix, origins: np.ndarray, edges: sp.csr_array) -> np.ndarray:
    """Return a mask of the columns whose feature correlates significantly with other features or neighbour means.

    For a noise column, the sample size times the sum of its squared correlations is chi-squared: the mean is the number
    of other columns, and the variance is twice the sum of the squared correlations among those columns.
    """
    rows = mapped.find_nonzero(compute_squared_norms(dense), partial(sample_evenly, max_count=_CORRELATION_SAMPLE_SIZE))
    scale = (dense.shape[1] / max(len(rows), 1)) ** 0.5  # gives each column unit norm
    neighbour_means = multiply_and_gather(build_transition_matrix(take_rows(edges, rows)), dense)
    values, neighbour_means = scale * standardize_columns(dense[rows]), scale * standardize_columns(neighbour_means)
    is_correlated, same_origin_excess = ~values.any(axis=0), np.zeros(len(origins))  # a constant column is harmless
    _, codes, counts = np.unique(origins, return_inverse=True, return_counts=True)
    for columns in np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1]):
        squared_correlations = _sum_squared_products(values[:, columns], values[:, columns])
        same_origin_excess[columns] = len(rows) * squared_correlations - len(columns)
    for predictors, excluded in ((values, same_origin_excess), (neighbour_means, 0)):
        excess = len(rows) * _sum_squared_products(values, predictors) - len(origins) - excluded
        is_correlated |= excess > _MIN_Z_SCORE * np.sqrt(2 * _sum_squared_products(predictors, predictors).sum())
    return np.isin(origins, origins[is_correlated])


def _sum_squared_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the row sums of (left.T @ right) ** 2, without that product if there are more columns than rows."""
    if right.shape[1] <= len(right):
        return ((left.T @ right) ** 2).sum(axis=1)
    return (left * (right @ right.T @ left)).sum(axis=0)


def _normalize_group(group: FeatureGroup) -> FeatureGroup:
    """Return `group` with unit rows, except that a frequent row is scaled by its relative inverse document frequency.

    That suppresses boilerplate such as "No abstract available" without a list of phrases.
    """
    values = _scale_to_norms(group.values, group.has_values)
    sample = values[mapped.find_nonzero(group.has_values, partial(sample_evenly, max_count=_DUPLICATE_SAMPLE_SIZE))]
    sample_matches = _match_duplicates(sample, sample)
    frequent_matches = sample_matches[sample_matches.sum(axis=1) >= _MIN_SAMPLED_DUPLICATES]
    if not len(frequent_matches):
        return replace(group, values=values)
    frequent_rows = sample[np.unique(frequent_matches.argmax(axis=1))]
    matches = persist(map_row_blocks(partial(_match_duplicates, references=frequent_rows), values))
    totals = sum_row_blocks(lambda rows: rows.sum(axis=0, dtype=np.float64), matches).astype(np.float32)
    duplicate_counts = to_memmap(map_rows(lambda rows: (rows * totals).max(axis=1, initial=1), matches))
    numerator = int(np.count_nonzero(group.has_values)) + 1
    max_norm = np.log(numerator / duplicate_counts.min(where=group.has_values, initial=np.inf))
    norms = map_vectors(lambda counts: np.log(numerator / counts) / max_norm, duplicate_counts)
    if get_first_row(values).dense.size:  # centre again, because the duplicates biased the mean
        centred = centre_and_normalize(_get_dense_columns(values), norms)
        values = map_row_blocks(lambda rows, dense: Attributes(rows.sparse, dense), values, centred)
    return replace(group, values=_scale_to_norms(values, norms), row_norms=norms)


def _scale_to_norms(values: RowPartitionedMatrix[Attributes], norms: np.ndarray) -> RowPartitionedMatrix[Attributes]:
    """Return `values` with row i scaled to the L2 norm `norms[i]`. It may overwrite `values`."""
    must_copy = is_distributed(values)  # a task must not modify its input

    def scale_block(rows: Attributes, block_norms: np.ndarray) -> Attributes:
        return (rows.copy() if must_copy else rows).rescale_rows_inplace(block_norms)

    return persist(map_row_blocks(scale_block, values, norms))


def _match_duplicates(rows: Attributes, references: Attributes) -> np.ndarray:
    """Return the mask, of shape (rows, references), of the pairs of unit rows that are near-duplicates."""

    def compare_block(block: slice) -> np.ndarray:
        cosines = (rows.sparse[block] @ references.sparse.T).toarray() + rows.dense[block] @ references.dense.T
        return cosines > _MIN_DUPLICATE_COSINE

    return np.vstack(
        [np.empty((0, references.shape[0]), bool), *parallel_map_slices(compare_block, rows.shape[0], 16_384)]
    )
