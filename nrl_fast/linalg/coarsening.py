"""Graph coarsening, so that iterative work on a large graph costs what it costs on a small one.

Landmarks are sampled in proportion to their degree, and every other node joins the aggregate of a nearest landmark. The
coarse graph has a node per aggregate and a bounded sample of the edges between aggregates. Restriction averages rows
within aggregates. Prolongation copies an aggregate's row to its nodes, and smooths the result over the fine graph.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import as_csr, extend_labels, get_index_dtype
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.diffusion import apply_chebyshev_filter, build_transition_matrix, diffuse, normalize_adjacency
from nrl_fast.linalg.graphs import compute_degrees, take_entries
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.linalg.products import accumulate_product, compute_row_sums, multiply
from nrl_fast.linalg.row_ranges import Output, fill_row_blocks
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import as_bfloat16, centre_block_inplace, gather_rows, map_rows_inplace, sample_rows_evenly
from nrl_fast.linalg.sampling import draw_integers, sample_by_degree, sample_indices
from nrl_fast.linalg.subspaces import compute_whitening_matrix
from nrl_fast.runtime import mapped
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks, map_vectors, scatter, sum_vectors

_AGGREGATE_COUNT, _FAST_AGGREGATE_COUNT = 16_384, 4096
MAX_UNCOARSENED_NODES = 3 * _AGGREGATE_COUNT
_ENTRIES_PER_AGGREGATE = 32  # sampled for the coarse graph
_NODES_PER_AGGREGATE = 4  # sampled for restriction
_MAX_RADIUS = 64  # in hops from a landmark
_NOISE_DEGREE_POWER = 0.25  # hubs get more noise, so that each spans a direction of its own
_SAMPLE_TOLERANCE = 0.2  # of the diffusion that approximates the fine one
_WHITENING_SAMPLE_SIZE = 20_000
_REFINEMENT_DAMPING_FACTOR, _REFINEMENT_TOLERANCE = 0.9, 0.3  # a diffusion of 5 products


@dataclass(frozen=True)
class Coarsening:
    """A map from the nodes of a graph to aggregates, and the graph of those."""

    fine_graph: sp.csr_array  # normalised, with self-loops
    sqrt_degrees: np.ndarray  # of the fine graph, with self-loops
    edges: sp.csr_array  # (aggregates, aggregates), undirected
    aggregate_of_node: np.ndarray  # NONE where no landmark is within reach
    sampled_nodes: np.ndarray  # sorted: the landmarks and a uniform sample

    @classmethod
    def build(
        cls, edges: sp.csr_array, graph: sp.csr_array, rng: np.random.Generator, is_fast: bool = False
    ) -> Self | None:
        """Coarsen the undirected `edges`, whose normalised form is `graph`. Return None if they have few nodes."""
        node_count, aggregate_count = edges.shape[0], _FAST_AGGREGATE_COUNT if is_fast else _AGGREGATE_COUNT
        if node_count <= MAX_UNCOARSENED_NODES:
            return None
        landmarks = sample_by_degree(edges, aggregate_count, rng)
        aggregate_of_node = assign_to_landmarks(graph, landmarks)
        sampled_nodes = np.union1d(landmarks, sample_indices(node_count, _NODES_PER_AGGREGATE * aggregate_count, rng))
        coarse_edges = contract_edges(edges, aggregate_of_node, rng)
        sqrt_degrees = map_vectors(lambda sums: np.sqrt(sums + 1), compute_row_sums(edges))
        return cls(graph, sqrt_degrees, (coarse_edges + coarse_edges.T) / 2, aggregate_of_node, sampled_nodes)

    @cached_property
    def graph(self) -> sp.csr_array:
        """The normalised form of `edges`."""
        return normalize_adjacency(self.edges)

    @cached_property
    def _membership(self) -> sp.csr_array:
        """The indicator matrix of shape (sampled nodes, aggregates)."""
        return encode_one_hot(mapped.gather_rows(self.aggregate_of_node, self.sampled_nodes), self.edges.shape[0])

    @cached_property
    def _restriction(self) -> sp.csr_array:
        """The matrix of shape (aggregates, sampled nodes) that averages within each aggregate."""
        return build_transition_matrix(self._membership.T.tocsr())

    def restrict[Block: (np.ndarray, sp.csr_array)](self, matrix: RowPartitionedMatrix[Block]) -> Block:
        """Return the mean row of each aggregate's sampled nodes, for a `matrix` with a row per node."""
        rows = matrix[self.sampled_nodes]
        return multiply(self._restriction, rows) if isinstance(rows, np.ndarray) else self._restriction @ rows

    def diffuse_sample(self, signal: np.ndarray, damping_factor: float) -> np.ndarray:
        """Approximate `diffuse` for a padded `signal` with a row per sampled node, which it overwrites.

        The result is (1 - d) `signal` + d (the aggregates' means, diffused over the coarse graph), for that factor d.
        """
        means = diffuse(self.graph, multiply(self._restriction, signal), damping_factor, _SAMPLE_TOLERANCE)
        return accumulate_product(self._membership, means, signal, signal, (damping_factor, 1 - damping_factor, 0))

    def expand(self, rows: np.ndarray) -> RowPartitionedMatrix:
        """Return a bfloat16 copy of each node's row of `rows` (aggregates, columns), or zeros if it has none."""
        table = as_bfloat16(rows)
        return map_row_blocks(
            lambda aggregates: multiply(encode_one_hot(aggregates, len(table)), table), scatter(self.aggregate_of_node)
        )

    def prolong(self, rows: np.ndarray, rng: np.random.Generator, noise_norm: float = 0.0) -> RowPartitionedMatrix:
        """Return the directions of `rows` (aggregates, columns) on the nodes, after a low-pass filter.

        Noise of about `noise_norm` is added first. Once it is filtered, it distinguishes neighbourhoods within an
        aggregate, and it gives a direction to each component that has no landmark.
        """
        noise = normalize_rows_inplace(rng.random(rows.shape, np.float32) - np.float32(0.5))
        table = as_bfloat16(np.vstack([normalize_rows_inplace(gather_rows(rows, slice(None))), noise]))
        noise_rows = draw_integers(len(rows), len(table), len(self.aggregate_of_node), rng)
        degrees = compute_degrees(self.fine_graph, np.float32)
        mean_degree = degrees.mean()

        def expand_block(
            aggregates: np.ndarray, noise_rows: np.ndarray, degrees: np.ndarray, sqrt_degrees: np.ndarray
        ) -> np.ndarray:
            noise_norms = noise_norm * (degrees / mean_degree) ** _NOISE_DEGREE_POWER
            # The factor `sqrt_degrees` makes the symmetric graph act as the neighbour mean, up to the row norms.
            values = np.column_stack([(aggregates != NONE) * sqrt_degrees, noise_norms * sqrt_degrees]).ravel()
            columns = np.column_stack([np.maximum(aggregates, 0), noise_rows]).ravel()
            indptr = np.arange(0, len(columns) + 1, 2, dtype=get_index_dtype(len(columns)))
            return multiply(sp.csr_array((values, columns, indptr), (len(aggregates), len(table))), table)

        signal = map_row_blocks(expand_block, scatter(self.aggregate_of_node), noise_rows, degrees, self.sqrt_degrees)
        return apply_chebyshev_filter(self.fine_graph, signal)

    def refine(self, signal: RowPartitionedMatrix) -> RowPartitionedMatrix:
        """Return one subspace iteration of `signal` on the fine graph, which it may overwrite.

        Whitening amplifies the directions that only the noise of `prolong` spans, and diffusion smooths them.
        """
        sample = normalize_rows_inplace(sample_rows_evenly(signal, _WHITENING_SAMPLE_SIZE))
        mean = sample.mean(axis=0)
        whitening = compute_whitening_matrix(sample - mean)
        whitening = whitening @ normalize_rows_inplace(whitening.T.copy())  # rotates back, so that the axes are stable

        def whiten_rows(rows: np.ndarray, sqrt_degrees: np.ndarray) -> np.ndarray:
            return centre_block_inplace(rows, sqrt_degrees, mean=mean) @ whitening

        whitened = map_rows_inplace(whiten_rows, signal, self.sqrt_degrees)
        return diffuse(self.fine_graph, whitened, _REFINEMENT_DAMPING_FACTOR, _REFINEMENT_TOLERANCE)


def assign_to_landmarks(graph: sp.csr_array, landmarks: np.ndarray) -> np.ndarray:
    """Return for each node the index in the sorted `landmarks` of a nearest one, or NONE beyond `_MAX_RADIUS` hops."""

    def label_landmarks(labels: np.ndarray, start: int, stop: int) -> None:
        first, last = np.searchsorted(landmarks, [start, stop])
        labels[start:stop] = NONE
        labels[landmarks[first:last]] = np.arange(first, last)

    [labels] = fill_row_blocks(label_landmarks, graph, Output(np.int32))
    for _ in range(_MAX_RADIUS):
        previous, [labels] = (
            labels,
            fill_row_blocks(partial(extend_labels, as_csr(graph), labels), graph, Output(np.int32)),
        )
        if not sum_vectors(lambda old, new: np.count_nonzero(old != new), previous, labels):
            break
    return labels


def contract_edges(edges: sp.csr_array, aggregate_of_node: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    """Return an unbiased estimate of the total weight of `edges` from each aggregate to each other one."""
    aggregate_count = max(int(block.max()) for _, block in mapped.iter_blocks(aggregate_of_node)) + 1
    entries = sample_indices(edges.nnz, _ENTRIES_PER_AGGREGATE * aggregate_count, rng)
    *endpoints, weights = take_entries(edges, entries)
    sources, targets = (mapped.gather_rows(aggregate_of_node, nodes) for nodes in endpoints)
    is_between = (sources != targets) & (sources != NONE) & (targets != NONE)
    weights = weights[is_between] * np.float32(edges.nnz / max(len(entries), 1))
    return sp.csr_array((weights, (sources[is_between], targets[is_between])), (aggregate_count, aggregate_count))
