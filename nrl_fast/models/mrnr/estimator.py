"""The MRNR estimator."""

import math
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from nrl_fast.attributes.matrix import Attributes, find_present_rows
from nrl_fast.attributes.products import compute_svd_basis
from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import get_padded_dimension
from nrl_fast.linalg.coarsening import Coarsening
from nrl_fast.linalg.rowwise import scale_inplace
from nrl_fast.linalg.selection import select_top_k
from nrl_fast.models.base import create_encoder_option, define_estimator
from nrl_fast.models.metadata import store_term_weights
from nrl_fast.models.mrnr.sgd import Trainer
from nrl_fast.models.mrnr.trained_views import TrainedViews, build_coarse_network, train_coarse_views, train_views
from nrl_fast.models.mrnr.views import (
    build_initial_views,
    build_neighbour_views,
    embed_coarse_structure,
    fuse_views,
    truncate_and_centre,
)
from nrl_fast.models.mrnr.words import compute_word_weights, format_word, is_trainable
from nrl_fast.models.profiles.fusion import add_profiles
from nrl_fast.models.schema import NodeTermWeights
from nrl_fast.models.training import TrainingInput, TrainingResult
from nrl_fast.models.tuning.feature_groups import estimate_extra_group_count
from nrl_fast.models.tuning.hyperparameters import (
    DEFAULT_DAMPING_FACTOR,
    TuningResult,
    create_decay_option,
    select_hyperparameters,
)
from nrl_fast.models.tuning.relations import (
    apply_relation_weights,
    create_relation_weights_option,
    format_relation_weights,
)
from nrl_fast.models.tuning.views import Views
from nrl_fast.models.walks.estimator import WalkModel
from nrl_fast.models.walks.tables import (
    create_local_table,
    create_zero_table,
    initialize_table,
    rotate_to_reference,
    sample_reference,
)
from nrl_fast.runtime.options import option
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks
from nrl_fast.runtime.progress import log


@define_estimator
class MRNR(WalkModel):
    """Maximises structure + rho x text + beta x triplets over random walks, with negative sampling.

    The structure term is CBOW over the walk. The text term predicts a node from attention-weighted words. The triplet
    term scores (head, word, tail), where both nodes have the word, as sum(V[head] * R[word] * T[tail]).

    By default, the tables are initialised with the attributes smoothed over the graph, and the result fuses that
    initialisation with the trained tables. `preset="paper"` initialises at random and returns V, as published.
    See docs/mrnr.md.

    {parameters}

    Examples
    --------
    >>> ring = [(node, (node + 1) % 30) for node in range(30)]
    >>> MRNR(random_state=0).fit_transform(ring).shape  # a row for each of `ids_`
    (30, 100)
    """

    method: ClassVar[str] = "mrnr"

    preset: str = option(
        str,
        "default",
        "Our best settings, quicker ones, or the published method.",
        choices=("default", "fast", "paper"),
    )
    n_walks: int = option(
        int,
        None,
        "Walks from each node in a pass. Unless given, training stops when held-out edges and words stop improving.",
        paper=10,
        within=(1, 100_000),
    )
    walk_length: int = option(int, 40, "Nodes in a walk.", fast=5, within=(2, 10_000))
    learning_rate: float = option(float, 0.02, "Initial rate, which decays to zero.", paper=0.05, above=0)
    rho: float = option(float, 1.5, "Weight of the text term; 0 switches it off.", paper=0.5, within=(0, math.inf))
    beta: float = option(float, 0.5, "Weight of the triplet term; 0 switches it off.", within=(0, math.inf))
    attention: bool = option(bool, True, "Weigh words and triplets by attention instead of uniformly.")
    decay: float | None = create_decay_option()
    relation_weights: Any = create_relation_weights_option()
    encoder: str | None = create_encoder_option()

    def top_words(self, node: Any, k: int = 10) -> list[tuple[str, float]]:
        """Return the words of a node that have the highest attention weights.

        Parameters
        ----------
        node : str or int
            The id of a node of the training network.
        k : int, default=10
            The maximum number of words.

        Returns
        -------
        list of (str, float)
            Words and weights, by descending weight. The weights of all of the node's words sum to 1.
        """
        row, attention = self.to_embedding().get_row(node), self._state.term_weights
        assert attention is not None
        entries = slice(*attention.starts[row : row + 2])
        words, weights, names = attention.words[entries], attention.weights[entries], self._state.encoder.names
        return [
            (format_word(words[index], names, attention.dense_columns), float(weights[index] / weights.sum()))
            for index in select_top_k(weights, k)
        ]

    def _estimate_peak_bytes(self, network: Network) -> int:
        matrix_count = (
            6 if self.preset == "paper" else 5 + estimate_extra_group_count(network, self.encoder)
        )  # of bfloat16
        return (
            matrix_count * 2 * get_padded_dimension(self.n_components) * len(network.ids) + 24 * network.adjacency.nnz
        )

    def _train(self, task: TrainingInput) -> TrainingResult:
        if not find_present_rows(task.attributes).any():
            log.info("The nodes carry no text or features, so MRNR learns from the edges alone.")
        trainer = Trainer(**{field.name: getattr(self, field.name) for field in fields(Trainer)})
        return self._train_as_published(task, trainer) if self.preset == "paper" else self._train_fused(task, trainer)

    def _train_as_published(self, task: TrainingInput, trainer: Trainer) -> TrainingResult:
        network, weight_of_relation = apply_relation_weights(
            task.network, task.attributes, self.relation_weights, task.rng
        )
        dimension, word_weights = self.n_components, map_row_blocks(compute_word_weights, task.attributes)
        V = initialize_table(len(network.ids), dimension, task.rng, task.initial_vectors)
        W = create_local_table(word_weights.shape[1], dimension, task.rng)
        reference = sample_reference(V, dimension)
        V, _, W = trainer.train(network, word_weights, (V, create_zero_table(V), W), task.rng)
        basis = compute_svd_basis(task.attributes, V.shape[1], task.rng) if word_weights.shape[1] else None
        attention = trainer.compute_attention(task.attributes, word_weights, V, W)
        return TrainingResult(
            rotate_to_reference(V, reference),
            basis,
            DEFAULT_DAMPING_FACTOR,
            format_relation_weights(weight_of_relation),
            attention,
            relation_weights=weight_of_relation,
        )

    def _train_fused(self, task: TrainingInput, trainer: Trainer) -> TrainingResult:
        is_fast = self.preset == "fast"
        tuning = select_hyperparameters(
            task.network, task.attributes, task.columns, self.decay, self.relation_weights, task.rng, is_fast
        )
        coarsening = Coarsening.build(tuning.edges, tuning.normalized_adjacency, task.rng, is_fast)
        if coarsening is None or not trainer.has_automatic_budget:
            views = build_initial_views(tuning, coarsening, self.n_components, is_fast, task.rng)
            vectors, attention = self._fuse(tuning, views, train_views(trainer, task, tuning, views))
        elif task.columns:
            views = build_initial_views(tuning, coarsening, self.n_components, is_fast, task.rng)
            trained = train_coarse_views(trainer, task, tuning, views, coarsening)
            vectors, attention = self._fuse(tuning, views, trained)
        else:
            views, vectors = self._train_coarse_structure(task, trainer, tuning, coarsening)
            attention = store_term_weights(map_row_blocks(compute_word_weights, task.attributes), 0)
        dominant = views.dominant_config
        selected_params = {"decay": dominant.damping_factor, "structure_weight": tuning.structure_weight}
        selected_params |= (
            {"neighbour_weight": dominant.neighbour_weight} | views.get_selected_params() | tuning.get_selected_params()
        )
        result = TrainingResult(
            vectors,
            views.stack_bases(task.attributes.shape[1]),
            dominant.damping_factor,
            selected_params,
            attention,
            tuning.weight_power,
            tuning.weight_of_relation,
        )
        del views
        return add_profiles(result, tuning, task)

    def _fuse(
        self, tuning: TuningResult, views: Views, trained: TrainedViews
    ) -> tuple[RowPartitionedMatrix, NodeTermWeights | None]:
        """Return the vectors and the attention weights. It rescales the `views` of the groups that are not trained."""
        for index, config in enumerate(views.configs):
            if not is_trainable(config.group) and len(config.group.columns):
                # This group has one view where a trained group has two, so sqrt(2) preserves its relative weight.
                views.matrices[index] = scale_inplace(views.matrices[index], 2**0.5)
        matrices = [*views.matrices, *trained.matrices, *build_neighbour_views(tuning.edges, views)]
        return fuse_views(matrices, self.n_components, None, trained.reference), trained.attention

    def _train_coarse_structure(
        self, task: TrainingInput, trainer: Trainer, tuning: TuningResult, coarsening: Coarsening
    ) -> tuple[Views, RowPartitionedMatrix]:
        """Embed the coarse graph of a network without attributes. Return its initial views, and the nodes' vectors."""
        is_fast = self.preset == "fast"
        tuning = tuning._replace(
            network=build_coarse_network(coarsening),
            undirected_adjacency=coarsening.edges,
            edges=coarsening.edges,
            normalized_adjacency=coarsening.graph,
        )
        attributes = Attributes.from_matrix(np.zeros((coarsening.edges.shape[0], 0), np.float32))
        initial_vectors = None if task.initial_vectors is None else coarsening.restrict(task.initial_vectors)
        task = TrainingInput(tuning.network, attributes, [], task.rng, initial_vectors)
        views: Views

        def embed_aggregates() -> RowPartitionedMatrix:
            nonlocal views
            views = build_initial_views(tuning, None, self.n_components, is_fast, task.rng)
            return self._fuse(tuning, views, train_views(trainer, task, tuning, views))[0]

        signal = embed_coarse_structure(embed_aggregates, coarsening, is_fast, task.rng)
        return views, truncate_and_centre(signal, self.n_components)
