"""Trains a copy of a model on the training edges of one repeat of an evaluation."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from nrl_fast.data import arrow
from nrl_fast.data.network import Network, find_present_cells
from nrl_fast.data.relations import Relation
from nrl_fast.kernels.sampling import NONE
from nrl_fast.models.base import Model
from nrl_fast.models.edges import symmetrize_adjacency
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.roles import Roles

type Ranker = Callable[[Graph, np.ndarray, int], np.ndarray]  # (graph, rows, k) -> node indices, (len(rows), k)


def fit_repeat[Method: Model](model: Method, network: Network, repeat: int) -> Method:
    """Fit a copy of `model`, adding `repeat` to its `random_state` if that is an integer."""
    model = copy.copy(model)
    if isinstance(model.random_state, Integral):
        model.random_state = int(model.random_state) + repeat
    return model.fit(network)


class FittedRecommender(NamedTuple):
    model: Recommender
    graph: Graph  # the training graph
    rows: np.ndarray  # sorted indices of the graph's nodes in the complete network

    def compute_lists(self, rank: Ranker, rows: np.ndarray, k: int) -> np.ndarray:
        """Return the top-k lists from `rank`, of shape (len(rows), k). All indices refer to the complete network.

        A node that is absent from training gets the most popular candidates.
        """
        lists, is_known = np.full((len(rows), k), NONE, np.int32), np.isin(rows, self.rows)
        popular = self.graph.candidates_by_popularity[:k]
        lists[~is_known, : len(popular)] = popular
        if is_known.any():
            ranked = rank(self.graph, np.searchsorted(self.rows, rows[is_known]), k)
            lists[is_known, : ranked.shape[1]] = ranked
        return np.where(lists == NONE, NONE, self.rows[lists]).astype(np.int32)


def fit_recommender(model: Recommender, network: Network, repeat: int) -> FittedRecommender:
    """Fit `model` on the nodes of `network` that have an edge, a rating or an attribute.

    Any other node is there only because it has a test edge, which a ranker could exploit. Unless repeats are allowed,
    no test pair is linked in `network` in any relation or direction, so the linked pairs are left out of the lists.
    """
    rows = np.flatnonzero(_find_observed_nodes(network))
    network = network.subset(rows) if len(rows) < len(network.ids) else network
    roles = Roles.from_network(network, model.relation)
    if not model.allow_repeats and (
        roles.side_relations or roles.relations or (roles.is_unipartite and network.directed)
    ):
        linked = Relation(roles.relation or "", roles.source, roles.target, symmetrize_adjacency(network).tocoo(), True)
        network = replace(network, zero_weight_relations=(*network.zero_weight_relations, linked))
    graph = Graph.from_network(network, roles=roles, allows_repeats=model.allow_repeats)
    return FittedRecommender(fit_repeat(model, network, repeat), graph, rows)


def rank_by_model(
    model: Recommender, graph: Graph, rows: np.ndarray, k: int, relation: str | None = None
) -> np.ndarray:
    """Return the model's top-k node indices for the sorted `rows`, of shape (len(rows), k), padded with NONE.

    `graph` is unused, because the model has its own copy.
    """
    table = model.recommend_all(k, nodes=[model.ids_[row] for row in rows], relation=relation).read_all()
    sources, targets = (model.to_embedding().find_rows(table[name].to_pylist()) for name in ("id", "neighbour"))
    lists = np.full((len(rows), k), NONE, np.int32)
    lists[np.searchsorted(rows, sources), arrow.to_numpy(table["rank"]) - 1] = targets
    return lists


def _find_observed_nodes(network: Network) -> np.ndarray:
    is_observed = np.diff(network.adjacency.indptr) > 0
    is_observed[network.adjacency.indices] = True
    for relation in network.zero_weight_relations:
        is_observed[np.concatenate(relation.edges.coords)] = True
    if network.text is not None:
        is_observed |= arrow.get_byte_lengths(network.text) > 0
    for features in network.features_by_node_type.values():
        is_observed |= find_present_cells(features).any(axis=1)
    return is_observed
