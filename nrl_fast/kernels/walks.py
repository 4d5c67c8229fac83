"""Batched random walks: `walks[step, walk]` is a node index, or NONE after a node without outgoing edges."""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.sampling import (
    NONE,
    AliasTables,
    create_rng_state,
    draw_bits,
    draw_items,
    resolve_alias,
    sample_slot,
    to_bounded_int,
)

_UNIFORM_RESOLUTION = 2**30  # number of distinct values of a uniform draw from [0, 1)


def draw_walks(
    graph: AliasTables,
    start_nodes: np.ndarray,
    walk_length: int,
    rng: np.random.Generator,
    p: float = 1.0,
    q: float = 1.0,
) -> np.ndarray:
    """Return one walk per start node, as an int32 array of shape (at most walk_length, len(start_nodes)).

    The transition probability is proportional to the edge weight times the node2vec bias: 1/p for the previous node, 1
    for its neighbours and 1/q for other nodes. Trailing steps that no walk reaches are dropped.
    """
    walks = np.empty((walk_length, len(start_nodes)), np.int32)
    walks[0] = start_nodes
    return walks[: _extend_walks(graph, walks, float(p), float(q), create_rng_state(rng))]


@kernel
def _extend_walks(graph: AliasTables, walks: np.ndarray, p: float, q: float, state: np.ndarray) -> int:
    """Fill `walks[1:]`, and return the length of the longest walk."""
    for step in range(1, len(walks)):
        draw_items(graph, walks[step - 1], walks[step], state)
        for walk in range(walks.shape[1]):
            if walks[step, walk] != NONE:
                break
        else:
            return step
        if step == 1 or (p == 1 and q == 1):
            continue
        for walk in range(walks.shape[1]):
            previous, current = walks[step - 2, walk], walks[step - 1, walk]
            if walks[step, walk] == NONE or graph.indptr[current + 1] - graph.indptr[current] == 1:
                continue
            while not _accept_proposal(graph, previous, walks[step, walk], p, q, state):
                bits = draw_bits(state)
                walks[step, walk] = resolve_alias(graph, sample_slot(graph, current, bits), bits)
    return len(walks)


@inline
def _accept_proposal(graph: AliasTables, previous: int, proposal: int, p: float, q: float, state: np.ndarray) -> bool:
    """Rejection sampling: return True with probability proportional to the node2vec bias of `proposal`."""
    threshold = to_bounded_int(_UNIFORM_RESOLUTION, draw_bits(state)) / _UNIFORM_RESOLUTION * max(1 / p, 1.0, 1 / q)
    if proposal == previous:
        return threshold < 1 / p
    accept_if_adjacent, accept_if_distant = threshold < 1, threshold < 1 / q
    if accept_if_adjacent == accept_if_distant:  # the edge lookup cannot change the result
        return accept_if_adjacent
    return accept_if_adjacent if _has_edge(graph, previous, proposal) else accept_if_distant


@inline
def _has_edge(graph: AliasTables, source: int, target: int) -> bool:
    """Binary-search the sorted neighbours of `source`, which must have at least one, for `target`."""
    low, count = graph.indptr[source], graph.indptr[source + 1] - graph.indptr[source]
    while count > 1:
        half = count >> 1
        low += half * (graph.slots[graph.stride * (low + half)] <= target)
        count -= half
    return graph.slots[graph.stride * low] == target
