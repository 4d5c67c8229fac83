"""Samples of indices, and of the nodes of a graph."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.graphs import take_entries, take_rows
from nrl_fast.linalg.selection import select_top_k
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, generate_rows, get_backend

_NODES_PER_SEED = 64  # fewer seeds cover too few topics, and more leave too many edges outside the sample
_MIN_ROUNDS = 16  # in which a subgraph grows


def sample_indices(count: int, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return min(`count`, `max_count`) distinct random indices below `count`, sorted."""
    return np.sort(rng.choice(count, min(count, max_count), replace=False))


def draw_integers(low: int, high: int, row_count: int, rng: np.random.Generator) -> RowPartitionedMatrix:
    """Return a vector of uniform int32 values in [`low`, `high`), which is distributed if a cluster is active."""
    if get_backend() is None:
        return rng.integers(low, high, row_count, np.int32)
    seed = int(rng.integers(2**63))
    return generate_rows(
        lambda rows: np.random.default_rng([seed, rows.start]).integers(low, high, rows.stop - rows.start, np.int32),
        row_count,
    )


def sample_by_degree(edges: sp.csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` sorted nodes of `edges`, which has more, drawn in proportion to their entry counts.

    The smallest exponential keys over the weights are a weighted sample (Efraimidis and Spirakis, 2006).
    """
    nodes, keys = np.empty(0, np.intp), np.empty(0, np.float32)
    for rows, stops in mapped.iter_blocks(edges.indptr[1:]):
        weights = (stops - edges.indptr[rows]).astype(np.float32) + 1e-3
        keys = np.append(keys, rng.standard_exponential(len(stops), np.float32) / weights)
        selected = np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))
        is_earlier, new_nodes = selected < len(nodes), selected - len(nodes) + rows.start
        new_nodes[is_earlier] = nodes[selected[is_earlier]]
        nodes, keys = new_nodes, keys[selected]
    return np.sort(nodes)


def sample_subgraph_nodes(
    edges: sp.csr_array, min_count: int, rng: np.random.Generator, penalizes_hubs: bool = True
) -> np.ndarray:
    """Return about `min_count` sorted nodes of the undirected `edges`, whose subgraph retains most of their edges.

    A uniform sample would have almost no edges. This one grows from random seeds, each round by the nodes that have the
    most edges into it, with `penalizes_hubs` relative to the square root of their degree. If there are few such nodes,
    as among small components, the next round draws twice as many seeds.
    """
    min_count = min(min_count, edges.shape[0] // 2)  # random seeds would hardly ever find the last nodes
    is_sampled, link_counts = np.zeros(edges.shape[0], bool), np.zeros(edges.shape[0], np.float32)
    seed_count, round_size = min_count // _NODES_PER_SEED, min_count // _MIN_ROUNDS
    frontier, sampled_count = np.empty(0, np.intp), 0
    while sampled_count < min_count:
        priorities = link_counts[frontier] + rng.random(len(frontier), np.float32)
        if penalizes_hubs:
            priorities = priorities / np.sqrt(edges.indptr[frontier + 1] - edges.indptr[frontier])
        nodes = np.union1d(
            frontier[select_top_k(priorities, round_size)], rng.integers(len(is_sampled), size=seed_count)
        )
        nodes = nodes[~is_sampled[nodes]]
        is_sampled[nodes], sampled_count = True, sampled_count + len(nodes)
        neighbours, counts = np.unique(take_rows(edges, nodes).indices, return_counts=True)
        frontier = np.append(frontier, neighbours[link_counts[neighbours] == 0])
        link_counts[neighbours] += counts
        frontier = frontier[~is_sampled[frontier]]
        if len(frontier) < seed_count:
            seed_count = min(2 * seed_count, round_size)
    return np.flatnonzero(is_sampled)


def sample_endpoints(edges: sp.csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the rows of `count` entries of `edges`, followed by their columns. They are drawn by weight."""
    candidates = sample_indices(edges.nnz, 4 * count, rng)
    rows, columns, weights = take_entries(edges, candidates)
    selected = rng.choice(len(candidates), count, p=(weights := weights.astype(np.float64)) / weights.sum())
    return np.append(rows[selected], columns[selected])
