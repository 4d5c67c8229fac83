"""Lookup and search, against brute force."""

import numpy as np
import pytest
import scipy.sparse as sp

from nrl_fast import Embedding, InputError, Network


@pytest.fixture
def embedding():
    rng = np.random.default_rng(0)
    return Embedding([f"n{i}" for i in range(150)], rng.normal(size=(150, 8)) * rng.uniform(0.1, 10, (150, 1)))


@pytest.fixture
def edges(embedding):
    """A directed network in a different row order than `embedding`, with five ids missing and one extra id."""
    ids = ["unknown", *embedding.ids[:4:-1]]
    return Network(ids, sp.csr_array(np.random.default_rng(1).random((len(ids), len(ids))) < 0.3), directed=True)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr("nrl_fast.tasks.search_all.MIN_QUERIES_PER_JOB", 7)
    monkeypatch.setattr("nrl_fast.linalg.ivf.TILE_SHAPE", (3, 37))
    monkeypatch.setattr("nrl_fast.linalg.nearest.MAX_TILE_SCORES", 7 * 16)


def search_brute_force(embedding, k, edges):
    normalized = embedding.vectors / np.linalg.norm(embedding.vectors.astype(float), axis=1, keepdims=True)
    linked = {(edges.ids[i], edges.ids[j]) for i, j in np.argwhere(edges.adjacency.toarray())} if edges else set()
    rows = []
    for node, scores in zip(embedding.ids, normalized @ normalized.T, strict=True):
        ranked = sorted(zip(embedding.ids, scores, strict=True), key=lambda pair: -pair[1])
        allowed = [(other, score) for other, score in ranked if other != node and (node, other) not in linked]
        rows += [(node, rank, other, score) for rank, (other, score) in enumerate(allowed[:k], 1)]
    return rows


def test_lookup_by_id():
    embedding = Embedding(["007", 7], [[1, 2], [3, 4]])
    assert embedding["007"].tolist() == [1, 2]
    assert embedding[7].tolist() == embedding["7"].tolist() == [3, 4]
    assert embedding[["7", "007"]].tolist() == [[3, 4], [1, 2]]
    assert embedding.find_rows(["7", "8"]).tolist() == [1, -1]
    assert (7 in embedding, "07" in embedding, list(embedding)) == (True, False, ["007", "7"])


@pytest.mark.parametrize("k", [1, 5, 20, 1000])
@pytest.mark.parametrize("exclude", [False, True])
def test_one_node_and_all_nodes_agree_with_brute_force(embedding, edges, small_tiles, k, exclude):
    edges = edges if exclude else None
    expected = search_brute_force(embedding, k, edges)
    single_results = [
        (node, rank, *neighbour)
        for node in embedding
        for rank, neighbour in enumerate(embedding.similar(node, k, exclude_edges=edges), 1)
    ]
    batch_results = [
        tuple(row.values()) for row in embedding.similar_to_all(k, exclude_edges=edges).read_all().to_pylist()
    ]
    for rows in (single_results, batch_results):
        assert [row[:3] for row in rows] == [row[:3] for row in expected]
        np.testing.assert_allclose([row[3] for row in rows], [row[3] for row in expected], atol=1e-5)


def test_ties_go_to_the_earlier_row_and_zero_vectors_are_excluded(small_tiles):
    embedding = Embedding(range(40), [[0, 0]] + [[1, 0]] * 39)
    table = embedding.similar_to_all(2).read_all().to_pydict()
    assert table["neighbour"][:6] == ["2", "3", "1", "3", "1", "2"]
    assert table["id"][:4] == ["1", "1", "2", "2"]
    assert embedding.similar(39, 2) == embedding.similar(39.0, 2) == [("1", 1), ("2", 1)]


def test_a_single_node_has_no_neighbours():
    embedding = Embedding(["a"], [[1]])
    assert embedding.similar("a") == []
    assert embedding.similar_to_all().read_all().num_rows == 0


def test_search_by_vector_includes_every_node(embedding):
    assert embedding.similar(3 * embedding["n9"], 1) == [("n9", pytest.approx(1))]


@pytest.mark.parametrize(
    ("query", "k", "message"),
    [(np.ones(3), 1, "8 finite numbers"), (np.zeros(8), 1, "zeros"), ("n1", 0, "at least 1"), (None, 1, "id is None")],
)
def test_an_invalid_query_is_rejected(embedding, query, k, message):
    with pytest.raises(InputError, match=message):
        embedding.similar(query, k)


def test_edges_of_another_network_are_rejected(embedding):
    with pytest.raises(InputError, match="share no id"):
        embedding.similar("n1", exclude_edges=Network(["x", "y"], np.ones((2, 2))))


@pytest.mark.parametrize(
    ("query", "expected"),
    [("new york", "New York"), ("Nwe York", "New York"), ("北京", "北京市"), ("usr_31415", "user_31415"), ("zz", "ZZ")],
)
def test_an_unknown_id_suggests_close_spellings_among_many(query, expected):
    ids = [*(f"user_{i}" for i in range(50_000)), "New York", "北京市", "ZZ"]
    with pytest.raises(InputError, match=f"Did you mean.*'{expected}'"):
        Embedding(ids, np.ones((len(ids), 1))).similar(query)


def test_an_unknown_id_without_close_matches_shows_example_ids(embedding):
    with pytest.raises(InputError, match="Ids look like 'n0', 'n1'"):
        embedding["zebra"]


def test_bipartite_recommendations_have_the_opposite_node_type(tmp_path, small_tiles):
    (tmp_path / "bought.tsv").write_text("".join(f"{i}\t{i}\n" for i in range(20)))
    bought = Network.read(tmp_path / "bought.tsv", bipartite=True)
    embedding = Embedding(bought.ids, np.random.default_rng(0).normal(size=(40, 4)))
    table = embedding.similar_to_all(30, exclude_edges=bought).read_all().to_pylist()
    for node, opposite_type in (("source:3", "target"), ("target:3", "source")):
        neighbour_ids = [other for other, _ in embedding.similar(node, 30, exclude_edges=bought)]
        assert set(neighbour_ids) == {f"{opposite_type}:{i}" for i in range(20) if i != 3}
        assert neighbour_ids == [row["neighbour"] for row in table if row["id"] == node]
