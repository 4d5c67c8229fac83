"""Corrects the inferred vectors of new nodes for what their neighbours do not share: the profile."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.edge_statistics import Columns, add_nodes_with_rows, compute_edge_statistics
from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.statistics import StatisticsEncoder
from nrl_fast.data.network import Network
from nrl_fast.linalg.diffusion import build_transition_matrix
from nrl_fast.linalg.graphs import take_rows, take_transposed_rows
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.sampling import sample_indices
from nrl_fast.models.edges import find_connected_nodes
from nrl_fast.models.inference import InductiveEncoder, fit_ridge
from nrl_fast.models.tuning.relations import build_new_node_edges
from nrl_fast.runtime import mapped

if TYPE_CHECKING:
    from nrl_fast.models.training import TrainingInput, TrainingResult

_MAX_SAMPLE_SIZE, _MAX_SAMPLE_ENTRIES = 10_000, 200_000  # nodes on which the regression is fitted, and their edges
_RIDGE = 0.1  # for as many nodes as inputs, falling in proportion to the nodes


@dataclass(frozen=True)
class ProfileRegression:
    """A ridge regression of a node's vector, net of `InductiveEncoder`'s estimate, on what its own rows of input say.

    The inputs are that estimate, the prediction from its attributes alone, the statistics of its own edges and, in a
    directed network, its successors' mean vector minus its predecessors'. The degrees of its neighbours and its
    clustering are not inputs, because a file of new edges does not contain them.
    """

    statistics: StatisticsEncoder
    is_directed: bool
    coefficients: np.ndarray  # (inputs + 1, dimensions), with the intercept last

    @classmethod
    def fit(cls, task: TrainingInput, result: TrainingResult, vectors: np.ndarray, encoder: InductiveEncoder) -> Self:
        """Fit on a sample of the connected nodes. `vectors` are those of `result`, in this process."""
        network = task.network

        def sample_ranks(count: int) -> np.ndarray:
            sample_size = min(_MAX_SAMPLE_SIZE, 1 + _MAX_SAMPLE_ENTRIES * count // network.adjacency.nnz)
            return sample_indices(count, max(sample_size, _MAX_SAMPLE_SIZE // 4), task.rng)

        rows = mapped.find_nonzero(find_connected_nodes(network), sample_ranks)
        columns = result.edge_statistics or compute_edge_statistics(network)
        unfitted = cls(StatisticsEncoder.fit(columns), network.directed, np.empty(0))
        predicted = encoder.predict_from_attributes(task.attributes[rows])
        edges = encoder.weight_edges(build_new_node_edges(network, rows, result.relation_weights))
        estimates = normalize_rows_inplace(predicted + _sum_unit_vectors(edges, vectors))
        inputs = unfitted._build_inputs(network, rows, columns, estimates, predicted, vectors)
        residuals = normalize_rows_inplace(mapped.gather_rows(vectors, rows)) - estimates
        coefficients = fit_ridge(inputs, residuals, _RIDGE * inputs.shape[1] / len(rows))
        return cls(unfitted.statistics, network.directed, coefficients.astype(np.float32))

    def correct(
        self, network: Network, rows: np.ndarray, attributes: Attributes, vectors: np.ndarray, encoder: InductiveEncoder
    ) -> np.ndarray:
        """Return the corrected `vectors[rows]`, which `encoder` inferred from `attributes`."""
        if network.directed != self.is_directed:  # its edges have none of the statistics of training
            return vectors[rows]
        columns = compute_edge_statistics(network, self.statistics.names)
        estimates, predicted = normalize_rows_inplace(vectors[rows]), encoder.predict_from_attributes(attributes)
        corrections = self._build_inputs(network, rows, columns, estimates, predicted, vectors) @ self.coefficients
        # The regression was fitted on nodes with edges. For the others, the attributes are the whole estimate.
        is_connected = find_connected_nodes(network)
        has_only_negative_edges = (add_nodes_with_rows(is_connected, columns) & ~is_connected)[rows]
        corrections *= (estimates.any(axis=1) & is_connected[rows] | has_only_negative_edges)[:, None]
        return np.float32(encoder.median_norm) * normalize_rows_inplace(estimates + corrections)

    def _build_inputs(
        self,
        network: Network,
        rows: np.ndarray,
        columns: Columns,
        estimates: np.ndarray,
        predicted: np.ndarray,
        vectors: np.ndarray,
    ) -> np.ndarray:
        inputs = [estimates, predicted]
        if self.statistics.names:
            inputs.append(self.statistics.encode(columns, rows) / len(self.statistics.names) ** 0.5)
        if self.is_directed:
            successors, predecessors = take_rows(network.adjacency, rows), take_transposed_rows(network.adjacency, rows)
            difference = build_transition_matrix(successors) - build_transition_matrix(predecessors)
            inputs.append(_sum_unit_vectors(difference, vectors))
        return np.hstack([*inputs, np.ones((len(rows), 1), np.float32)], dtype=np.float32)


def _sum_unit_vectors(edges: sp.csr_array, vectors: np.ndarray) -> np.ndarray:
    """Return `edges` @ the normalised `vectors`, reading only the rows that `edges` refer to."""
    neighbours = np.unique(edges.indices)
    return edges[:, neighbours] @ normalize_rows_inplace(mapped.gather_rows(vectors, neighbours))
