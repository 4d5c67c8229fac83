"""Draws the samples for MRNR's text and triplet objectives from one job's walks, and calls the kernels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nrl_fast.kernels.attention import RowSelection, StepParams, create_attention_workspace, train_triplets, train_words
from nrl_fast.kernels.negative_sampling import Batch
from nrl_fast.kernels.rows import Table
from nrl_fast.kernels.sampling import NONE, draw_samples
from nrl_fast.kernels.tiles import LANES
from nrl_fast.kernels.words import mask_absent_words
from nrl_fast.models.mrnr.words import WordSamplers
from nrl_fast.models.walks.structure import NegativeSampler, StructureObjective

_CENTRE_WORD_COUNT, _CONTEXT_WORD_COUNT = 1, 3  # sampled at each position


@dataclass(frozen=True)
class AttributeObjectives:
    """The text and triplet objectives. Both train one position in `stride`, at `stride` times the learning rate."""

    structure: StructureObjective
    samplers: WordSamplers
    W: Table  # word vectors
    R: Table  # each word's vector as the relation of a triplet
    logit_scale: float
    trains_attention: bool

    def train_text(self, walks: np.ndarray, learning_rate: np.float32, rng: np.random.Generator, stride: int) -> None:
        """Predict the node at a position from words that are sampled from it and from the nodes in its window."""
        positions, window = np.arange(rng.integers(stride), len(walks), stride), self.structure.window
        window_bounds = np.maximum(positions - window, 0), np.minimum(positions + window + 1, len(walks))
        context_positions = rng.integers(*window_bounds, (_CONTEXT_WORD_COUNT, len(positions)))
        sources = np.vstack([*[positions] * _CENTRE_WORD_COUNT, context_positions])
        words = draw_samples(self.samplers.words_by_node, walks.take(sources, axis=0).reshape(len(sources), -1), rng)
        centres = RowSelection(self.structure.T, walks.take(positions, axis=0).reshape(1, -1))
        train_words(
            RowSelection(self.W, words),
            centres,
            self.structure.V,
            *self._prepare_step(words, self.structure.negative_sampler, stride * learning_rate, rng),
        )

    def train_triplets(
        self, walks: np.ndarray, learning_rate: np.float32, rng: np.random.Generator, stride: int
    ) -> None:
        """Train two triplets whose head is the node at a position. Batches corrupt head, tail and relation in turn."""
        V, T, R, samplers = self.structure.V, self.structure.T, self.R, self.samplers
        batches = walks.reshape(-1, LANES)[rng.integers(stride) :: stride]
        for offset, corrupted in enumerate(rng.permutation(["head", "tail", "relation"])):
            heads = np.tile(batches[offset::3].ravel(), (2, 1))
            relations = draw_samples(samplers.words_by_node, heads, rng)
            tails = draw_samples(samplers.nodes_by_word, relations if corrupted == "head" else relations[:1], rng)
            if corrupted == "head":  # scored against the mean of its triplets
                operands = RowSelection(V, heads[:1]), RowSelection(R, relations), RowSelection(T, tails)
            elif corrupted == "tail":  # scored against the mean over the words that head and tail share
                mask_absent_words(samplers.words_by_node, tails[0], relations[1])
                operands = RowSelection(T, tails), RowSelection(R, relations), RowSelection(V, heads)
            else:
                tails = np.vstack([tails, np.full_like(tails, NONE)])  # a single triplet
                operands = RowSelection(R, relations), RowSelection(T, tails), RowSelection(V, heads)
            negative_sampler = samplers.negative_sampler if corrupted == "relation" else self.structure.negative_sampler
            train_triplets(*operands, *self._prepare_step(heads, negative_sampler, stride * learning_rate, rng))

    def _prepare_step(
        self, sample: np.ndarray, negative_sampler: NegativeSampler, learning_rate: np.float32, rng: np.random.Generator
    ) -> tuple[StepParams, Batch, Batch, Literal[True] | None]:
        """Return a kernel's last four arguments, for a `sample` of shape (sample size, positions)."""
        (sample_size, position_count), dimension = sample.shape, self.W.array.shape[1]
        negatives, batch = negative_sampler.draw(position_count // LANES, self.structure.negative_count, dimension, rng)
        step = StepParams(negatives, np.float32(learning_rate), np.float32(self.logit_scale))
        return step, create_attention_workspace(dimension, sample_size), batch, self.trains_attention or None
