"""MRNR's text and triplet terms: a small sample of rows, pooled by softmax attention, predicts a target row.

Each sample is one column of an array of shape (sample_size, position_count), in which NONE marks a missing member. The
update of a word is its gradient times `sample_size`, so under uniform weights each word receives the full gradient, as
in CBOW. If `backpropagate_softmax` is None, the attention weights are constants, and numba omits their gradient's code.
"""

from typing import Literal, NamedTuple

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.negative_sampling import (
    Batch,
    apply_negative_sampling,
    approximate_exp,
    create_batch,
    get_error_rows,
    set_lane,
)
from nrl_fast.kernels.rows import (
    Row,
    Table,
    clip_row,
    dot,
    load_row,
    make_zero_row,
    prefetch_row,
    prefetch_row_for_write,
    store_row,
)
from nrl_fast.kernels.sampling import NONE
from nrl_fast.kernels.tiles import LANES, add_to_row, compute_scores

# The bound on each element of an update in the triplet term. Its score is a product of three rows, so around a hub,
# whose rows are long, an overshoot would otherwise grow exponentially.
_MAX_UPDATE = 0.1


class RowSelection(NamedTuple):
    """A table and row indices into it. `rows` has shape (member_count, position_count)."""

    table: Table
    rows: np.ndarray


class StepParams(NamedTuple):
    negatives: np.ndarray  # one row of negative samples per batch of `LANES` positions
    learning_rate: np.float32
    logit_scale: np.float32  # multiplies the attention logits; 0 gives uniform weights


def create_attention_workspace(dimension: int, sample_size: int) -> Batch:
    """Return the attention workspace for samples of `sample_size` members.

    Its `query_rows` index the keys, its `rows` index the sample members, and its `errors` hold the attention weights.
    """
    return create_batch(dimension, sample_size - 1, type_count=LANES)  # lanes share no rows


@inline
def _get_next_batch_row(selection: RowSelection, member: int, position: int) -> int:
    """Return the row index of `member` for the same lane in the next batch, clamped to the last position."""
    return selection.rows[member, min(position + LANES, selection.rows.shape[1] - 1)]


@inline
def _pool_members(
    attention: Batch,
    keys: Table,
    members: Table,
    params: StepParams,
    target: RowSelection,
    batch_start: int,
    batch: Batch,
) -> None:
    """Set each lane's query in `batch` to the sum over members of softmax(logit_scale * key . member) * member.

    Also set each lane's target from `target`. A lane without members is idle: its target is NONE.
    """
    sample_size, weights = len(attention.row_count_tag), attention.errors.array.flat
    compute_scores(attention, keys, members)
    for i in get_error_rows(attention):
        store_row(attention.errors, i, approximate_exp(params.logit_scale * load_row(attention.errors, i)))
    for lane in range(LANES):
        weight_sum, query = np.float32(0), make_zero_row(members)
        for member in range(sample_size):
            weight_sum += weights[member * LANES + lane] if attention.rows[member, lane] != NONE else np.float32(0)
        for member in range(sample_size):
            if attention.rows[member, lane] != NONE:
                weights[member * LANES + lane] /= weight_sum
                query += weights[member * LANES + lane] * load_row(members, attention.rows[member, lane])
        store_row(batch.queries, lane, query)
        set_lane(
            batch,
            lane,
            lane,
            target.rows[0, batch_start + lane] if weight_sum else NONE,
            _get_next_batch_row(target, 0, batch_start + lane),
        )


@inline
def _compute_softmax_gradient(attention: Batch, members: Table, lane: int, params: StepParams, batch: Batch) -> Row:
    """Set `attention.rates` to the gradient with respect to each key . member, and return the key's gradient.

    With g the gradient of the query, each rate is logit_scale * weight * (g . member - g . query).
    """
    sample_size, weights = len(attention.row_count_tag), attention.errors.array.flat
    logit_gradients = attention.rates.array.flat
    mean, key_gradient = np.float32(0), make_zero_row(members)
    for member in range(sample_size):
        if attention.rows[member, lane] != NONE:
            logit_gradients[member * LANES + lane] = dot(
                load_row(batch.queries, lane), load_row(members, attention.rows[member, lane])
            )
            mean += weights[member * LANES + lane] * logit_gradients[member * LANES + lane]
    for member in range(sample_size):
        if attention.rows[member, lane] != NONE:
            flat_index = member * LANES + lane
            logit_gradients[flat_index] = (
                params.logit_scale * weights[flat_index] * (logit_gradients[flat_index] - mean)
            )
            key_gradient += logit_gradients[flat_index] * load_row(members, attention.rows[member, lane])
    return key_gradient


@kernel
def train_words(
    words: RowSelection,
    centres: RowSelection,
    V: Table,
    params: StepParams,
    attention: Batch,
    batch: Batch,
    backpropagate_softmax: Literal[True] | None,
) -> None:
    """Run SGD on the text term: the sum of softmax(W[word] . V[centre]) * W[word] predicts T[centre].

    W is `words.table` and T is `centres.table`. W and T are updated in place, and so is V if
    `backpropagate_softmax`.
    """
    W, sample_size, weights = words.table, len(attention.row_count_tag), attention.errors.array.flat
    logit_gradients = attention.rates.array.flat
    for batch_start in range(0, words.rows.shape[1], LANES):
        for lane in range(LANES):
            prefetch_row(V, _get_next_batch_row(centres, 0, batch_start + lane))
            attention.query_rows[lane] = centres.rows[0, batch_start + lane]
            for member in range(sample_size):
                attention.rows[member, lane] = words.rows[member, batch_start + lane]
        _pool_members(attention, V, W, params, centres, batch_start, batch)
        apply_negative_sampling(
            batch, batch.queries, centres.table, params.negatives, batch_start // LANES, params.learning_rate, False
        )
        for lane in range(LANES):
            if backpropagate_softmax is not None and batch.rows[0, lane] != NONE:
                centre, key_gradient = batch.rows[0, lane], _compute_softmax_gradient(attention, W, lane, params, batch)
                for member in range(sample_size):
                    if attention.rows[member, lane] != NONE:
                        logit_gradient = np.float32(sample_size) * logit_gradients[member * LANES + lane]
                        add_to_row(W, attention.rows[member, lane], logit_gradient * load_row(V, centre))
                add_to_row(V, centre, key_gradient)
            for member in range(sample_size):
                prefetch_row_for_write(W, _get_next_batch_row(words, member, batch_start + lane))
                if batch.rows[0, lane] != NONE and attention.rows[member, lane] != NONE:
                    scaled_weight = np.float32(sample_size) * weights[member * LANES + lane]
                    add_to_row(W, attention.rows[member, lane], scaled_weight * load_row(batch.queries, lane))


@kernel
def train_triplets(
    target: RowSelection,
    left: RowSelection,
    right: RowSelection,
    params: StepParams,
    attention: Batch,
    batch: Batch,
    backpropagate_softmax: Literal[True] | None,
) -> None:
    """Run SGD on the triplet term: the sum of softmax(target . (left * right)) * (left * right) predicts the target.

    The score of a triplet is symmetric in head, relation and tail, so any of the three can be the corrupted `target`.
    NONE in `left.rows` marks a missing triplet.
    """
    products, sample_size, weights = attention.queries, len(attention.row_count_tag), attention.errors.array.flat
    logit_gradients = attention.rates.array.flat
    key_gradient_row = sample_size * LANES  # the first row after the products
    for batch_start in range(0, left.rows.shape[1], LANES):
        for lane in range(LANES):
            position = batch_start + lane
            attention.query_rows[lane] = target.rows[0, position]
            for member in range(sample_size):
                prefetch_row_for_write(right.table, _get_next_batch_row(right, member, position))
                attention.rows[member, lane] = (
                    NONE if left.rows[member, position] == NONE else attention.slots[member, lane]
                )
                if left.rows[member, position] != NONE:
                    product = load_row(left.table, left.rows[member, position]) * load_row(
                        right.table, right.rows[member, position]
                    )
                    store_row(products, attention.slots[member, lane], product)
        _pool_members(attention, target.table, products, params, target, batch_start, batch)
        apply_negative_sampling(
            batch, batch.queries, target.table, params.negatives, batch_start // LANES, params.learning_rate, False
        )
        for lane in range(LANES):
            position, is_active = batch_start + lane, batch.rows[0, lane] != NONE
            if backpropagate_softmax is not None and is_active:
                store_row(
                    products, key_gradient_row, _compute_softmax_gradient(attention, products, lane, params, batch)
                )
            for member in range(sample_size):
                prefetch_row_for_write(left.table, _get_next_batch_row(left, member, position))
                if is_active and left.rows[member, position] != NONE:
                    gradient = weights[member * LANES + lane] * load_row(batch.queries, lane)
                    if backpropagate_softmax is not None:
                        gradient += logit_gradients[member * LANES + lane] * load_row(
                            target.table, target.rows[0, position]
                        )
                    # the gradient of `right`
                    right_update = gradient * load_row(left.table, left.rows[member, position])
                    store_row(products, lane, clip_row(right_update, _MAX_UPDATE))
                    add_to_row(
                        left.table,
                        left.rows[member, position],
                        clip_row(gradient * load_row(right.table, right.rows[member, position]), _MAX_UPDATE),
                    )
                    add_to_row(right.table, right.rows[member, position], load_row(products, lane))
            if backpropagate_softmax is not None and is_active:
                add_to_row(target.table, target.rows[0, position], load_row(products, key_gradient_row))
