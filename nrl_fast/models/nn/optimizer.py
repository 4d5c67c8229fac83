"""Adam over all the parameters of a module."""

import numpy as np

from nrl_fast.models.nn.layers import Parameter
from nrl_fast.models.optimization import Adam


class FlatOptimizer:
    """Rebinds each parameter's value and gradient to a view of one flat array, so that one Adam step updates all."""

    def __init__(self, parameters: list[Parameter]) -> None:
        sizes = [parameter.value.size for parameter in parameters]
        self.values = np.concatenate([parameter.value.ravel() for parameter in parameters])
        self.gradients = np.zeros_like(self.values)
        rate_multipliers = np.array([parameter.rate_multiplier for parameter in parameters], np.float32)
        self._adam = Adam(self.values, np.repeat(rate_multipliers, sizes), epsilon=1e-9)
        for parameter, end, size in zip(parameters, np.cumsum(sizes), sizes, strict=True):
            parameter.gradient = self.gradients[end - size : end].reshape(parameter.value.shape)
            parameter.value = self.values[end - size : end].reshape(parameter.value.shape)

    def step(self, learning_rate: float) -> None:
        """Apply the gradients accumulated since the last step, then set them to zero."""
        self._adam.step(self.gradients, learning_rate)
        self.gradients[:] = 0
