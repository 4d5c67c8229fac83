"""The views that SGD adds to MRNR's initial views: the node table T, and each node's words through the table W."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.kernels.rows import allocate_aligned_zeros, get_padded_dimension
from nrl_fast.linalg.coarsening import Coarsening
from nrl_fast.linalg.diffusion import diffuse
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rowwise import as_bfloat16, centre_and_normalize, sample_rows_evenly, scale_inplace
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.mrnr.sgd import Trainer
from nrl_fast.models.mrnr.views import Smoother, build_auxiliary_view, fuse_views, get_auxiliary_weight
from nrl_fast.models.mrnr.words import TrainingVocabulary, build_training_vocabulary, compute_word_weights
from nrl_fast.models.schema import NodeTermWeights
from nrl_fast.models.training import TrainingInput
from nrl_fast.models.tuning.hyperparameters import DEFAULT_DAMPING_FACTOR, TuningResult
from nrl_fast.models.tuning.views import Views
from nrl_fast.models.walks.tables import REFERENCE_ROWS, copy_table, initialize_table, sample_reference
from nrl_fast.runtime.limits import release_free_memory
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, gather, map_row_blocks, use_backend

_WORD_VIEW_RANGE_SCALE = 0.5  # walks have smoothed that view already, and it must retain a node's own words
_COARSE_WORD_WEIGHT = 0.4  # an aggregate mixes the words of several nodes, so its word vectors are less precise
_MAX_COARSE_STRUCTURE_WEIGHT = 0.5  # beside informative attributes: an aggregate cannot tell its nodes apart
_COARSE_WORD_DIMENSION_FRACTION = 0.25  # at that weight, only the view's top components would reach the result


class TrainedViews(NamedTuple):
    matrices: list[RowPartitionedMatrix]
    attention: NodeTermWeights | None
    reference: np.ndarray  # the initial V, at the nodes that `sample_reference` takes


def train_views(trainer: Trainer, task: TrainingInput, tuning: TuningResult, initial_views: Views) -> TrainedViews:
    """Train tables with a row per node, and return their views."""
    word_weights, vocabulary, W = _prepare_words(trainer, task, initial_views)
    V = _initialize_nodes(trainer, initial_views.matrices, task.initial_vectors, task.rng)
    reference = sample_reference(V, trainer.n_components)
    release_free_memory()
    # Walks ignore the direction, which the node profiles hold: dead ends would make them score lower.
    network = tuning.network._replace_unchecked(adjacency=tuning.undirected_adjacency, directed=False)
    V, T, W = trainer.train(network, vocabulary.word_weights, (V, copy_table(V), W), task.rng, tuning.weight_power)
    attention = None if task.is_vectors_only else trainer.compute_attention(task.attributes, word_weights, V, W)
    del V  # free each table after its last use
    T = as_bfloat16(T)
    T = diffuse(tuning.normalized_adjacency, centre_and_normalize(T), DEFAULT_DAMPING_FACTOR)
    T = build_auxiliary_view(T, tuning.structure_weight, _count_unused_dimensions(trainer, initial_views))
    return TrainedViews([T, *_build_word_views(vocabulary, W, tuning, 1.0)], attention, reference)


def train_coarse_views(
    trainer: Trainer, task: TrainingInput, tuning: TuningResult, initial_views: Views, coarsening: Coarsening
) -> TrainedViews:
    """Train tables with a row per aggregate of `coarsening`, and return their views on the nodes."""
    word_weights, vocabulary, W = _prepare_words(trainer, task, initial_views)
    network, coarse_words = build_coarse_network(coarsening), coarsening.restrict(vocabulary.word_weights)
    matrices: list[RowPartitionedMatrix] = list(map(coarsening.restrict, initial_views.matrices))
    initial_vectors = None if task.initial_vectors is None else coarsening.restrict(task.initial_vectors)
    with use_backend(None):
        V = _initialize_nodes(trainer, matrices, initial_vectors, task.rng)
        reference = V[sample_rows_evenly(coarsening.aggregate_of_node, REFERENCE_ROWS)][:, : trainer.n_components]
        V, T, W = trainer.train(network, coarse_words, (V, copy_table(V), W), task.rng, is_coarse=True)
    attention = None
    if not task.is_vectors_only:
        attention = trainer.compute_attention(task.attributes, word_weights, coarsening.expand(gather(V)), W)
    T = diffuse(coarsening.graph, centre_and_normalize(as_bfloat16(T)), DEFAULT_DAMPING_FACTOR)
    unused_dimensions = _count_unused_dimensions(trainer, initial_views)
    weight = min(tuning.structure_weight, _MAX_COARSE_STRUCTURE_WEIGHT if tuning.has_signal else 1)
    weight = get_auxiliary_weight(weight, unused_dimensions, T.shape[1])
    T = coarsening.prolong(gather(build_auxiliary_view(T, 1, unused_dimensions)), task.rng)
    word_dimension = get_padded_dimension(math.ceil(_COARSE_WORD_DIMENSION_FRACTION * trainer.n_components))
    W = multiply(W, compute_top_components(multiply(coarse_words, W), word_dimension))
    word_views = _build_word_views(vocabulary, W, tuning, _COARSE_WORD_WEIGHT)
    return TrainedViews([scale_inplace(centre_and_normalize(T), weight), *word_views], attention, reference)


def build_coarse_network(coarsening: Coarsening) -> Network:
    return Network._build_unchecked(adjacency=coarsening.edges, directed=False, relations=(), kinds=None)


def _prepare_words(
    trainer: Trainer, task: TrainingInput, initial_views: Views
) -> tuple[RowPartitionedMatrix[sp.csr_array], TrainingVocabulary, np.ndarray]:
    """Return the weights of all words, the words to train on, and the initial W."""
    word_weights = map_row_blocks(compute_word_weights, task.attributes)
    W = allocate_aligned_zeros(word_weights.shape[1], get_padded_dimension(trainer.n_components))
    return word_weights, build_training_vocabulary(word_weights, initial_views), W


def _initialize_nodes(
    trainer: Trainer, views: list[RowPartitionedMatrix], initial_vectors: np.ndarray | None, rng: np.random.Generator
) -> RowPartitionedMatrix:
    """Return a table that starts at `initial_vectors`, or else at the fused `views`."""
    dimension = trainer.n_components
    mean = centre_and_normalize(fuse_views(views, dimension)) if initial_vectors is None else initial_vectors
    return initialize_table(len(mean), dimension, rng, mean)


def _count_unused_dimensions(trainer: Trainer, initial_views: Views) -> int:
    return trainer.n_components - sum(matrix.shape[1] for matrix in initial_views.matrices)


def _build_word_views(
    vocabulary: TrainingVocabulary, W: np.ndarray, tuning: TuningResult, weight: float
) -> list[RowPartitionedMatrix]:
    """Return the smoothed product of the words and `W`, at `weight` times their groups' weight; none without words."""
    if not vocabulary.view_weight:
        return []
    smoother = Smoother(tuning.normalized_adjacency, vocabulary.damping_factor)
    view = centre_and_normalize(map_row_blocks(partial(multiply, right=as_bfloat16(W)), vocabulary.word_weights))
    view = centre_and_normalize(smoother.apply(view, _WORD_VIEW_RANGE_SCALE))
    return [scale_inplace(view, weight * vocabulary.view_weight)]
