"""The steps from token embeddings to a sentence embedding: pooling, then dense layers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nrl_fast.linalg.rows import compute_inverse_norms

# By sentence-transformers' name: a function of the token embeddings and their 1-based positions.
POOLING_FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.mean(axis=0) * len(tokens) ** 0.5,
    "weightedmean": lambda tokens, positions: np.average(tokens, axis=0, weights=positions),
    "lasttoken": lambda tokens, _: tokens[-1],
}
# By the class name in torch.nn.
ACTIVATION_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: np.maximum(values, 0),
}


def pool_tokens(tokens: np.ndarray, modes: list[str], skip_count: int) -> np.ndarray:
    """Pool `tokens[skip_count:]` with each of `modes`, and concatenate. Return zeros if no token remains."""
    if skip_count >= len(tokens):
        return np.zeros(len(modes) * tokens.shape[1], np.float32)
    positions = np.arange(skip_count, len(tokens)) + 1
    return np.concatenate([POOLING_FUNCTIONS[mode](tokens[skip_count:], positions) for mode in modes])


@dataclass(frozen=True, eq=False)
class DenseLayer:
    weight: np.ndarray  # output dimension by input dimension
    bias: np.ndarray
    activation: str  # a key of `ACTIVATION_FUNCTIONS`
    normalize_input: bool  # a Normalize module precedes the layer

    def transform_vector(self, vector: np.ndarray) -> np.ndarray:
        vector = vector.astype(np.float32)
        if self.normalize_input:
            vector *= compute_inverse_norms(vector @ vector)
        return ACTIVATION_FUNCTIONS[self.activation](self.weight @ vector + self.bias)
