"""Known ids with changed input, nodes with no input, and continued training that would drop nodes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from planted import make_planted_network

from nrl_fast import DANRL, MRNR, DeepWalk, InputError, Network, load_model


@pytest.fixture(scope="module")
def network():
    network, labels = make_planted_network(300)
    rng = np.random.default_rng(0)
    prices = np.where(rng.random(300) < 0.1, np.nan, labels + rng.normal(size=300))
    return replace(network, features=pa.table({"price": prices, "colour": [f"c{label}" for label in labels]}))


@pytest.fixture(scope="module", params=[MRNR, DANRL])
def model(request, network, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    request.param(n_components=16, random_state=0).fit(network).save(path)
    return load_model(path)


def remove_edges(network, **fields):
    return replace(network, adjacency=sp.csr_array(network.adjacency.shape), **fields)


def test_unchanged_input_gives_the_stored_vectors_in_any_form(model, network):
    reordered = pa.table({"Colour": network.features["colour"], "price": network.features["price"].cast(pa.float32())})
    for variant in (
        network,
        network.drop_attributes(),
        replace(network, text=None),
        remove_edges(network, features=reordered),
    ):
        np.testing.assert_array_equal(model.transform(variant), model.embedding_)
    with pytest.raises(InputError, match="no new node"):
        model.infer(network)


@pytest.mark.parametrize("column", ["text", "price", "colour"])
def test_a_known_id_with_changed_input_gets_the_vector_of_that_input(model, network, column):
    columns = {"text": network.text.to_pylist()} | network.features.to_pydict()
    columns[column][0] = {"text": "w45 w46 w47", "price": 9.0, "colour": "c3"}[column]
    changed = replace(network, text=columns.pop("text"), features=pa.table(columns))
    vectors, inferred = model.transform(changed), model.infer(changed)
    np.testing.assert_array_equal(vectors[1:], model.embedding_[1:])
    assert inferred.ids == ["n0"]
    as_new_node = model.transform(replace(changed, ids=["new", *changed.ids[1:]]))[0]
    np.testing.assert_allclose([vectors[0], inferred["n0"]], [as_new_node] * 2, atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_changed_row_of_a_feature_matrix_is_detected(network, container):
    matrix = np.random.default_rng(0).poisson(0.2, (300, 40)).astype(float)
    model = MRNR(n_components=16).fit(replace(network, features=matrix))
    matrix[7] = np.roll(matrix[7], 1)
    assert model.infer(replace(network, features=container(matrix))).ids == ["n7"]


@pytest.mark.parametrize("method", [MRNR, DANRL, DeepWalk])
def test_a_node_without_edges_or_attributes_has_no_neighbours_and_gets_the_priors(method):
    connected, labels = make_planted_network(300)
    adjacency = sp.block_diag([connected.adjacency, sp.csr_array((2, 2))])
    network = Network([*connected.ids, "empty", "rare"], adjacency, [*connected.text.to_pylist(), None, "zyzzyva"])
    embedding, unknown = method(n_components=16, random_state=0).fit(network).to_embedding(), {"empty", "rare"}
    with pytest.raises(InputError, match="Nothing is known of 'empty'"):
        embedding.similar("empty")
    assert not unknown & {node for node, _ in embedding.similar("n0", k=400)}
    table = embedding.similar_to_all(k=400).read_all()
    assert len(table) > 0 and not unknown & {*table["id"].to_pylist(), *table["neighbour"].to_pylist()}
    known = {f"n{row}": "a" if labels[row] else "b" for row in range(100)}
    predictions = embedding.predict(known).to_pandas().set_index("id")
    assert predictions.loc["empty"].tolist() == ["a", 0.75]
    communities = embedding.communities(k=4)
    assert [group.format_name() for group in communities.groups[4:]] == ["no edge or usable attribute"]
    assert communities.assignments[-2:].tolist() == [4, 4]


def test_resuming_on_a_minority_of_the_nodes_is_refused_unless_allowed(model, network):
    successor, minority = type(model)(n_components=16), network.subset(np.arange(140))
    with pytest.raises(InputError, match=r"160 of the model's 300 nodes.*allow_dropped_nodes"):
        successor.fit(minority, resume=model)
    assert successor.fit(minority, resume=model, allow_dropped_nodes=True).ids_ == minority.ids


def test_resumed_vectors_are_searched_among_the_earlier_ones(model, network):
    resumed = type(model)(n_components=16, random_state=1).fit(network, resume=model).to_embedding()
    neighbours = resumed.similar("n0", k=10, among=model.to_embedding())
    assert np.mean([int(node[1:]) % 4 == 0 for node, _ in neighbours]) >= 0.8
    with pytest.raises(InputError, match="different runs"):
        resumed.similar("n0", among=type(model)(n_components=16, random_state=1).fit(network).to_embedding())
