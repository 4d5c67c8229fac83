import numpy as np
import pytest
import scipy.sparse as sp
from gradients import assert_parameter_gradients, randomize_as_float64
from planted import make_planted_network

from nrl_fast import Network, NodeClassifier
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.kernels.extremes import update_neighbour_extremes
from nrl_fast.tasks.predictor import neural, training
from nrl_fast.tasks.predictor.base_models import BaseModels, BaseOutputs, Context
from nrl_fast.tasks.predictor.columns import TableEncoder
from nrl_fast.tasks.predictor.graph import EdgeSet, Graph, Messages, list_relations
from nrl_fast.tasks.predictor.inputs import InputEncoder
from nrl_fast.tasks.predictor.propagation import KnownLabels
from nrl_fast.tasks.predictor.trees import TreeInput, Trees


def test_neighbour_extremes_match_numpy():
    rng = np.random.default_rng(0)
    matrix, values = sp.random_array((20, 30), density=0.1, rng=rng).tocsr(), rng.random((30, 16), np.float32)
    minima, maxima = np.full((20, 5), 9, np.float32), np.full((20, 5), -9, np.float32)
    update_neighbour_extremes(matrix.indptr, matrix.indices, values, minima, maxima)
    mask = matrix.toarray()[:, :, None] > 0
    np.testing.assert_array_equal(minima, np.where(mask, values[:, :5], 9).min(axis=1))
    np.testing.assert_array_equal(maxima, np.where(mask, values[:, :5], -9).max(axis=1))


def test_message_passing_gradients(monkeypatch):
    monkeypatch.setattr(neural, "WIDTH", 3)
    monkeypatch.setattr(neural, "DEPTH", 2)
    monkeypatch.setattr(neural, "multiply", lambda matrix, values: matrix @ values)  # in float64
    rng = np.random.default_rng(0)
    module = randomize_as_float64(neural.MessagePassingModule(4, 2, 2, rng), rng)
    matrices = [sp.random_array((6, 6), density=0.4, rng=rng).tocsr() for _ in range(2)]
    inputs, gradient = (rng.normal(size=(6, 4)), matrices, [each.T for each in matrices]), rng.normal(size=(6, 2))
    module(*inputs)[1](gradient)
    assert_parameter_gradients(lambda: np.vdot(module(*inputs)[0], gradient), module)


def test_no_label_reaches_the_outputs_of_its_fold():
    network, classes = make_planted_network(120)
    rng, (encoder, attributes) = np.random.default_rng(0), AttributeEncoder.fit(network)
    graph = Graph.build(list_relations(network), [EdgeSet("", "both")], 1.0)
    input_encoder = InputEncoder.fit(encoder, attributes, [], rng)
    inputs = input_encoder.encode(encoder, network, attributes)
    table_encoder, values = TableEncoder.fit(network, inputs, input_encoder.raw_names, graph)
    context = Context(graph, inputs, rng.standard_normal((120, 8), np.float32), Messages())
    table_encoder.send_messages(graph, values, inputs, context.messages)
    rows, folds = np.arange(100), np.arange(100) % 5
    table = context.build_table(table_encoder, rows)

    def compute_scores(labels):
        arguments = (
            KnownLabels(rows, np.eye(4, dtype=bool)[labels]),
            folds,
            table,
            table_encoder.build_linear_columns(table),
        )
        return BaseModels.cross_fit(context, *arguments, np.arange(100, 120), np.random.default_rng(0))[1].scores

    changed = classes[:100].copy()
    changed[folds == 0] = np.roll(changed[folds == 0], 1)  # the class frequencies stay the same
    before, after = compute_scores(classes[:100]), compute_scores(changed)
    np.testing.assert_array_equal(before[:, folds == 0], after[:, folds == 0])
    assert (before != after).any(axis=(1, 2)).all()


@pytest.mark.parametrize("class_count", [2, 3, 30])
def test_trees_learn_an_interaction_and_attribute_it_to_its_columns(class_count):
    columns = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    classes = ((columns[:, 0] > 0) & (columns[:, 1] > -0.5)).astype(int)
    blend = np.tile(np.where(np.arange(class_count) < 2, 0, -3), (500, 1)).astype(np.float32)
    hints = np.zeros_like(blend)  # a linear model's scores, which tell a shared booster what favours each class
    hints[:, :2] = np.outer(columns[:, 0] + columns[:, 1], [-1, 1]) * (class_count > 3)
    data = TreeInput(columns, BaseOutputs(hints[None], columns[:, :0]), blend)
    targets, params = np.eye(class_count, dtype=bool)[classes], {"num_threads": 1, "seed": 0, "feature_fraction": 1.0}
    trees, held_out_scores = Trees.fit(data, targets, np.arange(500) % 2, "classification", 0, params)
    assert (held_out_scores.argmax(axis=1) == classes).mean() > 0.95
    assert (trees.compute_scores(data).argmax(axis=1) == classes).mean() > 0.95
    contributions = trees.compute_contributions(data, classes).mean(axis=0)
    assert contributions[:2].min() > 5 * abs(contributions[2])


def test_the_neural_network_learns_what_depends_on_three_hops(monkeypatch):
    monkeypatch.setattr(training, "_MIN_NEURAL_LABELS", 500)
    monkeypatch.setattr(training.Trees, "fit", lambda *args: None)
    monkeypatch.setattr(neural, "_MIN_BATCH_SIZE", 100)
    monkeypatch.setattr(neural, "_MAX_EPOCHS", 35)
    bits = np.random.default_rng(0).integers(0, 2, 1200)
    labels = np.roll(bits, -3) & ~np.roll(bits, 1)
    chain = Network(range(1200), sp.eye_array(1200, k=1), features=bits[:, None].astype(float), directed=True)
    model = NodeClassifier(random_state=0, n_jobs=2).fit(chain, {i: labels[i] for i in range(1200) if i % 3})
    assert (model.predict()[::3].astype(int) == labels[::3]).mean() > 0.9
    np.testing.assert_allclose(
        model.predict_proba(chain.subset([300, 600])), model.predict_proba(ids=[300, 600]), atol=1e-3
    )
