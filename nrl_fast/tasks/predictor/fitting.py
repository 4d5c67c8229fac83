"""From a network, its vectors and its labels to a `PredictorState` and a `Report`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.data.embedding import Embedding
from nrl_fast.data.network import Network
from nrl_fast.data.relations import Relation
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.tasks.calibration import Task, apply_link, select_thresholds
from nrl_fast.tasks.folds import Grouping, assign_folds, select_grouping
from nrl_fast.tasks.label_matching import find_unlabelled_rows
from nrl_fast.tasks.predictor.base_models import Context
from nrl_fast.tasks.predictor.columns import TableEncoder
from nrl_fast.tasks.predictor.edge_store import EdgeRows, StoredRelation
from nrl_fast.tasks.predictor.graph import Graph, Messages, list_relations, select_edge_sets
from nrl_fast.tasks.predictor.inputs import InputEncoder
from nrl_fast.tasks.predictor.intervals import ValueScale, ValueTransform
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.predictor.state import PredictorState
from nrl_fast.tasks.predictor.training import FOLD_COUNT, EnsembleTrainer
from nrl_fast.tasks.report import Report, describe_folds

_REPORT_SAMPLE_SIZE = 500  # unlabelled nodes whose confidence is compared with that of the held-out ones


class Targets(NamedTuple):
    task: Task
    rows: np.ndarray
    values: np.ndarray  # (rows, classes) and boolean, or (rows, 1) and float64
    class_names: list[str]
    messages: list[str]  # for the user


def fit_state(
    network: Network,
    embedding: Embedding,
    encoder: AttributeEncoder,
    targets: Targets,
    thread_count: int,
    rng: np.random.Generator,
) -> tuple[PredictorState, Report]:
    order, task = rng.permutation(len(targets.rows)), targets.task
    labels = KnownLabels(targets.rows[order], targets.values[order])
    if task == "regression":
        transform = ValueTransform.fit(labels.values)
        labels = labels._replace(values=transform.to_scores(labels.values).astype(np.float32))
    unlabelled_rows = rng.permutation(find_unlabelled_rows(embedding, labels.rows))
    labelled_types = [name for name in network.kind_names if network.of_kind(name)[labels.rows].any()]

    relations = list_relations(network)
    weights = np.concatenate([relation.edges.data for relation in relations])
    weight_scale = float(np.median(weights[:: 1 + len(weights) // 100_000])) if len(weights) else 1.0
    edge_sets = select_edge_sets(relations, *labels, rng)
    graph, attributes = Graph.build(relations, edge_sets, weight_scale), encoder.transform(network)
    input_encoder = InputEncoder.fit(encoder, attributes, labelled_types, rng)
    inputs = input_encoder.encode(encoder, network, attributes)
    del attributes
    if task == "regression":
        _check_not_an_input(targets, inputs.raw[targets.rows], input_encoder.raw_names)
    table_encoder, values = TableEncoder.fit(network, inputs, input_encoder.raw_names, graph)
    context = Context(graph, inputs, embedding.vectors, Messages())
    table_encoder.send_messages(graph, values, inputs, context.messages)

    candidates = _list_groupings(relations, graph, np.append(labels.rows, unlabelled_rows))
    grouping = select_grouping(
        embedding.vectors, embedding.node_type_codes, labels.rows, unlabelled_rows, rng, candidates
    )
    folds = assign_folds(labels.values, grouping, FOLD_COUNT, rng)
    trainer = EnsembleTrainer(context, table_encoder, labels, folds, task, unlabelled_rows)
    ensemble, held_out = trainer.fit(thread_count, rng)

    predicted, expected = apply_link(held_out.scores[held_out.indices], task), labels.values[held_out.indices]
    groups, value_scale = folds.groups[held_out.indices], None
    thresholds = select_thresholds(predicted, expected, task)
    if task == "regression":
        value_scale = ValueScale.fit(transform, predicted[:, 0], expected[:, 0])
        (predicted, lower, upper), expected = (
            value_scale.to_values(predicted[:, 0]),
            targets.values[order[held_out.indices], 0],
        )
        report = Report.from_values(predicted, expected, (lower <= expected) & (expected <= upper), groups)
        summary = f"Learnt a number from {len(order):,} labelled nodes."
    else:
        sample = unlabelled_rows[: min(_REPORT_SAMPLE_SIZE, ensemble.block_size)]
        sample_probabilities = apply_link(ensemble.compute_scores(context, sample), task) if len(sample) else predicted
        report = Report.from_classes(
            predicted, expected, task, thresholds, targets.class_names, groups, sample_probabilities
        )
        summary = f"Learnt {len(targets.class_names):,} classes from {len(order):,} labelled nodes."
    state = PredictorState(
        "",
        labelled_types,
        targets.class_names,
        thresholds,
        value_scale,
        labels,
        np.where(folds.indices[:, None] >= 0, held_out.scores, np.nan),
        [
            StoredRelation(*each[:3], each.directed, *EdgeRows.from_relation(each, network.edge_tables.get(each.name)))
            for each in relations
        ],
        edge_sets,
        weight_scale,
        input_encoder,
        inputs,
        {name: values for name, values in context.messages.arrays.items() if name != "labels"},
        ensemble,
    )
    return state, replace(report, notes=[summary, *targets.messages, *report.notes, *describe_folds(folds)])


def _check_not_an_input(targets: Targets, raw: np.ndarray, names: list[str]) -> None:
    """Raise InputError if a column of `raw`, which has a row for each target, holds nearly all of the target values."""
    is_nonzero = targets.values[:, 0] != np.median(targets.values)
    is_equal = np.isclose(raw[is_nonzero], targets.values[is_nonzero], rtol=1e-6, atol=0)
    for column in np.flatnonzero(is_equal.mean(axis=0) > 0.95):
        raise InputError(
            f"The labels equal the feature {names[column]}, so a score on them would be invalid. Leave it out with "
            f"{get_flag('drop_columns')} (drop_columns= in Python)."
        )


def _list_groupings(relations: Sequence[Relation], graph: Graph, rows: np.ndarray) -> Iterator[Grouping]:
    """Yield groupings of `rows`: by connected component, and by the target of one or two many-to-one relations."""
    node_count = graph.merged.matrix.shape[0]
    yield "connected components", connected_components(graph.merged.matrix, connection="strong")[1][rows]
    parents = {}
    for relation in relations:
        for near, far in (relation.edges.coords, relation.edges.coords[::-1]):
            if relation.source != relation.target and len(near) < 1.5 * np.count_nonzero(np.bincount(near)):
                parents[relation.name, near is relation.edges.coords[0]] = near, far

    def get_parents(nodes: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
        parent_of = np.arange(node_count)
        parent_of[near] = far
        return parent_of[nodes]

    for (name, _), first in parents.items():
        if ((groups := get_parents(rows, *first)) != rows).any():
            yield f"nodes with the same {name}", groups
            for (second_name, _), second in parents.items():
                if second_name != name and ((coarser := get_parents(groups, *second)) != groups).any():
                    yield f"nodes with the same {second_name}", coarser
