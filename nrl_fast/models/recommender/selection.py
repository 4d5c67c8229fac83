"""Selects side relations and path types on held-out edges, so that the number of ranking features is bounded."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.data.network import Network
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.pairs import (
    compute_product_entries,
    compute_sparse_dots,
    gather_entries,
    multiply_and_prune,
    prune_rows,
)
from nrl_fast.models.recommender.graph import Graph, to_binary
from nrl_fast.models.recommender.holdout import Holdout, mask_pairs
from nrl_fast.models.recommender.paths import PathFactors
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.models.recommender.similarities import MAX_ROW_ENTRIES

MAX_RELATION_GROUPS = 4
MAX_RELATION_PATHS = 8  # in addition to those along the predicted edges alone, of which there are at most 5
_MAX_VALIDATION_EDGES = 2000
_NEGATIVE_COUNT = 4  # for each held-out edge


class _ValidationSet(NamedTuple):
    """Held-out edges with negatives. Negatives are the targets of other held-out edges, so popularity is matched."""

    graph: Graph  # without those edges
    sources: np.ndarray
    targets: np.ndarray
    indices: np.ndarray  # edges x (1 + negatives), into `targets`: the edge's own target, then the negatives
    is_negative: np.ndarray  # edges x negatives; False where the source has an edge to the drawn target

    def compute_score(self, feature: np.ndarray) -> float:
        """Return 2 AUC - 1 of a `feature` that has the shape of `indices`."""
        wins = np.sign(feature[:, :1] - feature[:, 1:])[self.is_negative]
        return float(wins.mean()) if len(wins) else 0.0


def group_relations(network: Network, roles: Roles, rng: np.random.Generator) -> list[list[str]]:
    """Return at most MAX_RELATION_GROUPS groups of side relations: the most predictive ones alone, then the rest."""
    if len(roles.side_relations) <= MAX_RELATION_GROUPS:
        return [[name] for name in roles.side_relations]
    holdout, other_names = Holdout(Graph.from_network(network, roles=roles)), set(roles.side_relations)
    validation = _sample_validation_set(holdout, rng)
    draws, nodes = rng.random(len(validation.sources)), np.append(validation.sources, validation.targets)
    neighbours = build_transition_matrix(
        prune_rows(to_binary(validation.graph.edges.maximum(validation.graph.edges.T)[nodes]), MAX_ROW_ENTRIES)
    )
    scores = {}
    for relation in network.relations:
        if relation.name in other_names:
            is_held_out = draws >= holdout.compute_keep_rate(relation.edges)
            edges = mask_pairs(relation.edges, validation.sources, validation.targets, is_held_out).tocsr()
            scores[relation.name] = _score_relation(validation, to_binary(edges + edges.T), nodes, neighbours)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return [*([name] for name in ranked[: MAX_RELATION_GROUPS - 1]), ranked[MAX_RELATION_GROUPS - 1 :]]


def select_paths(holdout: Holdout, rng: np.random.Generator) -> list[str]:
    """Return the path types along the predicted edges, and the MAX_RELATION_PATHS most predictive of the others."""
    paths = PathFactors(holdout.graph).list_paths()
    relation_paths = [path for path in paths if "relation" in path]
    if len(relation_paths) <= MAX_RELATION_PATHS:
        return paths
    validation = _sample_validation_set(holdout, rng)
    factors, columns = PathFactors(validation.graph), validation.targets[validation.indices].astype(np.int32)

    def score_path(path: str) -> float:
        return validation.compute_score(
            compute_product_entries(
                *factors.get_factors(path), validation.sources, columns, validation.graph.node_count
            )
        )

    rejected = set(sorted(relation_paths, key=score_path, reverse=True)[MAX_RELATION_PATHS:])
    return [path for path in paths if path not in rejected]


def _sample_validation_set(holdout: Holdout, rng: np.random.Generator) -> _ValidationSet:
    sources, targets = holdout.graph.get_endpoints()
    count = min(_MAX_VALIDATION_EDGES, -(-len(sources) // 5))
    edge_indices = rng.choice(len(sources), count, replace=False)
    sources, targets = sources[edge_indices].astype(np.intp), targets[edge_indices]
    indices = np.column_stack([np.arange(count), rng.integers(count, size=(count, _NEGATIVE_COUNT))]).astype(np.int32)
    is_negative = gather_entries(holdout.graph.known_pairs, sources, targets[indices[:, 1:]].astype(np.int32)) == 0
    return _ValidationSet(holdout.hold_out_edges(sources, targets, rng)[0], sources, targets, indices, is_negative)


def _score_relation(
    validation: _ValidationSet, relation: sp.csr_array, nodes: np.ndarray, neighbours: sp.csr_array
) -> float:
    """Return the best score among the cosines that approximate the paths and the profile of a symmetric `relation`.

    `nodes` is `validation`'s sources, then its targets; `neighbours` has their rows of the predicted edges.
    """
    count, column_count = len(validation.sources), relation.shape[1]
    identity = sp.csr_array((np.ones(len(nodes), np.float32), (np.arange(len(nodes)), nodes)), neighbours.shape)
    relation = prune_rows(relation, MAX_ROW_ENTRIES)
    matrices = identity, neighbours.copy(), relation[nodes], multiply_and_prune(neighbours, relation, MAX_ROW_ENTRIES)
    identity_rows, adjacency_rows, node_rows, neighbourhood_rows = (
        as_csr(Attributes.from_matrix(matrix).rescale_rows_inplace(1.0).sparse) for matrix in matrices
    )
    pairs = (
        (node_rows, identity_rows),
        (node_rows, adjacency_rows),
        (adjacency_rows, node_rows),
        (node_rows, node_rows),
        (node_rows, neighbourhood_rows),
        (neighbourhood_rows, node_rows),
    )
    rows, columns = np.arange(count), validation.indices + np.int32(count)
    return max(
        validation.compute_score(compute_sparse_dots(left, right, rows, columns, column_count)) for left, right in pairs
    )
