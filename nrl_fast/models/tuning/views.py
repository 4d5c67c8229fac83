"""Views: one matrix of node vectors for each feature group after propagation, which a method concatenates."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.diffusion import build_transition_matrix, diffuse
from nrl_fast.linalg.graphs import compute_degrees
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rowwise import map_rows, scale_inplace
from nrl_fast.models.tuning.feature_groups import standardize_columns
from nrl_fast.models.tuning.hyperparameters import MIN_GROUP_WEIGHT, PropagationConfig
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks, persist

PCA_SAMPLE_SIZE = 50_000  # nodes from which principal components are estimated
_LOW_DIMENSIONAL_WEIGHT = 0.5  # at weight 1, each component of such a group would outweigh any topic of a text


class Views(NamedTuple):
    """Parallel lists with an element for each feature group."""

    configs: list[PropagationConfig]
    matrices: list[RowPartitionedMatrix]  # (nodes, view dimension), already multiplied by the weight
    bases: list[np.ndarray]  # (group columns, components)
    weights: list[float]  # their squares sum to 1

    @classmethod
    def build(
        cls, configs: list[PropagationConfig], matrices: list[RowPartitionedMatrix], bases: list[np.ndarray]
    ) -> Self:
        """Weight `matrices`, which have unit rows and may be overwritten, by the `signal_confidence` of `configs`."""
        raw_weights = [
            max(
                config.signal_confidence * (_LOW_DIMENSIONAL_WEIGHT if config.group.is_low_dimensional else 1),
                MIN_GROUP_WEIGHT,
            )
            for config in configs
        ]
        weights = [weight / math.hypot(*raw_weights) for weight in raw_weights]
        return cls(configs, list(map(scale_inplace, matrices, weights, strict=True)), bases, weights)

    @property
    def dominant_config(self) -> PropagationConfig:
        """The config of the group with the largest weight."""
        return self.configs[int(np.argmax(self.weights))]

    def stack_bases(self, column_count: int) -> np.ndarray | None:
        """Return the weighted `bases` as one matrix of shape (`column_count`, total components), for inference.

        `column_count` is that of the full attribute matrix. Return None if no group has columns.
        """
        if len(self.configs) == 1 and len(self.configs[0].group.columns) == column_count > 0:
            return self.bases[0]  # its weight is 1
        column_blocks = []
        for config, basis, weight in zip(self.configs, self.bases, self.weights, strict=True):
            if len(config.group.columns):
                column_blocks.append(np.zeros((column_count, basis.shape[1]), np.float32))
                column_blocks[-1][config.group.columns] = weight * basis
        return np.hstack(column_blocks) if column_blocks else None

    def get_selected_params(self) -> dict[str, float]:
        """Return each group's damping factor and weight for `choices_`, if there are several groups."""
        if len(self.configs) < 2:
            return {}
        return {
            f"{config.group.name}_{name}": value
            for config, weight in zip(self.configs, self.weights, strict=True)
            for name, value in (("decay", config.damping_factor), ("weight", weight))
        }


def build_low_dimensional_view(config: PropagationConfig, edges: sp.csr_array) -> RowPartitionedMatrix:
    """Return the view of a low-dimensional group with c columns, of shape (nodes, 3 c + 2).

    It concatenates the standardised columns, their neighbour means with the log degree, and the diffused means of
    those. Columns are not mixed and rows are not normalised, so a linear model can separate a node's values from its
    neighbours'.
    """
    values = standardize_columns(map_row_blocks(lambda rows: rows.to_array(), config.group.values))
    transition = build_transition_matrix(edges)
    log_degrees = compute_degrees(edges, lambda degrees: np.log1p(degrees, dtype=np.float32))
    one_hop = map_rows(lambda *columns: np.column_stack(columns), multiply(transition, values), log_degrees)
    multi_hop = multiply(transition, diffuse(transition, one_hop, config.damping_factor))
    weight = config.neighbour_weight

    def concatenate_rows(values: np.ndarray, one_hop: np.ndarray, multi_hop: np.ndarray) -> np.ndarray:
        return np.hstack([values, weight * one_hop, weight * multi_hop]) / (1 + 2 * weight**2) ** 0.5

    return persist(map_rows(concatenate_rows, values, standardize_columns(one_hop), standardize_columns(multi_hop)))
