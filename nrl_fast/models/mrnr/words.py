"""Converts attributes to the weighted words that MRNR's text and triplet objectives sample."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import AliasTables, build_alias_tables
from nrl_fast.kernels.words import select_largest_entries
from nrl_fast.linalg.products import (
    compute_dots_at_entries,
    compute_row_sums,
    expand_row_indices,
    scale_sparse,
    with_values,
)
from nrl_fast.models.tuning.feature_groups import MAX_BOILERPLATE_NORM, FeatureGroup
from nrl_fast.models.tuning.views import Views
from nrl_fast.models.walks.structure import NegativeSampler
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks
from nrl_fast.runtime.threads import parallel_map_slices

_MAX_SPARSE_WORDS = 64  # per node, so that an abstract costs no more than a title
_MAX_DENSE_WORDS = 16


@dataclass(frozen=True)
class WordSamplers:
    words_by_node: AliasTables
    nodes_by_word: AliasTables
    negative_sampler: NegativeSampler  # of words, for corrupted relations


def compute_word_weights(attributes: Attributes) -> sp.csr_array:
    """Return the largest weights of each node, of shape (nodes, sparse columns + 2 * dense columns).

    A centred dense column x becomes the two words "high" and "low", with the weights max(x, 0) and max(-x, 0).
    """
    weights = _prune_words(attributes.sparse, _MAX_SPARSE_WORDS)
    if not attributes.dense.size:
        return weights

    def split_by_sign(rows: slice) -> sp.csr_array:
        block = attributes.dense[rows]
        return _prune_words(sp.csr_array(np.maximum(np.hstack([block, -block]), 0)), _MAX_DENSE_WORDS)

    return sp.hstack([weights, sp.vstack(parallel_map_slices(split_by_sign, len(attributes.dense)))], format="csr")


class TrainingVocabulary(NamedTuple):
    """The words that the default and fast presets train on."""

    word_weights: RowPartitionedMatrix[sp.csr_array]  # (nodes, words)
    view_weight: float  # L2 norm of the weights of their feature groups
    damping_factor: float  # of the group with the largest weight


def is_trainable(group: FeatureGroup) -> bool:
    """Return whether SGD trains on `group`. Dense and low-dimensional groups score worse as high and low words."""
    return bool(len(group.columns)) and group.is_bag_of_words


def build_training_vocabulary(word_weights: RowPartitionedMatrix[sp.csr_array], views: Views) -> TrainingVocabulary:
    """Scale the words of each trainable group by its squared view weight, and drop other words and boilerplate."""
    trainable = [
        (weight, config)
        for config, weight in zip(views.configs, views.weights, strict=True)
        if is_trainable(config.group)
    ]
    factors = np.zeros(word_weights.shape[1], np.float32)
    for weight, config in trainable:
        factors[config.group.columns] = weight**2
    if (factors != 1).any():
        word_weights = map_row_blocks(lambda rows: scale_sparse(rows, column_factors=factors), word_weights)
    for group in (config.group for _, config in trainable):
        if group.row_norms is not None:
            word_weights = map_row_blocks(partial(_zero_boilerplate, group.columns), word_weights, group.row_norms)
    word_weights = map_row_blocks(_drop_zeros, word_weights)
    dominant = max(trainable, key=lambda pair: pair[0], default=None)
    view_weight = math.hypot(*(weight for weight, _ in trainable))
    return TrainingVocabulary(word_weights, view_weight, dominant[1].damping_factor if dominant else 0.0)


def _zero_boilerplate(columns: np.ndarray, word_weights: sp.csr_array, row_norms: np.ndarray) -> sp.csr_array:
    """Return `word_weights` with zeros in `columns` of the rows where `row_norms` <= `MAX_BOILERPLATE_NORM`."""
    is_in_group = np.isin(word_weights.indices, columns, kind="table")
    is_boilerplate = is_in_group & (row_norms <= MAX_BOILERPLATE_NORM)[expand_row_indices(word_weights)]
    return with_values(word_weights, word_weights.data * ~is_boilerplate)


def _drop_zeros(matrix: sp.csr_array) -> sp.csr_array:
    if not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    return matrix


def format_word(index: int, attribute_names: list[str], dense_column_count: int) -> str:
    """Return the name of column `index` of `compute_word_weights`."""
    if index >= len(attribute_names):
        return f"low {attribute_names[index - dense_column_count]}"
    name = attribute_names[index]
    return name if index < len(attribute_names) - dense_column_count else f"high {name}"


def apply_attention(word_weights: sp.csr_array, V: np.ndarray, *, W: np.ndarray, logit_scale: float) -> sp.csr_array:
    """Return word_weights[i, j] * exp(`logit_scale` * V[i] . W[j]), with the exponent clipped to [-10, 10].

    Up to a factor for each node, that is a word's sampling probability times its attention weight.
    """
    logits = np.clip(logit_scale * compute_dots_at_entries(word_weights, V, W), -10, 10)
    return with_values(word_weights, word_weights.data * np.exp(logits))


def build_word_samplers(word_weights: sp.csr_array) -> WordSamplers:
    """Return samplers of a node's words in proportion to `word_weights`, and of a word's nodes uniformly."""
    transposed = word_weights.T.tocsr()
    nodes_by_word = AliasTables(transposed.indptr, transposed.indices, 1)
    negative_sampler = NegativeSampler.from_frequencies(compute_row_sums(transposed).astype(np.float64))
    del transposed
    return WordSamplers(build_alias_tables(word_weights), nodes_by_word, negative_sampler)


def _prune_words(matrix: sp.csr_array, max_count: int) -> sp.csr_array:
    """Return `matrix` with only the `max_count` largest entries of each row."""
    counts = np.diff(matrix.indptr)
    if counts.max() <= max_count:
        return matrix
    indptr = np.concatenate([[0], np.minimum(counts, max_count).cumsum()]).astype(np.int32)
    result = sp.csr_array((np.zeros(indptr[-1], np.float32), np.zeros(indptr[-1], np.int32), indptr), matrix.shape)
    source, destination = as_csr(matrix), as_csr(result)
    parallel_map_slices(lambda rows: select_largest_entries(source, destination, rows.start, rows.stop), len(counts))
    return result
