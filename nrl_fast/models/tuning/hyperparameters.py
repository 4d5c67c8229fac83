"""Hyperparameter selection for MRNR and DANRL, which docs/defaults.md summarises.

Half of a feature group's columns are held out. The group has full weight if they are significantly predicted by its
other half, by the neighbours or by another group. Its damping factor is the one that best predicts them or, for a dense
group, the ratio of the two-hop to the one-hop autocorrelation. The graph structure is weighted by what the best group
leaves unexplained. In a large network the tests run on a sampled subgraph, so their cost is bounded.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes, Column, find_present_rows
from nrl_fast.data.network import Network
from nrl_fast.linalg.diffusion import normalize_adjacency
from nrl_fast.linalg.graphs import take_subgraph
from nrl_fast.linalg.products import multiply_and_gather
from nrl_fast.linalg.row_ranges import run_on_row_blocks
from nrl_fast.linalg.rowwise import centre_and_normalize, gather_rows
from nrl_fast.linalg.sampling import sample_subgraph_nodes
from nrl_fast.models.edges import (
    compress_edge_weights,
    downweight_featureless_leaves,
    is_weighted,
    symmetrize_adjacency,
)
from nrl_fast.models.tuning.correlation import compute_confidence, compute_small_sample_prior
from nrl_fast.models.tuning.feature_groups import FeatureGroup, split_feature_groups
from nrl_fast.models.tuning.held_out import HeldOutTarget, HeldOutTest, create_held_out_tests
from nrl_fast.models.tuning.relations import apply_relation_weights, format_relation_weights
from nrl_fast.runtime.options import option
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, use_backend

_DAMPING_FACTOR_GRID = np.array([0.0, 0.3, 0.5, 0.65, 0.75, 0.83, 0.88, 0.92])
_WEIGHT_POWER_GRID = np.array([1.0, 0.5, 0.25, 0.125])  # exponents of the edge weights
_SAMPLE_NODE_COUNT = 65_536  # of a network with over twice as many; half as many would vary the weights by a quarter
_SAMPLE_GAIN_BIAS = 0.03  # a subgraph truncates the diffusion, so the neighbours add that much more to it
_MIN_SAMPLE_DEGREE = 2.5  # mean degree of a subgraph; that of a tree is 2
_MIN_SAMPLE_CORRELATION = 0.06  # on a subgraph; below it, the differences between scores are noise
_FAST_SAMPLE_DIVISOR, _FAST_SAMPLE_GAIN_BIAS = 4, 0.05
_INITIAL_WEIGHT_POWER = 0.5  # with which the held-out tests are created
_MIN_RELATIVE_SCORE = 0.985  # a score of this fraction of the best is within the noise of a split
MIN_GROUP_WEIGHT = 0.3  # a group that nothing predicts may still matter to the user's task
_GAIN_RANGE = (0.02, 0.12)  # of `_compute_neighbour_gain`: from the noise level to that for full neighbour weight
# Used for the structure view, and as the maximum for dense groups, whose autocorrelation may not fall with distance.
DEFAULT_DAMPING_FACTOR = 0.9


class PropagationConfig(NamedTuple):
    """The propagation parameters and test results of one feature group."""

    group: FeatureGroup
    damping_factor: float = DEFAULT_DAMPING_FACTOR
    signal_confidence: float = 0.0  # in [0, 1], that the group is not noise
    edge_confidence: float = 1.0  # in [0, 1], that the group correlates with the edges
    correlation: float = 0.0  # of the diffused group with its held-out half
    neighbour_weight: float = 0.0  # of the neighbours' values, as a view separate from the node's own
    target: HeldOutTarget | None = None  # on which other node vectors can be compared with `correlation`


class TuningResult(NamedTuple):
    """The selected hyperparameters, and the matrices that are built with them."""

    network: Network  # with its relations merged at `weight_of_relation`
    weight_of_relation: dict[str, float]  # by relation name; empty with fewer than two relations
    undirected_adjacency: sp.csr_array  # of `network`
    edges: sp.csr_array  # undirected, with compressed weights
    normalized_adjacency: sp.csr_array  # `normalize_adjacency(edges)`
    weight_power: float  # exponent of the edge weights
    spectral_damping_factor: float  # for the structure view, if every group is noise
    configs: list[PropagationConfig]

    @property
    def has_signal(self) -> bool:
        """Whether any feature group is more likely signal than noise."""
        return any(config.signal_confidence > 0.5 for config in self.configs)

    @property
    def structure_weight(self) -> float:
        """The structure view's weight: (1 - max(`signal_confidence` * `correlation`))^2, or 0 without edges."""
        explained = max((config.signal_confidence * config.correlation for config in self.configs), default=0)
        return (1 - explained) ** 2 if self.edges.nnz else 0.0

    def get_selected_params(self) -> dict[str, float]:
        """Return the relation weights for `choices_`, or else the weight exponent of a weighted graph."""
        return format_relation_weights(self.weight_of_relation) or (
            {"weight_power": self.weight_power} if is_weighted(self.network.adjacency) else {}
        )


def create_decay_option() -> Any:
    help = "Damping factor of attribute diffusion: each hop's weight over the last. Unless given, chosen from the data."
    return option(float, None, help, within=(0, 0.99))


def select_hyperparameters(
    network: Network,
    attributes: RowPartitionedMatrix[Attributes],
    columns: list[Column],
    damping_factor: float | None,
    relation_weights: Any,
    rng: np.random.Generator,
    is_fast: bool = False,
) -> TuningResult:
    """Select the relation weights or the edge weight exponent, and then a config for each feature group.

    A `damping_factor` other than None applies to all groups. With `is_fast`, the tests run on a smaller subgraph.
    """
    network, weight_of_relation = apply_relation_weights(network, attributes, relation_weights, rng)
    raw_edges, power, spectral_damping_factor = symmetrize_adjacency(network), 1.0, DEFAULT_DAMPING_FACTOR
    should_tune_power = is_weighted(raw_edges) and not weight_of_relation
    # The weights of merged relations are compressed already.
    edges = (
        raw_edges
        if weight_of_relation
        else compress_edge_weights(raw_edges, _INITIAL_WEIGHT_POWER if should_tune_power else 1.0)
    )
    groups = split_feature_groups(
        attributes, columns, compress_edge_weights(raw_edges, _INITIAL_WEIGHT_POWER) if weight_of_relation else edges
    )
    has_attributes = None if network.kinds is None or not raw_edges.nnz else find_present_rows(attributes)
    edges, graph = _build_graph_matrices(edges, has_attributes)
    sample_size = _SAMPLE_NODE_COUNT // (_FAST_SAMPLE_DIVISOR if is_fast else 1)
    nodes = sample_subgraph_nodes(edges, sample_size, rng) if groups and edges.shape[0] > 2 * sample_size else None
    gain_bias = _FAST_SAMPLE_GAIN_BIAS if is_fast else _SAMPLE_GAIN_BIAS
    sample = _select_subgraph(edges, graph, nodes, gain_bias)
    min_degree = min(_MIN_SAMPLE_DEGREE, edges.nnz / edges.shape[0] / 2)
    if nodes is not None and sample.edges.nnz < min_degree * len(nodes):
        # Without clustering, the sample of a very large graph is nearly a forest, on which the tests find no signal.
        nodes = sample_subgraph_nodes(edges, _SAMPLE_NODE_COUNT, rng, penalizes_hubs=False)
        gain_bias = _SAMPLE_GAIN_BIAS
        sample = _select_subgraph(edges, graph, nodes, gain_bias)
    sample_groups = [group.select_rows(nodes) for group in groups]
    with use_backend(None):
        tests_by_group = [create_held_out_tests(sample.graph, group, rng) for group in sample_groups]
        if should_tune_power:
            power = _select_weight_power(sample.edges, tests_by_group, rng)
    if should_tune_power and power != _INITIAL_WEIGHT_POWER:
        del edges, graph, sample
        edges, graph = _build_graph_matrices(compress_edge_weights(raw_edges, power), has_attributes)
        sample = _select_subgraph(edges, graph, nodes, gain_bias)
    if network.kinds is not None and raw_edges.nnz:
        # An edge between two node types counts as half a hop: paper -> author -> paper is one.
        spectral_damping_factor **= (1 + _compute_same_type_fraction(edges, network.kinds)) / 2
    if damping_factor is not None:
        spectral_damping_factor = damping_factor
    tuning = TuningResult(network, weight_of_relation, raw_edges, edges, graph, power, spectral_damping_factor, [])
    for group, tests in zip(groups, tests_by_group, strict=True):
        if tests:
            other_groups = [other[0].held_out for other in tests_by_group if other and other is not tests]
            with use_backend(None):
                config = _select_group_config(group, tests, other_groups, sample, damping_factor, rng)
            config = config._replace(target=tests[0].extract_target(nodes))
        else:
            group_damping_factor = DEFAULT_DAMPING_FACTOR if damping_factor is None else damping_factor
            config = PropagationConfig(group, group_damping_factor, signal_confidence=1.0)
        tuning.configs.append(config)
    return tuning


class _Subgraph(NamedTuple):
    """The graph on which the tests run."""

    edges: sp.csr_array
    graph: sp.csr_array  # `normalize_adjacency(edges)`
    gain_bias: float = 0.0  # of `_compute_neighbour_gain`
    min_correlation: float = 0.0  # for scores to select the damping factor of words


def _select_subgraph(edges: sp.csr_array, graph: sp.csr_array, nodes: np.ndarray | None, gain_bias: float) -> _Subgraph:
    """Return the subgraph that `nodes` induce, or `edges` and their normalised form `graph` if they are None."""
    if nodes is None:
        return _Subgraph(edges, graph)
    induced = take_subgraph(edges, nodes)
    return _Subgraph(induced, normalize_adjacency(induced), gain_bias, _MIN_SAMPLE_CORRELATION)


def _compute_same_type_fraction(edges: sp.csr_array, node_types: np.ndarray) -> float:
    """Return the fraction of the total edge weight that connects two nodes of the same type."""

    def sum_weights(start: int, stop: int) -> np.ndarray:
        block = edges[start:stop].tocoo()
        is_same_type = node_types[start:stop][block.row] == node_types[block.col]
        return np.array([weights.sum(dtype=np.float64) for weights in (block.data[is_same_type], block.data)])

    same_type_weight, total_weight = np.sum(run_on_row_blocks(sum_weights, edges), axis=0)
    return float(same_type_weight / total_weight)


def _build_graph_matrices(edges: sp.csr_array, has_attributes: np.ndarray | None) -> tuple[sp.csr_array, sp.csr_array]:
    """Return `edges` and their normalised form, after down-weighting degree-1 nodes where `has_attributes` is False."""
    edges = edges if has_attributes is None else downweight_featureless_leaves(edges, has_attributes)
    return edges, normalize_adjacency(edges)


def _select_weight_power(
    edges: sp.csr_array, tests_by_group: list[list[HeldOutTest]], rng: np.random.Generator
) -> float:
    """Return the edge weight exponent with which neighbours best predict a node. Noisy counts favour a small one."""
    scores = np.zeros(len(_WEIGHT_POWER_GRID))
    for test in chain(*tests_by_group):
        means = [
            centre_and_normalize(test.aggregate_neighbours(edges, power / _INITIAL_WEIGHT_POWER))
            for power in _WEIGHT_POWER_GRID
        ]
        confidence = compute_confidence(test.compute_neighbour_z_score(means[1], rng))
        scores += confidence * np.array(list(map(test.score, means)))
    return float(_WEIGHT_POWER_GRID[scores.argmax()])


def _select_group_config(
    group: FeatureGroup,
    tests: list[HeldOutTest],
    other_groups: list[RowPartitionedMatrix],
    sample: _Subgraph,
    damping_factor: float | None,
    rng: np.random.Generator,
) -> PropagationConfig:
    """Apply the rule of the module docstring to `group`. `other_groups` are the other groups' held-out halves.

    Words that correlate with the edges by less than `sample.min_correlation` get the default damping factor: a subgraph
    truncates the diffusion that would reveal a weak signal, so its scores would select a random factor.
    """
    hops_by_test = [test.aggregate_k_hop(sample.edges, 1 if group.is_bag_of_words else 2) for test in tests]
    neighbour_means = [hops[0][0] for hops in hops_by_test]

    def compute_z_scores(test: HeldOutTest, means: np.ndarray) -> list[float]:
        feature_z_scores = [
            test.compute_z_score(gather_rows(matrix, test.test_nodes), rng) for matrix in (test.observed, *other_groups)
        ]
        return [test.compute_neighbour_z_score(means, rng), *feature_z_scores]

    z_scores = np.mean(list(map(compute_z_scores, tests, neighbour_means, strict=True)), axis=0)
    neighbour_confidence, *feature_confidences = map(compute_confidence, z_scores)
    edge_confidence = max(neighbour_confidence, compute_small_sample_prior(len(tests[0].test_nodes)))
    diffusers = [test.prepare_diffusion(sample.graph) for test in tests]
    selects_by_score = damping_factor is None and group.is_bag_of_words
    if selects_by_score:
        scores = [
            [test.score(diffuser(factor)) for factor in _DAMPING_FACTOR_GRID]
            for test, diffuser in zip(tests, diffusers, strict=True)
        ]
        totals = np.sum(scores, axis=0)
        damping_factor = float(_DAMPING_FACTOR_GRID[totals >= _MIN_RELATIVE_SCORE * totals.max()].mean())
    elif damping_factor is None:
        autocorrelations = [
            [test.compute_autocorrelation(*hop) for hop in hops] for test, hops in zip(tests, hops_by_test, strict=True)
        ]
        one_hop, two_hops = np.sum(autocorrelations, axis=0).tolist()
        ratio = float(np.clip(two_hops / one_hop, 0, DEFAULT_DAMPING_FACTOR)) if one_hop > 0 else 0.0
        damping_factor = neighbour_confidence * ratio

    diffused = [diffuser(damping_factor) for diffuser in diffusers]
    # A noisy copy predicts even an uninformative dense group, so there the predictors are the neighbour means.
    predictors = diffused if group.is_bag_of_words else list(map(centre_and_normalize, neighbour_means))
    score = np.mean(
        [test.score(rows) - test.score(rng.permutation(rows)) for test, rows in zip(tests, predictors, strict=True)]
    )
    correlation, gain = max(float(score), 0) ** 0.5, _compute_neighbour_gain(tests, diffused, sample.edges, rng)
    # The neighbour means of a low-dimensional group always fit in the output. Other groups need them only where
    # diffusion is insufficient: under systematic heterophily, and on dense graphs.
    if group.is_low_dimensional:
        neighbour_weight = max(edge_confidence, MIN_GROUP_WEIGHT)
    else:
        neighbour_weight = neighbour_confidence * float(np.interp(gain - sample.gain_bias, _GAIN_RANGE, [0, 1]))
    if group.is_bag_of_words and neighbour_confidence and correlation < sample.min_correlation:
        damping_factor, neighbour_weight = DEFAULT_DAMPING_FACTOR if selects_by_score else damping_factor, 0.0
    signal_confidence = max(edge_confidence, *feature_confidences)
    return PropagationConfig(group, damping_factor, signal_confidence, edge_confidence, correlation, neighbour_weight)


def _compute_neighbour_gain(
    tests: list[HeldOutTest], diffused: list[np.ndarray], edges: sp.csr_array, rng: np.random.Generator
) -> float:
    """Return the fraction of the score that the neighbour means add to `diffused`, net of a permutation baseline."""
    gain = total = 0.0
    for test, rows in zip(tests, diffused, strict=True):
        neighbour_means = centre_and_normalize(multiply_and_gather(edges[test.test_nodes], test.predictor))
        shuffled, joint_score = rng.permutation(neighbour_means), test.score(np.hstack([rows, neighbour_means]))
        gain += joint_score - test.score(np.hstack([rows, shuffled]))
        total += joint_score - test.score(shuffled)
    return gain / max(total, 1e-9)
