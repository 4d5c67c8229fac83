"""Splits the training edges into a graph to fit on and the labels that the ranker must find: at random or by time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.relations import drop_pairs, encode_pairs
from nrl_fast.linalg.products import expand_row_indices
from nrl_fast.models.recommender.events import Events, History
from nrl_fast.models.recommender.graph import Graph, contains_pairs, count_pairs, drop_entries
from nrl_fast.models.recommender.holdout import Holdout

FOLD_COUNT = 10
_WINDOW_FRACTION = 0.05  # of the events, in the period that a fold by time predicts
_MAX_WINDOWS = 8
_MAX_FOLD_EVENTS = 3_000_000  # there are as many folds as keep the sum of their events below this
_IDLE_WEIGHT = 0.6  # of the list of a source that is not active in that period
_MIN_REPEAT_LISTS = 50
_MAX_EVENT_COUNT = 1e6  # that the weight of an edge stands for
_MIN_SEQUENTIAL_FRACTION = 0.1  # of the sources with several events, that must have several times


class Fold(NamedTuple):
    graph: Graph  # without the held-out edges
    rows: np.ndarray  # the sources whose lists become examples
    labels: sp.csr_array  # nodes x nodes: their held-out edges
    weights: np.ndarray  # one for each of `rows`
    held_out: History | None  # the same edges as events, with a row for each node


def iter_random_folds(holdout: Holdout, list_count: int, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield folds that each hold out a tenth of the edges of some sources, until there are about `list_count` lists."""
    graph = holdout.graph
    sources, targets = graph.get_endpoints()
    fold_indices, remaining = rng.permutation(len(sources)) % FOLD_COUNT, list_count
    for fold in range(min(FOLD_COUNT, len(sources))):
        is_held_out, repeats = fold_indices == fold, np.zeros(len(sources))
        if graph.allows_repeats:  # an edge stands for as many events as its weight, and each is held out on its own
            counts = np.ceil(graph.edges[sources, targets].clip(max=_MAX_EVENT_COUNT)).astype(np.int64)
            repeats = np.where(counts > 1, rng.binomial(counts, 1 / FOLD_COUNT) / counts, is_held_out)
            is_held_out = repeats > 0
        if not is_held_out.any():
            continue
        endpoints = sources[is_held_out], targets[is_held_out]
        rows = rng.permutation(np.unique(endpoints if graph.symmetric else endpoints[0]))[:remaining].astype(np.intp)
        is_held_out &= np.isin(sources, rows) | (graph.symmetric & np.isin(targets, rows))
        is_reduced = is_held_out & (repeats > 0) & (repeats < 1)
        is_removed = is_held_out & ~is_reduced
        train_graph, labels = holdout.hold_out_edges(sources[is_removed], targets[is_removed], rng)
        if is_reduced.any():
            fractions = sp.csr_array((repeats[is_reduced], (sources[is_reduced], targets[is_reduced])), labels.shape)
            fractions = (fractions + fractions.T if graph.symmetric else fractions).astype(np.float32)
            train_graph = replace(train_graph, edges=train_graph.edges - train_graph.edges.multiply(fractions))
            labels += fractions
        train_graph, held_out = (
            _hold_out_triples(graph, train_graph, labels, rng) if graph.events else (train_graph, None)
        )
        yield Fold(train_graph, rows, labels, np.ones(len(rows), np.float32), held_out)
        remaining -= len(rows)
        if remaining < list_count // 4:  # too few lists to justify fitting another retrieval model
            break


def _hold_out_triples(
    graph: Graph, train_graph: Graph, labels: sp.csr_array, rng: np.random.Generator
) -> tuple[Graph, History]:
    """Also hold out a tenth of the events whose pair keeps another one, so that one relation can predict another."""
    assert graph.events is not None and train_graph.events is not None
    events, shape = train_graph.events, graph.edges.shape
    is_drawn = rng.random(len(events.sources)) < 1 / FOLD_COUNT
    is_drawn &= contains_pairs(count_pairs(*events.select(~is_drawn)[:2], shape), *events[:2])
    held_out = graph.events.select(contains_pairs(labels, *graph.events[:2])).merge(events.select(is_drawn))
    return replace(train_graph, events=events.select(~is_drawn)), replace(graph, events=held_out).history


def has_sequences(graph: Graph) -> bool:
    """Return whether enough sources have events at several times to learn what comes next.

    They do not if each has one time, as the citations of a paper do.
    """
    history = graph.history.select(graph.history.is_outgoing)
    starts, stops = history.indptr[:-1], history.indptr[1:]
    has_several = stops - starts > 1
    is_sequential = history.times[starts[has_several]] < history.times[stops[has_several] - 1]
    return bool(is_sequential.any() and is_sequential.mean() >= _MIN_SEQUENTIAL_FRACTION)


def iter_time_folds(
    graph: Graph, side_events: Sequence[Events], holdout: Holdout, list_count: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Yield folds that each end at a cutoff time, the earliest first. `side_events` has one item per side relation.

    A source that is active in the period after the cutoff has the events of that period as its labels. Any other
    source ends at an earlier time of its own, and has its next event as the label. The first kind teaches what a
    source does from now on, and the second what it does after its latest events, whenever those were.

    With repeats, the second kind would overrate the last targets of a source that returns after a pause. It then only
    fills a fold to _MIN_REPEAT_LISTS, and the periods overlap by half to give more lists of the first kind.
    """
    assert graph.events is not None
    events, history = graph.events, graph.history.select(graph.history.is_outgoing)
    owners, event_count = history.owners, len(events.times)
    folds_per_window = 2 if graph.allows_repeats else 1
    fold_count = int(np.clip(_MAX_FOLD_EVENTS // event_count, 1, _MAX_WINDOWS * folds_per_window))
    first_times = np.full(graph.node_count, np.inf)
    np.minimum.at(first_times, owners, history.times)
    for depth in range(fold_count, 0, -1):
        offset = (depth - 1) / folds_per_window
        start, stop = (round(event_count * (1 - index * _WINDOW_FRACTION)) for index in (offset + 1, offset))
        cutoff, end = events.times[min(start, event_count - 1)], events.times[stop - 1]
        starts, ends = np.full(graph.node_count, cutoff), np.full(graph.node_count, end)
        active = np.unique(owners[(history.times >= cutoff) & (history.times <= end)])
        own_cutoffs = _find_own_cutoffs(history.select(history.times < cutoff), depth)
        own_cutoffs[active] = -np.inf
        idle = np.flatnonzero(own_cutoffs > first_times)
        active, limit = active[first_times[active] < cutoff], list_count // fold_count
        if graph.allows_repeats:
            idle = rng.permutation(idle)[: max(0, _MIN_REPEAT_LISTS - len(active))]
        active = rng.permutation(active)[: max(limit // 2, limit - len(idle))]
        idle = rng.permutation(idle)[: max(0, min(limit - len(active), event_count // (5 * depth)))]
        starts[idle] = ends[idle] = own_cutoffs[idle]

        is_hidden = events.times >= starts[events.sources]
        is_hidden |= graph.is_undirected[events.relations] & (events.times >= starts[events.targets])
        held_out = history.select((history.times >= starts[owners]) & (history.times <= ends[owners]))
        labels = count_pairs(held_out.owners, held_out.neighbours, graph.edges.shape)
        train_graph = graph.select_events(~is_hidden)
        relations = _cut_side_relations(holdout, drop_entries(labels, train_graph.edges), side_events, starts, rng)
        weights = np.repeat(np.array([1, _IDLE_WEIGHT], np.float32), [len(active), len(idle)])
        if train_graph.edges.nnz:
            yield Fold(replace(train_graph, relations=relations), np.append(active, idle), labels, weights, held_out)


def _find_own_cutoffs(history: History, depth: int) -> np.ndarray:
    """Return the `depth`-th last distinct time of each row, or -inf if it has fewer."""
    history = history.select((np.diff(history.times, append=np.inf) != 0) | (history.count_later_entries() == 0))
    cutoffs, is_selected = np.full(len(history.indptr) - 1, -np.inf), history.count_later_entries() == depth - 1
    cutoffs[history.owners[is_selected]] = history.times[is_selected]
    return cutoffs


def _cut_side_relations(
    holdout: Holdout, labels: sp.csr_array, side_events: Sequence[Events], cutoffs: np.ndarray, rng: np.random.Generator
) -> tuple[sp.csr_array, ...]:
    """Return the side relations without the pairs that first occur after the cutoff of an endpoint.

    A relation without comparable times loses the pairs of `labels` at its keep rate instead.
    """
    graph = holdout.graph
    assert graph.events is not None
    relations = list(holdout.mask_relations(expand_row_indices(labels), labels.indices, rng.random(labels.nnz)))
    for index, events in enumerate(side_events):
        if events.time_type == graph.events.time_type:
            keys = encode_pairs(events.sources, events.targets, graph.node_count)
            is_earlier = events.times < np.minimum(cutoffs[events.sources], cutoffs[events.targets])
            relations[index] = drop_pairs(graph.relations[index].tocoo(), np.setdiff1d(keys, keys[is_earlier])).tocsr()
    return tuple(relations)
