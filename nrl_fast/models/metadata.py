"""Builds what a model stores about its training network: the run metadata and each node's term weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes, Column
from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.fingerprints import compute_fingerprints, reindex_fingerprints
from nrl_fast.data.network import BIPARTITE_NODE_TYPES, Network
from nrl_fast.data.node_values import get_values
from nrl_fast.data.run import RunMetadata
from nrl_fast.kernels.matrices import get_index_dtype
from nrl_fast.linalg.graphs import store_sparse_matrix
from nrl_fast.models.schema import NodeTermWeights
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, map_row_blocks


def build_run_metadata(network: Network, space_id: str | None) -> RunMetadata:
    """Return the metadata of training on `network`. It records `directed` even if no reading option stated it."""
    read_options = network.read_options | ({"directed": True} if network.directed else {})
    return RunMetadata(
        space_id, read_options, _find_text_side(network), compute_fingerprints(network), network.kind_names
    )


def merge_resumed_metadata(metadata: RunMetadata, ids: Sequence[str], previous: Embedding) -> RunMetadata:
    """Return `metadata` with the space id of `previous`, and the fingerprints of columns that only it read."""
    current = {(each.column, each.source_type) for each in metadata.fingerprints}
    inherited = tuple(each for each in previous.run.fingerprints if (each.column, each.source_type) not in current)
    if inherited:
        previous_rows, new_rows = previous.find_rows(ids), np.full(len(previous), -1)
        new_rows[previous_rows[previous_rows >= 0]] = np.flatnonzero(previous_rows >= 0)
        inherited = reindex_fingerprints(inherited, new_rows)
    return replace(
        metadata, embedding_space_id=previous.run.embedding_space_id, fingerprints=metadata.fingerprints + inherited
    )


def build_inference_metadata(network: Network, training_metadata: RunMetadata) -> RunMetadata:
    """Return the metadata of inference on `network`, with fingerprints of only the columns that training read."""
    metadata = build_run_metadata(network, training_metadata.embedding_space_id)
    columns = {each.column.casefold() for each in training_metadata.fingerprints}
    fingerprints = tuple(each for each in metadata.fingerprints if each.column.casefold() in columns)
    node_types = tuple(dict.fromkeys(training_metadata.kinds + metadata.kinds))
    return replace(metadata, fingerprints=fingerprints, kinds=node_types)


def extract_term_weights(attributes: RowPartitionedMatrix[Attributes], columns: list[Column]) -> NodeTermWeights | None:
    """Return the sparse attributes for search by text, or None if they include no word or category."""
    has_terms = any(column.group.endswith(("words", "categories")) for column in columns)
    return store_term_weights(map_row_blocks(lambda block: block.sparse, attributes), 0) if has_terms else None


def store_term_weights(weights: RowPartitionedMatrix[sp.csr_array], dense_column_count: int) -> NodeTermWeights:
    """Return the CSR arrays of `weights`, of shape (nodes, terms). On a cluster they are memory-mapped."""
    matrix = store_sparse_matrix(weights)
    indptr = matrix.indptr.astype(get_index_dtype(matrix.nnz), copy=False)
    return NodeTermWeights(indptr, matrix.indices, matrix.data, dense_column_count)


def _find_text_side(network: Network) -> str | None:
    """Return "source" or "target" if `network` is bipartite and only nodes of that type have text."""
    if not network.bipartite or network.text is None:
        return None
    has_text = gather(map_row_blocks(lambda text: arrow.get_byte_lengths(get_values(text)) > 0, network.text))
    is_target = network.of_kind(BIPARTITE_NODE_TYPES[1])[has_text]
    return "target" if is_target.all() else None if is_target.any() else "source"
