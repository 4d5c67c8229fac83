"""Builds the adjacency matrix and the relations by row blocks, into files of the scratch directory."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.row_blocks import EdgeList, build_row_block, compute_row_block_bounds, split_by_row_block
from nrl_fast.io.networks.cluster import arrays
from nrl_fast.io.networks.cluster.arrays import iter_slices, write_columns
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.tables.chunking import group_by_size
from nrl_fast.linalg.graphs import store_csr_blocks
from nrl_fast.runtime.mapped import release_scratch_pages
from nrl_fast.runtime.partitioned import map_vectors

if TYPE_CHECKING:
    from nrl_fast.runtime.cluster.jobs import Cluster


def write_endpoints(cluster: Cluster, edges: Edges, rows: list[np.ndarray]) -> list[np.ndarray]:
    """Return `edges.get_endpoint_rows(rows)`, which the workers store if the endpoints are stored."""
    if edges.ids is None:  # the table was read in memory
        return edges.get_endpoint_rows(rows)
    return [
        map_vectors(partial(np.take, rows[0]), edges.sources),
        map_vectors(partial(np.take, rows[-1]), edges.targets),
    ]


def write_adjacency(cluster: Cluster, edge_lists: Sequence[EdgeList], node_count: int, directed: bool) -> sp.csr_array:
    """Return the memory-mapped adjacency matrix of all `edge_lists`, with the semantics of `build_adjacency`."""
    tasks = _start_adjacency_blocks(cluster, edge_lists, node_count, directed)
    adjacency = store_csr_blocks(cluster, tasks, node_count)
    adjacency.has_canonical_format = True
    return adjacency


def write_relations(
    cluster: Cluster, edges: Edges, endpoints: list[np.ndarray], node_count: int, directed: bool
) -> dict[str, sp.coo_array]:
    """Return the result of `split_relations`, memory-mapped.

    All relations share three files, because the number of mappings per process is limited.
    """
    edge_list = EdgeList(endpoints[0], endpoints[1], edges.weights)
    groups = _group_by_relation(cluster, edge_list, edges) if edges.has_relations else {"": [edge_list]}
    bounds = [0]

    def iter_entries() -> Iterator[list[np.ndarray]]:
        for edge_lists in groups.values():
            first_row, entry_count = 0, bounds[-1]
            for block in _build_adjacency_blocks(cluster, edge_lists, node_count, directed):
                sources = np.repeat(
                    np.arange(first_row, first_row + block.shape[0], dtype=np.int32), np.diff(block.indptr)
                )
                selected = slice(None) if directed else sources < block.indices
                yield (entries := [sources[selected], block.indices[selected], block.data[selected]])
                first_row, entry_count = first_row + block.shape[0], entry_count + len(entries[0])
            bounds.append(entry_count)

    columns, relations = EdgeList(*write_columns(cluster, iter_entries())), {}
    for name, span in zip(groups, pairwise(bounds), strict=True):
        sources, targets, weights = columns.select_edges(slice(*span))
        relations[name] = sp.coo_array((weights, (sources, targets)), shape=(node_count, node_count))
        release_scratch_pages()
    return relations


def _group_by_relation(cluster: Cluster, edge_list: EdgeList, edges: Edges) -> dict[str, list[EdgeList]]:
    """Sort each chunk of `edge_list` by relation, and return each relation's contiguous run in every chunk."""
    assert edges.relations is not None
    codes, names = arrow.to_numpy(edges.relations.indices), edges.relations.dictionary.to_pylist()
    sorted_chunks = (
        edge_list.select_edges(row_slice).select_edges(np.argsort(codes[row_slice], kind="stable"))
        for row_slice in iter_slices(len(codes))
    )
    sorted_edges = EdgeList(*write_columns(cluster, sorted_chunks))
    sizes = np.concatenate(
        [np.bincount(codes[row_slice], minlength=len(names)) for row_slice in iter_slices(len(codes))]
    )
    runs = [sorted_edges.select_edges(slice(*span)) for span in pairwise([0, *np.cumsum(sizes).tolist()])]
    return {name: runs[index :: len(names)] for index, name in enumerate(names)}


def _build_adjacency_blocks(
    cluster: Cluster, edge_lists: Sequence[EdgeList], node_count: int, directed: bool
) -> Iterator[sp.csr_array]:
    """Return the row blocks of the adjacency matrix in order, in this process."""
    if sum(len(edges.sources) for edges in edge_lists) > arrays.CHUNK_SIZE // 8:
        return cluster.iter_results(_start_adjacency_blocks(cluster, edge_lists, node_count, directed))
    # Small relations are built locally: there may be thousands.
    [entries] = split_by_row_block(edge_lists, np.array([0, node_count]), directed)
    return iter([build_row_block(node_count, node_count, entries)])


def _start_adjacency_blocks(
    cluster: Cluster, edge_lists: Sequence[EdgeList], node_count: int, directed: bool
) -> list[Any]:
    """Return the row blocks of the adjacency matrix in order, as results on the workers.

    Workers split chunks of `edge_lists` by row block, Dask gathers each block's fragments, and a worker builds it.
    """
    edge_count = sum(len(edges.sources) for edges in edge_lists)
    chunk_size = min(arrays.CHUNK_SIZE, max(arrays.CHUNK_SIZE // 16, -(-edge_count // cluster.count_workers())))
    edge_chunks = [
        edges.select_edges(slice(start, start + chunk_size))
        for edges in edge_lists
        for start in range(0, max(len(edges.sources), 1), chunk_size)
    ]
    sizes = [len(chunk.sources) for chunk in edge_chunks]

    def iter_edge_chunks() -> Iterator[EdgeList]:
        for chunk in edge_chunks:
            yield chunk
            release_scratch_pages()

    bounds = compute_row_block_bounds(iter_edge_chunks(), node_count, directed, max(1, -(-edge_count // chunk_size)))
    fragments = [
        cluster.make_task(partial(split_by_row_block, batch, bounds, directed))(nout=len(bounds) - 1)
        for batch in group_by_size(edge_chunks, sizes, chunk_size)
    ]
    build = cluster.make_task(build_row_block)
    return cluster.persist(
        [
            build(row_count, node_count, *block_fragments)
            for row_count, *block_fragments in zip(np.diff(bounds).tolist(), *fragments, strict=True)
        ]
    )
