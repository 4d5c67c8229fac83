import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

from nrl_fast import MRNR, InputError, Network, load_model
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.features import FeatureEncoder
from nrl_fast.attributes.text import count_words
from nrl_fast.io.networks.read import read_network
from nrl_fast.models.methods import get_method_class
from nrl_fast.runtime.threads import open_thread_pool

NODE_COUNT = 400
CLASSES = np.arange(NODE_COUNT) % 4


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_network(text=None, features=None, adjacency=None):
    features = pa.table(features) if isinstance(features, dict) else features
    node_count = features.shape[0] if text is None else len(text)
    return Network(
        range(node_count), sp.csr_array((node_count, node_count)) if adjacency is None else adjacency, text, features
    )


def to_normalized_array(attributes):
    """Assert the dtypes, layout and signs that the kernels require, and return the L2-normalised rows."""
    sparse, dense = attributes.sparse, attributes.dense
    assert (sparse.dtype, sparse.indices.dtype, sparse.indptr.dtype) == (np.float32, np.int32, np.int32)
    assert (dense.dtype, dense.flags.c_contiguous, (sparse.data > 0).all()) == (np.float32, True, True)
    return normalize(attributes.to_array()) if attributes.shape[1] else attributes.to_array()


def encode(*args, **kwargs):
    encoder, attributes = AttributeEncoder.fit(build_network(*args, **kwargs))
    assert len(encoder.names) == attributes.shape[1]
    return to_normalized_array(attributes)


def score_ridge_accuracy(rows):
    half = NODE_COUNT // 2
    return RidgeClassifier().fit(rows[:half], CLASSES[:half]).score(rows[half:], CLASSES[half:])


def score_neighbour_accuracy(rows):
    """Return the leave-one-out 1-NN accuracy. Unlike a classifier, 1-NN cannot learn to ignore a dominant column."""
    return np.mean(CLASSES[(rows @ rows.T - 9 * np.eye(NODE_COUNT)).argmax(axis=1)] == CLASSES)


def generate_topic_texts(rng, strength):
    """Return 12 words per node, each from its class's topic with probability `strength`, else from a random one."""
    topics = np.where(rng.random((NODE_COUNT, 12)) < strength, CLASSES[:, None], rng.integers(0, 4, (NODE_COUNT, 12)))
    return [" ".join(f"w{word}" for word in row) for row in 100 * topics + rng.integers(0, 100, topics.shape)]


def extract_words(text):
    return set(count_words(pa.array([text]))[1])


def test_words_are_weighted_by_tf_idf():
    texts = ["Graphs, graph; GRAPH models a", "graph model a", "graphing once", None, "  "]
    encoder, attributes = AttributeEncoder.fit(build_network(texts))
    assert encoder.names == ["graph", "model"]
    expected = np.array([(1 + np.log(3)) * (1 + np.log(6 / 4)), 1 + np.log(6 / 3)])
    np.testing.assert_allclose(to_normalized_array(attributes)[0], expected / np.linalg.norm(expected), rtol=1e-6)
    assert attributes.present.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我爱北京。GPU", {"我", "爱", "北京", "gpu"}),
        ("東京タワーへ行く", {"東京", "タワ", "ワー"}),
        ("ฉันกินข้าว", {"กิน", "ข้า"}),
        ("서울에서", {"서울"}),
        ("किताब पढ़ो।", {"किताब"}),
        ("Straße co\u00adop ＡＢＣ", {"strass", "coop", "abc"}),
    ],
)
def test_tokenization_of_non_ascii_text(text, expected):
    assert expected <= extract_words(text)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café Việt 한국", unicodedata.normalize("NFD", "café việt 한국")),
        ("مَدْرَسَة", "مدرسة"),
        ("किताबें", "किताब"),
        ("книги", "книга"),
    ],
)
def test_equivalent_spellings_have_the_same_stem(one, other):
    assert extract_words(one) == extract_words(other) != set()


@pytest.mark.parametrize(
    ("letters", "space"),
    [
        ([chr(0x4E00 + i) for i in range(40)], ""),
        ([chr(0x3042 + i) for i in range(40)], ""),
        ([chr(0xE01 + i) + "\u0e34" for i in range(40)], ""),
        ([chr(0x915 + i) + "\u093f" for i in range(19)], " "),
        ([chr(0x62B + i) for i in range(16)], " "),
        ([letter + "\u0301" for letter in "acegiklmnoprsuwyz"], " "),
    ],
)
def test_other_scripts_classify_as_english_does(rng, letters, space):
    english = generate_topic_texts(rng, 0.7)
    translations = {f"w{i}": "".join(rng.choice(letters, 3)) for i in range(400)}
    translated = [space.join(map(translations.get, text.split())) for text in english]
    assert score_ridge_accuracy(encode(translated)) > score_ridge_accuracy(encode(english)) - 0.1 > 0.8


@pytest.mark.parametrize(
    ("texts", "words"),
    [(["red", "blue"], 2), (["same", "same"], 1), (["a b", "b c"], 3), (["one", None], 1), (["", "?"], 0)],
)
def test_tiny_vocabularies(texts, words):
    assert encode(texts).shape == (2, words)


def test_no_attributes():
    network = Network(["a", "b"], np.ones((2, 2)))
    encoder, attributes = AttributeEncoder.fit(network)
    assert (
        to_normalized_array(attributes).shape
        == to_normalized_array(encoder.transform(build_network(["x", "y"]))).shape
        == (2, 0)
    )


def test_vocabulary_keeps_the_most_frequent_words(monkeypatch):
    monkeypatch.setattr("nrl_fast.attributes.counts.MAX_COLUMNS", 2)
    assert AttributeEncoder.fit(build_network(["aa bb cc", "aa bb cc", "bb cc"]))[0].names == ["bb", "cc"]


def test_blocks_and_threads_do_not_change_the_result(rng, monkeypatch):
    texts = [None, *generate_topic_texts(rng, 0.5), "北京 " * 500]
    expected = encode(texts)
    monkeypatch.setattr("nrl_fast.attributes.text._BLOCK_BYTES", 300)
    with open_thread_pool(2):
        np.testing.assert_array_equal(encode(texts), expected)


@pytest.mark.parametrize("signal", ["age", "income", "city"])
def test_no_table_column_dominates_the_similarity(rng, signal):
    group = {name: CLASSES if name == signal else rng.integers(0, 4, NODE_COUNT) for name in ("age", "income", "city")}
    table = {
        "age": 20 + 15 * group["age"] + rng.normal(size=NODE_COUNT),
        "income": 1e3 * 30.0 ** (group["income"] + rng.normal(0, 0.05, NODE_COUNT)),
        "city": np.array(["Oslo", "Rome", "Lima", "Kyiv"])[group["city"]],
    }
    table["age"][0] = 1e9
    assert score_neighbour_accuracy(encode(features=table)) > 0.9


def test_similarity_decreases_with_rank_distance_in_a_single_column():
    rows = encode(features=np.arange(9.0)[:, None] ** 3)
    assert (np.diff(rows[:6] @ rows[0]) < -0.01).all()


def test_id_and_constant_columns_are_ignored(rng):
    table = {"age": rng.normal(size=NODE_COUNT), "city": rng.choice(["x", "y"], NODE_COUNT)}
    extras = {
        "row": np.arange(NODE_COUNT),
        "account_id": rng.choice(10**9, NODE_COUNT, replace=False),
        "email": [f"user.{i}@example.org" for i in range(NODE_COUNT)],
        "name": [f"Ann Smith{i}" for i in range(NODE_COUNT)],
        "one": np.ones(NODE_COUNT),
        "same": ["k"] * NODE_COUNT,
        "empty": [None] * NODE_COUNT,
    }
    np.testing.assert_array_equal(encode(features=extras | table), encode(features=table))


def test_missing_values_are_imputed_from_neighbours():
    adjacency = sp.csr_array(([1, 1, 1], ([0, 0, 0], [1, 2, 5])), (6, 6))
    table = {
        "age": [None, 60, 60, 20, 30, None],
        "city": [None, "Oslo", " OSLO", "Rome", "Rome", None],
        "size": [1, 1, 1, 2, 3, None],
    }
    rows = encode(features=table, adjacency=adjacency)
    np.testing.assert_allclose(rows[0], rows[1], atol=1e-6)
    assert not rows[5].any()


@pytest.mark.parametrize("container", [np.array, sp.csr_array, lambda x: {f"e{i}": c for i, c in enumerate(x.T)}])
def test_an_embedding_is_only_centred(rng, container):
    vectors = rng.normal(0.3, np.linspace(0.5, 2, 48), (NODE_COUNT, 48))
    vectors[:300] = 0  # nodes without an embedding
    centred = vectors[300:] - vectors[300:].mean(axis=0)
    rows = encode(features=container(vectors))
    np.testing.assert_allclose(rows[300:], centred / np.linalg.norm(centred, axis=1, keepdims=True), atol=1e-5)
    assert not rows[:300].any()


@pytest.mark.parametrize("column_count", [6, 40])
def test_matrix_with_extreme_scales_and_missing_values(rng, column_count):
    unscaled = rng.normal(size=(4, column_count))[CLASSES] * 2 + rng.normal(size=(NODE_COUNT, column_count))
    scaled = unscaled * np.logspace(-6, 9, column_count)
    scaled[rng.random(scaled.shape) < 0.03] = np.nan
    assert score_neighbour_accuracy(encode(features=scaled)) > 0.9


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_counts_are_weighted_as_words_are(rng, container):
    texts = generate_topic_texts(rng, 0.5)
    counts = count_words(pa.array(texts))[0].toarray()
    np.testing.assert_allclose(encode(features=container(counts)), encode(texts), atol=1e-6)


def test_sparse_matrices_with_signs_or_a_large_column(rng):
    counts = count_words(pa.array(generate_topic_texts(rng, 0.9)))[0].toarray()
    rare = (rng.random((NODE_COUNT, 1)) < 0.3) * 1e5
    for matrix in (
        counts * rng.choice([-1, 1], counts.shape[1]),
        [counts, rng.lognormal(9, 1, (NODE_COUNT, 1))],
        [counts / 3, rare],
    ):
        assert score_neighbour_accuracy(encode(features=sp.csr_array(np.block(matrix)))) > 0.9


@pytest.mark.parametrize(("method", "min_feature_accuracy"), [("mrnr", 0.88), ("danrl", 0.98)])
def test_text_and_features_both_contribute_to_the_vectors(rng, method, min_feature_accuracy):
    """Dropping the informative input gives an accuracy below 0.3. MRNR scores 0.90 to 0.92 on the features."""
    model = get_method_class(method)(n_components=32, random_state=0, n_jobs=1)
    noise = {"flag": rng.choice(["y", "n"], NODE_COUNT), "age": rng.normal(size=NODE_COUNT)}
    informative_text = build_network(generate_topic_texts(rng, 0.9), noise)
    assert score_neighbour_accuracy(model.fit_transform(informative_text)) > 0.98
    # Accuracy is 1 even with equal weights, so assert their ratio: 3 with the hold-out test, at most 2 without it.
    weights = model.choices_
    assert weights["words_weight"] > 2.5 * max(weights["categories_weight"], weights["numbers_weight"])

    informative_features = build_network(generate_topic_texts(rng, 0), {"kind": np.array(list("wxyz"))[CLASSES]})
    assert score_neighbour_accuracy(model.fit_transform(informative_features)) > min_feature_accuracy


def test_a_cell_may_list_several_categories():
    genres = pa.array([["Drama", "War"], ["drama"], ["War", "War", "Noir"], None], pa.large_list(pa.large_string()))
    table = pa.table({"genre": genres})
    encoder = FeatureEncoder.fit(table)
    assert [column.name for column in encoder.list_columns()[0]] == ["genre=drama", "genre=war"]
    rows = encoder.encode(table, build_network([""] * 4))[1].toarray()
    np.testing.assert_allclose(rows, [[0.5**0.5, 0.5**0.5], [1, 0], [0, 1], [0, 0]], atol=1e-6)


def test_dense_columns_next_to_counts_are_encoded_as_an_embedding(rng):
    counts = (rng.random((NODE_COUNT, 50)) < 0.05) * 1.0
    encoder, _ = AttributeEncoder.fit(build_network(features=np.hstack([counts, rng.normal(size=(NODE_COUNT, 20))])))
    assert [column.group for column in encoder.columns] == ["counts"] * 50 + ["embedding"] * 20


def test_vocabulary_is_matched_under_another_stemmer_version(monkeypatch):
    texts = [f"research universities of kind{i}" for i in range(9)] + [
        f"the university in city{i} a b" for i in range(40)
    ]
    encoder, attributes = AttributeEncoder.fit(build_network(texts))
    assert " " in encoder.names[-1]  # a phrase
    for module in ("text", "encoder"):
        monkeypatch.setattr(f"nrl_fast.attributes.{module}.stem_words", lambda forms: [f"{form}_" for form in forms])
    monkeypatch.setattr("nrl_fast.attributes.encoder.get_stemmer_version", lambda: "another")
    np.testing.assert_allclose(
        to_normalized_array(encoder.transform(build_network(texts))), to_normalized_array(attributes), atol=1e-6
    )


def test_a_free_text_column_is_encoded_as_text(rng):
    texts = generate_topic_texts(rng, 0.5)
    encoder, attributes = AttributeEncoder.fit(build_network(features={"blurb": texts}))
    np.testing.assert_allclose(to_normalized_array(attributes), encode(texts), atol=1e-6)
    np.testing.assert_allclose(
        to_normalized_array(encoder.transform(build_network(texts[:1]))), encode(texts)[:1], atol=1e-6
    )


@pytest.mark.parametrize("feature_type", ["table", "vectors", "counts"])
def test_a_restored_encoder_gives_the_fitted_rows(rng, feature_type, tmp_path):
    features = {
        "table": {"age": rng.normal(size=NODE_COUNT), "city": rng.choice(["x", "y"], NODE_COUNT)},
        "vectors": rng.normal(size=(NODE_COUNT, 20)),
        "counts": sp.random_array((NODE_COUNT, 50), density=0.1, rng=rng),
    }[feature_type]
    network = build_network(generate_topic_texts(rng, 0.5), features)
    encoder, attributes = AttributeEncoder.fit(network)
    MRNR(n_components=8, epochs=0).fit(network).save(tmp_path / "model")
    restored = load_model(tmp_path / "model")._state.encoder
    assert restored.names == encoder.names
    rows = to_normalized_array(restored.transform(network.subset([7, 3])))
    np.testing.assert_allclose(rows, to_normalized_array(attributes)[[7, 3]], atol=1e-6)


def test_new_nodes_with_only_some_attributes():
    table = {"age": [1, 2, 3, 4], "floor": ["1", "1", "G", "G"]}
    encoder, _ = AttributeEncoder.fit(build_network(["red", "red", "blue", "blue"], table))

    def list_nonzero_columns(text=None, **columns):
        network = read_network(None, text=text, features=pa.table({"id": ["new"], **columns}) if columns else None)
        return [encoder.names[column] for column in np.flatnonzero(to_normalized_array(encoder.transform(network)))]

    assert list_nonzero_columns(["Reds and greens"]) == ["red"]
    assert list_nonzero_columns(Floor=[1], colour=["x"]) == ["floor=1"]
    assert list_nonzero_columns(age=[90], floor=["unseen"]) == ["age", "age (middling)"]
    with pytest.raises(InputError, match="columns colour, but the model was trained on age, floor"):
        list_nonzero_columns(colour=["x"])
    with pytest.raises(InputError, match="'age' held numbers"):
        list_nonzero_columns(age=["old"])
    with pytest.raises(InputError, match="3 columns, but the model was trained on 2"):
        encoder.transform(build_network(features=np.ones((1, 3))))


@pytest.mark.parametrize("method", ["mrnr", "danrl"])
def test_models_classify_no_worse_than_an_embedding_alone(rng, method):
    vectors = 0.3 * rng.normal(size=(4, 64))[CLASSES] + rng.normal(size=(NODE_COUNT, 64))
    is_same_class = CLASSES[:, None] == CLASSES
    network = build_network(
        features=vectors, adjacency=rng.random(is_same_class.shape) < np.where(is_same_class, 0.02, 0.002)
    )
    model = get_method_class(method)(n_components=32, random_state=0, n_jobs=1)
    assert score_ridge_accuracy(model.fit_transform(network)) >= score_ridge_accuracy(vectors)


def test_collocations_become_phrases_in_fit_and_transform():
    texts = [f"neural networks of kind{i} for task{i % 7} in field{i % 5}" for i in range(20)] + ["networks, neural"]
    node_count = len(texts)
    encoder, attributes = AttributeEncoder.fit(
        Network(list(map(str, range(node_count))), sp.csr_array((node_count, node_count)), texts)
    )
    assert [name for name in encoder.names if " " in name] == ["neural network"]
    assert not {"of", "for", "in"} & set(encoder.names)
    column = encoder.names.index("neural network")
    assert (attributes.sparse[:, [column]].toarray().ravel() > 0).tolist() == [True] * 20 + [False]
    # A phrase is found in a single new text, and never across two.
    new = encoder.transform(Network(["a", "b", "c"], sp.csr_array((3, 3)), ["A neural-network", "neural", "network"]))
    assert (new.sparse[:, [column]].toarray().ravel() > 0).tolist() == [True, False, False]
