"""Turns a fold into the ranker's training examples."""

import numpy as np
import scipy.sparse as sp

from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg.pairs import from_csr, gather_entries, prune_rows, to_padded_indices
from nrl_fast.models.recommender.folds import Fold
from nrl_fast.models.recommender.graph import count_pairs, drop_entries, to_binary
from nrl_fast.models.recommender.ranker import Examples, pack_features
from nrl_fast.models.recommender.ranking_features import MIN_CANDIDATES, Batch, RankingFeatures
from nrl_fast.models.recommender.sources import Sources
from nrl_fast.runtime.threads import parallel_map_slices

LIST_LENGTH = 80  # of an example: its labels, and a sample of the other candidates
_RANDOM_COUNT = 8  # per list: candidates that are drawn at random, and at most as many labels that none proposed
_PROPOSAL_EXPONENT = 2  # a candidate that several generators propose is a harder negative, and is sampled more often
_PAGE_LENGTH = 10
_BLOCK_SIZE = 256


def build_edge_examples(features: RankingFeatures, fold: Fold, rng: np.random.Generator) -> list[Examples]:
    """Return blocks of examples, with a list for each source of `fold`."""
    return _build_examples(features, fold.rows, None, fold.labels[fold.rows], fold.weights, rng)


def build_relation_examples(features: RankingFeatures, fold: Fold, rng: np.random.Generator) -> list[Examples]:
    """Return blocks of examples for a sample of the queries (source, relation) that have a held-out event."""
    assert fold.held_out is not None
    history = fold.held_out.take_rows(fold.rows)
    history = history.select(history.types % 2 == 0)
    keys, indices = np.unique(history.owners.astype(np.int64) << 32 | history.types // 2, return_inverse=True)
    sample = rng.permutation(len(keys))[: len(fold.rows)]
    labels = count_pairs(indices, history.neighbours, (len(keys), fold.graph.node_count))[sample]
    owners, relations = keys[sample] >> 32, keys[sample] & 0xFFFFFFFF
    return _build_examples(features, fold.rows[owners], relations, labels, fold.weights[owners], rng)


def _build_examples(
    features: RankingFeatures,
    rows: np.ndarray,
    relations: np.ndarray | None,
    labels: sp.csr_array,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> list[Examples]:
    """Return the lists of `rows`: a sample of the generated candidates, and of the others to calibrate the scores.

    The samples favour `labels`. As in a case-control study, the log of the inverse sampling rate of the other
    candidates is added to the scores in training.
    """
    graph, seed = features.graph, rng.integers(2**63)
    candidates = graph.candidates_by_popularity
    random_log_count = np.log(max(len(candidates) / _RANDOM_COUNT, 1))

    def build_block(row_slice: slice) -> Examples:
        block_rng = np.random.default_rng([seed, row_slice.start])
        sources = Sources.from_graph(graph, rows[row_slice])
        batch = Batch(features, sources, None if relations is None else relations[row_slice])
        known = from_csr(batch.known, graph.node_count).copy()
        known.sum_duplicates()
        held_out = drop_entries(to_binary(labels[row_slice]), known)
        proposals = batch.list_proposals(1)
        generated = batch.filter_candidates(proposals, MIN_CANDIDATES)
        proposal_counts = _to_matrix(proposals, graph.node_count)
        drawn = block_rng.choice(candidates, (len(generated), _RANDOM_COUNT))
        missed = drop_entries(held_out, proposal_counts)
        others = np.hstack([to_padded_indices(prune_rows(missed, _RANDOM_COUNT)), drawn])
        columns = batch.filter_candidates(np.hstack([generated, others]))
        is_generated = np.arange(columns.shape[1]) < (generated != NONE).sum(axis=1, keepdims=True)
        is_label = gather_entries(held_out, batch.rows, columns) > 0

        # A list has the drawn candidates, up to half a list of labels, and a sample of the other generated ones.
        is_optional = is_generated & ~(is_label & (is_label.cumsum(axis=1) <= LIST_LENGTH // 2))
        sampling_weights = gather_entries(proposal_counts, batch.rows, columns).clip(1) ** _PROPOSAL_EXPONENT
        selected, rates = sample_by_priority(sampling_weights, is_optional, columns == NONE, block_rng)
        columns, is_generated, is_label = (
            np.take_along_axis(each, selected, axis=1) for each in (columns, is_generated, is_label)
        )
        log_counts = np.where(columns == NONE, -np.inf, np.where(is_generated, -np.log(rates), random_log_count))
        # Metrics are means over sources, so a list's weight falls with its labels, until they could fill a page. In a
        # random split, their number is a noisy measure of the source's degree, and its square root does better.
        label_counts = np.diff(held_out.indptr)
        divisors = label_counts.clip(1, _PAGE_LENGTH) if graph.has_times else np.sqrt(label_counts.clip(1))
        list_weights = (weights[row_slice] / divisors).astype(np.float32)
        values = pack_features(batch.compute_values(columns))
        examples = Examples(values, is_label, log_counts.astype(np.float32), list_weights, is_generated)
        return examples.select_lists(label_counts > 0)

    return parallel_map_slices(build_block, len(rows), _BLOCK_SIZE)


def sample_by_priority(
    weights: np.ndarray, is_optional: np.ndarray, is_padding: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to LIST_LENGTH indices for each row, and the probability of selecting each if it were optional.

    Optional entries are selected in proportion to `weights`, after all others and before the padding. This is priority
    sampling (Duffield, Lund and Thorup, 2007).
    """
    keys = np.where(is_padding, np.inf, np.where(is_optional, rng.random(weights.shape) / weights, -1))
    order = np.argsort(keys, axis=1)
    thresholds = np.take_along_axis(keys, order[:, LIST_LENGTH:][:, :1], axis=1).min(axis=1, initial=np.inf)
    selected = order[:, :LIST_LENGTH]
    return selected, np.minimum(np.take_along_axis(weights, selected, axis=1) * thresholds[:, None], 1)


def _to_matrix(columns: np.ndarray, node_count: int) -> sp.csr_array:
    return count_pairs(np.nonzero(columns != NONE)[0], columns[columns != NONE], (len(columns), node_count))


def concatenate_examples(blocks: list[Examples]) -> Examples:
    """Pad the lists to one length and concatenate them. It empties `blocks`, to release each once it is copied."""
    weights = np.concatenate([block.weights for block in blocks])
    shape = len(weights), max(block.labels.shape[1] for block in blocks)
    features, log_counts = np.zeros((len(blocks[0].features), *shape), np.uint16), np.full(shape, -np.inf, np.float32)
    labels, is_generated, start = np.zeros(shape, bool), np.zeros(shape, bool), 0
    while blocks:
        block = blocks.pop(0)
        region = slice(start, start := start + len(block.labels)), slice(block.labels.shape[1])
        features[:, *region], labels[region], log_counts[region] = block.features, block.labels, block.log_counts
        is_generated[region] = block.is_generated
    return Examples(features, labels, log_counts, weights, is_generated)
