"""Samples a graph over a random subset of the nodes, which contains few of the network's own edges.

An edge is a short walk on the whole network, from a node of the subset to the first other one that the walk visits.
Each node gets a fixed number of those walks, so the total work does not depend on the number of subsets.
"""

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import AliasTables, build_alias_tables
from nrl_fast.kernels.walks import draw_walks
from nrl_fast.linalg.row_ranges import Output, fill_row_blocks
from nrl_fast.models.edges import is_weighted
from nrl_fast.runtime.partitioned import stack_row_blocks
from nrl_fast.runtime.threads import parallel_map_slices

_SAMPLING_WALKS, _SAMPLING_HOPS = 24, 6  # for each node, in each round
_ALIAS_SLOT = np.dtype("V12")  # the three int32 values of an entry of weighted `AliasTables`


def store_alias_tables(edges: sp.csr_array) -> AliasTables:
    """Return `build_alias_tables` of the stored `edges`, which the workers build."""
    if not is_weighted(edges):
        return AliasTables(*as_csr(edges)[:2], 1)

    def fill_slots(slots: np.ndarray, start: int, stop: int) -> None:
        tables = build_alias_tables(edges[start:stop])
        # Where all weights are equal, each entry is its own alias.
        triples = tables.slots.repeat(3 // tables.stride).astype(np.int32, copy=False)
        slots[edges.indptr[start] : edges.indptr[stop]] = triples.view(_ALIAS_SLOT)

    [slots] = fill_row_blocks(fill_slots, edges, Output(_ALIAS_SLOT, edges.indptr))
    return AliasTables(as_csr(edges).indptr, slots.view(np.int32), 3)


def sample_partition_graph(neighbours: AliasTables, nodes: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    """Return a square matrix over the sorted `nodes`, sampled by walks of `_SAMPLING_HOPS` hops on the whole graph.

    Entry (i, j) counts the walks from i on which j is the first other one of `nodes`.
    """
    # One bit for each node. The extra byte maps NONE (-1) to False.
    bits, seed = np.zeros(len(neighbours.indptr) // 8 + 2, np.uint8), int(rng.integers(2**63))
    np.bitwise_or.at(bits, nodes >> 3, (1 << (nodes & 7)).astype(np.uint8))

    def sample_block(rows: slice) -> sp.csr_array:
        start_nodes = np.repeat(nodes[rows].astype(np.int32), _SAMPLING_WALKS)
        walks = draw_walks(neighbours, start_nodes, 1 + _SAMPLING_HOPS, np.random.default_rng([seed, rows.start]))
        is_hit = (bits.take(walks >> 3) >> (walks & 7) & 1).astype(bool) & (walks != walks[0])
        first_hits, hit_walks = is_hit.argmax(axis=0), np.flatnonzero(is_hit.any(axis=0))
        entries = hit_walks // _SAMPLING_WALKS, np.searchsorted(nodes, walks[first_hits[hit_walks], hit_walks])
        indices = tuple(each.astype(np.int32) for each in entries)
        return sp.csr_array((np.ones(len(hit_walks), np.float32), indices), (rows.stop - rows.start, len(nodes)))

    return stack_row_blocks(parallel_map_slices(sample_block, len(nodes)))
