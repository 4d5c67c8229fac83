"""Each explicit backward pass against finite differences, in float64."""

import numpy as np
import pytest
import scipy.sparse as sp
from gradients import assert_gradient, assert_parameter_gradients, randomize_as_float64

from nrl_fast.models.nn import losses
from nrl_fast.models.nn.graph import AttentionDiffusion, GraphEncoder
from nrl_fast.models.nn.layers import (
    Bias,
    EdgeDecoder,
    Fusion,
    L2Normalize,
    Linear,
    Lookup,
    Parameter,
    Relu,
    Sequential,
    Sum,
)
from nrl_fast.models.nn.optimizer import FlatOptimizer

NODE_COUNT, DIMENSION = 7, 5
THETAS = (0.5, 0.3, 0.2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_graph_with_self_loops(rng):
    weights = np.triu(rng.random((NODE_COUNT, NODE_COUNT)) * (rng.random((NODE_COUNT, NODE_COUNT)) < 0.4), 1)
    return sp.csr_array(weights + weights.T + np.eye(NODE_COUNT))


def build_linear(rng):
    return Linear(rng.standard_normal((DIMENSION, DIMENSION)))


def build_graph_encoder(rng):
    graph = build_graph_with_self_loops(rng)
    encoder = GraphEncoder(graph, np.zeros((NODE_COUNT, DIMENSION)), AttentionDiffusion(graph, DIMENSION, THETAS, rng))
    encoder.mixing_matrix = sp.csr_array(np.triu(build_graph_with_self_loops(rng).toarray()))
    return encoder


LAYERS = {
    "linear": (build_linear, ()),
    "bias": (lambda rng: Bias(DIMENSION), ()),
    "relu": (lambda rng: Relu(), ()),
    "l2 normalize": (lambda rng: L2Normalize(), ()),
    "sequential": (lambda rng: Sequential(build_linear(rng), Relu(), build_linear(rng)), ()),
    "sum": (lambda rng: Sum(build_linear(rng), Relu()), ()),
    "fusion": (lambda rng: Fusion(DIMENSION, rng), (2,)),
    "unequal fusion": (lambda rng: Fusion(DIMENSION, rng, weight=0.2), (2,)),
    "fusion of one channel": (lambda rng: Fusion(DIMENSION, rng), (1,)),
    "edge decoder": (lambda rng: EdgeDecoder(DIMENSION), (2,)),
    "attention": (lambda rng: AttentionDiffusion(build_graph_with_self_loops(rng), DIMENSION, THETAS, rng), ()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_gradients(name, rng):
    build, leading_shape = LAYERS[name]
    layer, inputs = randomize_as_float64(build(rng), rng), rng.standard_normal((*leading_shape, NODE_COUNT, DIMENSION))
    outputs, backward = layer(inputs)
    direction = rng.standard_normal(outputs.shape)

    def compute_objective():
        return np.vdot(layer(inputs)[0], direction)

    assert_gradient(compute_objective, inputs, backward(direction))
    assert_parameter_gradients(compute_objective, layer)


@pytest.mark.parametrize(
    "build",
    [build_graph_encoder, lambda rng: Sequential(Lookup(rng.random((NODE_COUNT, DIMENSION))), build_linear(rng))],
)
def test_gradients_of_layers_that_take_node_indices(build, rng):
    layer, nodes = randomize_as_float64(build(rng), rng), np.array([3, 0, 3, 6])
    direction = rng.standard_normal((len(nodes), DIMENSION))
    layer(nodes)[1](direction)
    assert all(parameter.gradient.any() for parameter in layer.parameters())
    assert_parameter_gradients(lambda: np.vdot(layer(nodes)[0], direction), layer)


@pytest.mark.parametrize(
    "name",
    [
        "squared_error",
        "cross_entropy",
        "cross_entropy label 0",
        "orthogonality_loss",
        "attraction_loss",
        "repulsion_loss",
    ],
)
def test_loss_gradients(name, rng):
    left, right = rng.standard_normal((2, NODE_COUNT, DIMENSION)) / 2
    logits, weights, negative_mask = (
        rng.standard_normal(NODE_COUNT) * 3,
        rng.random(NODE_COUNT),
        rng.random((NODE_COUNT, NODE_COUNT)) < 0.7,
    )
    negative_mask[0] = False
    arguments = {
        "squared_error": (left, right),
        "cross_entropy": (logits, 1, weights),
        "cross_entropy label 0": (logits, 0, weights),
        "orthogonality_loss": (left, right),
        "attraction_loss": (left, right, weights),
        "repulsion_loss": (left, right, negative_mask),
    }[name]
    loss = getattr(losses, f"compute_{name.split()[0]}")
    for argument, gradient in zip(arguments, loss(*arguments)[1:], strict=False):
        assert_gradient(lambda: loss(*arguments)[0], argument, gradient)


def test_attention_is_the_dense_formula(rng):
    graph, inputs = build_graph_with_self_loops(rng), rng.standard_normal((NODE_COUNT, DIMENSION))
    layer = AttentionDiffusion(graph, DIMENSION, THETAS, rng)
    source_scores, target_scores = layer.mu.value @ inputs.T
    gamma = (graph.toarray() > 0) * np.exp(np.maximum(source_scores[:, None] + target_scores, 0))
    gamma /= gamma.sum(axis=1, keepdims=True)
    expected = sum(theta * np.linalg.matrix_power(gamma, hops) for hops, theta in enumerate(THETAS)) @ inputs
    np.testing.assert_allclose(layer(inputs)[0], expected)


def test_adam_first_step_is_learning_rate_times_multiplier_and_it_converges():
    fast, slow = Parameter(np.array([[3.0, -2.0]])), Parameter(np.array([1.0]), rate_multiplier=0.5)
    optimizer = FlatOptimizer([fast, slow])
    for step in range(300):
        for parameter in (fast, slow):
            parameter.gradient += 20 * parameter.value
        optimizer.step(0.1)
        if step == 0:
            np.testing.assert_allclose(optimizer.values, [2.9, -1.9, 0.95], rtol=1e-5)
    assert max(np.abs(fast.value).max(), np.abs(slow.value).max()) < 0.01


def test_fusion_starts_at_its_weight(rng):
    channels = rng.standard_normal((2, NODE_COUNT, DIMENSION), np.float32)
    fused, _ = Fusion(DIMENSION, rng, weight=0.2)(channels)
    np.testing.assert_allclose(fused, 0.8 * channels[0] + 0.2 * channels[1], atol=1e-6)
