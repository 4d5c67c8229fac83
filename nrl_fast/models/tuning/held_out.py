"""Holds out half of a feature group's columns, and scores node vectors by how well they predict that half."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.products import compute_svd_basis
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.diffusion import (
    build_transition_matrix,
    compute_chebyshev_rate,
    compute_chebyshev_terms,
    propagate,
)
from nrl_fast.linalg.products import multiply, multiply_and_gather, multiply_by_vector, scale_sparse
from nrl_fast.linalg.rows import compute_row_dots, normalize_rows_inplace
from nrl_fast.linalg.rowwise import (
    compute_squared_norms,
    draw_uniform_matrix,
    gather_rows,
    map_rows,
    map_rows_inplace,
    sum_rows,
)
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.tuning.correlation import CorrelationTest, whiten_columns
from nrl_fast.models.tuning.feature_groups import MAX_BOILERPLATE_NORM, FeatureGroup, fill_missing_rows, select_columns
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather

_MAX_COMPONENTS = 32  # to which each half is reduced
_MAX_TEST_NODES = 10_000
_DENSE_NOISE_NORM = 1.5  # relative to the signal; leaves a row about as informative as the words of a title
_MIN_TOTAL_NODES = 10_000  # over all splits, so that a smaller graph is split several times
_MAX_SPLITS = 12


class HeldOutTarget(NamedTuple):
    """The test nodes of a `HeldOutTest` and their held-out values, without its matrices of all nodes."""

    nodes: np.ndarray
    values: np.ndarray

    def compute_correlation(self, vectors: RowPartitionedMatrix) -> float:
        """Return the canonical correlation of `values` with the top components of `vectors`, net of chance."""
        test, rows = CorrelationTest(self.values), gather_rows(vectors, self.nodes)
        rows = rows @ compute_top_components(rows, self.values.shape[1])
        return max(test.score(rows) - test.score(np.random.default_rng(0).permutation(rows)), 0) ** 0.5


class HeldOutTest(CorrelationTest):
    """One random split of a group's words or features into the halves `observed` and `held_out`.

    Both are reduced to (nodes, at most 32 components). The target is `held_out[test_nodes]`. The test nodes are
    excluded from fitting the components of `held_out`, which on a small graph would overfit to be smooth over any
    edges, even random ones.
    """

    def __init__(self, graph: sp.csr_array, group: FeatureGroup, rng: np.random.Generator) -> None:
        node_count, (unique_origins, origin_codes) = graph.shape[0], np.unique(group.origins, return_inverse=True)
        is_held_out, is_usable = (rng.permutation(len(unique_origins)) % 2 == 0)[origin_codes], group.origins >= 0
        sample = np.sort(rng.choice(node_count, min(node_count // 2, _MAX_TEST_NODES), replace=False))
        # Many components over few nodes would have spurious correlations.
        dimension = int(np.clip(len(sample) // 20, 4, _MAX_COMPONENTS))
        self.observed = _reduce_columns(graph, group, is_usable & ~is_held_out, sample[:0], dimension, rng)
        self.held_out = _reduce_columns(graph, group, is_usable & is_held_out, sample, dimension, rng)
        self._has_values = compute_squared_norms(self.held_out) > MAX_BOILERPLATE_NORM**2
        self.test_nodes = sample[self._has_values[sample]]
        target = self._held_out_rows = gather_rows(self.held_out, self.test_nodes)
        if group.is_bag_of_words:
            # Regress out the held-out word count: it predicts the observed word count, but is uninformative.
            word_counts = group.values[self.test_nodes].sparse.sign() @ np.float32(is_usable & is_held_out)
            confounder = whiten_columns(np.sqrt(word_counts)[:, None])
            target = target - confounder @ (confounder.T @ target)
        super().__init__(target)
        # Two halves of a text are independent observations of its topic. Two halves of an embedding are redundant,
        # and two measurements may be unrelated, so for dense groups the predictor is a noisy copy of the target.
        self.predictor = self.observed if group.is_bag_of_words else _add_noise(self.held_out, rng)

    def extract_target(self, sampled_nodes: np.ndarray | None) -> HeldOutTarget:
        """Return the target in the whole network, of which the test's graph has the `sampled_nodes`, or all nodes."""
        nodes = self.test_nodes if sampled_nodes is None else sampled_nodes[self.test_nodes]
        return HeldOutTarget(nodes, self._centred_target)

    def aggregate_k_hop(self, edges: sp.csr_array, hop_count: int = 1) -> list[tuple[np.ndarray, float]]:
        """Return (means, total weight) for each hop from 1 to `hop_count`.

        `means`, of shape (test nodes, components), averages `held_out` over the nodes at that hop, with the test nodes
        zeroed. The total weight is that of the nodes that contributed. A node without values in the group, such as a
        paper's author, forwards its neighbours' mean within the same hop.
        """
        has_values, values, weights = self._has_values, self.held_out, self._build_training_mask()
        results = [self._aggregate_one_hop(edges, values, weights, weights)]
        if hop_count > 1:
            transition, values = (
                build_transition_matrix(edges),
                map_rows(np.multiply, values, weights[:, None], dtype=BFLOAT16),
            )
        for _ in range(1, hop_count):
            if not has_values.all():
                values = map_rows_inplace(fill_missing_rows, values, multiply(transition, values), has_values)
                weights = np.where(has_values, weights, multiply_by_vector(transition, weights))
            values, weights = multiply(transition, values), multiply_by_vector(transition, weights)
            results.append(self._aggregate_one_hop(edges, values, weights))
        return results

    def aggregate_neighbours(self, edges: sp.csr_array, power: float) -> np.ndarray:
        """Return the first hop's means of `aggregate_k_hop`, with the edge weights raised to `power`."""
        mask = self._build_training_mask()
        return self._aggregate_one_hop(edges, self.held_out, mask, mask, power)[0]

    def _build_training_mask(self) -> np.ndarray:
        """Return 1.0 for each node that has held-out values and is not a test node, and 0.0 for the others."""
        mask = self._has_values.astype(np.float32)
        mask[self.test_nodes] = 0
        return mask

    def _aggregate_one_hop(
        self,
        edges: sp.csr_array,
        values: RowPartitionedMatrix,
        weights: np.ndarray,
        mask: np.ndarray | None = None,
        power: float = 1,
    ) -> tuple[np.ndarray, float]:
        """Return the test nodes' neighbour means of `mask` * `values`, and the sum of their means of `weights`.

        It reads only the edges of the test nodes and of their neighbours without values.
        """
        test_transition, test_count = build_transition_matrix(edges[self.test_nodes].power(power)), len(self.test_nodes)
        empty_neighbours = np.unique(test_transition.indices[~self._has_values[test_transition.indices]])
        direct = scale_sparse(test_transition, column_factors=self._has_values.astype(np.float32))
        transition = sp.vstack([direct, build_transition_matrix(edges[empty_neighbours].power(power))], format="csr")
        sums = np.column_stack(
            [multiply_and_gather(scale_sparse(transition, column_factors=mask), values), transition @ weights]
        )
        sums = sums[:test_count] + test_transition[:, empty_neighbours] @ sums[test_count:]
        return sums[:, :-1].astype(np.float32), float(sums[:, -1].sum())

    def compute_autocorrelation(self, means: np.ndarray, total_weight: float) -> float:
        """Return the mean dot product of a test node and a node at one `aggregate_k_hop` hop, on the top components."""
        top_components = slice(self._component_count)
        return float(np.vdot(self._held_out_rows[:, top_components], means[:, top_components])) / max(total_weight, 1)

    def prepare_diffusion(self, graph: sp.csr_array) -> Callable[[float], np.ndarray]:
        """Return a function from a damping factor to the normalised test rows of the diffused `predictor`."""
        terms = compute_chebyshev_terms(graph, gather(self.predictor), self.test_nodes)

        def combine_terms(damping_factor: float) -> np.ndarray:
            weights = compute_chebyshev_rate(damping_factor) ** np.arange(len(terms), dtype=np.float32)
            weights[0] /= 2
            return normalize_rows_inplace(np.tensordot(weights.astype(np.float32), terms, 1))

        return combine_terms


def create_held_out_tests(graph: sp.csr_array, group: FeatureGroup, rng: np.random.Generator) -> list[HeldOutTest]:
    """Return the splits that have test nodes. A small graph gets several, because one would have high variance."""
    split_count = min(math.ceil(_MIN_TOTAL_NODES / graph.shape[0]), _MAX_SPLITS)
    return [test for test in (HeldOutTest(graph, group, rng) for _ in range(split_count)) if len(test.test_nodes)]


def _reduce_columns(
    graph: sp.csr_array,
    group: FeatureGroup,
    column_mask: np.ndarray,
    excluded_nodes: np.ndarray,
    dimension: int,
    rng: np.random.Generator,
) -> RowPartitionedMatrix:
    """Project the columns in `column_mask` onto `dimension` right singular vectors of `graph`^2 @ those columns.

    The rows of `excluded_nodes` do not affect the basis. A plain SVD would keep only the most frequent words.
    """
    subset = replace(group, values=select_columns(group.values, np.flatnonzero(column_mask)))
    node_mask = np.ones((graph.shape[0], 1), bool)
    node_mask[excluded_nodes] = False

    def propagate_four_hops(signal: RowPartitionedMatrix) -> RowPartitionedMatrix:
        mean = (sum_rows(lambda rows: np.ones(len(rows), np.float32) @ rows, signal) / len(signal)).astype(np.float32)
        signal = propagate(graph, map_rows_inplace(lambda rows, mask: (rows - mean) * mask, signal, node_mask), 4)
        return map_rows_inplace(np.multiply, signal, node_mask)

    basis = compute_svd_basis(subset.values, _MAX_COMPONENTS, rng, iteration_count=2, apply_filter=propagate_four_hops)
    return subset.project_rows(basis[:, :dimension])


def _add_noise(signal: RowPartitionedMatrix, rng: np.random.Generator) -> RowPartitionedMatrix:
    """Return `signal` plus uniform noise that is proportional to each row's norm and each column's norm."""
    scales = normalize_rows_inplace(
        np.sqrt(sum_rows(lambda rows: np.square(rows).sum(axis=0), signal), dtype=np.float32)[None]
    )
    # A uniform variable with the bound sqrt(3) has a standard deviation of 1.
    noise = draw_uniform_matrix(len(signal), signal.shape[1], rng, _DENSE_NOISE_NORM * 3**0.5)
    return map_rows_inplace(
        lambda noise, rows: rows + noise * scales * np.sqrt(compute_row_dots(rows, rows))[:, None], noise, signal
    )
