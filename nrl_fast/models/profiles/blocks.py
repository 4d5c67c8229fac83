"""Builds the blocks of a profile: own values, edge statistics, the structural role, and neighbour means."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.edge_statistics import Columns, list_largest_relations, select_degree_columns
from nrl_fast.attributes.graph_features import compute_role_features
from nrl_fast.attributes.products import project
from nrl_fast.attributes.statistics import StatisticsEncoder
from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.graphs import store_graph, transpose_graph
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rowwise import as_bfloat16, concatenate_columns, map_rows, sample_rows_evenly
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.models.profiles.weights import ProfileWeights
from nrl_fast.models.tuning.feature_groups import FeatureGroup
from nrl_fast.models.tuning.hyperparameters import TuningResult
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks, persist

SAMPLE_SIZE = 20_000  # nodes from which means, variances and principal components are estimated
_MAX_OPERATORS = 4  # of neighbour means by relation and direction
_MAX_AVERAGED_COLUMNS = 64
_MAX_OWN_COMPONENTS = 64
_DIRECTED_COMPONENTS = 8  # of the vectors, whose means are taken over successors and over predecessors
_DEGREE_MEAN_WEIGHT, _DIRECTED_WEIGHT = 0.5, 0.28  # of those neighbour means, relative to the edge statistics


class Block(NamedTuple):
    values: RowPartitionedMatrix  # (nodes, columns), in bfloat16
    weights: np.ndarray  # for each column, the standard deviation that it gets


def build_blocks(
    tuning: TuningResult, weights: ProfileWeights, statistics: Columns, vectors: RowPartitionedMatrix
) -> list[Block]:
    """Return the blocks that have a positive weight. `statistics` are the edge statistics, if they have one."""
    blocks, averaged, network = [], [], tuning.network
    for config, weight in zip(tuning.configs, weights.own_values, strict=True):
        if config.group.is_low_dimensional:
            values = as_bfloat16(map_row_blocks(lambda rows: rows.to_array(), config.group.values))
            blocks.append(_make_block(values, weight))
            averaged.append(blocks[-1])
        elif weight:
            blocks.append(_make_block(_reduce_dense_group(config.group, vectors.shape[1]), weight))
    blocks += _encode_columns(statistics, weights.statistics)
    if weights.role:
        blocks += _encode_columns(compute_role_features(network, tuning.undirected_adjacency), weights.role)
    degrees = select_degree_columns(statistics)
    averaged += _encode_columns(degrees, _DEGREE_MEAN_WEIGHT * weights.statistics * weights.heterophily)
    if network.directed:
        sample = sample_rows_evenly(vectors, SAMPLE_SIZE)
        axes = compute_top_components(sample - sample.mean(axis=0), _DIRECTED_COMPONENTS)
        leading = map_rows(lambda rows: rows @ axes, vectors, dtype=BFLOAT16)
        averaged.append(_make_block(leading, _DIRECTED_WEIGHT * weights.statistics))
    if averaged:
        column_weights = np.concatenate([block.weights for block in averaged])
        columns = np.sort(np.argsort(-column_weights, kind="stable")[:_MAX_AVERAGED_COLUMNS])
        values = concatenate_columns([block.values for block in averaged])
        values = map_rows(lambda rows: rows.take(columns, axis=1), values, dtype=BFLOAT16)
        transitions = map(build_transition_matrix, _list_operators(tuning, weights))
        means = [multiply(transition, values) for transition in transitions]
        blocks += [Block(each, column_weights[columns] / len(means) ** 0.5) for each in means]
    return blocks


def _make_block(values: RowPartitionedMatrix, weight: float) -> Block:
    return Block(persist(values), np.full(values.shape[1], weight / values.shape[1] ** 0.5, np.float32))


def _encode_columns(columns: Columns, weight: float) -> list[Block]:
    encoder = StatisticsEncoder.fit(columns if weight else {})
    return [_make_block(encoder.encode_all(columns, BFLOAT16), weight)] if encoder.names else []


def _reduce_dense_group(group: FeatureGroup, dimension: int) -> RowPartitionedMatrix:
    """Return `group` on its principal components: all if they take at most 2/3 of `dimension`, and else a third."""
    sample = group.values[:: 1 + len(group.has_values) // SAMPLE_SIZE].to_array()
    count = sample.shape[1] if 3 * sample.shape[1] <= 2 * dimension else max(1, dimension // 3)
    return project(group.values, compute_top_components(sample, min(count, _MAX_OWN_COMPONENTS)), BFLOAT16)


def _list_operators(tuning: TuningResult, weights: ProfileWeights) -> Iterator[sp.csr_array]:
    """Yield the adjacency matrices over which means are taken: by direction and, under heterophily, by relation."""
    network: Network = tuning.network
    relations = list_largest_relations(network, _MAX_OPERATORS) if weights.heterophily else []
    if len(relations) > 1 and sum(1 + relation.directed for relation in relations) <= _MAX_OPERATORS:
        for relation in relations:
            edges = compress_edge_weights(store_graph(relation.edges.tocsr()), tuning.weight_power)
            yield from (edges, transpose_graph(edges)) if relation.directed else [store_graph(edges + edges.T)]
    elif network.directed:
        edges = compress_edge_weights(network.adjacency, tuning.weight_power)
        yield from (edges, transpose_graph(edges))
    else:
        yield tuning.edges
