"""CBOW and skip-gram on walks: the input vectors V of a context window predict the output vector T of its centre.

`walks` has shape (walk_length, walk_count) and is processed in groups of `LANES` walks. Each call of
`apply_negative_sampling` uses the next row of `negatives`.
"""

import numpy as np

from nrl_fast.kernels.jit import inline, kernel
from nrl_fast.kernels.negative_sampling import (
    SPAN_LENGTH,
    VISIT_COUNTER_COUNT,
    Batch,
    apply_negative_sampling,
    set_lane,
)
from nrl_fast.kernels.rows import Row, Table, load_row, make_zero_row, prefetch_row_for_write, store_row
from nrl_fast.kernels.sampling import NONE
from nrl_fast.kernels.tiles import LANES, add_to_row

_MAX_VISITS = np.float32(16)  # above this many visits in a span, a node's update is scaled down
_SAME_WALK_WEIGHT = 4  # weight of a visit by the same walk, whose updates are correlated; other walks have 1


@inline
def _get_future_node(walks: np.ndarray, step: int, walk: int) -> int:
    """Return `walks[step, walk]`, continuing past the last step into the lane's next walk; NONE if there is none."""
    if step >= len(walks):
        step, walk = step - len(walks), walk + LANES
    return walks[step, walk] if step < len(walks) and walk < walks.shape[1] else NONE


@inline
def _update_window_sum(window_sum: Row, table: Table, rows: np.ndarray, centre: int, radius: int) -> Row:
    """Return the sum of table[rows[i]] for 0 < |i - centre| <= radius, given that sum for `centre - 1`."""
    if 0 <= centre + radius < len(rows):
        window_sum = window_sum + load_row(table, rows[centre + radius])
    if 0 <= centre - 1 < len(rows):
        window_sum = window_sum + load_row(table, rows[centre - 1])
    if 0 <= centre < len(rows):
        window_sum = window_sum - load_row(table, rows[centre])
    if 0 <= centre - radius - 1 < len(rows):
        window_sum = window_sum - load_row(table, rows[centre - radius - 1])
    return window_sum


@inline
def _get_context_range(walks: np.ndarray, walk: int, start: int, end: int, radius: int) -> tuple[int, int]:
    """Return the bounds of the steps of `walk` within `radius` of steps `start:end`, without trailing NONE."""
    low, high = max(start - radius, 0), min(end + radius, len(walks))
    while high > low and walks[high - 1, walk] == NONE:
        high -= 1
    return low, high


@inline
def _count_visits(batch: Batch, nodes: np.ndarray, weight: int) -> None:
    for node in nodes:
        batch.visit_counts[node & VISIT_COUNTER_COUNT - 1] += weight


@kernel
def train_cbow(
    V: Table,
    T: Table,
    walks: np.ndarray,
    radii: np.ndarray,
    negatives: np.ndarray,
    learning_rate: np.float32,
    batch: Batch,
) -> None:
    """Run CBOW: the context mean predicts the centre. As in word2vec, each context node gets the full gradient.

    `radii[group, span]` is the window radius for `SPAN_LENGTH` consecutive steps. Their context sums are therefore one
    running sum, and so are their gradients, which are added to V once at the end of the span. That would overshoot for
    a frequently revisited node, so its update is multiplied by _MAX_VISITS / max(visit_count, _MAX_VISITS).
    """
    walk_length, queries, prefetch_distance = len(walks), batch.queries, 1
    for group in range(len(radii)):
        for span in range(radii.shape[1]):
            start, end, radius = span * SPAN_LENGTH, min((span + 1) * SPAN_LENGTH, walk_length), radii[group, span]
            prefetch_distance = min(max(prefetch_distance, SPAN_LENGTH + radius), walk_length)
            for lane in range(LANES):
                walk, window_sum = group * LANES + lane, make_zero_row(V)
                low, high = _get_context_range(walks, walk, start, end, radius)
                nodes = walks[low:high, walk]
                for step in range(low - radius, min(end, high)):
                    window_sum = _update_window_sum(window_sum, V, nodes, step - low, radius)
                    if step >= start:
                        context_size = min(step + radius + 1, high) - max(step - radius, low) - 1
                        store_row(
                            queries,
                            batch.slots[step - start, lane],
                            np.float32(1) / np.float32(max(context_size, 1)) * window_sum,
                        )
            for step in range(start, end):
                for lane in range(LANES):
                    walk = group * LANES + lane
                    prefetch_row_for_write(V, _get_future_node(walks, step + prefetch_distance, walk))
                    target = walks[step, walk] if walk_length > 1 and walks[1, walk] != NONE else NONE
                    set_lane(
                        batch, lane, batch.slots[step - start, lane], target, _get_future_node(walks, step + 1, walk)
                    )
                apply_negative_sampling(batch, queries, T, negatives, group * walk_length + step, learning_rate, False)
            batch.visit_counts[:] = 0
            for lane in range(LANES):
                _count_visits(batch, walks[start:end, group * LANES + lane], 1)
            for lane in range(LANES):
                walk, window_sum = group * LANES + lane, make_zero_row(V)
                low, high = _get_context_range(walks, walk, start, end, radius)
                _count_visits(batch, walks[start:end, walk], _SAME_WALK_WEIGHT - 1)
                gradients = batch.slots[: max(min(end, high) - start, 0), lane]
                for step in range(start - radius, high):
                    window_sum = _update_window_sum(window_sum, queries, gradients, step - start, radius)
                    if step >= low:
                        visit_count = np.float32(batch.visit_counts[walks[step, walk] & VISIT_COUNTER_COUNT - 1])
                        add_to_row(V, walks[step, walk], _MAX_VISITS / max(visit_count, _MAX_VISITS) * window_sum)
                _count_visits(batch, walks[start:end, walk], 1 - _SAME_WALK_WEIGHT)


@kernel
def train_skip_gram(
    V: Table,
    T: Table,
    walks: np.ndarray,
    radii: np.ndarray,
    negatives: np.ndarray,
    learning_rate: np.float32,
    batch: Batch,
) -> None:
    """Run skip-gram: each node within `radii[group, step]` steps of the centre predicts it separately."""
    walk_length, prefetch_distance, draw_index = len(walks), 1, 0
    for group in range(len(radii)):
        for step in range(walk_length):
            prefetch_distance = max(prefetch_distance, radii[group, step] + 1)
            for walk in range(group * LANES, (group + 1) * LANES):
                prefetch_row_for_write(V, _get_future_node(walks, step + prefetch_distance, walk))
            for context_step in range(
                max(step - radii[group, step], 0), min(step + radii[group, step] + 1, walk_length)
            ):
                if context_step == step:
                    continue
                for lane in range(LANES):
                    walk = group * LANES + lane
                    target = NONE if walks[context_step, walk] == NONE else walks[step, walk]
                    set_lane(batch, lane, walks[context_step, walk], target, _get_future_node(walks, step + 1, walk))
                apply_negative_sampling(batch, V, T, negatives, draw_index, learning_rate, True)
                draw_index += 1
