"""MRNR's default initialisation and output step: smoothed views of the nodes, and their fusion."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.products import compute_svd_basis, estimate_svd_basis, project, refine_svd_basis
from nrl_fast.kernels.rows import BFLOAT16, get_padded_dimension, pad_columns
from nrl_fast.linalg.coarsening import Coarsening
from nrl_fast.linalg.diffusion import apply_chebyshev_filter, diffuse
from nrl_fast.linalg.graphs import compute_degrees
from nrl_fast.linalg.products import accumulate_product, multiply, pad_operand, strip_padding
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import (
    centre_and_normalize,
    centre_block_inplace,
    compute_mean_direction,
    draw_uniform_matrix,
    map_rows,
    sample_rows_evenly,
    scale_inplace,
)
from nrl_fast.linalg.subspaces import compute_principal_components, find_dominant_subspace, solve_procrustes
from nrl_fast.models.tuning.feature_groups import FeatureGroup, create_structure_group
from nrl_fast.models.tuning.hyperparameters import PropagationConfig, TuningResult
from nrl_fast.models.tuning.views import PCA_SAMPLE_SIZE, Views, build_low_dimensional_view
from nrl_fast.models.walks.tables import REFERENCE_ROWS
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, persist, use_backend

_HALF_SATURATION_DEGREE = 5  # at which the neighbours' weight in the final hop is half of its maximum
_ITERATION_COUNT = 3  # of subspace iteration; one fewer in the fast preset
_SAMPLE_ITERATION_COUNT = 3  # on the sample of a coarsened graph, where an iteration is cheap
_NOISE_NORM = 1.0  # of a prolonged structure view; less would blur the neighbourhoods within an aggregate
_MIN_NEIGHBOUR_WEIGHT = 0.15  # a lighter view would add about 2% of the variance
_VARIANCE_POWER = 0.1  # a fused component is scaled by its variance to this power, which helps with few labels
_AUXILIARY_DIMENSION_FRACTION = 0.2  # a larger auxiliary view would score the same, and take more memory


@dataclass(frozen=True)
class Smoother:
    """A low-pass graph filter: symmetric diffusion, and then a degree-dependent final hop.

    Diffusion alone weights a node's own noisy signal as much as all of its neighbours', whatever its degree. The final
    hop therefore gives the neighbours the weight `damping_factor`^2 * degree / (degree + 5), and the node the rest.
    """

    graph: sp.csr_array  # normalised, with self-loops
    damping_factor: float

    def apply(
        self, signal: RowPartitionedMatrix, range_scale: float = 1.0, final_hop_count: int = 1
    ) -> RowPartitionedMatrix:
        """Return the filtered `signal`. Diffusion uses `damping_factor`^(1 / `range_scale`), which scales its range."""
        result = diffuse(self.graph, pad_operand(signal), self.damping_factor ** (1 / range_scale))
        coefficients = compute_degrees(self.graph, partial(_compute_final_hop_coefficients, self.damping_factor))
        for _ in range(final_hop_count):
            result = accumulate_product(self.graph, result, result, None, coefficients)
        return strip_padding(result, signal.shape[1])

    def apply_gram(self, signal: RowPartitionedMatrix, is_fast: bool) -> RowPartitionedMatrix:
        """Approximate F.T @ F @ `signal` for this filter F: one diffusion finds as good a basis as the exact two.

        The rows are normalised, so that all nodes have equal weight. `is_fast` shortens the diffusion.
        """
        return centre_and_normalize(self.apply(signal, 0.1 if is_fast else 1.0, final_hop_count=2))


def _compute_final_hop_coefficients(damping_factor: float, entry_counts: np.ndarray) -> np.ndarray:
    """Return (neighbour weight, own weight, 0) for each node, as `accumulate_product` takes them."""
    degrees = entry_counts.astype(np.float32) - 1
    weights = damping_factor**2 * degrees / (degrees + _HALF_SATURATION_DEGREE)
    return np.column_stack([weights, 1 - weights, np.zeros_like(weights)])


def build_initial_views(
    tuning: TuningResult, coarsening: Coarsening | None, dimension: int, is_fast: bool, rng: np.random.Generator
) -> Views:
    """Return a view of each feature group, propagated as in `tuning`, and a spectral view if every group is noise."""
    configs, matrices, bases = list(tuning.configs), [], []
    if not tuning.has_signal and (tuning.edges.nnz or not configs):
        group = create_structure_group(tuning.normalized_adjacency.shape[0])
        configs.append(PropagationConfig(group, tuning.spectral_damping_factor, signal_confidence=1.0))
    padded_dimension = get_padded_dimension(dimension)
    for config in configs:
        group, smoother = config.group, Smoother(tuning.normalized_adjacency, config.damping_factor)
        if group.is_low_dimensional:
            view, basis = build_low_dimensional_view(config, tuning.edges), np.eye(len(group.columns), dtype=np.float32)
        elif len(group.columns):
            view, basis = _smooth_and_reduce(group, smoother, coarsening, padded_dimension, is_fast, rng)
        else:
            view = _embed_structure(smoother, coarsening, padded_dimension, is_fast, rng)
            basis = np.empty((0, padded_dimension), np.float32)
        matrices.append(view if group.is_low_dimensional else centre_and_normalize(view))
        bases.append(basis)
    return Views.build(configs, matrices, bases)


def _smooth_and_reduce(
    group: FeatureGroup,
    smoother: Smoother,
    coarsening: Coarsening | None,
    dimension: int,
    is_fast: bool,
    rng: np.random.Generator,
) -> tuple[RowPartitionedMatrix, np.ndarray]:
    """Return the smoothed `group` on its top components, (nodes, `dimension`), and the basis, (columns, `dimension`).

    The full smoothed matrix is never formed. With a `coarsening`, only the last iteration reads the whole network.
    """
    iteration_count, damping_factor = _ITERATION_COUNT - is_fast, smoother.damping_factor
    if coarsening is None:
        basis = compute_svd_basis(
            group.values, dimension, rng, iteration_count, partial(smoother.apply_gram, is_fast=is_fast)
        )
    else:

        def filter_sample(signal: np.ndarray) -> np.ndarray:
            return centre_and_normalize(coarsening.diffuse_sample(signal, damping_factor))

        def filter_all(signal: RowPartitionedMatrix) -> RowPartitionedMatrix:
            return centre_and_normalize(apply_chebyshev_filter(smoother.graph, signal, (1 - damping_factor) ** 2))

        sample = group.values[coarsening.sampled_nodes]
        basis = estimate_svd_basis(sample, dimension, rng, _SAMPLE_ITERATION_COUNT, filter_sample)
        basis = refine_svd_basis(group.values, basis, 1, filter_all)
    return smoother.apply(project(group.values, basis, BFLOAT16)), basis


def _embed_structure(
    smoother: Smoother, coarsening: Coarsening | None, dimension: int, is_fast: bool, rng: np.random.Generator
) -> RowPartitionedMatrix:
    """Return the dominant subspace of `smoother`, of shape (nodes, `dimension`)."""

    def find_subspace(smoother: Smoother) -> RowPartitionedMatrix:
        # One-hot ids have no dominant components of their own, so the iteration converges more slowly.
        signal, count = draw_uniform_matrix(smoother.graph.shape[0], dimension, rng), 2 * (_ITERATION_COUNT - is_fast)
        return find_dominant_subspace(partial(smoother.apply_gram, is_fast=is_fast), signal, count)

    if coarsening is None:
        return smoother.apply(find_subspace(smoother))
    embed_aggregates = partial(find_subspace, replace(smoother, graph=coarsening.graph))
    return embed_coarse_structure(embed_aggregates, coarsening, is_fast, rng)


def embed_coarse_structure(
    embed_aggregates: Callable[[], RowPartitionedMatrix],
    coarsening: Coarsening,
    is_fast: bool,
    rng: np.random.Generator,
) -> RowPartitionedMatrix:
    """Call `embed_aggregates` in this process, and return the nodes' embedding that it gives, with padded columns."""
    with use_backend(None):
        rows = gather(embed_aggregates())
    signal = coarsening.prolong(pad_columns(rows), rng, _NOISE_NORM)
    return signal if is_fast else coarsening.refine(signal)


def truncate_and_centre(view: RowPartitionedMatrix, dimension: int) -> RowPartitionedMatrix:
    """Return `centre_and_normalize` of the first `dimension` columns of `view` in float32, with a sample's mean."""
    mean = compute_mean_direction(sample_rows_evenly(view, PCA_SAMPLE_SIZE)[:, :dimension].copy())
    return persist(map_rows(lambda rows: centre_block_inplace(rows[:, :dimension].copy(), mean=mean), view))


def fuse_views(
    views: list[RowPartitionedMatrix],
    dimension: int,
    dtype: np.dtype | None = BFLOAT16,
    reference: np.ndarray | None = None,
) -> RowPartitionedMatrix:
    """Return the concatenated `views` on their top `dimension` principal components, with unit rows.

    The signs and order of the components change with the smallest change in the views. With `reference`, of shape
    (rows of `sample_rows_evenly(view, REFERENCE_ROWS)`, `dimension`), the result is rotated to lie closest to it.
    """
    eigenvalues, components = compute_principal_components(
        np.hstack([sample_rows_evenly(view, PCA_SAMPLE_SIZE) for view in views])
    )
    projection = (components * eigenvalues**_VARIANCE_POWER)[:, :dimension].astype(np.float32)
    projection = np.pad(projection, ((0, 0), (0, dimension - projection.shape[1])))
    if reference is not None:
        sample = np.hstack([sample_rows_evenly(view, REFERENCE_ROWS) for view in views])
        projection = projection @ solve_procrustes(normalize_rows_inplace(multiply(sample, projection)), reference)
    return persist(map_rows(lambda *rows: normalize_rows_inplace(np.hstack(rows) @ projection), *views, dtype=dtype))


def build_auxiliary_view(view: RowPartitionedMatrix, weight: float, unused_dimensions: int = 0) -> RowPartitionedMatrix:
    """Return `view` on the top 20% of its principal components, with rows of norm `weight`. It may overwrite `view`.

    It has at least `unused_dimensions` columns, and the norm that `get_auxiliary_weight` gives for them.
    """
    dimension = max(unused_dimensions, math.ceil(_AUXILIARY_DIMENSION_FRACTION * view.shape[1]))
    reduced = fuse_views([centre_and_normalize(view)], dimension)
    return scale_inplace(reduced, get_auxiliary_weight(weight, unused_dimensions, view.shape[1]))


def get_auxiliary_weight(weight: float, unused_dimensions: int, dimension: int) -> float:
    """Return `weight`, or sqrt(`unused_dimensions` / `dimension`) if that is more."""
    return max(weight, math.sqrt(max(unused_dimensions, 0) / dimension))


def build_neighbour_views(edges: sp.csr_array, views: Views) -> list[RowPartitionedMatrix]:
    """Return an auxiliary view of the neighbours' values, without the node's own, for each group that needs one.

    The view of a low-dimensional group contains them already.
    """
    return [
        build_auxiliary_view(multiply(edges, config.group.project_rows(basis)), config.neighbour_weight * weight)
        for config, basis, weight in zip(views.configs, views.bases, views.weights, strict=True)
        if config.neighbour_weight > _MIN_NEIGHBOUR_WEIGHT and not config.group.is_low_dimensional
    ]
