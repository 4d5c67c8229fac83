"""Cross-validation folds in which the held-out nodes are as far from the labels as the unlabelled nodes are."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from nrl_fast.linalg.ivf import fit_k_means
from nrl_fast.linalg.nearest import find_nearest
from nrl_fast.linalg.rows import normalize_rows_inplace

MIN_GROUP_COUNT = 10  # of groups with labels, and the minimum number of labelled and of unlabelled nodes
_MIN_SEPARATION = 0.4  # see `_measure_separation`
_MIN_NEIGHBOUR_SEPARATION = 0.25  # the same for each node's nearest neighbour, below which no clustering is tried
_QUERY_COUNT, _SAMPLE_SIZE = 200, 10_000
_MAX_CENTROIDS, _MAX_OTHER_TYPES = 1024, 16

type Grouping = tuple[str, np.ndarray]  # a description, and a non-negative group code for each node


class Folds(NamedTuple):
    """Each array has an entry for each labelled node."""

    indices: np.ndarray  # the fold, or -1 for the only node of a class, which is never held out
    groups: np.ndarray  # the nodes of a group are in one fold
    description: str  # of the groups; empty if each node is its own group


def assign_folds(targets: np.ndarray, grouping: Grouping | None, fold_count: int, rng: np.random.Generator) -> Folds:
    """Split the nodes by `grouping`, or else stratified by `targets`: by value, or if boolean by the rarest class."""
    if targets.dtype == bool:
        class_sizes = targets.sum(axis=0)
        by_size = np.argsort(class_sizes, kind="stable")
        keys = targets[:, by_size].argmax(axis=1)
        can_hold_out = class_sizes[by_size[keys]] > 1
    else:
        keys, can_hold_out = targets[:, 0], np.ones(len(targets), bool)
    description, groups = grouping or ("", np.arange(len(targets)))
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.lexsort((rng.random(len(sizes)), -sizes if grouping else keys))
    fold_of_group = np.empty(len(sizes), np.intp)
    fold_of_group[order] = np.arange(len(sizes)) % fold_count
    return Folds(np.where(can_hold_out, fold_of_group[groups], -1), groups, description)


def select_grouping(
    vectors: np.ndarray,
    node_types: np.ndarray,
    labelled_rows: np.ndarray,
    unlabelled_rows: np.ndarray,
    rng: np.random.Generator,
    candidates: Iterable[Grouping] = (),
) -> Grouping | None:
    """Return groups of the labelled nodes if whole groups tend to be labelled or unlabelled, and otherwise None.

    `candidates` have a code for each of `labelled_rows` and then of `unlabelled_rows`. Groups of similar `vectors` are
    tried too. Of the groupings that separate the two sets nearly best, the coarsest is returned.
    """
    labelled_count = len(labelled_rows)
    if min(labelled_count, len(unlabelled_rows)) < MIN_GROUP_COUNT:
        return None
    rows = np.append(labelled_rows, unlabelled_rows)
    is_labelled, results = np.arange(len(rows)) < labelled_count, []
    for description, groups in chain(candidates, _group_by_vectors(vectors, node_types, rows, is_labelled, rng)):
        sizes = np.bincount(groups[:labelled_count])
        if np.count_nonzero(sizes) >= MIN_GROUP_COUNT and 2 * sizes.max() < labelled_count:
            separation = _measure_separation(groups, is_labelled)
            results.append((separation, np.count_nonzero(sizes), (description, groups[:labelled_count])))
    minimum = max([_MIN_SEPARATION, *(0.95 * separation for separation, _, _ in results)])
    results = [result for result in results if result[0] >= minimum]
    return min(results, key=lambda result: result[1])[2] if results else None


def _measure_separation(groups: np.ndarray, is_labelled: np.ndarray) -> float:
    """Return P(another node of its group is labelled) for a labelled node, minus that for an unlabelled one."""
    other_counts = np.bincount(groups)[groups] - 1
    fractions = (np.bincount(groups, is_labelled)[groups] - is_labelled) / np.maximum(other_counts, 1)
    fractions[other_counts == 0] = is_labelled.mean()
    return float(fractions[is_labelled].mean() - fractions[~is_labelled].mean())


def _group_by_vectors(
    vectors: np.ndarray, node_types: np.ndarray, rows: np.ndarray, is_labelled: np.ndarray, rng: np.random.Generator
) -> Iterator[Grouping]:
    """Yield groupings of `rows` by the nearest k-means centroid, and by the nearest node of each other node type."""
    sample = rng.permutation(len(rows))[:_SAMPLE_SIZE]
    points, fractions = normalize_rows_inplace(vectors[rows[sample]]), []
    for mask in (is_labelled[sample], ~is_labelled[sample]):
        queries = np.flatnonzero(mask)[:_QUERY_COUNT]
        query_indices, neighbours, _ = find_nearest(points[queries], points, 2)
        is_neighbour_labelled = is_labelled[sample[neighbours[neighbours != queries[query_indices]]]]
        fractions.append(is_neighbour_labelled.sum() / max(len(is_neighbour_labelled), 1))
    if fractions[0] - fractions[1] < _MIN_NEIGHBOUR_SEPARATION:
        return
    counts = [count for count in (16, 32, 64, 128, 256, 512) if 4 * count <= len(points)]
    centroid_sets = [fit_k_means(points[: 32 * count], count, rng) for count in counts]
    for node_type in np.setdiff1d(node_types, node_types[rows])[:_MAX_OTHER_TYPES]:
        if np.count_nonzero(is_of_type := node_types == node_type) <= _MAX_CENTROIDS:
            centroid_sets.append(normalize_rows_inplace(vectors[is_of_type]))
    for index, centroids in enumerate(centroid_sets):
        groups = find_nearest(vectors[rows], centroids, 1)[1]
        yield (
            "clusters of similar nodes",
            _merge_clusters(centroids, groups, is_labelled) if index < len(counts) else groups,
        )


def _merge_clusters(centroids: np.ndarray, groups: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Join clusters that are closer than any labelled one is to an unlabelled one. k-means may have split a group."""
    sizes = np.bincount(groups, minlength=len(centroids))
    balances = 2 * np.bincount(groups, is_labelled, len(centroids)) - sizes
    cosines = centroids @ centroids.T
    threshold = cosines[balances > 0][:, balances < 0].max(initial=-1)
    return connected_components(cosines > threshold, directed=False)[1][groups]
