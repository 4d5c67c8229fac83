"""Link prediction: hold out edges, train on the rest, and rank the held-out edges against non-edges."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order
from sklearn.metrics import average_precision_score, roc_auc_score

from nrl_fast.data.network import Network
from nrl_fast.data.relations import encode_pairs, search_keys
from nrl_fast.evaluation.edge_attributes import drop_edge_attributes
from nrl_fast.evaluation.ranking import DEFAULT_K, compute_ranking_metrics, rank_by_model, sample_test_nodes
from nrl_fast.evaluation.tables import append_messages, format_markdown_table, format_mean_std, summarize_runs
from nrl_fast.evaluation.training import fit_recommender, fit_repeat
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.nearest import find_nearest, rank_within_groups
from nrl_fast.linalg.rows import compute_row_dots, normalize_rows_inplace
from nrl_fast.models.base import Model
from nrl_fast.models.edges import symmetrize_adjacency
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.threads import parallel_map_slices

type Partitions = tuple[np.ndarray, np.ndarray]

_MIN_RELIABLE_TEST_EDGES = 100  # with fewer test edges, AUC varies by several points between splits


@dataclass(frozen=True)
class EdgeSplit:
    train: Network  # every node, with its text and features
    edges: np.ndarray  # node indices, of shape (test_count, 2)
    non_edges: np.ndarray  # of the same shape
    cold_start_percent: float  # percent of test edges with an endpoint that has no training edge
    bipartite: bool  # whether non-edges were drawn only between two partitions

    @property
    def pairs(self) -> np.ndarray:
        """`edges` followed by `non_edges`, of shape (2 * test_count, 2)."""
        return np.vstack([self.edges, self.non_edges])


@dataclass(frozen=True)
class LinkPrediction:
    """Scores in percent, one per repeat."""

    auc: list[float]
    ap: list[float]
    recall: list[float]  # Recall@K over all candidates
    cold_start_percent: list[float]
    test_edges: int
    bipartite: bool

    def as_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable data."""
        metrics = {"auc": self.auc, "ap": self.ap, "recall": self.recall, "stranded": self.cold_start_percent}
        scores = {name: summarize_runs(runs) for name, runs in metrics.items()}
        return scores | {"test_edges": self.test_edges, "bipartite": self.bipartite}

    def table(self) -> str:
        """Return a Markdown table of the scores, followed by notes on the split."""
        messages = [
            f"Percent. Test edges, hidden from training: {self.test_edges:,}, against as many non-edges.",
            f"Recall@{DEFAULT_K} ranks all candidates, so it can be low even if AUC is high.",
            f"{np.mean(self.cold_start_percent):.0f}% of test edges have an endpoint with no training edge. "
            "Only attributes describe such a cold-start node.",
        ]
        if self.bipartite:
            messages.append("The network is bipartite, so non-edges are sampled between its two sides.")
        if self.test_edges < _MIN_RELIABLE_TEST_EDGES:
            messages.append(f"With fewer than {_MIN_RELIABLE_TEST_EDGES} test edges, the scores have high variance.")
        scores = [format_mean_std(runs) for runs in (self.auc, self.ap, self.recall)]
        table = format_markdown_table(
            ["AUC", "Average precision", f"Recall@{DEFAULT_K}"], [scores], left_column_count=0
        )
        return append_messages(table, messages)


class _LinkScorer(Protocol):
    def prepare_network(self, network: Network) -> Network:
        """Return the network to split, or raise `InputError` if the model cannot be evaluated on it."""

    def fit_and_score(self, split: EdgeSplit, rows: np.ndarray, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        """Fit a copy of the model on `split.train`.

        Return a score for each of `split.pairs`, and the top-K lists for `rows`, of shape (len(rows), K).
        """


@dataclass(frozen=True)
class _CosineScorer:
    """Scores a pair by the cosine similarity of its embedding vectors."""

    model: Model

    def prepare_network(self, network: Network) -> Network:
        return network

    def fit_and_score(self, split: EdgeSplit, rows: np.ndarray, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        vectors = fit_repeat(self.model, split.train, repeat).embedding_
        return _compute_cosines(vectors, split.pairs), _find_nearest_unlinked(vectors, split.train, rows)


@dataclass(frozen=True)
class _RecommenderScorer:
    """Scores a pair by the larger of the recommender's log-odds for its two directions."""

    model: Recommender

    def prepare_network(self, network: Network) -> Network:
        if self.model.relation or (network.kind_names and not network.bipartite):
            raise InputError(
                "Link prediction hides edges of every relation. "
                "To evaluate a recommender of one relation, use `evaluate ranking`."
            )
        return network.apply_implied_bipartition()

    def fit_and_score(self, split: EdgeSplit, rows: np.ndarray, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        fitted = fit_recommender(self.model, split.train, repeat)
        endpoints = np.array(split.train.ids, object)[split.pairs.T]
        log_odds = np.fmax(fitted.model.score_pairs(*endpoints), fitted.model.score_pairs(*endpoints[::-1]))
        is_unknown = np.isnan(log_odds)  # a pair with a node that is absent from training gets the median score
        log_odds[is_unknown] = 0 if is_unknown.all() else np.median(log_odds[~is_unknown])
        return log_odds, fitted.compute_lists(partial(rank_by_model, fitted.model), rows, DEFAULT_K)


def predict_links(network: Network, model: Model, *, repeats: int = 1, seed: int = 0) -> LinkPrediction:
    """Fit copies of `model` on 85% of the linked pairs, and score how 10% of them rank against non-edges.

    Parameters
    ----------
    network : Network
        The complete network. Repeat i uses `split_edges(network, seed + i)`.
    model : Model
        An estimator, which is not modified. A `Recommender` ranks pairs by its own scores, and any other method
        by cosine similarity. Repeat i adds i to an integer `random_state`.
    repeats : int
        Number of splits.
    seed : int
        Seed of the first split.

    Returns
    -------
    LinkPrediction
        AUC, average precision and Recall@20 for each repeat.
    """
    seed, runs = check_integer("seed", seed, 0), []
    scorer: _LinkScorer = _RecommenderScorer(model) if isinstance(model, Recommender) else _CosineScorer(model)
    network = scorer.prepare_network(network)
    for repeat in range(check_integer("repeats", repeats, 1)):
        split = split_edges(network, seed + repeat)
        test_edges = _build_test_matrix(split)
        rows = sample_test_nodes(test_edges, np.random.default_rng(seed + repeat))
        pair_scores, lists = scorer.fit_and_score(split, rows, repeat)
        scores, recall = (
            _compute_auc_and_ap(pair_scores, split),
            compute_ranking_metrics(lists, test_edges, rows)["recall"],
        )
        runs.append((scores["auc"], scores["ap"], recall, split.cold_start_percent))
    aucs, aps, recalls, cold_start_percents = map(list, zip(*runs, strict=True))
    return LinkPrediction(aucs, aps, recalls, cold_start_percents, len(split.edges), split.bipartite)


def _build_test_matrix(split: EdgeSplit) -> sp.csr_array:
    """Return the adjacency matrix of the test edges: symmetric, or source to target if `split.train` is bipartite."""
    arcs = np.vstack([split.edges, split.edges[:, ::-1]])
    if split.train.bipartite:
        arcs = arcs[split.train.of_kind("source")[arcs[:, 0]]]
    return sp.csr_array((np.ones(len(arcs), np.float32), tuple(arcs.T)), split.train.adjacency.shape)


def _find_nearest_unlinked(vectors: np.ndarray, network: Network, rows: np.ndarray) -> np.ndarray:
    """Return the top K non-neighbours of `rows` by cosine similarity, of shape (len(rows), K), padded with NONE.

    In a bipartite network, only nodes of the other partition are candidates.
    """
    normalized = normalize_rows_inplace(vectors.copy())
    edges = symmetrize_adjacency(network)
    lists = np.full((len(rows), DEFAULT_K), NONE, np.int32)
    excluded = edges + sp.eye_array(len(normalized), dtype=np.float32, format="csr")
    partitions = _find_bipartition(network)
    is_left = None if partitions is None else np.isin(np.arange(len(normalized)), partitions[0])

    def search_block(row_slice: slice) -> None:
        def mask_excluded(tile: np.ndarray, column_slice: slice) -> None:
            tile[excluded[rows[row_slice]][:, column_slice].nonzero()] = -np.inf
            if is_left is not None:
                tile[is_left[rows[row_slice], None] == is_left[column_slice]] = -np.inf

        query_indices, neighbours, _ = find_nearest(normalized[rows[row_slice]], normalized, DEFAULT_K, mask_excluded)
        lists[row_slice][query_indices, rank_within_groups(query_indices) - 1] = neighbours

    parallel_map_slices(search_block, len(rows), 256)
    return lists


def split_edges(network: Network, seed: int = 0) -> EdgeSplit:
    """Split the linked pairs into 85% for training and 10% for testing. The papers' 5% validation set is unused.

    A held-out pair is removed from every relation in both directions, since a remaining arc would leak it.
    """
    node_count, arcs = len(network.ids), network.adjacency.tocoo()
    arc_keys = encode_pairs(arcs.row, arcs.col, node_count)
    edge_keys = np.unique(arc_keys) if network.directed else arc_keys[arcs.row < arcs.col]
    if len(edge_keys) < 2:
        raise InputError(f"Link prediction needs edges to train and to test on, but the network has {len(edge_keys)}.")
    rng = np.random.default_rng(seed)
    permutation, test_count = rng.permutation(len(edge_keys)), max(1, len(edge_keys) // 10)
    partitions = _find_bipartition(network)
    edges = np.column_stack(np.divmod(edge_keys[permutation[:test_count]], node_count))
    edges, non_edges = _match_non_edges(network, edge_keys, partitions, edges, rng)

    hidden_keys = [edge_keys[permutation[: test_count * 3 // 2]]]
    for relation in network.zero_weight_relations:  # excluded from top-K lists, so hidden at the same rate
        keys = np.setdiff1d(encode_pairs(relation.edges.row, relation.edges.col, node_count), edge_keys)
        hidden_keys.append(keys[rng.random(len(keys)) < 0.15])
    train = drop_edge_attributes(network).drop_pairs(np.concatenate(hidden_keys))
    has_train_edge = np.diff(train.adjacency.indptr) > 0
    has_train_edge[train.adjacency.indices] = True
    cold_start_percent = 100 * float(np.mean(~has_train_edge[edges].all(axis=1)))
    return EdgeSplit(train, edges, non_edges, cold_start_percent, partitions is not None)


def score_links(vectors: np.ndarray, split: EdgeSplit) -> dict[str, float]:
    """Return `auc` and `ap` in percent for cosine similarity. `vectors` has one row per node of `split.train`."""
    return _compute_auc_and_ap(_compute_cosines(vectors, split.pairs), split)


def _compute_cosines(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    def compute_block(row_slice: slice) -> np.ndarray:
        return compute_row_dots(
            normalize_rows_inplace(vectors[pairs[row_slice, 0]]), normalize_rows_inplace(vectors[pairs[row_slice, 1]])
        )

    return np.concatenate(parallel_map_slices(compute_block, len(pairs), 65_536))


def _compute_auc_and_ap(scores: np.ndarray, split: EdgeSplit) -> dict[str, float]:
    is_edge = np.arange(len(scores)) < len(split.edges)
    return {
        "auc": 100 * float(roc_auc_score(is_edge, scores)),
        "ap": 100 * float(average_precision_score(is_edge, scores)),
    }


def _find_bipartition(network: Network) -> Partitions | None:
    """Return the node indices of the two partitions of a bipartite network, or None.

    Non-edges within a partition are trivial negatives, so the callers exclude them. Unless `network.bipartite` is set,
    the component of the highest-degree node must have at least 90% of the edges, a cycle, and no odd cycle.
    Trees are excluded because every tree is bipartite.
    """
    adjacency, node_count = network.adjacency, len(network.ids)
    if network.bipartite:
        in_component, is_left = np.ones(node_count, bool), network.of_kind("source")
    else:
        _, parent = breadth_first_order(adjacency, np.diff(adjacency.indptr).argmax(), directed=False)
        is_left, ancestor = parent >= 0, np.where(parent >= 0, parent, np.arange(node_count))
        in_component = is_left.copy()
        in_component[ancestor[in_component]] = True
        for _ in range(node_count.bit_length()):  # pointer jumping computes the parity of each node's depth
            is_left, ancestor = is_left ^ is_left[ancestor], ancestor[ancestor]
        component_nnz = np.count_nonzero(in_component[adjacency.indices])
        if component_nnz < 0.9 * adjacency.nnz or component_nnz * network.n_edges < in_component.sum() * adjacency.nnz:
            return None
    is_same_partition = np.repeat(is_left, np.diff(adjacency.indptr)) == is_left[adjacency.indices]
    if (is_same_partition & in_component[adjacency.indices]).any():
        return None
    return np.flatnonzero(in_component & is_left), np.flatnonzero(in_component & ~is_left)


def _match_non_edges(
    network: Network, edge_keys: np.ndarray, partitions: Partitions | None, edges: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the test `edges`, and for each a non-edge between the same node types or `partitions`.

    Otherwise the types alone would separate edges from non-edges. Edges between fully linked types are dropped.
    """
    node_count, all_rows = len(network.ids), np.arange(len(network.ids))
    groups = [(edges, partitions or (all_rows, all_rows))]
    if (node_types := network.kinds) is not None and len(network.kind_names) > 1 and not network.bipartite:
        members = [np.flatnonzero(network.of_kind(name)) for name in network.kind_names]
        endpoint_types = np.sort(node_types[edges])
        groups = [
            (edges[(endpoint_types == pair).all(axis=1)], (members[pair[0]], members[pair[1]]))
            for pair in np.unique(endpoint_types, axis=0)
        ]
    sampled = [
        (group, _draw_non_edges(node_count, edge_keys, node_sets, len(group), rng)) for group, node_sets in groups
    ]
    matched = [(group, non_edges) for group, non_edges in sampled if len(non_edges)]
    if not matched:
        raise InputError("Every pair of nodes that can be linked is linked, so there is no non-edge to test against.")
    return np.vstack([group for group, _ in matched]), np.vstack([non_edges for _, non_edges in matched])


def _draw_non_edges(
    node_count: int, edge_keys: np.ndarray, partitions: Partitions, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` unlinked pairs between `partitions`, uniformly with replacement, with shape (count, 2).

    The partitions are identical or disjoint, and `edge_keys` is sorted. The result is empty if every pair is linked.
    """
    left, right = partitions
    pair_count = len(left) * (len(left) - 1) // 2 if left is right else len(left) * len(right)
    endpoints = np.divmod(edge_keys, node_count)
    in_left, in_right = (
        [np.isin(endpoint, partition, kind="table") for endpoint in endpoints] for partition in partitions
    )
    linked_count = np.count_nonzero(in_left[0] & in_right[1] | in_left[1] & in_right[0])
    non_edges = np.empty((0, 2), np.int64)
    if linked_count >= pair_count:
        return non_edges

    def select_unlinked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        is_unlinked = (first != second) & ~search_keys(encode_pairs(first, second, node_count), edge_keys)
        return np.column_stack([first[is_unlinked], second[is_unlinked]])

    if linked_count > 0.9 * pair_count:  # rejection sampling would be slow, and enumerating all pairs is cheap
        return rng.choice(select_unlinked(np.repeat(left, len(right)), np.tile(right, len(left))), count)
    while len(non_edges) < count:
        draws = rng.integers(0, [len(left), len(right)], (count, 2))
        non_edges = np.vstack([non_edges, select_unlinked(left[draws[:, 0]], right[draws[:, 1]])])
    return non_edges[:count]
