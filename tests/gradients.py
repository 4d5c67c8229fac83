"""Finite-difference checks."""

import numpy as np


def randomize_as_float64(module, rng):
    """Give `module` random float64 weights and zero gradients. Zero-initialised weights could hide gradient errors."""
    for parameter in module.parameters():
        parameter.value = rng.standard_normal(parameter.value.shape) / 2
        parameter.gradient = np.zeros_like(parameter.value)
    return module


def assert_gradient(objective, array, gradient, step=1e-6):
    """Assert that `gradient` matches the central differences of `objective()` with respect to `array`."""
    expected = np.empty_like(array)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + step
        upper_value = objective()
        array[index] = value - step
        expected[index] = (upper_value - objective()) / (2 * step)
        array[index] = value
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-8)


def assert_parameter_gradients(objective, module):
    gradients = [parameter.gradient.copy() for parameter in module.parameters()]
    for parameter, gradient in zip(module.parameters(), gradients, strict=True):
        assert_gradient(objective, parameter.value, gradient)
