"""The negative-sampling SGD step that all terms of all random-walk methods use.

It trains `LANES` positions at once, each from a different walk, against shared negatives. The negatives' rows are then
fetched once per batch, while successive positions of one walk still get different negatives. With several node types,
negatives are drawn from the target's type, because separating an author from a paper gives no training signal.
"""

from typing import NamedTuple

import numpy as np

from nrl_fast.kernels.jit import inline
from nrl_fast.kernels.rows import (
    BLOCK_SIZE,
    Row,
    Table,
    allocate_table,
    clip_row,
    load_row,
    prefetch_row_for_write,
    store_row,
)
from nrl_fast.kernels.sampling import NONE
from nrl_fast.kernels.tiles import LANES, apply_gradients, compute_scores

SPAN_LENGTH = 20  # walk steps for which a `Batch` can hold queries
# Size of the hashed visit counter. Nodes that collide are rarely in the same span, and then only get a smaller update.
VISIT_COUNTER_COUNT = 2048
_MAX_LOGIT = 10  # scores and logits are clipped to this magnitude


class Batch(NamedTuple):
    """The workspace of one job. `labels`, `rates` and `errors` hold one value per entry of `rows`, in C order."""

    queries: Table  # one query per lane and per step of a span
    slots: np.ndarray  # (SPAN_LENGTH, LANES): the row of `queries` for each step and lane
    visit_counts: np.ndarray  # visits per node in the current span, indexed by the low bits of the node index
    query_rows: np.ndarray  # (LANES,): the row index of each lane's query
    # (1 + negative_count, LANES) indices into the scored table: each lane's target (NONE if idle), then its negatives.
    rows: np.ndarray
    prefetch_rows: np.ndarray  # (LANES,): a row of the scored table to prefetch for each lane
    labels: Table
    rates: Table
    errors: Table
    dummy_row: Table  # a row of zeros that is read and written instead of row NONE
    node_types: np.ndarray  # the node type of each row of the scored table, if there are several types
    # Only the length of a tag matters: it is part of the numba type, and so a compile-time constant.
    row_count_tag: tuple[int, ...]
    type_count_tag: tuple[int, ...]  # length 1 for one node type, 2 for more


def create_batch(
    dimension: int, negative_count: int, node_types: np.ndarray | None = None, type_count: int = 1
) -> Batch:
    slots = np.arange(SPAN_LENGTH * LANES, dtype=np.int32).reshape(SPAN_LENGTH, LANES)
    rows = np.zeros((1 + negative_count, LANES), np.int32)
    labels, rates, errors = (allocate_table(-(-rows.size // BLOCK_SIZE), BLOCK_SIZE) for _ in range(3))
    labels.array[0, :LANES] = 1
    query_rows, prefetch_rows = np.zeros((2, LANES), np.int32)
    visit_counts = np.empty(VISIT_COUNTER_COUNT, np.uint8)
    queries, dummy_row = allocate_table(slots.size, dimension), allocate_table(1, dimension)
    node_types = np.zeros(1, np.int16) if node_types is None else node_types
    tags = (0,) * len(rows), (0,) * min(type_count, 2)
    return Batch(
        queries,
        slots,
        visit_counts,
        query_rows,
        rows,
        prefetch_rows,
        labels,
        rates,
        errors,
        dummy_row,
        node_types,
        *tags,
    )


@inline
def set_lane(batch: Batch, lane: int, query_row: int, target: int, prefetch_index: int) -> None:
    """Set `lane` to predict `target` from `query_row`, and to prefetch row `prefetch_index`, in the next SGD step."""
    batch.query_rows[lane], batch.rows[0, lane], batch.prefetch_rows[lane] = query_row, target, prefetch_index


@inline
def get_error_rows(batch: Batch) -> range:
    """Return the indices of the rows of `batch.errors`, each of which holds `BLOCK_SIZE` values."""
    return range((len(batch.row_count_tag) * LANES + BLOCK_SIZE - 1) // BLOCK_SIZE)


@inline
def approximate_exp(x: Row) -> Row:
    """Return e^x with `x` clipped to [-10, 10]. The relative error is about 1% at most, and far smaller near 0.

    Computes (1 + r + r^2 / 2)^128 with r = x / 128.
    """
    reduced = 1 / 128 * clip_row(x, _MAX_LOGIT)
    power = 1 + reduced * (1 + 0.5 * reduced)
    for _ in range(7):
        power = power * power
    return power


@inline
def apply_negative_sampling(
    batch: Batch,
    queries: Table,
    table: Table,
    negatives: np.ndarray,
    draw_index: int,
    learning_rate: np.float32,
    inplace: bool,
) -> None:
    """Take a gradient ascent step on log sigmoid(query . table[target]) + sum of log sigmoid(-query . table[negative]).

    All lanes take the step, and `table` is updated in place. If `inplace`, each query is updated too; otherwise it is
    overwritten with its update, which the caller applies. The negatives are `negatives[draw_index]`, with node types
    interleaved. With several types, `draw_index` wraps around.
    """
    labels, rates, errors = batch.labels, batch.rates, batch.errors
    negative_count, type_count = len(batch.row_count_tag) - 1, 1
    has_types = len(batch.type_count_tag) > 1  # a compile-time constant
    if has_types:
        type_count, draw_index = negatives.shape[1] // negative_count, draw_index % len(negatives)
    next_draw_index = min(draw_index + 1, len(negatives) - 1)
    scored_rows, flat_rates = batch.rows.flat, rates.array.flat
    for j in range(negative_count):
        for lane in range(LANES if has_types else 1):
            node_type = batch.node_types[max(scored_rows[lane], 0)] if has_types else 0
            scored_rows[(1 + j) * LANES + lane] = negatives[draw_index, j * type_count + node_type]
    compute_scores(batch, queries, table)
    for lane in range(LANES):
        target = scored_rows[lane]
        flat_rates[lane] = lane_rate = learning_rate if target != NONE else np.float32(0)
        for j in range(1, 1 + negative_count):  # a negative equal to the target gets rate 0
            negative = scored_rows[j * LANES + (lane if has_types else 0)]
            flat_rates[j * LANES + lane] = lane_rate if negative != target else np.float32(0)
    for i in get_error_rows(batch):
        store_row(
            errors, i, load_row(rates, i) * (load_row(labels, i) - 1 / (1 + approximate_exp(-1 * load_row(errors, i))))
        )
    for j in range(negative_count * min(type_count, LANES)):
        prefetch_row_for_write(table, negatives[next_draw_index, j])
    apply_gradients(batch, queries, table, inplace)
