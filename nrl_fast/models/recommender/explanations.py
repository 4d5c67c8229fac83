"""Attributes each recommendation to the nodes in its source's history."""

import numpy as np

from nrl_fast.kernels.matrices import Csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg import pairs
from nrl_fast.linalg.nearest import rank_within_groups
from nrl_fast.models.recommender.engine import Engine
from nrl_fast.models.recommender.ranking_features import Batch

MAX_REASONS = 3
_MIN_GAIN = 1e-3  # in log odds, so that a path is named even if the score does not depend on it
_MIN_SHARE = 0.1  # of the best reason's credit
_MIN_COSINE = 0.1

type Credits = tuple[np.ndarray, np.ndarray, np.ndarray]  # flat index into the lists, node of the history, credit


def find_reasons(engine: Engine, batch: Batch, lists: np.ndarray) -> np.ndarray:
    """Return the nodes that contribute most to each of `lists`, with shape (*lists.shape, MAX_REASONS), NONE-padded.

    A feature's gain is the score that is lost when it is set to 0. It is divided among the nodes through which the
    feature's paths run. A candidate that no path reaches is attributed to the history's most similar vectors.
    """
    ranker, values = engine.get_ranker(batch), batch.compute_values(lists)
    scores, credits = ranker(values), []
    for index, (left, right, _, reasons) in enumerate(batch.products, len(engine.group_weights)):
        if reasons is None:
            continue
        totals, values[index] = values[index].copy(), 0
        gains = (scores - ranker(values)).clip(_MIN_GAIN) / totals.clip(1e-30)
        values[index], owners = totals, pairs.expand_entries(left.indptr)
        entries = Csr(np.arange(len(owners) + 1, dtype=np.int32), left.columns, left.values)
        terms = pairs.compute_product_entries(
            entries, right, np.arange(len(owners)), lists[owners], batch.graph.node_count
        )
        credits.append(_list_credits(terms * gains[owners], owners, reasons))
    cells, nodes, cosines = _compute_cosines(engine, batch, lists)
    is_needed = ~np.isin(cells, np.concatenate([each[0] for each in credits]))
    credits.append((cells[is_needed], nodes[is_needed], cosines[is_needed]))
    cells, nodes, amounts = map(np.concatenate, zip(*credits, strict=True))
    # A path that starts with "stay" is a direct link in another relation or direction.
    nodes = np.where(nodes == batch.sources.rows[cells // lists.shape[1]], lists.ravel()[cells], nodes)
    return _select_best(cells, nodes, amounts, lists.size).reshape(*lists.shape, MAX_REASONS)


def _compute_cosines(engine: Engine, batch: Batch, lists: np.ndarray) -> Credits:
    """Return the cosines above _MIN_COSINE between the key vectors of each source's targets and those of its list."""
    targets, owners = batch.sources.edges.columns, pairs.expand_entries(batch.sources.edges.indptr)
    nodes, indices = np.unique(np.append(targets, lists.clip(0)), return_inverse=True)
    keys = engine.retrieval.compute_keys(nodes)
    keys /= np.linalg.norm(keys, axis=1, keepdims=True).clip(1e-30)
    columns = np.where(lists == NONE, NONE, indices[len(targets) :].reshape(lists.shape)).astype(np.int32)
    cosines = pairs.compute_dense_dots(
        keys, keys, np.array([0, keys.shape[1]]), indices[: len(targets)], columns[owners]
    )
    return _list_credits(cosines[0] * (cosines[0] > _MIN_COSINE), owners, targets)


def _list_credits(amounts: np.ndarray, owners: np.ndarray, nodes: np.ndarray) -> Credits:
    """Return the positive `amounts`, whose row i is the credit of `nodes[i]` for the list `owners[i]`."""
    entries, positions = np.nonzero(amounts > 0)
    return owners[entries].astype(np.int64) * amounts.shape[1] + positions, nodes[entries], amounts[entries, positions]


def _select_best(cells: np.ndarray, nodes: np.ndarray, amounts: np.ndarray, cell_count: int) -> np.ndarray:
    """Return the MAX_REASONS nodes with the largest sums of `amounts` in each cell."""
    keys, indices = np.unique(cells << 32 | nodes, return_inverse=True)
    totals = np.bincount(indices, amounts, len(keys))
    order = np.lexsort((-totals, keys >> 32))
    cells, nodes, totals = keys[order] >> 32, keys[order] & 0xFFFFFFFF, totals[order]
    positions = rank_within_groups(cells) - 1
    is_named = (positions < MAX_REASONS) & (totals >= _MIN_SHARE * totals[np.arange(len(cells)) - positions])
    reasons = np.full((cell_count, MAX_REASONS), NONE, np.int32)
    reasons[cells[is_named], positions[is_named]] = nodes[is_named]
    return reasons
