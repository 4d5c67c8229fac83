"""Ranking features from time: what follows what, recency and trends.

The age of an event is the fraction of all events that are later. Unlike a duration, it needs no unit, and neither
idle periods nor a few wrong dates distort it.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.matrices import Csr, as_csr
from nrl_fast.linalg import pairs
from nrl_fast.linalg.products import scale_sparse
from nrl_fast.models.recommender.events import History
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.similarities import MAX_ROW_ENTRIES
from nrl_fast.runtime.threads import parallel_map_slices

_WINDOW, _LAG_DECAY = 10, 0.8  # a transition over `lag` <= _WINDOW events has the weight _LAG_DECAY^(lag - 1)
_MAX_COUNTED_OCCURRENCES = 5000  # the latest events of a target, from which its transitions are counted
_MAX_SEARCHED_OCCURRENCES = 1000  # and those around which continuations are searched
_CONTINUATION_COUNT = 100
_PRIOR_COUNT = 3  # is added to the total of each row of transitions
_MAX_RECENT_EVENTS = 30  # of a source, from which transitions start
_HALF_LIVES = (0.002, 0.02, 0.2)  # of the trends, as ages
_AGE_OFFSETS = (0.001, 0.01, 0.1)  # an own event has the weight 1 / (1 + age / offset)
_PERIOD_RADII = (0.002, 0.03)  # around a source's last event, as ages
_RETURN_INTERVAL = 0.02  # as an age
_TRENDING_COUNT = 500


class Transitions(NamedTuple):
    """Target-to-target probabilities, nodes x nodes."""

    following: sp.csr_array  # of the next event
    later: sp.csr_array  # of the next _WINDOW events
    earlier: sp.csr_array  # of the previous _WINDOW events

    @classmethod
    def fit(cls, graph: Graph) -> Self:
        history = _drop_consecutive_repeats(graph.history.select(graph.history.is_outgoing))
        owners, targets = history.owners, history.neighbours
        indptr, order, _ = _index_occurrences(history, _MAX_COUNTED_OCCURRENCES)

        def count_transitions(lags: np.ndarray) -> sp.csr_array:
            def count_block(row_slice: slice) -> sp.csr_array:
                starts = order[indptr[row_slice.start] : indptr[row_slice.stop], None]
                stops = (starts + lags).clip(0, len(targets) - 1)
                is_valid = (stops == starts + lags) & (owners[stops] == owners[starts])
                is_valid &= targets[stops] != targets[starts]
                weights = (is_valid * np.float32(_LAG_DECAY) ** (abs(lags) - 1)).astype(np.float32)
                bounds = (indptr[row_slice.start : row_slice.stop + 1] - indptr[row_slice.start]) * len(lags)
                shape = len(bounds) - 1, graph.node_count
                block = sp.csr_array((weights.ravel(), targets[stops].ravel(), bounds.astype(np.int32)), shape)
                counts = pairs.multiply_and_prune(sp.eye_array(shape[0], format="csr"), block, 2 * MAX_ROW_ENTRIES)
                return scale_sparse(counts, 1 / (block.sum(axis=1) + _PRIOR_COUNT * abs(lags).max() ** 0.5))

            return sp.vstack(parallel_map_slices(count_block, graph.node_count, 256), format="csr")

        lags = np.arange(1, _WINDOW + 1)
        return cls(count_transitions(lags[:1]), count_transitions(lags), count_transitions(-lags))


class TemporalFeatures:
    """The candidates' trends, and the weights of a source's events."""

    def __init__(self, graph: Graph, transitions: Transitions) -> None:
        assert graph.events is not None
        self.graph, self.times = graph, graph.events.times
        self.transitions = {name: as_csr(matrix) for name, matrix in transitions._asdict().items()}
        history = graph.history.select(graph.history.is_outgoing)
        owners, targets, ages = history.owners, history.neighbours, self.compute_ages(history.times)
        intervals = np.diff(history.times)[owners[1:] == owners[:-1]]
        self.typical_interval = float(np.median(intervals[intervals > 0])) if intervals.any() else 1.0

        sequences = _drop_consecutive_repeats(history)
        self.sequence, self.occurrences = sequences.neighbours, _index_occurrences(sequences, _MAX_SEARCHED_OCCURRENCES)
        self.rarities = ((np.bincount(self.sequence, minlength=graph.node_count) + 20) ** -0.25).astype(np.float32)

        # A source's first event with a target is an adoption. One busy source cannot make a trend of adoptions.
        first = np.unique(owners.astype(np.int64) << 32 | targets, return_index=True)[1]
        samples = [(targets[first], ages[first]), (targets, ages)][: 1 + graph.allows_repeats]
        trends = [
            np.bincount(nodes, 0.5 ** (node_ages / half_life), graph.node_count)
            for nodes, node_ages in samples
            for half_life in _HALF_LIVES
        ]
        if graph.allows_repeats:
            trends.append(np.bincount(targets, _weight_returns(history, ages), graph.node_count))
        oldest, latest = np.zeros(graph.node_count), np.ones(graph.node_count)
        np.maximum.at(oldest, targets, ages)
        np.minimum.at(latest, targets, ages)
        self.trends = np.array([*trends, 1 - oldest, 1 / (1 + latest / _AGE_OFFSETS[0])], np.float32)
        trending = sp.csr_array(self.trends[:2] * graph.candidates)
        self.trending = as_csr(pairs.prune_rows(trending, _TRENDING_COUNT))
        self.adoption_keys = np.sort(4.0 * targets[first] + ages[first])  # ages and radii are below 2 together

    def compute_ages(self, times: np.ndarray) -> np.ndarray:
        return 1 - np.searchsorted(self.times, times, "right") / len(self.times)

    def weight_recent_events(self, history: History) -> dict[str, Csr]:
        """Return each row's latest distinct targets under several weightings, each of which sums to at most 1."""
        history = _drop_consecutive_repeats(history.select(history.is_outgoing))
        history = history.select(history.count_later_entries() < _MAX_RECENT_EVENTS)
        positions = history.count_later_entries()
        intervals = (history.times[np.arange(len(positions)) + positions] - history.times) / self.typical_interval
        weights = {
            "last": positions == 0,
            "short": 0.4 * 0.6**positions,
            "long": 0.1 * 0.9**positions,
            "session": 0.1 * 0.9**positions / (1 + intervals),
        }
        return {name: _to_matrix(history, values) for name, values in weights.items()}

    def find_continuations(self, recent_events: Csr, known: Csr) -> Csr:
        """Return the probability of what comes next where other histories resemble each row's `recent_events`.

        Transitions add up the evidence of single targets. This rewards a context that has several of them.
        """
        queries = recent_events._replace(values=recent_events.values**1.5 * self.rarities[recent_events.columns])
        columns, values = pairs.find_top_k_continuations(
            self.sequence, self.occurrences, queries, known, _CONTINUATION_COUNT
        )
        return pairs.from_padded(columns, values / values.sum(axis=1, keepdims=True).clip(1e-30))

    def weight_own_events(self, history: History) -> dict[str, Csr]:
        """Return each row's own targets if they may repeat, and the sources of its incoming events, by recency."""
        matrices: dict[str, Csr] = {}
        is_directed = self.graph.is_unipartite and not self.graph.symmetric
        for name, mask in [("own", history.is_outgoing), ("incoming", ~history.is_outgoing)]:
            if self.graph.allows_repeats if name == "own" else is_directed:
                selected = history.select(mask)
                ages, positions = self.compute_ages(selected.times), selected.count_later_entries()
                weights = [1 / (1 + ages / offset) for offset in _AGE_OFFSETS]
                weights += [1 / (1 + positions) ** 2, 0.95 ** np.minimum(positions, 500)]
                returns = _weight_returns(selected, ages)
                weights += [returns, returns * weights[2]]
                matrices |= {f"{name} {index}": _to_matrix(selected, values) for index, values in enumerate(weights)}
        return matrices

    def compute_values(self, history: History, columns: np.ndarray) -> list[np.ndarray]:
        """Return the features that are not matrix products, each broadcastable to the shape of `columns`."""
        history = history.select(history.is_outgoing)
        counts, times = np.diff(history.indptr), np.append(history.times, self.times[-1])
        last, previous = (times[np.where(counts >= lag, history.indptr[1:] - lag, -1)][:, None] for lag in (1, 2))
        idle_ages = self.compute_ages(last)
        centres = 4.0 * columns + idle_ages
        period_counts = [
            np.searchsorted(self.adoption_keys, centres + radius)
            - np.searchsorted(self.adoption_keys, centres - radius)
            for radius in _PERIOD_RADII
        ]
        last_intervals = abs(last - previous) / self.typical_interval
        recencies = [1 / (1 + idle_ages / _AGE_OFFSETS[1]), 1 / (1 + last_intervals)]
        return [*self.trends.take(columns, axis=1), *period_counts, *recencies, counts[:, None]]


def _weight_returns(history: History, ages: np.ndarray) -> np.ndarray:
    """Return for each event min(1, age since the pair's previous event / _RETURN_INTERVAL), or 0 for its first event.

    It tells a habit from one burst of events.
    """
    keys = history.owners.astype(np.int64) << 32 | history.neighbours
    order, weights = np.argsort(keys, kind="stable"), np.zeros(len(keys))
    weights[order[1:]] = (np.diff(keys[order]) == 0) * (-np.diff(ages[order]) / _RETURN_INTERVAL).clip(0, 1)
    return weights


def _index_occurrences(history: History, max_count: int) -> Csr:
    """Return the indices in `history` of each target's latest `max_count` events, as the columns of its row."""
    targets, node_count = history.neighbours, len(history.indptr) - 1
    order = np.lexsort((history.times, targets)).astype(np.int32)
    order = order[
        np.bincount(targets, minlength=node_count).cumsum()[targets[order]] - np.arange(len(order)) <= max_count
    ]
    indptr = np.searchsorted(targets[order], np.arange(node_count + 1)).astype(np.int32)
    return Csr(indptr, order, np.ones(len(order), np.float32))


def _drop_consecutive_repeats(history: History) -> History:
    """Keep the last event of each run with one target."""
    return history.select((np.diff(history.neighbours, append=-1) != 0) | (history.count_later_entries() == 0))


def _to_matrix(history: History, weights: np.ndarray) -> Csr:
    return Csr(history.indptr, history.neighbours, weights.astype(np.float32))
