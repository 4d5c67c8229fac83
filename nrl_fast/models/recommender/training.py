"""Trains the ranker by cross-validation: each fold fits a retrieval model, and its held-out edges are the labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from nrl_fast.io.options import format_flags_and_keywords
from nrl_fast.models.recommender.engine import Engine
from nrl_fast.models.recommender.events import Events, compute_repeat_fraction, list_table_names
from nrl_fast.models.recommender.examples import build_edge_examples, build_relation_examples, concatenate_examples
from nrl_fast.models.recommender.factors import factorize
from nrl_fast.models.recommender.folds import has_sequences, iter_random_folds, iter_time_folds
from nrl_fast.models.recommender.graph import Graph
from nrl_fast.models.recommender.holdout import Holdout
from nrl_fast.models.recommender.profiles import fit_topic_bases, refit_bases
from nrl_fast.models.recommender.ranker import Examples, fit_ranker, unpack_features
from nrl_fast.models.recommender.ranking_features import RankingFeatures, count_proposals, list_feature_names
from nrl_fast.models.recommender.retrieval import RetrievalModel
from nrl_fast.models.recommender.roles import Roles
from nrl_fast.models.recommender.selection import group_relations, select_paths
from nrl_fast.models.training import TrainingInput
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.partitioned import gather
from nrl_fast.runtime.progress import create_progress_bar, log

_MAX_LISTS = 12_000  # the ranker's training lists; folds are used until there are this many
_MAX_TIMED_LISTS = 20_000  # more, as most of these have one label
_MAX_FULL_FEATURES = 17  # a network without side relations has at most 16 named features
_MAX_REUSE_FRACTION = 0.03  # up to this held-out fraction, the last fold's retrieval model is reused
_MIN_REPORTED_REPEAT_FRACTION = 0.2
_MAX_REGRESSION_LISTS = 4000  # for the weights of the exported vectors


def train_on_network(
    task: TrainingInput, roles: Roles, factor_count: int, allows_repeats: bool, verbose: bool
) -> Engine:
    network = task.network
    if not roles.get_predicted_edges(network)[0].nnz:
        raise InputError("The network has no edges to learn from.")
    repeat_fraction = (
        0 if allows_repeats else compute_repeat_fraction(network, list_table_names(network, roles.relation))
    )
    if repeat_fraction >= _MIN_REPORTED_REPEAT_FRACTION:
        message = "%.0f%% of the events repeat a pair, but lists never hold a known target. To allow that, pass %s."
        log.warning(message, 100 * repeat_fraction, format_flags_and_keywords({"allow_repeats": True}))
    groups = group_relations(network, roles, task.rng)
    graph = Graph.from_network(network, gather(task.attributes), roles, groups, allows_repeats)
    side_events = [Events.from_network(network, group) for group in groups] if graph.has_times else []
    return train(graph, factor_count, task.rng, side_events, verbose)


def train(
    graph: Graph, factor_count: int, rng: np.random.Generator, side_events: Sequence[Events] = (), verbose: bool = False
) -> Engine:
    """Train on `graph`. `side_events` has the events of each side relation, which a split by time also cuts."""
    if graph.has_times and not has_sequences(graph):
        return _train_without_times(graph, factor_count, rng, verbose)
    holdout, bases = Holdout(graph), fit_topic_bases(graph, rng)
    paths = select_paths(holdout, rng)
    names, proposal_count = list_feature_names(paths, len(bases)), count_proposals(len(paths), len(bases))
    list_count = count_lists(len(names), graph.has_times)
    if graph.has_times:
        folds = iter_time_folds(graph, side_events, holdout, list_count, rng)
    else:
        folds = iter_random_folds(holdout, list_count, rng)
    factors, retrieval, edge_blocks, relation_blocks = None, None, [], []
    with create_progress_bar(list_count, "Training", verbose) as bar:
        for fold in folds:
            # Only in a split by time have the previous fold's factors seen none of this fold's labels.
            retrieval, factors = None, factors if graph.has_times else None
            factors = factorize(fold.graph, factor_count, rng, factors)
            retrieval = RetrievalModel.fit(fold.graph, factors, refit_bases(bases, graph, fold.graph, rng), rng)
            features = RankingFeatures(retrieval, names, proposal_count)
            edge_blocks += [] if graph.roles.node_types else build_edge_examples(features, fold, rng)
            relation_blocks += build_relation_examples(features, fold, rng) if graph.roles.relations else []
            bar.update(len(fold.rows))
            del features, fold
        is_reusable = retrieval and retrieval.graph.edges.nnz >= (1 - _MAX_REUSE_FRACTION) * graph.edges.nnz
        retrieval = retrieval if is_reusable and not graph.has_times else None
        if graph.has_times and not any(len(block.labels) for block in relation_blocks or edge_blocks):
            return _train_without_times(graph, factor_count, rng, verbose)

        group_count = len(RetrievalModel.list_group_bounds(factor_count, len(bases))) - 1
        group_weights, rankers = np.ones(group_count, np.float32), []
        for blocks in (relation_blocks, edge_blocks):
            examples = concatenate_examples(blocks) if blocks else None
            group_weights = _fit_group_weights(examples, group_count) if examples else group_weights
            rankers.append(examples and fit_ranker(examples, rng, graph.has_times))
            del examples
        if retrieval:
            retrieval = retrieval.fold_in(graph)
        else:
            factors = factorize(graph, factor_count, rng, factors)
            retrieval = RetrievalModel.fit(graph, factors, bases, rng)
    return Engine(retrieval, names, rankers[1], group_weights, proposal_count, rankers[0])


def _train_without_times(graph: Graph, factor_count: int, rng: np.random.Generator, verbose: bool) -> Engine:
    log.info("The times are not used: too few sources have edges at several times to learn what comes next.")
    events = graph.events.drop_times() if graph.events and graph.roles.relations else None
    return train(replace(graph, events=events), factor_count, rng, verbose=verbose)


def count_lists(feature_count: int, has_times: bool) -> int:
    """Return the number of training lists: fewer above _MAX_FULL_FEATURES, so that their size stays about constant."""
    return (
        (_MAX_TIMED_LISTS if has_times else _MAX_LISTS) * _MAX_FULL_FEATURES // max(feature_count, _MAX_FULL_FEATURES)
    )


def _fit_group_weights(examples: Examples, group_count: int) -> np.ndarray:
    """Return a weight per dimension group for the exported vectors, by non-negative least squares.

    The labels of the generated candidates are regressed on the groups' dot products, centred within each list.
    """
    lists = slice(None, None, 1 + len(examples.labels) // _MAX_REGRESSION_LISTS)
    is_generated = examples.is_generated[lists]
    dots = unpack_features(examples.features[:group_count, lists]) * is_generated
    dots -= dots.sum(axis=2, keepdims=True) / is_generated.sum(axis=1, keepdims=True).clip(1)
    labels = examples.labels[lists][is_generated]
    weights = nnls(dots[:, is_generated].T, labels)[0] if is_generated.any() else np.zeros(group_count)
    # Every weight stays positive, because only the topics can rank new items among themselves.
    return (weights / (weights.max() or 1)).clip(1e-3).astype(np.float32)
