"""The input and the result of a method's `_train`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nrl_fast.attributes.matrix import Attributes, Column
from nrl_fast.data.network import Network
from nrl_fast.linalg.rowwise import map_rows_inplace, sum_rows
from nrl_fast.models.schema import NodeTermWeights
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.partitioned import RowPartitionedMatrix

_MAX_MAGNITUDE = 1e4  # converged values are far smaller


@dataclass(frozen=True)
class TrainingInput:
    network: Network
    attributes: RowPartitionedMatrix[Attributes]  # with 0 columns if the nodes have no text or features
    columns: list[Column]  # of the attributes
    rng: np.random.Generator
    initial_vectors: np.ndarray | None  # in continued training, the previous model's vector for each node
    # The mask of the nodes that have an edge or an attribute. `EmbeddingModel` sets it; the others' rows stay random.
    has_input: np.ndarray | None = None
    is_vectors_only: bool = False  # if True, no model is kept, so the result needs no `term_weights`


@dataclass(frozen=True)
class TrainingResult:
    vectors: RowPartitionedMatrix  # nodes x n_components, float32
    basis: np.ndarray | None = None  # attribute columns x rank: the subspace from which new nodes are inferred
    decay: float = 1.0  # the damping factor of the diffusion of the attributes
    selected_params: dict[str, float] = field(default_factory=dict)  # selected hyperparameters and diagnostics
    term_weights: NodeTermWeights | None = None
    weight_exponent: float = 1.0  # to which the edge weights were raised
    relation_weights: dict[str, float] = field(default_factory=dict)  # by relation name
    method_state: dict[str, Any] = field(default_factory=dict)  # method-specific state, as JSON values and arrays
    edge_statistics: dict[str, np.ndarray] | None = None  # those in the vectors, if the vectors hold node profiles


def zero_other_rows(vectors: RowPartitionedMatrix, mask: np.ndarray | None) -> RowPartitionedMatrix:
    """Return `vectors` with zeros in the rows where `mask` is False. It may overwrite `vectors`."""
    if mask is None or mask.all():
        return vectors
    return map_rows_inplace(np.multiply, vectors, mask[:, None])


def check_converged(table: RowPartitionedMatrix) -> None:
    """Raise InputError if any value is NaN, or at least `_MAX_MAGNITUDE` in magnitude."""
    if sum_rows(lambda rows: ~(np.abs(rows, out=rows).max(initial=0) < _MAX_MAGNITUDE), table):
        raise InputError(f"Training diverged: lower learning_rate ({get_flag('learning_rate')}).")
