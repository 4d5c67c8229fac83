"""Fuses the blocks of a profile with smoothed vectors, in the same number of dimensions."""

from dataclasses import replace

import numpy as np

from nrl_fast.attributes.edge_statistics import compute_edge_statistics
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.linalg.products import compute_gram
from nrl_fast.linalg.rows import compute_inverse_norms, normalize_rows_inplace
from nrl_fast.linalg.rowwise import gather_rows, map_rows
from nrl_fast.models.profiles.blocks import SAMPLE_SIZE, Block, build_blocks
from nrl_fast.models.profiles.weights import select_profile_weights
from nrl_fast.models.training import TrainingInput, TrainingResult, zero_other_rows
from nrl_fast.models.tuning.hyperparameters import TuningResult
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, generate_rows, persist

_DIMENSION_FRACTION_RANGE = (0.08, 0.9)  # that the profile may take, from no heterophily to full heterophily
_MAX_OWN_FRACTION = 0.25  # more, for low-dimensional groups and their neighbour means
_MIN_RELATIVE_VARIANCE = 1e-3  # of a component of the profile, to its first; less is mostly rounding error
_MAX_Z_SCORE = 6  # a standardised value is clipped here, so that a rare indicator does not dominate its node's vector


def add_profiles(result: TrainingResult, tuning: TuningResult, task: TrainingInput) -> TrainingResult:
    """Return `result` with the nodes' profiles in its vectors, or unchanged if no block has a positive weight."""
    if not tuning.edges.nnz:
        return result
    vectors = persist(result.vectors)
    weights = select_profile_weights(tuning, vectors, task.rng)
    statistics = compute_edge_statistics(tuning.network) if weights.statistics else {}
    if statistics:  # a node with only negative edges has a random vector
        vectors = zero_other_rows(vectors, task.has_input)
    blocks = build_blocks(tuning, weights, statistics, vectors)
    component_count = _count_components(tuning, weights.heterophily, vectors.shape[1])
    if not blocks or not component_count:
        return replace(result, vectors=vectors)
    selected = {"edge_statistics_weight": weights.statistics, "role_weight": weights.role}
    selected["own_values_weight"] = max(weights.own_values, default=0)
    return replace(
        result,
        vectors=fuse_blocks(vectors, blocks, component_count, tuning.network.kinds),
        selected_params=result.selected_params | {name: weight for name, weight in selected.items() if weight},
        edge_statistics=statistics,
    )


def _count_components(tuning: TuningResult, heterophily: float, dimension: int) -> int:
    """Return the number of dimensions that the profile may take."""
    own_count = sum(2 * len(config.group.columns) for config in tuning.configs if config.group.is_low_dimensional)
    low, high = (dimension * fraction for fraction in _DIMENSION_FRACTION_RANGE)
    return int(np.interp(heterophily, [0, 1], [low + min(own_count, _MAX_OWN_FRACTION * dimension), high]))


def fuse_blocks(
    vectors: RowPartitionedMatrix, blocks: list[Block], component_count: int, node_types: np.ndarray | None
) -> RowPartitionedMatrix:
    """Return unit rows that approximate the concatenation of `vectors` and the standardised, weighted `blocks`.

    A block is centred within each node type, so that it does not move the types apart. `vectors` may be overwritten.
    """
    rows = np.arange(0, len(vectors), 1 + len(vectors) // SAMPLE_SIZE)
    if node_types is not None:  # add the first row of each
        rows = np.union1d(rows, np.unique(node_types, return_index=True)[1])
    sample_types = np.zeros(len(rows), np.int16) if node_types is None else node_types[rows]
    sample = np.hstack([gather_rows(block.values, rows) for block in blocks])
    membership = encode_one_hot(sample_types, int(sample_types.max()) + 1).T
    means = (membership @ sample / np.maximum(membership.sum(axis=1), 1)[:, None]).astype(np.float32)
    variances = np.square(sample - means[sample_types]).mean(axis=0)
    scales = compute_inverse_norms(variances * (variances > 1e-4 * np.square(sample).mean(axis=0)))
    column_weights = np.concatenate([block.weights for block in blocks])

    def standardize(profile: np.ndarray, types: np.ndarray) -> np.ndarray:
        profile -= means[types] if len(means) > 1 else means
        profile *= scales
        return profile.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=profile)

    joint = np.hstack([standardize(sample, sample_types) * column_weights, gather_rows(vectors, rows)])
    projection = _solve_projection(compute_gram(joint, joint) / len(joint), len(column_weights), component_count)
    profile_map, vector_map = column_weights[:, None] * projection[: len(scales)], projection[len(scales) :]

    def fuse_rows(vector_rows: np.ndarray, types: np.ndarray, *block_rows: np.ndarray) -> np.ndarray:
        return normalize_rows_inplace(
            vector_rows @ vector_map + standardize(np.hstack(block_rows), types) @ profile_map
        )

    matrices = [block.values for block in blocks]
    types = (
        generate_rows(lambda rows: np.zeros(rows.stop - rows.start, np.int16), len(vectors))
        if node_types is None
        else node_types
    )
    return map_rows(fuse_rows, vectors, types, *matrices, dtype=np.float32, overwrite=True)


def _solve_projection(gram: np.ndarray, profile_size: int, component_count: int) -> np.ndarray:
    """Return the map from [profile, vector] to as many dimensions as the vector has. `gram` is their second moment.

    The result spans the top `component_count` principal components of the profile, whatever their variance, and then
    the top components of what they leave of the vector. Within that span it preserves dot products. Its axes are
    those closest to the vector's own, so that runs which agree on the vectors agree on the result.
    """
    dimension = len(gram) - profile_size
    variances, axes = np.linalg.eigh(gram[:profile_size, :profile_size])
    count = min(component_count, np.count_nonzero(variances > _MIN_RELATIVE_VARIANCE * variances[-1]))
    profile_basis = np.pad((axes / np.sqrt(variances.clip(1e-30)))[:, ::-1][:, :count], ((0, dimension), (0, 0)))
    residual_map = np.eye(len(gram))[:, profile_size:] - profile_basis @ profile_basis.T @ gram[:, profile_size:]
    variances, axes = np.linalg.eigh(residual_map.T @ gram @ residual_map)
    residual_basis = residual_map @ (axes * compute_inverse_norms(variances * (variances > 1e-7)))[:, count:]
    basis = np.hstack([profile_basis, residual_basis])  # [profile, vector] @ basis is white
    left, singular_values, _ = np.linalg.svd(basis.T @ gram, full_matrices=False)
    projection = basis @ (left * singular_values)
    # The vector's axes alone would leave the directions of the profile undetermined.
    profile_anchor = np.random.default_rng(0).normal(0, dimension**-0.5, (profile_size, dimension))
    left, _, right = np.linalg.svd(projection.T @ gram @ np.vstack([profile_anchor, np.eye(dimension)]))
    return (projection @ left @ right).astype(np.float32)
