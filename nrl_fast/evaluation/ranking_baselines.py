"""Untrained baselines for top-k ranking. Each is a `Ranker`, and leaves out the graph's `known_pairs`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.evaluation.training import Ranker
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.pairs import find_top_k_products, merge_candidates, rank_candidates
from nrl_fast.models.recommender.graph import Graph, to_binary
from nrl_fast.runtime.threads import parallel_map_slices

_HALF_LIVES = (0.003, 0.03, 0.3, np.inf)  # as fractions of the training period
_AGE_OFFSETS = (0.001, 0.01, 0.1)  # likewise
_HISTORY_DECAYS, _WINDOWS, _LAG_DECAY = (0.3, 0.7), (1, 10), 0.8


def rank_by_popularity(graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the k candidates of highest degree for each of `rows`."""
    return _pad_lists(np.empty((len(rows), 0), np.int32), graph.candidates_by_popularity, graph, rows, k)


def rank_by_paths(graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the top-k candidates by (A @ Q + A / 2) @ P.

    A is the binary adjacency matrix. P and Q are the transition matrices of A and its transpose.
    """
    edges = to_binary(graph.edges)
    forward, backward = build_transition_matrix(edges), build_transition_matrix(edges.T.tocsr())
    lists = _rank_by_product(lambda block: edges[block] @ backward + 0.5 * edges[block], forward, graph, rows, k)
    return _pad_lists(lists, graph.candidates_by_popularity, graph, rows, k)


def list_temporal_baselines(graph: Graph) -> dict[str, list[Ranker]]:
    """Return the baselines for a `graph` with times by name, each with a ranker for every setting that it has."""
    history = graph.history.select(graph.history.is_outgoing)
    owners, targets, shape = history.owners, history.neighbours, graph.edges.shape
    ages = (history.times.max() - history.times) / (np.ptp(history.times) or 1)

    def sort_by_trend(half_life: float) -> np.ndarray:
        candidates = graph.candidates_by_popularity
        trends = np.bincount(targets, 0.5 ** (ages / half_life), graph.node_count)
        return candidates[np.argsort(-trends[candidates], kind="stable")]

    def count_transitions(window: int) -> sp.csr_array:
        counts = sp.csr_array(shape, dtype=np.float32)
        for lag in range(1, window + 1):
            starts = np.flatnonzero(owners[lag:] == owners[:-lag])
            weights = np.full(len(starts), _LAG_DECAY**lag, np.float32)
            counts += sp.csr_array((weights, (targets[starts], targets[starts + lag])), shape)
        return build_transition_matrix(counts)

    def rank_by_trend(half_life: float, graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
        return _pad_lists(np.empty((len(rows), 0), np.int32), sort_by_trend(half_life), graph, rows, k)

    def rank_by_history(weights: np.ndarray, right: sp.csr_array, graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
        left = sp.csr_array((weights.astype(np.float32), (owners, targets)), shape)
        lists = _rank_by_product(left.__getitem__, right, graph, rows, k)
        return _pad_lists(lists, sort_by_trend(_HALF_LIVES[1]), graph, rows, k)

    baselines: dict[str, list[Ranker]] = {
        "recent popularity": [partial(rank_by_trend, half_life) for half_life in _HALF_LIVES],
        "transitions": [
            partial(rank_by_history, decay ** history.count_later_entries().astype(np.float64), transitions)
            for transitions in map(count_transitions, _WINDOWS)
            for decay in _HISTORY_DECAYS
        ],
    }
    if graph.allows_repeats:
        identity = sp.eye_array(graph.node_count, dtype=np.float32, format="csr")
        baselines["own history"] = [partial(rank_by_history, 1 / (ages + offset), identity) for offset in _AGE_OFFSETS]
    return baselines


def _rank_by_product(
    get_left_rows: Callable[[np.ndarray], sp.csr_array], right: sp.csr_array, graph: Graph, rows: np.ndarray, k: int
) -> np.ndarray:
    """Return the columns of the `k` largest entries in each row of `get_left_rows(rows) @ right`."""

    def rank_block(row_slice: slice) -> np.ndarray:
        block = rows[row_slice]
        operands = as_csr(get_left_rows(block)), as_csr(right), as_csr(graph.known_pairs[block])
        return rank_candidates(*find_top_k_products(*operands, np.arange(len(block)), k, graph.node_count), k)[0]

    return np.vstack(parallel_map_slices(rank_block, len(rows), 64))


def _pad_lists(lists: np.ndarray, fallback: np.ndarray, graph: Graph, rows: np.ndarray, k: int) -> np.ndarray:
    """Extend each of `lists` to k entries from `fallback`, and then with NONE."""
    lists = merge_candidates(lists, fallback, as_csr(graph.known_pairs), rows, k, graph.node_count)
    return np.pad(lists, ((0, 0), (0, k - lists.shape[1])), constant_values=NONE)
