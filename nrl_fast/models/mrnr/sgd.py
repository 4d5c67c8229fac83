"""Trains MRNR's tables by SGD on its three terms."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import allocate_aligned_zeros
from nrl_fast.models.metadata import store_term_weights
from nrl_fast.models.mrnr.early_stopping import EarlyStopping
from nrl_fast.models.mrnr.objectives import AttributeObjectives
from nrl_fast.models.mrnr.words import apply_attention, build_word_samplers
from nrl_fast.models.schema import NodeTermWeights
from nrl_fast.models.training import check_converged
from nrl_fast.models.walks.driver import LARGE_JOB_SIZE, SMALL_JOB_SIZE, RandomWalker, train_on_walks
from nrl_fast.models.walks.partitions import Partition, TrainingTables, train_partitions
from nrl_fast.models.walks.structure import StructureObjective
from nrl_fast.runtime.limits import release_free_memory
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, get_first_row, map_row_blocks

_TARGET_WALK_COUNT = 35_000  # about what the word vectors need, for a graph of any size
_MAX_WALKS_PER_NODE = 10
_MIN_STRIDED_WALK_COUNT = 16_000
_MAX_STRIDE = 8
_MAX_STRIDED_RATE = 0.08  # a third of the learning rate at which the triplet objective diverges
_ATTENTION_LOGIT_SCALE = 0.2


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """The parameters of `MRNR` that SGD uses, under the same names."""

    preset: str
    n_components: int
    epochs: int
    n_walks: int | None
    walk_length: int
    window: int
    negative: int
    learning_rate: float
    rho: float
    beta: float
    attention: bool
    verbose: bool

    @property
    def has_automatic_budget(self) -> bool:
        """Whether SGD may stop early and run on a coarse graph, because no parameter sets its length."""
        return self.n_walks is None and self.epochs <= 1

    def train(
        self,
        network: Network,
        word_weights: RowPartitionedMatrix[sp.csr_array],
        tables: tuple[RowPartitionedMatrix, RowPartitionedMatrix, np.ndarray],
        rng: np.random.Generator,
        weight_power: float = 1.0,
        is_coarse: bool = False,
    ) -> tuple[RowPartitionedMatrix, RowPartitionedMatrix, np.ndarray]:
        """Return the trained `tables` V, T and W, which it may overwrite. `is_coarse` says that `network` is."""
        V, T, W = tables
        R = allocate_aligned_zeros(*W.shape)
        R[:, : self.n_components] = 1
        max_walks = 1 if is_coarse or self.preset == "fast" else _MAX_WALKS_PER_NODE
        walks_per_node = self.epochs * (self.n_walks or min(math.ceil(_TARGET_WALK_COUNT / len(V)), max_walks))
        inputs = TrainingTables([V, T], word_weights, [W, R])
        (V, T), _, (W, _) = train_partitions(
            self._train_partition, network, inputs, walks_per_node, rng, self.verbose, weight_power
        )
        for table in (V, T, W):
            check_converged(table)
        return V, T, W

    def compute_attention(
        self,
        attributes: RowPartitionedMatrix[Attributes],
        word_weights: RowPartitionedMatrix[sp.csr_array],
        V: RowPartitionedMatrix,
        W: np.ndarray,
    ) -> NodeTermWeights:
        """Return `word_weights`, which `compute_word_weights` gave for `attributes`, times their attention."""
        logit_scale = _ATTENTION_LOGIT_SCALE * self.attention
        weights = map_row_blocks(partial(apply_attention, W=W, logit_scale=logit_scale), word_weights, V)
        return store_term_weights(weights, get_first_row(attributes).dense.shape[1])

    def _train_partition(self, partition: Partition) -> None:
        should_stop, is_paper_preset = None, self.preset == "paper"
        if self.has_automatic_budget and partition.progress_range == (0, 1):
            early_stopping = EarlyStopping(partition)
            partition, should_stop = early_stopping.partition, early_stopping.should_stop
        (V, T), (W, R), word_weights = partition.node_tables, partition.word_tables, partition.word_weights
        structure = StructureObjective.build(
            partition.network, V, T, self.window, self.negative, partition.weight_power
        )
        objectives = None
        if word_weights.nnz and (self.rho or self.beta):
            logit_scale, samplers = _ATTENTION_LOGIT_SCALE * self.attention, build_word_samplers(word_weights)
            objectives = AttributeObjectives(structure, samplers, W, R, logit_scale, self.attention and is_paper_preset)
        is_strided = self.preset == "default" and partition.walks_per_node * len(V.array) >= _MIN_STRIDED_WALK_COUNT
        text_stride, triplet_stride = (
            self._compute_stride(weight) if is_strided else 1 for weight in (self.rho, self.beta)
        )

        def train_batch(walks: np.ndarray, learning_rate: np.float32, rng: np.random.Generator) -> None:
            structure.train(walks, learning_rate, rng)
            if objectives and self.rho:
                objectives.train_text(walks, learning_rate * self.rho, rng, text_stride)
            if objectives and self.beta:
                objectives.train_triplets(walks, learning_rate * self.beta, rng, triplet_stride)

        release_free_memory()  # memory use peaks during training
        train_on_walks(
            train_batch,
            RandomWalker(structure.neighbours, self.walk_length),
            partition.walks_per_node,
            partition.slice_schedule(lambda progress: self.learning_rate * (1 - progress)),
            partition.rng,
            partition.verbose,
            SMALL_JOB_SIZE if is_paper_preset else LARGE_JOB_SIZE,
            starts_at_random=is_paper_preset,
            should_stop=should_stop,
        )

    def _compute_stride(self, weight: float) -> int:
        """Return floor(0.08 / (`learning_rate` * `weight`)), clipped to 1..8.

        With enough walks, training one position in that many, at that multiple of the rate, scores as well as all.
        """
        rate = max(self.learning_rate * weight, _MAX_STRIDED_RATE / _MAX_STRIDE)
        return max(1, int(_MAX_STRIDED_RATE / rate))
