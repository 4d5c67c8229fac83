"""Networks that are large enough to be coarsened."""

import numpy as np
import pytest
import scipy.sparse as sp
from planted import compute_ridge_accuracy, make_planted_network
from sklearn.preprocessing import normalize

from nrl_fast import DANRL, MRNR, Network
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.evaluation.synthetic import planted_topics
from nrl_fast.linalg.coarsening import MAX_UNCOARSENED_NODES
from nrl_fast.models.mrnr.objectives import AttributeObjectives
from nrl_fast.models.tuning import hyperparameters
from nrl_fast.models.walks.structure import StructureObjective

NODE_COUNT = 4000
OPTIONS = {"n_components": 24, "random_state": 0}


@pytest.fixture(scope="module")
def planted():
    return make_planted_network(NODE_COUNT)


def make_variant(name, network, labels):
    ids, adjacency, rng = network.ids, network.adjacency, np.random.default_rng(0)
    return {
        "text": lambda: network,
        "edges": network.drop_attributes,
        "directed": lambda: Network(ids, sp.triu(adjacency), directed=True),
        "no edges": lambda: Network(ids, sp.csr_array(adjacency.shape), network.text),
        "narrow features": lambda: Network(ids, adjacency, features=np.eye(4)[labels] + rng.normal(size=(len(ids), 4))),
        "noise": lambda: Network(ids, adjacency, features=rng.normal(size=(len(ids), 40))),
    }[name]()


@pytest.mark.parametrize(
    ("model", "variant", "min_accuracy"),
    [
        (MRNR(), "text", 0.93),
        (MRNR(preset="fast"), "text", 0.92),
        (MRNR(n_walks=1, walk_length=5), "text", 0.94),
        (MRNR(), "edges", 0.92),
        (MRNR(preset="fast"), "edges", 0.85),
        (MRNR(), "directed", 0.92),
        (MRNR(), "no edges", 0.57),
        (MRNR(), "narrow features", 0.93),
        (MRNR(), "noise", 0.92),
        (DANRL(), "text", 0.93),
        (DANRL(), "edges", 0.92),
    ],
    ids=str,
)
def test_classes_are_recovered(planted, coarsen_small_networks, model, variant, min_accuracy):
    vectors = model.set_params(**OPTIONS).fit_transform(make_variant(variant, *planted))
    assert vectors.shape == (NODE_COUNT, OPTIONS["n_components"])
    assert compute_ridge_accuracy(vectors, planted[1]) >= min_accuracy


@pytest.mark.slow
@pytest.mark.parametrize("method", [MRNR, DANRL])
def test_classes_are_recovered_just_above_the_real_threshold(method):
    network, labels = make_planted_network(MAX_UNCOARSENED_NODES + 848)
    assert compute_ridge_accuracy(method(**OPTIONS).fit_transform(network), labels) >= 0.945


@pytest.mark.parametrize("variant", ["text", "edges"])
def test_threads_do_not_change_the_space_and_resuming_keeps_it(planted, coarsen_small_networks, variant):
    network = make_variant(variant, *planted)
    serial, parallel = (MRNR(n_jobs=n_jobs, **OPTIONS).fit(network) for n_jobs in (1, 8))
    resumed = MRNR(**OPTIONS).fit(network, resume=serial)
    for other, min_cosine in ((parallel, 0.97), (resumed, 0.95)):
        cosines = np.einsum("ij,ij->i", normalize(serial.embedding_), normalize(other.embedding_))
        assert cosines[serial.embedding_.any(axis=1)].mean() >= min_cosine


def test_a_sampled_subgraph_gives_the_choices_of_the_whole_network(monkeypatch):
    network, _ = make_planted_network(24_000)
    expected = MRNR(epochs=0, **OPTIONS).fit(network).choices_
    monkeypatch.setattr(hyperparameters, "_SAMPLE_NODE_COUNT", 10_000)
    actual = MRNR(epochs=0, **OPTIONS).fit(network).choices_
    assert actual != expected
    assert actual["decay"] == pytest.approx(expected["decay"], abs=0.05)
    assert actual["structure_weight"] == pytest.approx(expected["structure_weight"], abs=0.1)


@pytest.mark.parametrize("is_fast", [False, True])
def test_a_subgraph_that_is_nearly_a_forest_is_sampled_again_at_full_size(monkeypatch, is_fast):
    samples, select_subgraph = [], hyperparameters._select_subgraph

    def select_and_record(*arguments):
        sample = select_subgraph(*arguments)
        samples.append((sample.edges.shape[0], sample.edges.nnz / sample.edges.shape[0]))
        return sample

    monkeypatch.setattr(hyperparameters, "_select_subgraph", select_and_record)
    monkeypatch.setattr(hyperparameters, "_SAMPLE_NODE_COUNT", 512)
    network, _ = planted_topics(40_000)
    encoder, attributes = AttributeEncoder.fit(network, None, False, True)
    rng = np.random.default_rng(0)
    hyperparameters.select_hyperparameters(network, attributes, encoder.columns, None, None, rng, is_fast)
    (_, first_degree), (node_count, second_degree) = samples
    assert first_degree < 2.5 and second_degree > 3.5 and node_count >= 512


@pytest.mark.parametrize(("sample_size", "min_degree"), [(4096, 0), (4096, np.inf), (20_000, 0)])
def test_weak_words_get_the_default_damping_factor_on_every_subgraph(monkeypatch, sample_size, min_degree):
    """The cases are a first sample, a second sample, and the whole network."""
    monkeypatch.setattr(hyperparameters, "_SAMPLE_NODE_COUNT", sample_size)
    monkeypatch.setattr(hyperparameters, "_MIN_SAMPLE_DEGREE", min_degree)
    monkeypatch.setattr(hyperparameters, "_MIN_SAMPLE_CORRELATION", 1.0)  # so that all words are weak
    network, _ = planted_topics(40_000)
    encoder, attributes = AttributeEncoder.fit(network, None, False, True)
    rng = np.random.default_rng(0)
    [config] = hyperparameters.select_hyperparameters(network, attributes, encoder.columns, None, None, rng).configs
    assert ((config.damping_factor, config.neighbour_weight) == (0.9, 0)) == (sample_size == 4096)


def test_sgd_trains_all_terms_and_stops_early_unless_its_length_is_given(monkeypatch):
    position_counts = {}

    def count_positions(owner, name):
        train = getattr(owner, name)

        def train_and_count(self, walks, *arguments):
            position_counts[name] = position_counts.get(name, 0) + walks.size
            train(self, walks, *arguments)

        monkeypatch.setattr(owner, name, train_and_count)

    count_positions(StructureObjective, "train")
    count_positions(AttributeObjectives, "train_text")
    count_positions(AttributeObjectives, "train_triplets")
    network, budget = make_planted_network(2000)[0], 10 * 2000 * 40
    MRNR(n_jobs=1, **OPTIONS).fit(network)
    assert len(position_counts) == 3 and all(budget / 8 < count < budget * 0.7 for count in position_counts.values())
    position_counts.clear()
    MRNR(n_jobs=1, n_walks=10, **OPTIONS).fit(network)
    assert position_counts["train"] >= budget
