"""Encodes a feature matrix or table as sparse and dense columns on comparable scales."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.attributes.counts import MAX_COLUMNS
from nrl_fast.attributes.matrix import Column
from nrl_fast.attributes.numeric import (
    CountEncoder,
    EmbeddingEncoder,
    Matrix,
    QuantileEncoder,
    find_count_columns,
    fit_dense,
)
from nrl_fast.attributes.text import is_free_text
from nrl_fast.data import arrow
from nrl_fast.data.names import is_row_key_name
from nrl_fast.data.network import Features, Network
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.linalg.rows import compute_inverse_norms, scale_rows_inplace
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log

# A feature group's squared norm is its column count, up to this limit. Training rescales each group, but version 1
# model files hold a regression that was fitted on these relative scales.
_MAX_GROUP_WEIGHT = 8
_TWO_WORDS = r"\pL\pP? +\pP?\pL+([^\pL\pN]|$)"

type NeighbourGetter = Callable[[np.ndarray], sp.csr_array]  # returns those rows of the symmetric adjacency matrix


@dataclass(frozen=True)
class FeatureEncoder:
    """The inferred type (numeric, free text or categorical) and the fitted scaling of each input column."""

    column_count: int  # the number of input columns
    header: list[str] | None  # None if the columns have no names
    numeric_columns: np.ndarray  # indices of the numeric columns
    text_columns: list[int]  # indices of the free-text columns
    categorical_columns: list[int]
    categories: list[list[str]]  # for each categorical column
    counts: CountEncoder | None
    dense: EmbeddingEncoder | QuantileEncoder | None
    node_type: str = ""  # the node type of the features, or "" if they apply to all nodes

    @classmethod
    def fit(cls, features: Features, node_type: str = "", row_count: int | None = None) -> Self:
        """Infer column types and fit scales. If `features` is a sample, `row_count` is the population size."""
        numeric, prose, categories = np.arange(features.shape[1]), [], {}
        if isinstance(features, pa.Table):
            non_numeric = [
                index for index, column in enumerate(features.columns) if not pa.types.is_floating(column.type)
            ]
            prose = [index for index in non_numeric if _is_text(features[index])]
            categories = {index: _find_categories(features[index]) for index in non_numeric if index not in prose}
            categories = {index: values for index, values in categories.items() if values}
            numeric_candidates = np.setdiff1d(numeric, non_numeric).tolist()
            numeric = np.array(
                [index for index in numeric_candidates if not _is_row_id(features, index, row_count)], np.int64
            )
            unused = sorted(set(range(features.shape[1])) - {*numeric.tolist(), *prose, *categories})
            if unused:
                names = ", ".join(features.field(index).name for index in unused)
                log.info(f"Ignored features that are constant or different for every node: {names}.")
        matrix = _extract_numbers(features, numeric)
        is_count = find_count_columns(matrix)
        counts = CountEncoder.fit(matrix, np.flatnonzero(is_count)) if is_count.any() else None
        dense = None if is_count.all() else fit_dense(matrix, np.flatnonzero(~is_count))
        layout = features.shape[1], _get_header(features), numeric, prose
        return cls(*layout, list(categories), list(categories.values()), counts, dense, node_type)

    def list_columns(self, shares_groups: bool = False) -> tuple[list[Column], list[Column]]:
        """Return the sparse and the dense output columns. Unless `shares_groups`, group names start with `TYPE.`."""
        prefix = f"{self.node_type}." if self.node_type else ""
        header = [f"{prefix}{name}" for name in self.header or range(self.column_count)]
        numeric = [header[index] for index in self.numeric_columns]
        sparse = self.counts.describe(numeric) if self.counts else []
        for index, values in zip(self.categorical_columns, self.categories, strict=True):
            sparse += [Column(f"{header[index]}={value}", "categories", header[index]) for value in values]
        column_lists = sparse, self.dense.describe(numeric) if self.dense else []
        prefix = "" if shares_groups else prefix
        sparse, dense = (
            [column._replace(group=prefix + column.group) for column in columns] for columns in column_lists
        )
        return sparse, dense

    def align(self, features: Features, verbose: bool = True) -> Features:
        """Return `features` in the fitted columns: by case-insensitive name if both have names, else by index."""
        header = _get_header(features)
        if self.header and header:
            fitted_names = {name.casefold() for name in self.header}
            unknown = [name for name in header if name.casefold() not in fitted_names]
            if len(unknown) == len(header):
                raise InputError(
                    f"The features have the columns {', '.join(header[:8])}, "
                    f"but the model was trained on {', '.join(self.header[:8])}."
                )
            if unknown and verbose:
                log.info(f"Ignored features that the model was not trained on: {', '.join(unknown)}.")
            column_by_name = dict(zip(map(str.casefold, header), features.columns, strict=True))  # type: ignore[union-attr]
            null_column = pa.nulls(features.shape[0], pa.float32())
            return pa.table([column_by_name.get(name.casefold(), null_column) for name in self.header], self.header)
        if features.shape[1] != self.column_count:
            raise InputError(
                f"The features have {features.shape[1]:,} columns, but the model was trained on {self.column_count:,}."
            )
        if not isinstance(features, pa.Table) and (self.categorical_columns or self.text_columns):
            raise InputError(
                "The model was trained on a table with text or categorical columns: pass a table, not a matrix."
            )
        return features

    def get_text_columns(self, features: Features) -> list[arrow.Values]:
        """Return the free-text columns of `features` as strings."""
        return [features[index].cast(arrow.STRING) for index in self.text_columns]

    @staticmethod
    def get_numbers(table: pa.Table, index: int) -> np.ndarray:
        """Return column `index` as float64, with NaN for null."""
        try:
            return arrow.to_numpy(table[index].cast(pa.float64()))
        except pa.ArrowInvalid as error:
            name = table.field(index).name
            raise InputError(f"The feature {name!r} held numbers when the model was trained. {error}.") from None

    def encode(self, features: Features, network: Network) -> tuple[slice, sp.csr_array, np.ndarray]:
        """Return the row range of this node type, and the sparse and dense columns of those rows.

        A missing dense or categorical value is imputed with the edge-weighted mean over the node's neighbours, unless
        all the node's values are missing.
        """
        row_range, features = select_node_type(features, network, self.node_type)

        def get_neighbours(rows: np.ndarray) -> sp.csr_array:
            edges, rows = network.adjacency, rows + row_range.start
            return (edges[rows] + edges[:, rows].T if network.directed else edges[rows])[:, row_range]

        node_count = features.shape[0]
        matrix = _extract_numbers(features, self.numeric_columns)
        counts = self.counts.encode(matrix) if self.counts else sp.csr_array((node_count, 0), dtype=np.float32)
        dense = self.dense.encode(matrix) if self.dense else np.zeros((node_count, 0), np.float32)
        category_entries = [flatten_categories(features[index]) for index in self.categorical_columns]
        missing_masks = [np.bincount(rows, minlength=node_count) == 0 for _, rows in category_entries]
        is_missing = np.isnan(dense)
        has_features = np.logical_or.reduce(
            [np.diff(counts.indptr) > 0, ~is_missing.all(axis=1), *(~mask for mask in missing_masks)]
        )

        if is_missing.any():
            dense[is_missing] = 0
            rows = np.flatnonzero(has_features & is_missing.any(axis=1))
            neighbours = get_neighbours(rows)
            dense[rows] += (
                is_missing[rows]
                * (neighbours @ dense)
                / np.maximum(neighbours @ (~is_missing).astype(np.float32), 1e-30)
            )
        if self.dense:
            dense *= np.sqrt(min(len(self.dense.columns), _MAX_GROUP_WEIGHT))
        matrices = [counts * np.float32(np.sqrt(_MAX_GROUP_WEIGHT))]
        for (categories, rows), values, lacks_category in zip(
            category_entries, self.categories, missing_masks, strict=True
        ):
            codes = arrow.to_numpy(pc.index_in(categories, arrow.from_strings(values)))
            indicators = (encode_one_hot(rows, node_count).T @ encode_one_hot(codes, len(values))).tocsr().sign()
            scale_rows_inplace(indicators, compute_inverse_norms(np.diff(indicators.indptr)))
            imputed = _impute_categories(indicators, np.flatnonzero(has_features & lacks_category), get_neighbours)
            matrices.append(imputed * np.float32(np.sqrt(min(1, _MAX_GROUP_WEIGHT / len(category_entries)))))
        return row_range, sp.hstack(matrices, format="csr") if category_entries else matrices[0], dense


def _get_header(features: Features) -> list[str] | None:
    """Return the column names, or None for a matrix or a table with the default names "0", "1", ...."""
    if not isinstance(features, pa.Table) or features.column_names == list(map(str, range(features.shape[1]))):
        return None
    return features.column_names


def _extract_numbers(features: Features, indices: np.ndarray) -> Matrix:
    """Return the columns at `indices` as a matrix, with NaN for null."""
    if not isinstance(features, pa.Table):
        return features if len(indices) == features.shape[1] else features[:, indices]
    # float32 would merge close timestamps, but 64 or more columns take too much memory in float64.
    matrix = np.empty((len(indices), features.shape[0]), np.float64 if len(indices) < 64 else np.float32)
    for row, index in zip(matrix, indices.tolist(), strict=True):
        row[:] = FeatureEncoder.get_numbers(features, index)
    return matrix.T


def flatten_categories(column: arrow.Values) -> tuple[arrow.Values, np.ndarray]:
    """Return the non-empty categories (trimmed, NFKD, lower case) and the row of each. A cell may be a list."""
    column, rows = arrow.combine_chunks(column), np.arange(len(column))
    if pa.types.is_large_list(column.type):
        column, rows = column.flatten(), arrow.to_numpy(pc.list_parent_indices(column))
    categories = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(column.cast(arrow.STRING)), "NFKD"))
    non_empty = np.flatnonzero(arrow.get_byte_lengths(categories) > 0)
    return arrow.take(categories, non_empty), rows[non_empty]


def _is_text(column: arrow.Values) -> bool:
    """Return whether `column` is free text or short titles, of which too few repeat to be useful as categories.

    Titles have more than max(50, half the cell count) distinct values, and a third of those have several words.
    """
    if column.type != arrow.STRING:
        return False
    cells = column.drop_null()[:100_000]
    distinct = cells.unique()
    are_titles = len(distinct) > max(50, len(cells) / 2) and arrow.match_regex(distinct, _TWO_WORDS).mean() > 1 / 3
    return bool(are_titles) or is_free_text(column)


def _find_categories(column: arrow.Values) -> list[str]:
    """Return, sorted, the `MAX_COLUMNS` most frequent categories that occur at least twice; none if constant."""
    values, counts = pc.value_counts(flatten_categories(column)[0]).flatten()
    counts = arrow.to_numpy(counts)
    if len(counts) == 1 and counts[0] == len(column):
        return []
    frequent = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts >= 2), MAX_COLUMNS)]
    return sorted(arrow.take(values, frequent).to_pylist())


def _is_row_id(table: pa.Table, index: int, row_count: int | None) -> bool:
    """Return whether column `index` is a row id: distinct integers that are consecutive or named as an id.

    In a sample of `row_count` rows, consecutive integers span 99% to 100% of that count.
    """
    if not (arrow.to_numpy(table[index][:100].drop_null()) % 1 == 0).all():
        return False
    values = arrow.to_numpy(table[index].drop_null())
    if len(values) < 20 or len(np.unique(values[:1000])) < len(values[:1000]):
        return False
    value_range = np.ptp(values) + 1
    is_consecutive = value_range == len(values) or (
        row_count is not None and 0.99 * row_count <= value_range <= row_count
    )
    return bool(is_row_key_name(table.field(index).name) or is_consecutive) and len(np.unique(values)) == len(values)


def select_node_type(features: Features, network: Network, node_type: str) -> tuple[slice, Features]:
    """Return the range of rows that contains all nodes of `node_type`, and those rows of `features`."""
    rows = np.flatnonzero(network.of_kind(node_type)) if node_type and network.kind_names else np.empty(0)
    if len(rows) in (0, features.shape[0]):
        return slice(0, features.shape[0]), features
    row_range = slice(int(rows[0]), int(rows[-1]) + 1)
    return row_range, features[row_range]


def _impute_categories(indicators: sp.csr_array, rows: np.ndarray, get_neighbours: NeighbourGetter) -> sp.csr_array:
    """Return `indicators` (nodes, categories) with the empty `rows` set to their neighbours' category fractions."""
    if not len(rows):
        return indicators
    fractions = get_neighbours(rows) @ indicators
    fractions.data /= np.repeat(fractions.sum(axis=1), np.diff(fractions.indptr))
    return indicators + encode_one_hot(rows, indicators.shape[0]).T @ fractions
