"""Post-processing of the trained columns into the output vectors of the default preset."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from nrl_fast.linalg.graphs import compute_degrees, take_entries
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import gather_rows, map_rows, sample_rows_evenly
from nrl_fast.linalg.subspaces import compute_principal_components
from nrl_fast.models.danrl.channels import Channels
from nrl_fast.models.danrl.filters import LowPassFilter
from nrl_fast.models.tuning.views import PCA_SAMPLE_SIZE
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, persist

_INPUT_COMPONENTS_NORM = 1.2  # relative to trained columns of norm 1
_MAX_CLIPPED_COMPONENTS = 32  # unclipped, these leading components would dominate k-means
_DEGREE_COLUMN_SCALE = 0.6  # at the mean degree


def scale_by_smoothness(
    trained: RowPartitionedMatrix, low_pass: LowPassFilter, rng: np.random.Generator
) -> RowPartitionedMatrix:
    """Multiply the variance along each direction by `low_pass`'s gain at its smoothness, and L2-normalize the rows.

    The pair loss equalizes the variance of all directions on which similar nodes agree, so k-means could not
    distinguish coarse from fine clusters. A direction's smoothness is its correlation between the endpoints of sampled
    edges; the directions are the eigenvectors of the endpoints' cross-covariance relative to their covariance.
    """
    graph, trained = low_pass.graph, persist(trained)
    *endpoints, weights = take_entries(graph, rng.choice(graph.nnz, min(graph.nnz, PCA_SAMPLE_SIZE), replace=False))
    left, right = np.sqrt(weights[:, None], dtype=float) * np.array(
        np.split(gather_rows(trained, np.append(*endpoints)), 2)
    )
    cross_covariance, covariance = left.T @ right, left.T @ left + right.T @ right
    covariance += np.eye(len(covariance)) * (1e-6 * covariance.trace() + 1e-30)  # ridge term: columns may be zero
    smoothness, components = scipy.linalg.eigh(cross_covariance + cross_covariance.T, covariance)
    scales = np.sqrt(low_pass.compute_gain(smoothness) + 1e-12)
    transform = np.float32(components * (scales / scales.max()) @ components.T @ covariance)
    return map_rows(lambda rows: normalize_rows_inplace(rows @ transform), trained)


def append_input_components(
    trained: RowPartitionedMatrix, channels: Channels, edges: sp.csr_array, dimension: int
) -> RowPartitionedMatrix:
    """Return L2-normalized rows of `dimension` columns: `trained`, the input components, and the degree column.

    The input components are the joint PCA of both channels, with the largest variances clipped to one value.
    Classifiers and link prediction use them. They barely affect k-means, because no direction dominates.
    """
    views, weight = [*channels.filtered, channels.structure], channels.structure_weight
    trained_dimension = trained.shape[1]
    if dimension == trained_dimension:
        return trained
    column_weights = np.repeat([1 - weight] * len(channels.filtered) + [weight], [view.shape[1] for view in views])
    scales = np.sqrt(column_weights, dtype=np.float32)
    variances, components = compute_principal_components(
        np.hstack([sample_rows_evenly(view, PCA_SAMPLE_SIZE) for view in views]) * scales
    )
    max_variance = variances[min(_MAX_CLIPPED_COMPONENTS, int((variances > 1e-3 * variances[0]).sum()) // 2)]
    components = scales[:, None] * components * np.sqrt(max_variance / np.maximum(variances, max_variance + 1e-30))
    components = components[:, : dimension - trained_dimension - 1].astype(np.float32)

    degree_scale = edges.shape[0] / max(edges.nnz, 1)

    def compute_degree_column(degrees: np.ndarray) -> np.ndarray:
        """Return a column that increases with the degree, so that hubs are slightly more similar to every node."""
        relative_degrees = np.minimum(degrees * degree_scale, 32)
        return _DEGREE_COLUMN_SCALE * np.sqrt(0.75 + 0.25 * relative_degrees, dtype=np.float32) * (weight > 0)

    def assemble_rows(trained: np.ndarray, degree_column: np.ndarray, *rows: np.ndarray) -> np.ndarray:
        out = np.zeros((len(trained), dimension), np.float32)
        out[:, :trained_dimension], out[:, -1] = trained, degree_column
        component_columns = out[:, trained_dimension : trained_dimension + components.shape[1]]
        np.multiply(normalize_rows_inplace(np.hstack(rows) @ components), _INPUT_COMPONENTS_NORM, out=component_columns)
        return normalize_rows_inplace(out)

    return map_rows(assemble_rows, trained, compute_degrees(edges, compute_degree_column), *views)
