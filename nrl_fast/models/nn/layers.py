"""Layers. Calling one returns its output and the backward function of that call.

Layers keep no state between calls, so threads can share them. They compute in the dtype of their weights.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots
from nrl_fast.models.optimization import sigmoid

# Accumulates the parameter gradients, and returns the input gradient
type Backward = Callable[[np.ndarray], Any]
type ForwardResult = tuple[np.ndarray, Backward]


class Parameter:
    """Weights, their gradient, and the multiplier of their learning rate."""

    def __init__(self, value: np.ndarray, rate_multiplier: float = 1.0) -> None:
        self.value = np.array(value, np.float32)
        self.gradient = np.zeros_like(self.value)
        self.rate_multiplier = rate_multiplier


class Module:
    """Base class for objects that hold parameters, directly or in submodules."""

    def parameters(self) -> list[Parameter]:
        parameters = []
        for member in vars(self).values():
            for item in member if isinstance(member, list | tuple) else [member]:
                if isinstance(item, Parameter):
                    parameters.append(item)
                elif isinstance(item, Module):
                    parameters += item.parameters()
        return parameters


class Layer(Module):
    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        raise NotImplementedError


def init_weights(input_count: int, output_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian weights of variance 1 / `output_count`, which preserve a row's expected squared norm."""
    return rng.standard_normal((input_count, output_count), np.float32) / output_count**0.5


class Lookup(Layer):
    """Map node indices to rows of a constant `table`."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table

    def __call__(self, nodes: np.ndarray) -> ForwardResult:
        return self.table[nodes], lambda gradient: None


class ColumnSlice(Layer):
    """Select `columns` of constant inputs. No gradient is propagated."""

    def __init__(self, columns: slice) -> None:
        self.columns = columns

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        return inputs[:, self.columns], lambda gradient: None


class Linear(Layer):
    """inputs @ weights."""

    def __init__(self, weights: np.ndarray, rate_multiplier: float = 1.0) -> None:
        self.weights = Parameter(weights, rate_multiplier)

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        def backward(gradient: np.ndarray) -> np.ndarray:
            self.weights.gradient += inputs.T @ gradient
            return gradient @ self.weights.value.T

        return inputs @ self.weights.value, backward


class Bias(Layer):
    """inputs + biases, which start at zero."""

    def __init__(self, dimension: int) -> None:
        self.biases = Parameter(np.zeros(dimension))

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        def backward(gradient: np.ndarray) -> np.ndarray:
            self.biases.gradient += gradient.sum(axis=0)
            return gradient

        return inputs + self.biases.value, backward


class Relu(Layer):
    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        return np.maximum(inputs, 0), lambda gradient: gradient * (inputs > 0)


class L2Normalize(Layer):
    """Scale each row to unit L2 norm. A zero row stays zero."""

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        scale = compute_inverse_norms(compute_row_dots(inputs, inputs) + 1e-8)[
            :, None
        ]  # the offset bounds the gradient near zero
        outputs = inputs * scale
        return outputs, lambda gradient: scale * (gradient - outputs * compute_row_dots(outputs, gradient)[:, None])


class Sequential(Layer):
    """Apply `layers` in order."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        backward_functions = []
        for layer in self.layers:
            inputs, layer_backward = layer(inputs)
            backward_functions.append(layer_backward)

        def backward(gradient: np.ndarray) -> np.ndarray:
            for layer_backward in reversed(backward_functions):
                gradient = layer_backward(gradient)
            return gradient

        return inputs, backward


class Sum(Layer):
    """first(inputs) + second(inputs)."""

    def __init__(self, first: Layer, second: Layer) -> None:
        self.first, self.second = first, second

    def __call__(self, inputs: np.ndarray) -> ForwardResult:
        (first, first_backward), (second, second_backward) = self.first(inputs), self.second(inputs)
        return first + second, lambda gradient: first_backward(gradient) + second_backward(gradient)


class Fusion(Layer):
    """Fuse channels (2 x nodes x dimension) into gate * first + (1 - gate) * second. A single channel is unchanged.

    Each node's gate is a softmax over the channels' scores, which one shared two-layer network computes. The second
    channel's initial weight is `weight`.
    """

    def __init__(
        self, dimension: int, rng: np.random.Generator, rate_multiplier: float = 1.0, weight: float = 0.5
    ) -> None:
        self.weight = weight
        self.scorer = Sequential(
            Linear(init_weights(dimension, 8, rng), rate_multiplier), Relu(), Linear(np.zeros((8, 1)), rate_multiplier)
        )

    def __call__(self, channels: np.ndarray) -> ForwardResult:
        if len(channels) == 1:
            return channels[0], lambda gradient: gradient[None]
        first, second = channels
        scores, score_backward = self.scorer(channels.reshape(-1, channels.shape[2]))
        gate = sigmoid(scores[: len(first)] - scores[len(first) :] + math.log(1 - self.weight) - math.log(self.weight))
        difference = first - second

        def backward(gradient: np.ndarray) -> np.ndarray:
            score_gradient = compute_row_dots(gradient, difference)[:, None] * gate * (1 - gate)
            input_gradient = score_backward(np.concatenate([score_gradient, -score_gradient])).reshape(channels.shape)
            input_gradient[0] += gate * gradient
            input_gradient[1] += (1 - gate) * gradient
            return input_gradient

        return second + gate * difference, backward


class EdgeDecoder(Layer):
    """Map endpoint vectors (2 x pairs x dimension) to edge logits: (source * target) @ weights + bias."""

    def __init__(self, dimension: int) -> None:
        self.weights, self.bias = Parameter(np.full(dimension, 4.0)), Parameter(np.array([-2.0]))

    def __call__(self, endpoints: np.ndarray) -> ForwardResult:
        products = endpoints[0] * endpoints[1]

        def backward(gradient: np.ndarray) -> np.ndarray:
            self.weights.gradient += gradient @ products
            self.bias.gradient += gradient.sum()
            return endpoints[::-1] * (gradient[:, None] * self.weights.value)

        return products @ self.weights.value + self.bias.value, backward
