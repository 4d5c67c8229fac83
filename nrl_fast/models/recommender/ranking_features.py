"""The candidate generators, and the ranking features of (source, candidate) pairs."""

from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.kernels.ranking import NODE_FEATURE_COUNT, compute_node_features, weight_edges
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg import pairs
from nrl_fast.linalg.rows import compute_row_dots
from nrl_fast.models.edges import compute_weight_scale
from nrl_fast.models.recommender.content import ContentFeatures
from nrl_fast.models.recommender.events import History
from nrl_fast.models.recommender.graph import to_binary
from nrl_fast.models.recommender.paths import PathFactors
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.rules import RelationFeatures, select_tails
from nrl_fast.models.recommender.similarities import PeerIndex
from nrl_fast.models.recommender.sources import Sources
from nrl_fast.models.recommender.temporal import TemporalFeatures

MAX_PROPOSALS = 40  # per path type or profile
MIN_CANDIDATES = 100
_MAX_TOTAL_PROPOSALS = 400  # summed over all path types and profiles
_PROFILE_SCOPES = ("own", "around")
_DISLIKE_EXPONENT = 2
_NODE_FEATURES_WITHOUT_PEERS = 4  # the rankers of older model files take only these

# (weighting of the recent events, target-to-target matrix, number of candidates that it proposes)
_SEQUENCE_PRODUCTS = (
    ("last", "following", 0),
    ("short", "following", 0),
    ("last", "later", 0),
    ("short", "later", 80),
    ("long", "later", 60),
    ("session", "later", 0),
    ("last", "earlier", 0),
    ("short", "earlier", 0),
    ("long", "earlier", 0),
    ("short", "cosines", 0),
)


def list_feature_names(paths: list[str], profile_count: int) -> list[str]:
    """Return the names of the ranking features that depend on the side information. Model files store them.

    "walked" is the sum of the history's regression weights, "shared" that of its cosines, and "peers" the vote of
    similar sources.
    """
    cosines = product(range(profile_count), _PROFILE_SCOPES, _PROFILE_SCOPES)
    return ["walked", "shared", "peers", *paths, *starmap("profile {}, {} to {}".format, cosines)]


def count_proposals(path_count: int, profile_count: int) -> int:
    """Return how many candidates each path type proposes. Each profile proposes up to twice as many."""
    return min(MAX_PROPOSALS, _MAX_TOTAL_PROPOSALS // max(path_count + 2 * profile_count, 1))


class Product(NamedTuple):
    """The entries of `left @ right` are a feature, and the `proposal_count` largest of each row are candidates."""

    left: Csr  # a row for each source of the batch
    right: Csr
    proposal_count: int
    reasons: np.ndarray | None = None  # the node of the source's history behind each entry of `left`


class RankingFeatures:
    """The candidates' side of the features. It is built once for a model, and serves every `Batch`."""

    def __init__(self, retrieval: RetrievalModel, names: list[str], proposal_count: int) -> None:
        self.retrieval, self.graph, self.proposal_count = retrieval, retrieval.graph, proposal_count
        graph, factors, edges = self.graph, retrieval.factors, to_binary(self.graph.edges)
        self.weights, self.cosines = as_csr(retrieval.target_weights), as_csr(retrieval.cosine_similarity)
        self.identity = as_csr(sp.eye_array(graph.node_count, dtype=np.float32, format="csr"))
        self.weight_scale = float(compute_weight_scale(graph.edges)) if graph.edges.nnz else 1.0
        self.typical_cosine = float(self.cosines.values.mean()) if len(self.cosines.values) else 1.0
        self.peers = PeerIndex.from_edges(edges) if "peers" in names else None
        path_factors = PathFactors(graph)
        self.paths = {name: path_factors.get_factors(name) for name in names if ", " in name and " to " not in name}
        self.content = ContentFeatures(retrieval) if retrieval.profiles else None
        self.temporal = TemporalFeatures(graph, retrieval.transitions) if retrieval.transitions else None
        self.relations = RelationFeatures(graph, retrieval.rules) if retrieval.rules else None

        # Each array has a last element for the column NONE.
        self.factor_rows = np.append(factors.find_rows(np.arange(graph.node_count)), np.int32(NONE))
        self.factor_norms = np.append(compute_row_dots(factors.values, factors.values) ** 0.5, np.float32(0))
        self.factor_bounds = retrieval.group_bounds[retrieval.group_bounds <= retrieval.factor_count]
        # The mean log degree of a node's neighbours separates popular from niche preferences.
        audience = edges.T @ np.log1p(graph.out_degrees) / graph.in_degrees.clip(1)
        key_scales = np.append(1 / factors.scales, np.float32(0))[self.factor_rows[:-1]]
        key_norms = self.factor_norms[self.factor_rows[:-1]] * key_scales
        self.candidate_values = np.stack([np.log1p(graph.in_degrees), audience, key_norms, key_scales], axis=1)


class Batch:
    """Generates and describes the candidates of `sources`: for all edges, or for one of `relations` each."""

    def __init__(self, features: RankingFeatures, sources: Sources, relations: np.ndarray | None = None) -> None:
        self.features, self.graph, self.sources, self.relations = features, features.graph, sources, relations
        edges, retrieval = sources.edges, features.retrieval
        self.rows = np.arange(len(sources.rows))
        self.selves = pairs.take_rows(features.identity, sources.rows)
        self.known = self._find_known_pairs()
        if sources.is_modified:
            self.queries = retrieval.factors.compute_queries(pairs.from_csr(edges, self.graph.node_count))
        else:
            self.queries = np.ascontiguousarray(retrieval.queries.take(sources.rows, 0)[:, : retrieval.factor_count])
        self.content = features.content and features.content.describe_sources(sources)
        self.recent_events, self.own_events = {}, {}
        if features.temporal and sources.history:
            self.recent_events = features.temporal.weight_recent_events(sources.history)
            self.own_events = features.temporal.weight_own_events(sources.history)
        self.peers = features.peers and features.peers.find_peers(self.recent_events.get("long", edges), self.selves)
        self.products = self._list_edge_products()
        if features.temporal:
            self.products += self._list_temporal_products(features.temporal)
        if relations is not None:
            self.products += self._list_relation_products(relations)

    def generate_candidates(self, k: int) -> np.ndarray:
        """Return the union of the generators' candidates for each source, filled with popular ones if too few."""
        return self.filter_candidates(self.list_proposals(k), max(k, MIN_CANDIDATES))

    def list_proposals(self, k: int) -> np.ndarray:
        """Return for each source the candidates of all generators, with duplicates. No generator is cut below `k`."""
        node_count = self.graph.node_count
        candidates = [
            pairs.find_top_k_products(left, right, self.known, self.rows, max(count, k), node_count)[0]
            for left, right, count, _ in self.products
            if count
        ]
        if self.content:
            candidates += self.content.generate_candidates(self.known, max(self.features.proposal_count, k))
        return np.concatenate(candidates, axis=1)

    def filter_candidates(self, columns: np.ndarray, min_count: int = 0) -> np.ndarray:
        """Remove from each row of `columns` the duplicates and what cannot be listed, and fill it to `min_count`."""
        graph, popular = self.graph, self.graph.candidates_by_popularity
        if graph.node_types is not None and self.relations is not None:
            tail_types = graph.get_endpoint_types(self.relations)[1][:, None]
            columns = np.where(graph.node_types[columns] == tail_types, columns, NONE)
            popular = graph.candidates_by_node_type[tail_types[0, 0]]
            min_count *= bool((tail_types == tail_types[0]).all())
        return pairs.merge_candidates(columns, popular, self.known, self.rows, min_count, graph.node_count)

    def compute_values(self, columns: np.ndarray) -> np.ndarray:
        """Return the features of each pair (source i, columns[i, j]), with shape (features, *columns.shape).

        They start with a dot product for each dimension group of the vectors, and the entries of `products`.
        """
        features, edges = self.features, self.sources.edges
        factor_rows, factors = features.factor_rows.take(columns), features.retrieval.factors.values
        dots = pairs.compute_dense_dots(self.queries, factors, features.factor_bounds, self.rows, factor_rows)
        node_values = np.empty((NODE_FEATURE_COUNT, *columns.shape), np.float32)
        compute_node_features(
            edges, self.peers or edges, self.queries, features.candidate_values, columns, dots, node_values
        )
        blocks = [dots, self.content.compute_topic_dots(columns)] if self.content else [dots]
        blocks += [self._compute_entries(each.left, each.right, columns)[None] for each in self.products]
        blocks += [cosines[None] for cosines in self.content.compute_cosines(columns)] if self.content else ()
        blocks.append(node_values if self.peers else node_values[:_NODE_FEATURES_WITHOUT_PEERS])
        values = self._compute_event_values(self.sources.history, columns, factor_rows) if self.sources.history else []
        blocks += [np.broadcast_to(value, (1, *columns.shape)) for value in values]
        return np.concatenate(blocks, dtype=np.float32)

    def compute_dislike_penalties(self, columns: np.ndarray) -> np.ndarray:
        """Return the log of the share of likes among the rated neighbours of each candidate, times _DISLIKE_EXPONENT.

        The share is weighted by cosine, and includes one like as a prior. It is not learned, because a source often
        has edges to what resembles its dislikes, so that the ranker would count them in favour.
        """
        likes, dislikes = (
            self._compute_entries(matrix._replace(values=np.ones_like(matrix.values)), self.features.cosines, columns)
            for matrix in (self.sources.edges, self.sources.dislikes)
        )
        return -_DISLIKE_EXPONENT * np.log1p(dislikes / (likes + self.features.typical_cosine))

    def _compute_event_values(self, history: History, columns: np.ndarray, factor_rows: np.ndarray) -> list[np.ndarray]:
        """Return the features from times and relations that are not in `products`, broadcastable to `columns`."""
        features, values = self.features, []
        if features.temporal:
            values += features.temporal.compute_values(history, columns)
            for left in self.own_events.values():
                values.append(np.bincount(pairs.expand_entries(left.indptr), left.values, len(columns))[:, None])
            values += [
                self._compute_factor_cosines(self.recent_events[name], factor_rows)
                for name in ("last", "short", "long")
            ]
        if features.relations and self.relations is not None:
            values += features.relations.compute_values(history, self.relations, columns)
        return values

    def _find_known_pairs(self) -> Csr:
        graph, sources = self.graph, self.sources
        known = pairs.concatenate_rows(self.selves, sources.excluded) if graph.is_unipartite else sources.excluded
        if graph.allows_repeats:
            return known
        if self.relations is None or sources.history is None:
            return pairs.concatenate_rows(sources.edges, known)
        return pairs.concatenate_rows(select_tails(sources.history, self.relations), known)

    def _list_edge_products(self) -> list[Product]:
        features, edges = self.features, self.sources.edges
        values = np.empty((3, len(edges.columns)), np.float32)
        weight_edges(edges, features.weight_scale, values)
        uniform_weights, weights = (Csr(edges.indptr, edges.columns, values[index]) for index in (0, 1))
        weight_count, cosine_count = (80, 0) if self.peers else (100, 100)
        products = [
            Product(weights, features.weights, weight_count, edges.columns),
            Product(uniform_weights, features.cosines, cosine_count, edges.columns),
        ]
        if features.peers and self.peers:
            products.append(Product(self.peers, features.peers.targets_by_source, 100))
        for name, (first, second) in features.paths.items():
            left = weights if name.startswith("edges,") else pairs.take_rows(first, self.sources.rows)
            products.append(Product(left, second, features.proposal_count, left.columns))
        if self.graph.allows_repeats:
            own_weights = weights._replace(values=values[2])
            products.append(Product(own_weights, features.identity, MIN_CANDIDATES, edges.columns))
        return products

    def _list_temporal_products(self, temporal: TemporalFeatures) -> list[Product]:
        matrices, recent = temporal.transitions | {"cosines": self.features.cosines}, self.recent_events
        products = [
            Product(recent[weighting], matrices[name], count, recent[weighting].columns)
            for weighting, name, count in _SEQUENCE_PRODUCTS
        ]
        products.append(Product(temporal.find_continuations(recent["long"], self.known), self.features.identity, 50))
        for name, left in self.own_events.items():
            products.append(Product(left, self.features.identity, MAX_PROPOSALS * name.endswith("1"), left.columns))
        trends = (self._select_rows(np.full(len(self.rows), row)) for row in range(len(temporal.trending.indptr) - 1))
        return products + [Product(left, temporal.trending, MAX_PROPOSALS) for left in trends]

    def _list_relation_products(self, relations: np.ndarray) -> list[Product]:
        features, history = self.features.relations, self.sources.history
        assert features is not None and history is not None
        (premises, reasons), linked = (
            features.find_premises(history, relations),
            features.weight_neighbours(history, relations),
        )
        tails = select_tails(history, relations)
        return [
            Product(premises, features.weights, MIN_CANDIDATES, reasons),
            Product(premises, features.cosines, 0, reasons),
            Product(linked, self.features.identity, MAX_PROPOSALS, linked.columns),
            Product(tails, self.features.identity, MAX_PROPOSALS * self.graph.allows_repeats, tails.columns),
            Product(self._select_rows(relations), features.popular_tails, MIN_CANDIDATES),
        ]

    def _select_rows(self, rows: np.ndarray) -> Csr:
        """Return the left factor that gives source i the row `rows[i]` of a right factor."""
        return Csr(np.arange(len(rows) + 1, dtype=np.int32), rows.astype(np.int32), np.ones(len(rows), np.float32))

    def _compute_factor_cosines(self, weights: Csr, factor_rows: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the cosines between the factors of some targets and those of the candidates."""
        factors, norms = self.features.retrieval.factors.values, self.features.factor_norms.clip(1e-12)
        rows = self.features.factor_rows[weights.columns]
        scaled = Csr(weights.indptr, rows.clip(0), weights.values * (rows != NONE) / norms[rows])
        sums, bounds = pairs.from_csr(scaled, len(factors)) @ factors, np.array([0, factors.shape[1]])
        return pairs.compute_dense_dots(sums, factors, bounds, self.rows, factor_rows)[0] / norms[factor_rows]

    def _compute_entries(self, left: Csr, right: Csr, columns: np.ndarray) -> np.ndarray:
        return pairs.compute_product_entries(left, right, self.rows, columns, self.graph.node_count)
