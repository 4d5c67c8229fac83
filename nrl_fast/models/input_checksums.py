"""Checksums of each node's text and features, by which a model detects that a known node's input has changed."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.attributes import distributed
from nrl_fast.attributes.features import FeatureEncoder, select_node_type
from nrl_fast.data import arrow
from nrl_fast.data.class_columns import hash_integers
from nrl_fast.data.network import Features, Network
from nrl_fast.kernels.hashing import hash_strings
from nrl_fast.runtime.partitioned import to_memmap
from nrl_fast.runtime.threads import parallel_map_slices


def compute_input_checksums(network: Network, encoders: list[FeatureEncoder]) -> np.ndarray:
    """Return uint32 of shape (nodes, 2): the checksum of each node's text and of its features, or 0 if it has none.

    Features count by the columns of `encoders`, whatever their order, float type or container.
    """
    if distributed.list_distributed_columns(network):
        return to_memmap(distributed.map_network_blocks(partial(compute_input_checksums, encoders=encoders), network))
    checksums = np.zeros((len(network.ids), 2), np.uint32)
    if network.text is not None:
        checksums[:, 0] = _hash_text(network.text)
    for encoder in encoders:
        if encoder.node_type in network.features_by_node_type:
            features = encoder.align(network.features_by_node_type[encoder.node_type], verbose=False)
            rows, features = select_node_type(features, network, encoder.node_type)
            checksums[rows, 1] += _hash_features(features, encoder)
    return checksums


def _hash_text(text: arrow.Values) -> np.ndarray:
    hashes = np.empty(len(text), np.uint32)

    def hash_slice(row_slice: slice) -> None:
        data, bounds = arrow.to_raw_bytes(arrow.combine_chunks(text[row_slice].cast(arrow.STRING)))
        hash_strings(data.copy(), bounds, hashes[row_slice])  # a read-only buffer would compile a second signature

    parallel_map_slices(hash_slice, len(text), 1 << 14)
    return hashes * (arrow.get_byte_lengths(text) > 0)


def _hash_features(features: Features, encoder: FeatureEncoder) -> np.ndarray:
    """Return the sum over the used columns of hash(column, value), modulo 2^32. Zero and null values add 0."""
    if not isinstance(features, pa.Table):
        return _hash_matrix(
            features if len(encoder.numeric_columns) == encoder.column_count else features[:, encoder.numeric_columns]
        )
    hashes = np.zeros(features.shape[0], np.uint32)
    for index, column in enumerate(encoder.numeric_columns.tolist()):
        hashes += _hash_cells(_get_float_bits(encoder.get_numbers(features, column)), np.array([index]))
    for column in (*encoder.text_columns, *encoder.categorical_columns):
        values, rows = arrow.combine_chunks(features[column]), np.arange(len(hashes))
        if arrow.is_list(values):
            values, rows = values.flatten(), arrow.to_numpy(pc.list_parent_indices(values))
        np.add.at(
            hashes, rows, _hash_cells(_hash_text(values.cast(arrow.STRING)), np.array([encoder.column_count + column]))
        )
    return hashes


def _hash_matrix(matrix: sp.csr_array | np.ndarray) -> np.ndarray:
    def hash_slice(row_slice: slice) -> np.ndarray:
        rows = matrix[row_slice]
        if isinstance(rows, np.ndarray):
            return _hash_cells(_get_float_bits(rows), np.arange(rows.shape[1])).sum(axis=1, dtype=np.uint32)
        totals = np.cumulative_sum(_hash_cells(_get_float_bits(rows.data), rows.indices), include_initial=True)
        return np.diff(totals[rows.indptr]).astype(np.uint32)

    return np.concatenate([np.empty(0, np.uint32), *parallel_map_slices(hash_slice, matrix.shape[0])])


def _get_float_bits(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) > 0, values, 0).astype(np.float32, copy=False).view(np.uint32)


def _hash_cells(bits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a uint32 hash of each value's `bits` and its column, which is 0 only if `bits` is."""
    hashes = (bits ^ bits >> np.uint32(16)) * (hash_integers(columns.astype(np.uint64) + 1).astype(np.uint32) | 1)
    return hashes ^ hashes >> np.uint32(15)
