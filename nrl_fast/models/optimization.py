"""The Adam optimizer and the sigmoid, for the methods that compute their gradients in NumPy."""

import numpy as np

_BETA_1, _BETA_2 = 0.9, 0.99  # decay rates of the first and second moment estimates


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(-logits)), computed with tanh so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


class Adam:
    """Adam (Kingma and Ba, 2015) for one array, `values`, which it updates in place. At step t:

        m += (1 - beta_1) (gradient - m),    v += (1 - beta_2) (gradient^2 - v)
        values -= learning_rate rate_multipliers sqrt(1 - beta_2^t) / (1 - beta_1^t) m / (sqrt(v) + epsilon)

    `rate_multipliers` is a scalar or has the shape of `values`.
    """

    def __init__(self, values: np.ndarray, rate_multipliers: np.ndarray | float = 1.0, epsilon: float = 1e-8) -> None:
        self.values, self.rate_multipliers, self.epsilon = values, rate_multipliers, epsilon
        self.first_moment, self.second_moment = np.zeros_like(values), np.zeros_like(values)
        self.step_count = 0

    def step(self, gradient: np.ndarray, learning_rate: float) -> None:
        self.step_count += 1
        learning_rate *= (1 - _BETA_2**self.step_count) ** 0.5 / (1 - _BETA_1**self.step_count)
        self.first_moment += (1 - _BETA_1) * (gradient - self.first_moment)
        self.second_moment += (1 - _BETA_2) * (gradient**2 - self.second_moment)
        denominator = np.sqrt(self.second_moment) + self.epsilon
        self.values -= learning_rate * self.rate_multipliers * self.first_moment / denominator
