"""An upper estimate of the memory that training allocates. The coefficients are fitted to measured peaks."""

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data.network import Features, Network
from nrl_fast.models.recommender.examples import LIST_LENGTH
from nrl_fast.models.recommender.folds import FOLD_COUNT
from nrl_fast.models.recommender.profiles import MAX_NEIGHBOURHOOD_WORDS, TOPIC_DIMENSION
from nrl_fast.models.recommender.ranker import MAX_SAMPLE_LISTS
from nrl_fast.models.recommender.ranking_features import list_feature_names
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.models.recommender.selection import MAX_RELATION_GROUPS, MAX_RELATION_PATHS
from nrl_fast.models.recommender.similarities import MAX_ROW_ENTRIES
from nrl_fast.models.recommender.training import count_lists

_ENCODER_DIMENSION = 1024  # an upper estimate: a sentence encoder's dimension is unknown until it is loaded
_OTHER_FEATURES, _TEMPORAL_FEATURES, _RELATION_FEATURES = 9, 52, 12  # at most, beside the named ones
_FIXED_BYTES = 150_000_000  # compiled kernels, and the working space of the threads


def estimate_bytes(network: Network, roles: Roles, factor_count: int, has_encoder: bool) -> int:
    """Return the bytes of the tables, which are linear in the input, plus those of the ranker's examples."""
    node_count, features = len(network.ids), list(network.features_by_node_type.values())
    dense_column_count = sum(map(_count_dense_columns, features)) + _ENCODER_DIMENSION * has_encoder
    has_words = network.text is not None or any(not isinstance(each, np.ndarray) for each in features)
    group_count = min(len(roles.side_relations), MAX_RELATION_GROUPS)
    profile_count = has_words + (dense_column_count > 0) + group_count

    # The tables of a fold and the final ones exist together. A sparse entry takes 8 bytes.
    vector_bytes = 4 * (factor_count + TOPIC_DIMENSION * profile_count)
    node_bytes = (
        6 * vector_bytes
        + 2 * 8 * (2 * MAX_ROW_ENTRIES + MAX_NEIGHBOURHOOD_WORDS * profile_count)
        + 7 * 4 * dense_column_count
    )
    edge_count = max(network.adjacency.nnz, 2 * sum(each.edges.nnz for each in network.relations))
    input_bytes = (network.text.nbytes if network.text is not None else 0) + sum(map(_count_sparse_bytes, features))
    table_bytes = node_count * node_bytes + 64 * edge_count + 10 * input_bytes
    event_count = sum(len(table) for table in network.edge_tables.values() if "time" in table.column_names)
    if event_count:  # each transition matrix has a bounded number of entries for each event and for each node
        table_bytes += 200 * event_count + 2 * 8 * min(21 * event_count, 6 * MAX_ROW_ENTRIES * node_count)
    if roles.relations:  # a fact takes two edges, and has rows of neighbours that are copied to become rules
        table_bytes += 200 * edge_count + 40 * MAX_ROW_ENTRIES * min(edge_count // 2, len(roles.relations) * node_count)
    example_bytes = _estimate_example_bytes(network, roles, profile_count, group_count, event_count)
    return _FIXED_BYTES + table_bytes + example_bytes


def _estimate_example_bytes(
    network: Network, roles: Roles, profile_count: int, group_count: int, event_count: int
) -> int:
    source_count, candidate_count = (int(np.count_nonzero(mask)) for mask in roles.get_endpoint_masks(network))
    edges, is_directed = roles.get_predicted_edges(network)
    path_count = roles.is_unipartite * (5 if is_directed else 1) + MAX_RELATION_PATHS * (group_count > 0)
    named_count, dimension_group_count = len(list_feature_names([""] * path_count, profile_count)), 3 + profile_count
    list_count = min(count_lists(named_count, event_count > 0), FOLD_COUNT * source_count, max(edges.nnz, event_count))
    feature_count = named_count + dimension_group_count + _OTHER_FEATURES + _TEMPORAL_FEATURES * (event_count > 0)
    feature_count += (feature_count + _RELATION_FEATURES) * bool(roles.relations)
    # The bfloat16 features are copied once, a sample of them is standardized in float32, and fitting the group weights
    # makes float64 copies.
    pair_bytes = 4 * feature_count + 16 * dimension_group_count
    sample_bytes = min(list_count, MAX_SAMPLE_LISTS) * 20 * feature_count
    return min(LIST_LENGTH, candidate_count) * (list_count * pair_bytes + sample_bytes)


def _count_dense_columns(features: Features) -> int:
    if isinstance(features, pa.Table):
        return sum(pa.types.is_floating(column.type) for column in features.columns)
    is_sparse = isinstance(features, sp.csr_array) and 3 * features.nnz < features.shape[0] * features.shape[1]
    return 0 if is_sparse else features.shape[1]


def _count_sparse_bytes(features: Features) -> int:
    if isinstance(features, pa.Table):
        return sum(column.nbytes for column in features.columns if not pa.types.is_floating(column.type))
    return 8 * features.nnz if isinstance(features, sp.csr_array) else 0
