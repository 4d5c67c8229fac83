"""Ranking features of triples, for a model of all relations.

A fact of a node is a pair (type, neighbour) from its `History`, such as (born in, Paris). A rule predicts a fact from
another one that the same nodes have, with the weights that `fit_target_neighbours` gives.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.linalg import pairs
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.products import scale_sparse
from nrl_fast.models.recommender.events import History
from nrl_fast.models.recommender.graph import Graph, count_pairs
from nrl_fast.models.recommender.similarities import fit_target_neighbours

_PRIOR_COUNT = 5  # is added to the denominator of a confidence
_POPULAR_TAIL_COUNT = 500


class Rules(NamedTuple):
    facts: np.ndarray  # sorted keys of the facts that at least two nodes have
    premises: np.ndarray  # sorted keys of (predicted relation, index in `facts`), one for each row of the matrices
    weights: sp.csr_array  # premises x tails
    cosines: sp.csr_array

    @classmethod
    def fit(cls, graph: Graph, rng: np.random.Generator) -> Self:
        history = graph.history
        facts, columns = np.unique(_encode(history.types, history.neighbours), return_inverse=True)
        matrix = count_pairs(history.owners, columns, (graph.node_count, len(facts))).sign()
        is_shared = matrix.sum(axis=0) > 1
        is_shared[:1] = True  # the matrices need a column
        facts, (weights, cosines) = facts[is_shared], fit_target_neighbours(matrix[:, is_shared], rng)
        types, tails = facts >> 32, facts & 0xFFFFFFFF
        # Cosines are pruned for each predicted fact, so that a rare relation keeps its premises.
        tables = [table.tocoo() for table in (weights, cosines.T)]
        masks = [types[table.col] % 2 == 0 for table in tables]
        keys = [_encode(types[table.col] // 2, table.row)[mask] for table, mask in zip(tables, masks, strict=True)]
        premises = np.unique(np.concatenate(keys))
        weights, cosines = (
            sp.csr_array(
                (
                    table.data[mask],
                    (np.searchsorted(premises, key).astype(np.int32), tails[table.col[mask]].astype(np.int32)),
                ),
                (len(premises), graph.node_count),
            )
            for table, mask, key in zip(tables, masks, keys, strict=True)
        )
        return cls(facts, premises, weights, cosines)


class RelationFeatures:
    """Statistics of the relations, and the rules that apply to a query (head, relation)."""

    def __init__(self, graph: Graph, rules: Rules) -> None:
        self.graph, self.rules, history, node_count = graph, rules, graph.history, graph.node_count
        self.weights, self.cosines = as_csr(rules.weights), as_csr(rules.cosines)
        owners, type_count = history.owners, 2 * len(graph.is_undirected)
        pair_keys, pair_indices = np.unique(_encode(owners, history.neighbours), return_inverse=True)
        pair_types = count_pairs(pair_indices, history.types, (len(pair_keys), type_count)).sign()
        # The confidence that a pair with one type has a relation too. Repeats of the type are left to other features.
        shared_counts = (pair_types.T @ pair_types).tocsr()
        self.confidences = scale_sparse(shared_counts, 1 / (shared_counts.diagonal() + _PRIOR_COUNT))

        triples = pair_types[:, ::2].tocoo()
        heads, tails = (pair_keys[triples.row] >> 32), (pair_keys[triples.row] & 0xFFFFFFFF)
        tail_counts = count_pairs(triples.col, tails, (type_count // 2, node_count))
        head_counts = count_pairs(triples.col, heads, tail_counts.shape)
        self.tail_counts = as_csr(tail_counts.T.tocsr())
        self.popular_tails = as_csr(pairs.prune_rows(tail_counts, _POPULAR_TAIL_COUNT))
        self.tail_degrees, self.sizes = tail_counts.sum(axis=0), tail_counts.sum(axis=1).clip(1)
        self.fan_outs, self.fan_ins = (self.sizes / np.diff(each.indptr).clip(1) for each in (head_counts, tail_counts))

        # How often the nodes with a type are tails of a relation: evidence for a node that is not yet one.
        node_types = count_pairs(owners, history.types, (node_count, type_count)).sign()
        affinities = scale_sparse((tail_counts.sign() @ node_types).tocsr(), None, 1 / (node_types.sum(axis=0) + 1))
        self.affinities, self.node_types = as_csr(affinities), as_csr(build_transition_matrix(node_types))
        self.identity = as_csr(sp.eye_array(len(self.sizes), format="csr"))

    def find_premises(self, history: History, relations: np.ndarray) -> tuple[Csr, np.ndarray]:
        """Return each query's rows of the rule matrices, and the neighbour in the fact behind each entry."""
        facts = _find_indices(self.rules.facts, _encode(history.types, history.neighbours))
        premises = _find_indices(self.rules.premises, _encode(relations[history.owners], facts))
        is_used = np.zeros(len(facts), bool)
        is_used[np.unique(_encode(history.owners, facts + 1), return_index=True)[1]] = True
        is_used &= (facts >= 0) & (premises >= 0)
        selected = history.select(is_used)
        weights = np.ones(len(selected.neighbours), np.float32)
        return Csr(selected.indptr, premises[is_used].astype(np.int32), weights), selected.neighbours

    def weight_neighbours(self, history: History, relations: np.ndarray) -> Csr:
        """Return each query's neighbours by other types, weighted by the confidence that they have its relation."""
        history = history.select(history.types != 2 * relations[history.owners])
        types = history.types, 2 * relations[history.owners]
        confidences = self.confidences[*types] if len(history.types) else np.empty(0)
        return Csr(history.indptr, history.neighbours, confidences.astype(np.float32))

    def compute_values(self, history: History, relations: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        """Return the features that are not matrix products, each broadcastable to the shape of `columns`."""
        counts = pairs.compute_sparse_dots(self.identity, self.tail_counts, relations, columns, len(self.sizes))
        affinities = pairs.compute_sparse_dots(
            self.affinities, self.node_types, relations, columns, 2 * len(self.sizes)
        )
        known_counts = np.diff(select_tails(history, relations).indptr)
        shares = [counts / self.sizes[relations, None], counts / self.tail_degrees[columns].clip(1)]
        query_values = [known_counts, self.fan_outs[relations], self.fan_ins[relations]]
        return [counts, *shares, affinities, *(values[:, None] for values in query_values)]


def select_tails(history: History, relations: np.ndarray) -> Csr:
    """Return the known tails of each query, with an entry of 1 for each event."""
    history = history.select(history.types == 2 * relations[history.owners])
    return Csr(history.indptr, history.neighbours, np.ones(len(history.neighbours), np.float32))


def _encode(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.int64) << 32 | low


def _find_indices(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` in `sorted_keys`, or -1."""
    starts = np.searchsorted(sorted_keys, keys)
    return np.where(np.searchsorted(sorted_keys, keys, "right") > starts, starts, -1)
