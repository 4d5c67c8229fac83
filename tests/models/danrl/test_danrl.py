"""DANRL through its public API: accuracy thresholds, selected hyperparameters, and degenerate networks."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from tastes import make_user_item_network

from nrl_fast import DANRL, Network
from nrl_fast.linalg.rowwise import gather_rows
from nrl_fast.linalg.spectral import compute_spectral_embedding
from nrl_fast.runtime.errors import InputError

NODE_COUNT, CLASS_COUNT = 800, 4
LABELS = np.arange(NODE_COUNT) % CLASS_COUNT
MIN_ACCURACY = 0.93  # on the `planted` fixture


def build_network(adjacency, **options):
    return Network([str(node) for node in range(adjacency.shape[0])], adjacency, **options)


def sample_edges(degree=8, planted_fraction=0.7, shift=0):
    """A fraction `planted_fraction` of the edges go from class c to class c + `shift`; the rest are uniform."""
    rng = np.random.default_rng(1)
    sources, targets = rng.integers(NODE_COUNT, size=(2, NODE_COUNT * degree // 2))
    is_planted = rng.random(len(sources)) < planted_fraction
    targets[is_planted] += (sources[is_planted] + shift) % CLASS_COUNT - targets[is_planted] % CLASS_COUNT
    return sp.csr_array((np.ones(len(sources)), (sources, targets)), (NODE_COUNT, NODE_COUNT))


def sample_text(topic_fraction=0.3, word_count=10):
    rng = np.random.default_rng(2)
    word_ids = rng.integers(200, size=(NODE_COUNT, word_count))
    word_ids = np.where(
        rng.random(word_ids.shape) < topic_fraction, word_ids - word_ids % CLASS_COUNT + LABELS[:, None], word_ids
    )
    return [" ".join(f"w{word}" for word in row) for row in word_ids]


def fit_model(network, **parameters):
    return DANRL(**{"n_components": 32, "random_state": 0, "n_jobs": 1, **parameters}).fit(network)


def compute_accuracy(vectors, labels=LABELS):
    train = np.random.default_rng(0).random(len(labels)) < 0.3
    vectors = normalize(vectors)
    return LinearSVC().fit(vectors[train], labels[train]).score(vectors[~train], labels[~train])


def compute_nmi(vectors, labels=LABELS):
    clusters = KMeans(len(set(labels)), n_init=10, random_state=0).fit_predict(normalize(vectors))
    return normalized_mutual_info_score(labels, clusters)


@pytest.fixture(scope="module")
def planted():
    return build_network(sample_edges(), text=sample_text())


@pytest.mark.parametrize("channels", ["both", "structure", "attribute"])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_finds_planted_classes(planted, preset, channels):
    assert compute_accuracy(fit_model(planted, preset=preset, channels=channels, epochs=5).embedding_) > MIN_ACCURACY


@pytest.mark.parametrize(
    "ablation",
    [
        {"preset": "default", "channels": "attribute", "decay": 0},
        {"preset": "paper", "channels": "attribute", "decay": 0},
        {"preset": "paper", "channels": "structure", "epochs": 0},
    ],
    ids=["default without filter", "paper without filter", "paper without training"],
)
def test_ablations_miss_the_minimum_accuracy(planted, ablation):
    """Controls for `test_finds_planted_classes`. The default preset's PCA initialization passes without training."""
    assert compute_accuracy(fit_model(planted, **{"epochs": 5} | ablation).embedding_) < MIN_ACCURACY - 0.15


def test_reports_its_choices_and_options_override_them(planted):
    selected = fit_model(planted).choices_
    assert list(selected) == ["decay", "filter_k", "structure_weight", "weight_power", "epochs", "distortion"]
    wide = fit_model(planted, n_components=128, epochs=0).choices_
    assert 0 < wide["trained_structure_weight"] <= wide["structure_weight"]
    assert selected["decay"] > 0.6 and 0.5 < selected["filter_k"] < 1
    for params in ({"decay": 0.2, "structure_weight": 0.1, "epochs": 1}, {"filter_layers": 3, "filter_k": 0.5}):
        assert params.items() <= fit_model(planted, **params).choices_.items()


@pytest.mark.parametrize(
    "change", [{"decay": 0.3}, {"filter_layers": 1}, {"filter_k": 0.2}, {"structure_weight": 0.1}, {"epochs": 0}]
)
def test_each_option_changes_the_vectors(planted, change):
    assert not np.allclose(
        fit_model(planted, epochs=1).embedding_, fit_model(planted, **{"epochs": 1, **change}).embedding_
    )


def test_the_thread_count_does_not_change_the_result(planted):
    np.testing.assert_array_equal(
        fit_model(planted, epochs=1).embedding_, fit_model(planted, epochs=1, n_jobs=2).embedding_
    )


@pytest.mark.parametrize("degree", [8, 150])
def test_random_edges_do_not_reduce_accuracy(degree):
    text = sample_text(topic_fraction=0.5)
    model = fit_model(build_network(sample_edges(degree, planted_fraction=0), text=text))
    assert model.choices_["structure_weight"] < 0.2
    assert (
        compute_accuracy(model.embedding_)
        > compute_accuracy(fit_model(build_network(sp.csr_array((NODE_COUNT, NODE_COUNT)), text=text)).embedding_)
        - 0.03
    )


@pytest.mark.parametrize(
    "text",
    [None, sample_text(topic_fraction=0), sample_text(word_count=1), sample_text()[:80] + [None] * (NODE_COUNT - 80)],
    ids=["none", "noise", "one word", "mostly missing"],
)
def test_structure_compensates_for_uninformative_attributes(text):
    assert compute_accuracy(fit_model(build_network(sample_edges(), text=text)).embedding_) > 0.85


@pytest.mark.parametrize(
    "edges",
    [{"planted_fraction": 1, "shift": 1}, {"degree": 150, "planted_fraction": 0.25}],
    ids=["heterophilous", "dense"],
)
def test_heterophilous_and_dense_edges_improve_accuracy(edges):
    text = sample_text(topic_fraction=0.4)
    text_only_accuracy = compute_accuracy(
        fit_model(build_network(sp.csr_array((NODE_COUNT, NODE_COUNT)), text=text), n_components=128).embedding_
    )
    assert (
        compute_accuracy(fit_model(build_network(sample_edges(**edges), text=text), n_components=128).embedding_)
        > text_only_accuracy + 0.05
    )


def test_classes_are_recovered_from_edge_weights_alone():
    edges = sample_edges(degree=30, planted_fraction=0).tocoo()
    edges.data = np.where(LABELS[edges.row] == LABELS[edges.col], 2e6, 1e5)
    assert compute_accuracy(fit_model(build_network(edges)).embedding_) > 0.93


def test_links_the_two_sides_of_a_bipartite_network():
    rng = np.random.default_rng(0)
    users = rng.integers(NODE_COUNT // 2, size=4000)
    products = NODE_COUNT // 2 + CLASS_COUNT * rng.integers(NODE_COUNT // 2 // CLASS_COUNT, size=4000) + LABELS[users]
    vectors = normalize(
        fit_model(build_network(sp.csr_array((np.ones(4000), (users, products)), (NODE_COUNT, NODE_COUNT)))).embedding_
    )
    matching = LABELS[: NODE_COUNT // 2, None] == LABELS[NODE_COUNT // 2 :]
    assert roc_auc_score(matching.ravel(), (vectors[: NODE_COUNT // 2] @ vectors[NODE_COUNT // 2 :].T).ravel()) > 0.95


@pytest.mark.parametrize("planted_fraction", [0, 0.7])
@pytest.mark.parametrize("column_count", [2, 5, 384])
def test_dense_signed_features_classify_no_worse_than_alone(column_count, planted_fraction):
    rng = np.random.default_rng(3)
    factor_count = min(column_count, 100)  # as in sentence embeddings, many columns vary along fewer directions
    latent = rng.standard_normal((CLASS_COUNT, factor_count))[LABELS] * 2 / factor_count**0.5 + rng.standard_normal(
        (NODE_COUNT, factor_count)
    )
    features = latent @ np.linalg.qr(rng.standard_normal((column_count, factor_count)))[0].T
    features += 0.2 * rng.standard_normal(features.shape)
    model = fit_model(
        build_network(sample_edges(planted_fraction=planted_fraction), features=features), n_components=256
    )
    assert compute_accuracy(model.embedding_) > compute_accuracy(features) - 0.02


def build_star(node_count):
    return sp.csr_array(
        (np.ones(node_count - 1), (np.zeros(node_count - 1, int), np.arange(1, node_count))), (node_count, node_count)
    )


DEGENERATE_NETWORKS = {
    "two nodes": (build_star(2), {}),
    "two nodes with text": (build_star(2), {"text": ["red apple pie", "red apple tree"]}),
    "a star": (build_star(300), {}),
    "one word": (build_star(9), {"text": ["apple"] * 9}),
    "no shared word": (build_star(3), {"text": ["apple", "pear", ""]}),
    "no edges": (sp.csr_array((4, 4)), {"text": ["red apple", "red pear", "green apple", "green pear"]}),
    "one column": (build_star(6), {"features": np.arange(6.0)[:, None]}),
    "a clique": (np.ones((20, 20)), {"features": np.eye(2)[np.arange(20) % 2]}),
    "isolated node without text": (
        sp.block_diag([build_star(4), [[0]]]),
        {"text": ["red apple"] * 2 + ["ripe pear"] * 2 + [None]},
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("preset", "dimension"), [("default", 1), ("default", 65), ("default", 256), ("paper", 16)])
@pytest.mark.parametrize("name", DEGENERATE_NETWORKS)
def test_degenerate_networks_give_finite_vectors(name, preset, dimension):
    adjacency, options = DEGENERATE_NETWORKS[name]
    model = fit_model(build_network(adjacency, **options), preset=preset, n_components=dimension, epochs=1)
    assert model.embedding_.shape == (adjacency.shape[0], dimension) and model.embedding_.dtype == np.float32
    assert np.isfinite(model.embedding_).all() and np.isfinite(list(model.choices_.values())).all()
    assert model.embedding_[0].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_divergence_error_names_learning_rate(planted, preset):
    with pytest.raises(InputError, match="learning_rate"):
        fit_model(planted, preset=preset, learning_rate=1e30)


def test_input_errors_name_their_cause():
    with pytest.raises(InputError, match="--text or --features"):
        fit_model(build_network(build_star(5)), channels="attribute")
    with pytest.raises(InputError, match="no edges"):
        fit_model(build_network(sp.csr_array((3, 3))))


def test_resuming_keeps_old_nodes_close(planted):
    earlier = fit_model(planted.subset(np.arange(600)), n_components=128)
    later = DANRL(n_components=128, random_state=1).fit(planted, resume=earlier)
    assert (normalize(earlier.embedding_) * normalize(later.embedding_[:600])).sum(axis=1).mean() > 0.9
    classifier = LinearSVC().fit(normalize(earlier.embedding_), LABELS[:600])
    assert classifier.score(normalize(later.embedding_[600:]), LABELS[600:]) > 0.93


def test_bipartite_spectral_embedding_raises_the_cosine_of_adjacent_nodes():
    edges = make_user_item_network(degree=60).adjacency

    def compute_mean_edge_cosine(is_bipartite):
        rows = gather_rows(
            compute_spectral_embedding(edges, 32, 6, np.random.default_rng(0), is_bipartite), slice(None)
        )
        return np.mean((rows @ rows.T)[edges.nonzero()])

    assert compute_mean_edge_cosine(True) > compute_mean_edge_cosine(False) + 0.15
