"""The training loop that both presets share."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from nrl_fast.linalg.rows import normalize_rows_inplace
from nrl_fast.linalg.rowwise import gather_rows, map_rows
from nrl_fast.models.danrl.autoencoder import DualAutoencoder
from nrl_fast.models.danrl.geometry import build_mixing_matrix
from nrl_fast.models.danrl.pairs import AttributeAffinity, PairSampler
from nrl_fast.models.nn.graph import GraphEncoder
from nrl_fast.models.nn.optimizer import FlatOptimizer
from nrl_fast.models.training import check_converged
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather
from nrl_fast.runtime.progress import create_progress_bar

_BATCH_SIZE = 256  # anchors per step; the paper preset uses more if an epoch would not cover the graph
_STEPS_PER_EPOCH = 16
_RESAMPLE_EPOCHS = 3  # of pairs and geometric neighbours
_DECAY_EPOCHS = 4  # the final epochs, over which the learning rate decays linearly to 0


@dataclass(frozen=True)
class TrainingSetup:
    """An untrained model, its inputs and reconstruction targets, and the data for sampling pairs."""

    model: DualAutoencoder
    inputs: RowPartitionedMatrix  # a row per node, or its index for encoders that hold the whole graph
    targets: RowPartitionedMatrix
    filtered: RowPartitionedMatrix  # L2-normalized rows, whose cosine defines the similar nodes
    attribute_affinity: AttributeAffinity
    is_paper_preset: bool = False  # if True, an epoch covers the graph, and pairs do not depend on the model
    graph_encoder: GraphEncoder | None = None  # the layer whose mixing matrix training updates, if any

    def encode_all(self) -> RowPartitionedMatrix:
        return (
            self.model.encode(gather(self.inputs)) if self.graph_encoder else map_rows(self.model.encode, self.inputs)
        )


def train(
    setup: TrainingSetup,
    edges: sp.csr_array,
    epochs: int,
    learning_rate: float,
    rng: np.random.Generator,
    verbose: bool,
) -> None:
    optimizer = FlatOptimizer(setup.model.parameters())
    batch_size = max(_BATCH_SIZE, edges.shape[0] // _STEPS_PER_EPOCH) if setup.is_paper_preset else _BATCH_SIZE
    with create_progress_bar(epochs * _STEPS_PER_EPOCH, "Training", verbose) as bar, np.errstate(all="ignore"):
        for epoch in range(0, epochs, _RESAMPLE_EPOCHS):
            step_count = _STEPS_PER_EPOCH * min(_RESAMPLE_EPOCHS, epochs - epoch)
            batches = list(
                _build_sampler(setup, edges, epoch, _STEPS_PER_EPOCH * batch_size, rng).sample_batches(
                    step_count, batch_size, rng
                )
            )
            nodes = np.array([batch.nodes for batch in batches])
            inputs = np.split(gather_rows(setup.inputs, nodes.ravel()), step_count)
            targets = np.split(gather_rows(setup.targets, nodes[:, 0].ravel()), step_count)
            for step, batch in enumerate(batches):
                setup.model.compute_loss(batch, inputs[step], targets[step])
                optimizer.step(learning_rate * min(1, (epochs - epoch - step / _STEPS_PER_EPOCH) / _DECAY_EPOCHS))
                bar.update()
            check_converged(optimizer.values[None])


def _build_sampler(
    setup: TrainingSetup, edges: sp.csr_array, epoch: int, anchor_count: int, rng: np.random.Generator
) -> PairSampler:
    """Update the geometric neighbours, and return a new pair sampler.

    Similarity is that of `setup.filtered`. After epoch 0, the default preset concatenates the model's vectors to it.
    """

    def embed_nodes(nodes: np.ndarray) -> np.ndarray:
        filtered = gather_rows(setup.filtered, nodes)
        if setup.is_paper_preset or not epoch:
            return filtered
        return normalize_rows_inplace(np.hstack([filtered, setup.model.encode(gather_rows(setup.inputs, nodes))]))

    if setup.graph_encoder:
        setup.graph_encoder.mixing_matrix = build_mixing_matrix(setup.graph_encoder.encode_unmixed()[0], rng)
    return PairSampler(
        embed_nodes, edges, setup.attribute_affinity, min(1, epoch / _RESAMPLE_EPOCHS), rng, anchor_count
    )
