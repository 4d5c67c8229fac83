"""DANRL's components against dense formulas, and the whole model against finite differences."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from gradients import assert_parameter_gradients, randomize_as_float64
from scipy.sparse.csgraph import shortest_path

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.linalg.diffusion import normalize_adjacency
from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import gather_rows
from nrl_fast.models.danrl import geometry
from nrl_fast.models.danrl.channels import Channels, impute_missing_rows
from nrl_fast.models.danrl.filters import (
    COLUMN_BLOCK_SIZE,
    LowPassFilter,
    compute_edge_attention,
    estimate_largest_eigenvalue,
)
from nrl_fast.models.danrl.output import scale_by_smoothness
from nrl_fast.models.danrl.pairs import PairSampler, compute_attribute_affinity, has_nonnegative_dot
from nrl_fast.models.danrl.presets import build_default_setup, build_paper_setup
from nrl_fast.models.danrl.training import train


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_edges(node_count, degree, rng):
    upper = np.triu(
        (0.5 + rng.random((node_count, node_count))) * (rng.random((node_count, node_count)) < degree / node_count), 1
    )
    return sp.csr_array(upper + upper.T, dtype=np.float32)


def sample_unit_rows(node_count, dimension, rng):
    rows = rng.standard_normal((node_count, dimension), np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def build_small_setup(preset, weight, edges, rng):
    filtered, unfiltered, structure = (sample_unit_rows(edges.shape[0], 4, rng) for _ in range(3))
    if preset == "default":
        return build_default_setup(Channels([filtered], [unfiltered], structure, weight), 4, 0.9, rng)
    return build_paper_setup(
        Channels([filtered], [unfiltered], structure, weight),
        Attributes.from_matrix(unfiltered),
        edges,
        normalize_adjacency(edges),
        4,
        rng,
    )


def sample_batch(setup, edges, progress, batch_size, rng):
    """Return a batch, and a function that computes the model's loss on it."""
    batch = next(
        PairSampler(
            partial(gather_rows, setup.filtered), edges, setup.attribute_affinity, progress, rng
        ).sample_batches(1, batch_size, rng)
    )
    inputs, targets = gather_rows(setup.inputs, batch.nodes.ravel()), gather_rows(setup.targets, batch.nodes[0])
    return batch, partial(setup.model.compute_loss, batch, inputs, targets)


@pytest.mark.parametrize("weight", [0, 0.5, 1])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_whole_model_gradient(preset, weight, rng):
    edges = sample_edges(12, 3, rng)
    setup = build_small_setup(preset, weight, edges, rng)
    if setup.graph_encoder:
        setup.graph_encoder.mixing_matrix = geometry.build_mixing_matrix(setup.filtered, rng)
    model = randomize_as_float64(setup.model, rng)
    batch, compute_loss = sample_batch(setup, edges, 0.5, 9, rng)
    assert batch.positive_weight.any() and batch.negative_mask.any()
    compute_loss()
    if weight == 0.5:
        assert all(parameter.gradient.any() for parameter in model.parameters())
    assert_parameter_gradients(compute_loss, model)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_training_moves_every_parameter_and_lowers_the_loss(preset, rng):
    edges = sample_edges(60, 4, rng)
    setup = build_small_setup(preset, 0.5, edges, rng)
    _, compute_loss = sample_batch(setup, edges, 0, 500, rng)
    before, weights = compute_loss(), [parameter.value.copy() for parameter in setup.model.parameters()]
    train(setup, edges, 4, 0.02, rng, verbose=False)
    assert compute_loss() < before - 0.01
    assert all((parameter.value != old).any() for parameter, old in zip(setup.model.parameters(), weights, strict=True))
    assert preset == "default" or setup.graph_encoder.mixing_matrix.nnz > 60


def test_filter_matches_the_dense_formula_with_padded_columns(rng):
    graph, signal = normalize_adjacency(sample_edges(80, 4, rng)), sample_unit_rows(80, COLUMN_BLOCK_SIZE + 7, rng)
    laplacian = np.eye(80) - graph.toarray()
    largest = estimate_largest_eigenvalue(graph, rng)
    assert largest == pytest.approx(np.linalg.eigvalsh(laplacian)[-1], rel=0.01)
    for layers in (0, 1, 5):
        expected = np.linalg.matrix_power(np.eye(80) - laplacian / largest, layers) @ signal
        result = LowPassFilter(graph, 0.5, 1 / largest, layers)(signal)
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_attention_favours_the_similar_neighbour():
    edges = sp.csr_array(np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]], np.float32))
    signal = np.eye(COLUMN_BLOCK_SIZE, dtype=np.float32)[[0, 0, 1]]
    attention = compute_edge_attention(normalize_adjacency(edges), edges, signal, 0.3).toarray()
    np.testing.assert_allclose(attention.sum(axis=0), 1, rtol=1e-6)
    assert attention[1, 0] > 1.2 * attention[2, 0]


def test_missing_attributes_come_from_neighbours_by_weight():
    edges = sp.csr_array(np.array([[0, 3, 4, 0], [3, 0, 0, 0], [4, 0, 0, 0], [0, 0, 0, 0]], np.float32))
    rows = np.array([[0, 0], [1, 0], [0, 1], [0, 0]], np.float32)
    filled = impute_missing_rows(rows, rows.any(axis=1), edges)
    np.testing.assert_allclose(filled, [[0.6, 0.8], [1, 0], [0, 1], [0, 0]], atol=1e-6)


def test_find_top_k_is_exact(rng):
    queries, candidates = sample_unit_rows(150, 8, rng), sample_unit_rows(90, 8, rng)
    expected = np.argsort(-queries @ candidates.T)[:, :5]
    np.testing.assert_array_equal(np.sort(geometry.find_top_k(queries, candidates, 5)), np.sort(expected))


def test_distortion_is_hops_over_distance_on_connected_pairs(rng):
    edges, vectors = sample_edges(30, 1.5, rng), sample_unit_rows(30, 8, rng)
    hops = shortest_path(edges, unweighted=True)
    is_connected = np.isfinite(hops) & (hops > 0)
    assert np.isinf(hops).any()
    expected = np.mean(hops[is_connected] / np.linalg.norm(vectors[:, None] - vectors, axis=2)[is_connected])
    distortion = geometry.estimate_distortion(np.arange(len(vectors)), normalize_adjacency(edges), vectors, rng)
    assert distortion == pytest.approx(expected, rel=1e-5)


def test_pairs_are_similar_or_linked_and_their_thresholds_move(rng):
    edges, rows = sample_edges(400, 2, rng), sample_unit_rows(400, 8, rng)
    early, late = (
        PairSampler(lambda nodes: rows[nodes], edges, partial(has_nonnegative_dot, rows), progress, rng)
        for progress in (0, 1)
    )
    assert late.similar.shape[1] < early.similar.shape[1] and late.threshold > early.threshold
    (anchors, similar, neighbours), has_neighbour, positive_weight, negative_mask = next(
        late.sample_batches(1, 300, rng)
    )
    cosines = rows @ rows.T
    assert ((cosines[anchors] > cosines[anchors, similar, None]).sum(axis=1) < late.similar.shape[1]).all()
    np.testing.assert_array_equal(has_neighbour, edges.sum(axis=1)[anchors] > 0)
    np.testing.assert_array_equal(has_neighbour, edges[anchors, neighbours] > 0)
    np.testing.assert_array_equal(positive_weight, has_neighbour * (cosines[anchors, neighbours] >= 0))
    pair_cosines = cosines[np.ix_(anchors, similar[:256])]
    assert pair_cosines[negative_mask].max() < pair_cosines[~negative_mask].min() + 1e-6


def test_neighbours_are_drawn_by_weight(rng):
    edges, rows = sp.csr_array(np.array([[0, 1, 9], [1, 0, 0], [9, 0, 0]], np.float32)), sample_unit_rows(3, 4, rng)
    anchors, _, neighbours = next(
        PairSampler(lambda nodes: rows[nodes], edges, partial(has_nonnegative_dot, rows), 0, rng).sample_batches(
            1, 3000, rng
        )
    ).nodes
    assert np.mean(neighbours[anchors == 0] == 2) == pytest.approx(0.9, abs=0.04)


def test_geometric_neighbours_are_the_nearest_others_by_euclidean_distance(rng):
    vectors = sample_unit_rows(300, 5, rng) * rng.uniform(0.1, 3, (300, 1)).astype(np.float32)
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + np.diag(np.full(300, np.inf))
    expected = np.eye(300)
    np.put_along_axis(expected, np.argsort(distances)[:, :6], 1 / 6, axis=1)
    np.testing.assert_allclose(geometry.build_mixing_matrix(vectors, rng).toarray(), expected, rtol=1e-6)


def test_attribute_affinity_is_the_dot_product_over_its_mean():
    words = Attributes.from_matrix(
        sp.csr_array(np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1], [1, 1, 0], [0, 0, 0]], np.float32))
    )
    np.testing.assert_allclose(compute_attribute_affinity(words, np.zeros(4, int), np.arange(1, 5)), [1, 0, 2, 1])


@pytest.mark.parametrize("layers", [None, 3])
def test_each_axis_has_its_variance_multiplied_by_the_filters_gain(layers, rng):
    ring = sp.csr_array(np.roll(np.eye(60, dtype=np.float32), 1, axis=1))
    low_pass = LowPassFilter(normalize_adjacency(ring + ring.T), 0.8, 0.7, layers)
    angles = np.outer(np.arange(60), [1, 9, 20]) * (2 * np.pi / 60)
    waves = np.float32(np.hstack([np.cos(angles), np.sin(angles)]))  # ring eigenvectors of equal norm
    laplacian = np.eye(60) - low_pass.graph.toarray()
    diffusion = 0.2 * np.linalg.inv(np.eye(60) - 0.8 * low_pass.graph.toarray())
    dense = np.linalg.matrix_power(np.eye(60) - 0.7 * laplacian, layers) if layers else diffusion
    gains = np.linalg.norm(dense @ waves, axis=0) / np.linalg.norm(waves, axis=0)
    rotation = np.float32(np.linalg.qr(rng.standard_normal((6, 6)))[0])
    result = scale_by_smoothness(waves @ rotation, low_pass, rng)
    np.testing.assert_allclose(result, normalize_rows_inplace(waves * np.sqrt(gains)) @ rotation, atol=1e-3)
