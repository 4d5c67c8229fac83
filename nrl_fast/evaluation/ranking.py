"""Top-k ranking: hold out edges, train on the rest, and score each node's recommendations out of all candidates."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.evaluation.edge_attributes import drop_edge_attributes
from nrl_fast.evaluation.ranking_baselines import list_temporal_baselines, rank_by_paths, rank_by_popularity
from nrl_fast.evaluation.ranking_splits import collect_timed_edges, split_by_time, split_randomly
from nrl_fast.evaluation.tables import append_messages, format_markdown_table, format_mean_std, summarize_runs
from nrl_fast.evaluation.training import FittedRecommender, Ranker, fit_recommender, rank_by_model
from nrl_fast.evaluation.triples import score_triples
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.pairs import gather_entries
from nrl_fast.models.base import Model
from nrl_fast.models.recommender.estimator import Recommender
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.threads import open_thread_pool, parallel_map_slices

DEFAULT_K = 20
MAX_TEST_NODES = 3000
_MIN_RELIABLE_TEST_NODES = 100


@dataclass(frozen=True)
class Ranking:
    scores: dict[str, dict[str, list[float]]]  # in percent, by ranker and metric, one per repeat
    k: int
    test_edges: int
    test_node_count: int
    by_time: bool
    triple_scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # likewise, of several relations

    def as_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable data."""
        scores, triples = (
            {name: {key: summarize_runs(runs) for key, runs in metrics.items()} for name, metrics in each.items()}
            for each in (self.scores, self.triple_scores)
        )
        split = "time" if self.by_time else "random"
        details = {"k": self.k, "test_edges": self.test_edges, "asked": self.test_node_count, "split": split}
        return scores | ({"triples": triples} if triples else {}) | details

    def table(self) -> str:
        """Return Markdown tables with one row per ranker, followed by notes on the split."""
        tables = [
            format_markdown_table(
                header,
                [[name.capitalize(), *map(format_mean_std, metrics.values())] for name, metrics in scores.items()],
            )
            for header, scores in (
                (["", f"Recall@{self.k}", f"NDCG@{self.k}", "Coverage"], self.scores),
                (["Tails of triples", "MRR", "Hits@10"], self.triple_scores),
            )
            if scores
        ]
        messages = [
            f"Percent. Test edges, {'the latest' if self.by_time else 'chosen at random'}: {self.test_edges:,}. "
            f"Nodes evaluated: {self.test_node_count:,}."
        ]
        if self.scores:
            messages.append("Coverage is the percentage of the candidates that occur in at least one list.")
        if "transitions" in self.scores:
            messages.append("Each baseline that uses time has the best of its few settings on the test edges.")
        if self.test_node_count < _MIN_RELIABLE_TEST_NODES:
            messages.append(
                f"With fewer than {_MIN_RELIABLE_TEST_NODES} nodes evaluated, the scores have high variance."
            )
        return append_messages("\n\n".join(tables), messages)


def rank_links(
    network: Network,
    model: Model,
    *,
    k: int = DEFAULT_K,
    times: np.ndarray | None = None,
    repeats: int = 1,
    seed: int = 0,
    vectors: bool = False,
) -> Ranking:
    """Score the top-k lists of a recommender, and of untrained baselines, on held-out edges.

    Training uses 80% of the edges, or 90% if sources and targets are the same node set. A recommender that
    allows repeats is tested on all later events, and so needs times.

    Parameters
    ----------
    network : Network
        The complete network.
    model : Recommender
        The estimator, which is not modified. Repeat i adds i to an integer `random_state`.
    k : int
        Number of recommendations per node.
    times : ndarray of shape (edge_count,), optional
        Edge timestamps, by default those of a network that was read with `time_column`. With timestamps the latest
        edges are held out, and otherwise random ones.
    repeats : int
        Number of training runs.
    seed : int
        Repeat i splits the edges and samples the test nodes with the seed `seed + i`.
    vectors : bool
        Whether to also score ranking by the dot product of the model's query and key vectors.

    Returns
    -------
    Ranking
        Recall@k, NDCG@k and coverage for each ranker and repeat; with several relations, also MRR and Hits@10.
    """
    k, seed = check_integer("k", k, 1), check_integer("seed", seed, 0)
    if not isinstance(model, Recommender):
        raise InputError(f"model must be a Recommender, but is a {type(model).__name__}.")
    network = drop_edge_attributes(network.apply_implied_bipartition())
    if times is not None:  # the times in the edge tables may be on another scale
        network = replace(network, edge_tables={})
    graph = Graph.from_network(network, roles=Roles.from_network(network, model.relation))
    sources, targets = graph.get_endpoints()
    timed_edges = collect_timed_edges(network, graph, times)
    if model.allow_repeats and not timed_edges:
        raise InputError(
            f"With {get_flag('allow_repeats')}, the latest events are tested, so the edges need times "
            f"({get_flag('time_column')})."
        )
    scores: dict[str, dict[str, list[float]]] = {}
    triple_scores: dict[str, dict[str, list[float]]] = {}
    for repeat in range(check_integer("repeats", repeats, 1)):
        rng = np.random.default_rng(seed + repeat)
        if timed_edges:
            train, is_test = split_by_time(network, graph, timed_edges, model.allow_repeats)
        else:
            train, is_test = split_randomly(network, graph, rng)
        test_edges = graph.split_edges(sources[is_test], targets[is_test])[1]
        fitted, rows = fit_recommender(model, train, repeat), sample_test_nodes(test_edges, rng)
        with open_thread_pool(model.n_jobs):
            if not graph.roles.node_types:
                _append_run(scores, _score_rankers(fitted, graph, test_edges, rows, k, vectors))
            if fitted.graph.roles.relations:
                _append_run(triple_scores, score_triples(network, fitted, test_edges, rng))
    return Ranking(scores, k, int(is_test.sum()), len(rows), bool(timed_edges), triple_scores)


def _score_rankers(
    fitted: FittedRecommender, graph: Graph, test_edges: sp.csr_array, rows: np.ndarray, k: int, vectors: bool
) -> dict[str, dict[str, float]]:
    """Return the metrics of each ranker. One with several settings has those of the setting with the best NDCG."""
    rankers: dict[str, list[Ranker]] = {"recommender": [partial(rank_by_model, fitted.model)]}
    rankers |= {"popularity": [rank_by_popularity], "paths": [rank_by_paths]}
    rankers |= list_temporal_baselines(fitted.graph) if fitted.graph.has_times else {}
    rankers |= {"vectors": [partial(rank_by_vectors, fitted.model)]} if vectors else {}
    candidate_count = len(graph.candidates_by_popularity)

    def score_ranker(rank: Ranker) -> dict[str, float]:
        lists = fitted.compute_lists(rank, rows, min(k, candidate_count))
        coverage = 100 * len(np.unique(lists[lists != NONE])) / candidate_count
        return compute_ranking_metrics(lists, test_edges, rows) | {"coverage": coverage}

    return {name: max(map(score_ranker, each), key=lambda metrics: metrics["ndcg"]) for name, each in rankers.items()}


def _append_run(scores: dict[str, dict[str, list[float]]], run: dict[str, dict[str, float]]) -> None:
    for name, metrics in run.items():
        for key, value in metrics.items():
            scores.setdefault(name, {}).setdefault(key, []).append(value)


def sample_test_nodes(test_edges: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of at most `MAX_TEST_NODES` random nodes that have a test edge."""
    return np.sort(rng.permutation(np.flatnonzero(np.diff(test_edges.indptr)))[:MAX_TEST_NODES])


def compute_ranking_metrics(lists: np.ndarray, test_edges: sp.csr_array, rows: np.ndarray) -> dict[str, float]:
    """Return mean `recall` and `ndcg` in percent for `lists`, of shape (len(rows), k).

    Recall is hits / test edges. NDCG is the sum of 1 / log2(rank + 1) over the hits, divided by its ideal value.
    """
    hits, counts = gather_entries(test_edges, rows, lists) > 0, np.diff(test_edges.indptr)[rows]
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    recall, ndcg = (
        hits.sum(axis=1) / counts,
        hits @ discounts / discounts.cumsum()[np.minimum(counts, len(discounts)) - 1],
    )
    return {"recall": 100 * float(recall.mean()), "ndcg": 100 * float(ndcg.mean())}


def rank_by_vectors(model: Recommender, graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the top-k candidates by the dot product of query and key vectors, excluding known edges."""
    keys, candidates = model.key_vectors().vectors, np.flatnonzero(graph.candidates).astype(np.int32)

    def rank_block(row_slice: slice) -> np.ndarray:
        scores = model.embedding_[rows[row_slice]] @ keys.T
        known = graph.known_pairs[rows[row_slice]][:, candidates].toarray() != 0
        top_k = np.argsort(np.where(known, np.inf, -scores), axis=1)[:, :k]
        return np.where(np.take_along_axis(known, top_k, axis=1), NONE, candidates[top_k])

    return np.vstack(parallel_map_slices(rank_block, len(rows), 64))
