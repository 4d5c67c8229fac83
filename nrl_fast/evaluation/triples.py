"""Scores the completion of triples: given a head and a relation, the rank of each test tail."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.evaluation.training import FittedRecommender, rank_by_model
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.pairs import gather_entries, merge_candidates
from nrl_fast.models.recommender.graph import Graph, count_pairs, to_binary
from nrl_fast.models.recommender.roles import Roles

LIST_LENGTH = 100
_HITS_RANK = 10
_MAX_QUERIES = 3000


def score_triples(
    network: Network, fitted: FittedRecommender, test_pairs: sp.csr_array, rng: np.random.Generator
) -> dict[str, dict[str, float]]:
    """Return `mrr` and `hits` in percent, for the recommender and for each relation's commonest tails.

    The test triples are those of `network` between `test_pairs`, for a sample of at most about _MAX_QUERIES queries.
    Other test tails do not count towards a rank, and a tail beyond LIST_LENGTH has the reciprocal rank 0.
    """
    tests = {
        each.name: to_binary(
            Roles.from_network(network, each.name).get_predicted_edges(network)[0].multiply(test_pairs)
        )
        for each in network.relations
    }
    sampling_rate = _MAX_QUERIES / max(1, sum(np.count_nonzero(np.diff(test.indptr)) for test in tests.values()))
    ranks: dict[str, list[np.ndarray]] = {"recommender": [], "commonest tails": []}
    for name, test in tests.items():
        rows = np.flatnonzero(np.diff(test.indptr))
        if not len(rows := rows[rng.random(len(rows)) < sampling_rate]):
            continue
        rankers = {
            "recommender": lambda graph, rows, k, name=name: rank_by_model(fitted.model, graph, rows, k, name),
            "commonest tails": lambda graph, rows, k, name=name: _rank_by_tail_count(graph, rows, k, name),
        }
        for ranker_name, rank in rankers.items():
            ranks[ranker_name].append(compute_filtered_ranks(fitted.compute_lists(rank, rows, LIST_LENGTH), test, rows))
    all_ranks = {name: np.concatenate(each) for name, each in ranks.items()}
    return {
        name: {"mrr": 100 * float(np.mean(1 / each)), "hits": 100 * float(np.mean(each <= _HITS_RANK))}
        for name, each in all_ranks.items()
    }


def compute_filtered_ranks(lists: np.ndarray, test_edges: sp.csr_array, rows: np.ndarray) -> np.ndarray:
    """Return for each test edge of `rows` 1 plus the number of misses before it in `lists`, or inf if it is absent."""
    hits = gather_entries(test_edges, rows, lists) > 0
    absent_count = np.diff(test_edges.indptr)[rows].sum() - hits.sum()
    return np.append(1 + np.cumsum(~hits, axis=1)[hits], np.full(absent_count, np.inf))


def _rank_by_tail_count(graph: Graph, rows: np.ndarray, k: int, relation: str) -> np.ndarray:
    history = graph.history.select(graph.history.types == 2 * graph.roles.relation_names.index(relation))
    counts = count_pairs(history.owners, history.neighbours, graph.edges.shape).sign().sum(axis=0)
    tails = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].astype(np.int32)
    no_candidates = np.full((len(rows), 1), NONE, np.int32)
    return merge_candidates(no_candidates, tails, as_csr(graph.known_pairs), rows, k, graph.node_count)
