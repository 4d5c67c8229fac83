"""Replaces the stored attributes of known nodes with those of new input."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.matrix import Attributes
from nrl_fast.data import arrow
from nrl_fast.data.network import Network, find_present_cells
from nrl_fast.linalg.products import expand_row_indices, with_values

_TOLERANCE = 1e-4  # encoded values are of order 1, and rounding depends on the batch that they were encoded in


def merge_attributes(
    stored: Attributes, encoder: AttributeEncoder, network: Network, incoming: Attributes, rows: np.ndarray
) -> tuple[Attributes, np.ndarray]:
    """Return the attributes of the model's nodes and the new ones, and a mask of the input's new or changed nodes.

    `incoming` is `network` as `encoder` encodes it. `rows` has each of its nodes' row in the result; new nodes follow
    the stored ones, in order. A known node keeps its text, and each feature, that the input has no value for.
    """
    stored_count = stored.shape[0]
    is_changed, known = rows >= stored_count, np.flatnonzero(rows < stored_count)
    if stored.shape[1] and len(known):
        is_present, input_of_column = _find_present_inputs(encoder, network)
        before = stored[rows[known]]
        after = _select_values(is_present[known], input_of_column, incoming[known], before)
        differences = abs(after.sparse - before.sparse).sum(axis=1), abs(after.dense - before.dense).sum(axis=1)
        is_changed[known] = sum(differences) > _TOLERANCE
        order = np.arange(stored_count)
        order[rows[known[is_changed[known]]]] = stored_count + np.flatnonzero(is_changed[known])
        stored = Attributes.stack_row_blocks([stored, after])[order] if is_changed[known].any() else stored
    return Attributes.stack_row_blocks([stored, incoming[np.flatnonzero(rows >= stored_count)]]), is_changed


def _find_present_inputs(encoder: AttributeEncoder, network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of nodes x inputs, and the input of each encoded column.

    Input 0 is the text, input 1 stands for the features that `network` lacks, and the others are its features.
    """
    masks, input_of_origin = [np.zeros((len(network.ids), 2), bool)], {}
    if network.text is not None:
        masks[0][:, 0] = arrow.get_byte_lengths(network.text) > 0
    for fitted in encoder.features:
        if (features := network.features_by_node_type.get(fitted.node_type)) is None:
            continue
        offset, is_present = sum(mask.shape[1] for mask in masks), find_present_cells(fitted.align(features))
        prefix, last_index = f"{fitted.node_type}." if fitted.node_type else "", is_present.shape[1] - 1
        for index, name in enumerate(fitted.header or range(fitted.column_count)):
            input_of_origin[f"{prefix}{name}"] = offset + min(index, last_index)
        masks[0][:, 0] |= is_present[:, fitted.text_columns].any(axis=1)
        masks.append(is_present)
    inputs = [
        0 if column.group in ("words", "encoder") else input_of_origin.get(column.origin or "", 1)
        for column in encoder.columns
    ]
    return np.hstack(masks), np.array(inputs)


def _select_values(
    is_present: np.ndarray, input_of_column: np.ndarray, incoming: Attributes, stored: Attributes
) -> Attributes:
    """Return `incoming` where the column's input is present for the node, and `stored` elsewhere."""

    def mask_entries(matrix: sp.csr_array, mask: np.ndarray) -> sp.csr_array:
        return with_values(matrix, matrix.data * mask[expand_row_indices(matrix), input_of_column[matrix.indices]])

    sparse = mask_entries(incoming.sparse, is_present) + mask_entries(stored.sparse, ~is_present)
    return Attributes(sparse, np.where(is_present[:, input_of_column[sparse.shape[1] :]], incoming.dense, stored.dense))
