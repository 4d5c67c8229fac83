"""Holds out training edges for cross-validation, so that no other edge between the same nodes reveals them.

A relation that duplicates the predicted one contains every held-out pair but no truly missing pair, so it leaks the
label to the ranker. A relation of views also contains the held-out purchases, but it is a valid feature, because many
viewed items are not yet bought. The two differ in how many of their pairs can still be recommended:

    keep rate = min(overlap, listable, edges / 2) / overlap

is the probability that a held-out pair stays in the relation, where `overlap` counts its pairs that are predicted edges
and `listable` those that may be recommended. The last term leaves half of the examples to train the other features.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.relations import drop_pairs, encode_pairs, search_keys
from nrl_fast.linalg.products import expand_row_indices
from nrl_fast.models.recommender.graph import Graph


class Holdout:
    """Removes edges from `graph`, and the same pairs from its side relations and reverse arcs at their keep rates."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.keep_rates = [self.compute_keep_rate(relation.tocoo()) for relation in graph.relations]
        has_reverse_arcs = graph.is_unipartite and not graph.symmetric
        self.reverse_keep_rate = self._compute_arc_keep_rate(*graph.get_endpoints()[::-1]) if has_reverse_arcs else 1.0

    def compute_keep_rate(self, relation: sp.coo_array) -> float:
        """Return the keep rate of `relation`: the lower of those of its two directions."""
        if self.graph.symmetric:
            keys = np.unique(encode_pairs(relation.row, relation.col, self.graph.node_count))
            first, second = np.divmod(keys, self.graph.node_count)
            return self._compute_arc_keep_rate(np.append(first, second), np.append(second, first))
        return min(
            self._compute_arc_keep_rate(*coordinates) for coordinates in (relation.coords, relation.coords[::-1])
        )

    def hold_out_edges(
        self, sources: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[Graph, sp.csr_array]:
        """Return the graph without these edges, and the matrix of the predicted edges that were removed."""
        if min([self.reverse_keep_rate, *self.keep_rates]) == 1:
            return self.graph.split_edges(sources, targets)
        # Shared by all relations, so that duplicate relations lose the same pairs
        draws = rng.random(len(sources))
        relations = self.mask_relations(sources, targets, draws)
        is_reverse_held_out = (draws >= self.reverse_keep_rate) & search_keys(
            self._encode_arcs(targets, sources), self._edge_keys
        )
        train_graph, held_out = self.graph.split_edges(
            np.append(sources, targets[is_reverse_held_out]), np.append(targets, sources[is_reverse_held_out])
        )
        return replace(train_graph, relations=relations), held_out

    def mask_relations(self, sources: np.ndarray, targets: np.ndarray, draws: np.ndarray) -> tuple[sp.csr_array, ...]:
        """Return the side relations without those of these pairs whose uniform draw is at least the keep rate."""
        return tuple(
            relation if rate == 1 else mask_pairs(relation.tocoo(), sources, targets, draws >= rate).tocsr()
            for relation, rate in zip(self.graph.relations, self.keep_rates, strict=True)
        )

    def _compute_arc_keep_rate(self, sources: np.ndarray, targets: np.ndarray) -> float:
        """Return min(overlap, listable, edges / 2) / overlap for the arcs of a relation, or 1 without overlap.

        `overlap` counts the arcs that are also predicted edges, and `listable` those that could be recommended.
        """
        keys = self._encode_arcs(sources, targets)[self.graph.sources[sources] & self.graph.candidates[targets]]
        overlap = np.count_nonzero(search_keys(keys, self._edge_keys))
        listable = len(keys) - overlap - np.count_nonzero(search_keys(keys, self._excluded_keys))
        return float(min(overlap, listable, self.graph.edges.nnz / 2) / overlap) if overlap else 1.0

    def _encode_arcs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return sources.astype(np.int64) * self.graph.node_count + targets

    @cached_property
    def _edge_keys(self) -> np.ndarray:
        return np.sort(self._encode_arcs(expand_row_indices(self.graph.edges), self.graph.edges.indices))

    @cached_property
    def _excluded_keys(self) -> np.ndarray:
        return np.sort(self._encode_arcs(expand_row_indices(self.graph.excluded), self.graph.excluded.indices))


def mask_pairs(relation: sp.coo_array, sources: np.ndarray, targets: np.ndarray, mask: np.ndarray) -> sp.coo_array:
    """Return `relation` without the pairs where `mask` is True, in both directions."""
    return drop_pairs(relation, np.sort(encode_pairs(sources[mask], targets[mask], relation.shape[0])))
