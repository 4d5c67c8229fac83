"""Nearest neighbours among the targets and among the sources, weighted by ridge regression.

Similarities count the evidence of correlated neighbours several times. Regressing a row on its nearest neighbours
removes that redundancy, as in SLIM (Ning and Karypis, 2011), at a cost that is linear in the number of rows.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.linalg import pairs
from nrl_fast.linalg.products import scale_sparse, with_values
from nrl_fast.runtime.threads import parallel_map_slices

MAX_ROW_ENTRIES = 100  # per row of a matrix that paths traverse, which bounds the cost of hubs
_MAX_SAMPLED_DEGREE = 200  # expected maximum of a source's edges that are sampled for the cosines
_MAX_PREDICTOR_ENTRIES = 300  # a hub takes part in a regression with its edges to the nodes of lowest degree
_MAX_QUERY_ENTRIES = 150  # the targets of lowest degree, by which the peers of a source are searched
_MAX_PREDICTED_TARGETS = 1000  # per row of the regression weights
_PEER_COUNT = 100
_PENALTY = 50.0  # in units of one edge of average weight
_TARGET_DROPOUT, _PEER_DROPOUT = 0.5, 1.0  # penalties in proportion to the predictor's squared norm


def fit_target_neighbours(edges: sp.csr_array, rng: np.random.Generator) -> tuple[sp.csr_array, sp.csr_array]:
    """Return two columns x columns matrices for the binary `edges`: regression weights and cosines.

    Row i of each has the weights with which column i predicts its neighbours. A source of degree d contributes d^2
    pairs, so its edges are sampled with probability min(1, _MAX_SAMPLED_DEGREE / d), which keeps the cost linear.
    """
    transposed, out_degrees = edges.T.tocsr(), np.diff(edges.indptr)
    source_scales, target_scales = _compute_scales(edges), _compute_scales(transposed)
    sample = scale_sparse(edges, source_scales, target_scales).copy()
    sample.data[rng.random(edges.nnz, np.float32) * np.repeat(out_degrees, out_degrees) > _MAX_SAMPLED_DEGREE] = 0
    sample.eliminate_zeros()
    identity = sp.eye_array(edges.shape[1], dtype=np.float32, format="csr")
    cosines = pairs.multiply_and_prune(scale_sparse(transposed, target_scales), sample, MAX_ROW_ENTRIES, identity)
    del sample
    predictors, responses = _build_predictors(transposed, source_scales), as_csr(transposed)

    def fit_block(row_slice: slice) -> np.ndarray:
        rows = np.arange(row_slice.start, row_slice.stop)
        neighbours = pairs.take_rows(as_csr(cosines), rows)
        return pairs.fit_ridge_weights(
            responses, rows, predictors, neighbours, _PENALTY, _TARGET_DROPOUT, edges.shape[0]
        )

    weights = with_values(cosines, np.concatenate(parallel_map_slices(fit_block, edges.shape[1], 512))).T.tocsr()
    weights.eliminate_zeros()
    return pairs.prune_rows(weights, _MAX_PREDICTED_TARGETS), cosines


class PeerIndex(NamedTuple):
    """Finds the sources whose targets best reconstruct those of a query."""

    sources_by_target: Csr
    predictors: Csr  # sources x targets
    targets_by_source: Csr  # the entries of `predictors`, with the value 1
    target_scales: np.ndarray

    @classmethod
    def from_edges(cls, edges: sp.csr_array) -> Self:
        """Build the index of the binary `edges`."""
        transposed = edges.T.tocsr()
        target_scales = _compute_scales(transposed)
        predictors = _build_predictors(edges, target_scales)
        binary = predictors._replace(values=np.ones_like(predictors.values))
        return cls(_build_predictors(transposed, _compute_scales(edges)), predictors, binary, target_scales)

    def find_peers(self, edges: Csr, excluded: Csr) -> Csr:
        """Return the regression weight of each row's nearest sources, except those in `excluded`."""
        rows, node_count = np.arange(len(edges.indptr) - 1), len(self.target_scales)
        queries = Csr(edges.indptr, edges.columns, self.target_scales[edges.columns])
        if len(edges.columns) > _MAX_QUERY_ENTRIES:
            queries = as_csr(pairs.prune_rows(pairs.from_csr(queries, node_count), _MAX_QUERY_ENTRIES))
        peers = pairs.from_padded(
            *pairs.find_top_k_products(queries, self.sources_by_target, excluded, rows, _PEER_COUNT, node_count)
        )
        weights = pairs.fit_ridge_weights(edges, rows, self.predictors, peers, _PENALTY, _PEER_DROPOUT, node_count)
        return Csr(peers.indptr, peers.columns, weights)


def _compute_scales(edges: sp.csr_array) -> np.ndarray:
    """Return 1 / sqrt(degree) for each row."""
    return np.diff(edges.indptr).clip(1).astype(np.float32) ** -0.5


def _build_predictors(edges: sp.csr_array, column_weights: np.ndarray) -> Csr:
    """Return `edges` with `column_weights`, rescaled to a mean of 1 over the entries, and with bounded rows."""
    values = column_weights[edges.indices]
    values /= values.mean() if len(values) else 1
    return as_csr(pairs.prune_rows(with_values(edges, values), _MAX_PREDICTOR_ENTRIES))
