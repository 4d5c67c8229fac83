"""The rule that weights the blocks of a profile: by how unlike each other adjacent nodes are."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from nrl_fast.attributes.edge_statistics import has_edge_statistics
from nrl_fast.linalg.rowwise import gather_rows
from nrl_fast.linalg.sampling import sample_endpoints
from nrl_fast.models.tuning.feature_groups import FeatureGroup
from nrl_fast.models.tuning.hyperparameters import MIN_GROUP_WEIGHT, PropagationConfig, TuningResult
from nrl_fast.runtime.partitioned import RowPartitionedMatrix

_EDGE_SAMPLE_SIZE, _MIN_SAME_TYPE_EDGES = 10_000, 300
_VALUE_COMPONENT_COUNT, _VECTOR_COMPONENT_COUNT = 32, 16  # on which autocorrelations are measured
# Each range runs from full heterophily to none.
_VALUE_AUTOCORRELATION_RANGE = (0.15, 0.22)  # of a dense group; the words of citation networks have 0.27 or more
_WORD_CORRELATION_RANGE = (0.15, 0.22)  # of `PropagationConfig.correlation`
_VECTOR_AUTOCORRELATION_RANGE = (0.5, 0.68)  # of smoothed vectors, for which random edges give about 0.5
_MIN_HETEROPHILY = 0.25
_STATISTICS_WEIGHT, _ROLE_WEIGHT, _OWN_WEIGHT = 1.2, 0.6, 0.7  # at full heterophily, beside vectors of norm 1


class ProfileWeights(NamedTuple):
    """The norm of each block of a profile, relative to the smoothed vectors. A block of weight 0 is not computed."""

    heterophily: float  # in [0, 1]
    statistics: float
    role: float
    own_values: list[float]  # for each of `TuningResult.configs`


def select_profile_weights(
    tuning: TuningResult, vectors: RowPartitionedMatrix, rng: np.random.Generator
) -> ProfileWeights:
    """Return weights that grow with the heterophily of the most homophilous informative feature group.

    Without such a group, the heterophily is that of `vectors`. Edge statistics that the user supplied, and the values
    of a low-dimensional group, keep `MIN_GROUP_WEIGHT` under any homophily.
    """
    endpoints = sample_endpoints(tuning.edges, _EDGE_SAMPLE_SIZE, rng)
    rows = gather_rows(vectors, _select_same_type_edges(endpoints, tuning.network.kinds))
    autocorrelation = _compute_autocorrelation(rows, _VECTOR_COMPONENT_COUNT)
    of_vectors = _to_heterophily(autocorrelation, _VECTOR_AUTOCORRELATION_RANGE)
    by_group = [_estimate_group_heterophily(config, endpoints, of_vectors) for config in tuning.configs]
    informative = compress(by_group, (config.signal_confidence > 0.5 for config in tuning.configs))
    heterophily = min(informative, default=of_vectors)
    scale = heterophily * max(tuning.structure_weight, MIN_GROUP_WEIGHT)
    statistics = 0.0
    if has_edge_statistics(tuning.network):
        statistics = max(_STATISTICS_WEIGHT * scale, MIN_GROUP_WEIGHT)
    elif len(tuning.network.relations) > 1:
        statistics = _STATISTICS_WEIGHT * scale
    own_values = [
        _select_own_weight(config.group, value, heterophily)
        for config, value in zip(tuning.configs, by_group, strict=True)
    ]
    return ProfileWeights(heterophily, statistics, _ROLE_WEIGHT * scale, own_values)


def _select_same_type_edges(endpoints: np.ndarray, node_types: np.ndarray | None) -> np.ndarray:
    """Return the `endpoints` of the edges within a node type, or all of them if there are too few such edges.

    A paper differs from its words or its venue even where linked papers are alike.
    """
    if node_types is None:
        return endpoints
    source_types, target_types = node_types[pairs := endpoints.reshape(2, -1)]
    pairs = pairs[:, source_types == target_types]
    return pairs.ravel() if pairs.shape[1] >= _MIN_SAME_TYPE_EDGES else endpoints


def _select_own_weight(group: FeatureGroup, group_heterophily: float, heterophily: float) -> float:
    if group.is_bag_of_words:  # its damping factor was selected to predict the node's own words
        return 0.0
    weight = max(_OWN_WEIGHT * heterophily, MIN_GROUP_WEIGHT)
    return weight if group.is_low_dimensional else weight * group_heterophily


def _estimate_group_heterophily(config: PropagationConfig, endpoints: np.ndarray, of_vectors: float) -> float:
    """Return 1 if the group's values at adjacent nodes are unrelated, falling to 0 if they agree."""
    group = config.group
    pairs = endpoints.reshape(2, -1)
    pairs = pairs[:, group.has_values[pairs].all(axis=0)]
    if group.is_bag_of_words or 10 * pairs.size < endpoints.size:  # as where only one node type has the group
        # A low correlation may only mean that the texts are short, so the vectors must show heterophily too.
        return min(_to_heterophily(config.correlation, _WORD_CORRELATION_RANGE), of_vectors)
    autocorrelation = _compute_autocorrelation(group.values[pairs.ravel()].to_array(), _VALUE_COMPONENT_COUNT)
    return _to_heterophily(autocorrelation, _VALUE_AUTOCORRELATION_RANGE)


def _to_heterophily(correlation: float, bounds: tuple[float, float]) -> float:
    """Map `bounds` linearly to 1 and 0. A small result becomes 0, because even a light block takes dimensions."""
    heterophily = float(np.interp(correlation, bounds, [1, 0]))
    return heterophily if heterophily >= _MIN_HETEROPHILY else 0.0


def _compute_autocorrelation(rows: np.ndarray, component_count: int) -> float:
    """Return the correlation between the two halves of `rows`, on their top `component_count` principal components."""
    rows = rows - rows.mean(axis=0)
    if rows.shape[1] > component_count:
        rows = rows @ np.linalg.eigh(rows.T @ rows)[1][:, -component_count:]
    sources, targets = np.split(rows, 2)
    return float(2 * np.vdot(sources, targets) / (np.vdot(rows, rows) + 1e-30))
