"""The inputs of the two encoders: low-pass filtered attributes, and a spectral embedding of the edges."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.products import compute_svd_basis, estimate_svd_basis, refine_svd_basis
from nrl_fast.linalg.coarsening import Coarsening
from nrl_fast.linalg.diffusion import diffuse
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import (
    centre_and_normalize,
    draw_uniform_matrix,
    map_rows,
    map_rows_inplace,
    normalize_row_blocks,
    scale_inplace,
)
from nrl_fast.linalg.spectral import compute_spectral_embedding
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.danrl.filters import (
    COLUMN_BLOCK_SIZE,
    LowPassFilter,
    compute_edge_attention,
    extract_leading_columns,
)
from nrl_fast.models.tuning.feature_groups import FeatureGroup, fill_missing_rows
from nrl_fast.models.tuning.hyperparameters import PropagationConfig, TuningResult
from nrl_fast.models.tuning.views import PCA_SAMPLE_SIZE, Views, build_low_dimensional_view
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, persist

_SPECTRAL_ITERATIONS = 12  # fewer iterations do not resolve weak communities in large graphs
_MIN_COMPARED_CORRELATION = 0.1  # below it, the attributes are too unrelated to the edges to judge them
_EVEN_SCORE_RATIO = 1.25  # of the structure to the attributes, at which both channels weigh the same


class Channels(NamedTuple):
    filtered: list[RowPartitionedMatrix]  # one matrix per feature group, with columns in order of decreasing variance
    unfiltered: list[RowPartitionedMatrix]  # the leading columns of each feature group, before the filter
    structure: RowPartitionedMatrix
    structure_weight: float  # in [0, 1]; the attributes have weight 1 - structure_weight


def build_filtered_views(
    plan: TuningResult,
    build_filter: Callable[[float], LowPassFilter],
    dimension: int,
    use_attention: bool,
    rng: np.random.Generator,
) -> tuple[Views, list[RowPartitionedMatrix]]:
    """Return each feature group after its low-pass filter, and its leading columns before the filter.

    `build_filter` maps a damping factor to a filter. With `use_attention`, that filter runs on
    `compute_edge_attention`'s matrix. A narrow group is not filtered: its neighbours' means are appended as columns.
    """
    views, bases, unfiltered_views = [], [], []
    for config in plan.configs:
        if config.group.is_low_dimensional:
            column_count = config.group.values.shape[1]
            rows, basis = build_low_dimensional_view(config, plan.edges), np.eye(column_count, dtype=np.float32)
            unfiltered = map_rows(partial(_extract_own_columns, column_count), rows)
        else:
            rows, basis = reduce_attributes(config.group, dimension, rng)
            rows, low_pass = (
                impute_missing_rows(rows, config.group.has_values, plan.edges),
                build_filter(config.damping_factor),
            )
            unfiltered = extract_leading_columns(rows)
            if use_attention:
                low_pass = replace(
                    low_pass,
                    graph=compute_edge_attention(plan.normalized_adjacency, plan.edges, unfiltered, low_pass.k),
                )
            rows = normalize_row_blocks(low_pass(rows))
        views.append(rows)
        bases.append(basis)
        unfiltered_views.append(unfiltered)
    weighted_views = Views.build(plan.configs, views, bases)
    return weighted_views, list(map(scale_inplace, unfiltered_views, weighted_views.weights, strict=True))


def _extract_own_columns(column_count: int, view: np.ndarray) -> np.ndarray:
    """Zero all but the first `column_count` columns of `view`, in place, and return its L2-normalized rows."""
    view[:, column_count:] = 0
    return normalize_rows_inplace(view)


def reduce_attributes(
    group: FeatureGroup, dimension: int, rng: np.random.Generator
) -> tuple[RowPartitionedMatrix, np.ndarray]:
    """Return the centred rows of `group` on its `dimension` principal components, and the projection basis."""
    sample = group.select_rows(np.arange(0, len(group.has_values), 1 + len(group.has_values) // PCA_SAMPLE_SIZE))
    if len(sample.has_values) == len(group.has_values):
        basis = compute_svd_basis(group.values, dimension, rng)
        basis = multiply(basis, compute_top_components(sample.project_rows(basis), dimension))
    else:  # only the last iteration reads all rows, for the columns that the sample lacks; it also sorts the axes
        basis = refine_svd_basis(group.values, estimate_svd_basis(gather(sample.values), dimension, rng, 2), 1)
    return group.project_rows(basis), basis


def impute_missing_rows(rows: RowPartitionedMatrix, present: np.ndarray, edges: sp.csr_array) -> RowPartitionedMatrix:
    """Replace the rows where `present` is False by the normalized rows of `edges @ rows`. May overwrite `rows`."""
    return (
        rows
        if present.all()
        else map_rows_inplace(fill_missing_rows, rows, normalize_row_blocks(multiply(edges, rows)), present)
    )


def compute_structure_channel(plan: TuningResult, rng: np.random.Generator) -> RowPartitionedMatrix:
    """Return a spectral embedding of the edges, nodes x COLUMN_BLOCK_SIZE, or zeros if there are no edges.

    It is also diffused if no feature group is informative.
    """
    if not plan.edges.nnz:
        return draw_uniform_matrix(plan.edges.shape[0], COLUMN_BLOCK_SIZE, rng, bound=0)
    coarsening = Coarsening.build(plan.edges, plan.normalized_adjacency, rng)
    rows = compute_spectral_embedding(
        plan.edges, COLUMN_BLOCK_SIZE, _SPECTRAL_ITERATIONS, rng, plan.network.bipartite, coarsening
    )
    if not plan.has_signal:
        rows = centre_and_normalize(diffuse(plan.normalized_adjacency, rows, plan.spectral_damping_factor))
    return persist(rows)


def compare_channels(channels: Channels, config: PropagationConfig) -> float:
    """Return the structure's weight in the trained columns: less if the attributes predict their held-out half better.

    Clusters follow the heavier channel. Noisy attributes give the structure a large `channels.structure_weight`, even
    where it splits the network more finely than their topics do, as venues split the fields of a bibliography.
    """
    correlation = 0.0 if config.target is None else config.target.compute_correlation(channels.structure)
    if min(correlation, config.correlation) < _MIN_COMPARED_CORRELATION:
        return channels.structure_weight
    odds = ((correlation / config.correlation) ** 2 / _EVEN_SCORE_RATIO) ** 3
    return min(odds / (1 + odds), channels.structure_weight)
