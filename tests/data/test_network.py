import copy
import pickle
from decimal import Decimal
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from reading import EXPECTED_EDGES, get_edge_weights, get_node_texts

from nrl_fast import InputError, Network
from nrl_fast.io.networks.read import read_network

MATRIX = np.array([[9, 2, 0], [1, 0, 3], [0, 0, 0]])
EDGES = pd.DataFrame({"source": list("abc"), "target": list("bcd"), "weight": [1.5, 2, 0.5]})
PRODUCTS = pd.DataFrame(
    {"sku": list("dcba"), "description": ["w", None, "y", "z"], "price": [1, np.nan, 3, 4], "label": list("kkll")}
)


@pytest.mark.parametrize(
    "matrix_type", [np.array, sp.csr_array, sp.csc_matrix, sp.coo_array, sp.lil_array, sp.dok_matrix]
)
def test_matrices_are_converted_to_canonical_csr(matrix_type):
    matrix = matrix_type(MATRIX)
    for network in (read_network(matrix), Network(range(3), matrix)):
        adjacency = network.adjacency
        assert (network.ids, get_edge_weights(network)) == (["0", "1", "2"], {("0", "1"): 2, ("1", "2"): 3})
        assert (type(adjacency), adjacency.dtype, adjacency.indices.dtype) == (sp.csr_array, np.float32, np.int32)
    np.testing.assert_array_equal(sp.csr_array(matrix).toarray(), MATRIX)


def test_unsorted_repeated_entries_are_summed_in_a_copy():
    matrix = sp.csr_array((np.float32([1, 2, 4]), [2, 1, 2], [0, 3, 3, 3]), (3, 3))
    network = Network(list("abc"), matrix, features=matrix, directed=True)
    assert (network.adjacency.indices.tolist(), network.adjacency.data.tolist()) == ([1, 2], [2, 5])
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([2, 1, 2], [1, 2, 4])


def build_corrupt_matrix(**arrays):
    matrix = sp.csr_array(MATRIX)
    vars(matrix).update({name: np.array(values, np.int32) for name, values in arrays.items()})
    return matrix


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"adjacency": build_corrupt_matrix(indices=[0, 1, 0, 99])}, "not a valid matrix"),
        ({"adjacency": build_corrupt_matrix(indices=[0, 1, 0, -1])}, "not a valid matrix"),
        ({"adjacency": build_corrupt_matrix(indptr=[0, 99, 4, 4])}, "not a valid matrix"),
        ({"features": build_corrupt_matrix(indices=[0, 1, 0, 99])}, "not a valid matrix"),
        ({"adjacency": -MATRIX}, "weight -9"),
        ({"adjacency": MATRIX * np.nan}, "weight nan"),
        ({"adjacency": MATRIX * 1j}, "complex"),
        ({"adjacency": np.ones((2, 2))}, "3 ids"),
        ({"ids": [1, "1", 2]}, "'1' names more than one"),
        ({"ids": ["a", "b\nc", "d"]}, "line break"),
        ({"ids": []}, "0 nodes"),
        ({"text": ["x"]}, "1 texts for 3 nodes"),
        ({"text": "xyz"}, "must be a list"),
        ({"features": np.ones((2, 2))}, "2 rows for 3 nodes"),
        ({"features": np.full((3, 1), np.inf)}, "holds inf"),
        ({"features": pa.table({"x": [{"a": 1}] * 3})}, "cannot be used"),
    ],
)
def test_input_that_could_crash_a_kernel_is_rejected(inputs, message):
    with pytest.raises(InputError, match=message):
        Network(**{"ids": list("abc"), "adjacency": MATRIX} | inputs)


def test_a_matrix_with_texts_features_and_names():
    network = read_network(MATRIX, text=["x", None, ""], features=[[1], [2], [3]], nodes=list("zyx"), directed=True)
    assert get_edge_weights(network) == {("z", "y"): 2, ("y", "z"): 1, ("y", "x"): 3}
    assert get_node_texts(network) == {"z": "x", "y": None, "x": None}
    assert network.features.tolist() == [[1], [2], [3]]
    with pytest.raises(InputError, match="2 rows, but the matrix has 3"):
        read_network(MATRIX, text=["x", "y"])


def test_a_matrix_with_attributes_from_a_frame():
    frame = pd.DataFrame({"age": [2, 1, 7], "city": list("xyz")})
    assert read_network(MATRIX, features=frame).features.to_pydict() == frame.to_dict("list")
    assert read_network(MATRIX, features=frame.sort_values("age")).features["age"].to_pylist() == [2, 1, 7]
    assert get_node_texts(read_network(MATRIX, text=frame["city"], nodes=list("pqr"))) == {"p": "x", "q": "y", "r": "z"}


@pytest.mark.parametrize(
    "nodes",
    [
        PRODUCTS,
        PRODUCTS.set_index("sku"),
        PRODUCTS.set_index("sku").rename_axis(None),
        PRODUCTS.rename(columns={"sku": "code"}),
        PRODUCTS.rename(columns={"sku": "id"}).iloc[:, ::-1],
        PRODUCTS.astype({"sku": "category", "description": object, "price": "Float64"}),
        pa.Table.from_pandas(PRODUCTS),
    ],
)
def test_frames(nodes):
    edges, before = EDGES.copy(), copy.deepcopy(nodes)
    network = read_network(edges, nodes=nodes)
    assert (network.ids, get_edge_weights(network)) == (list("dcba"), EXPECTED_EDGES)
    assert network.text.to_pylist() == ["w", None, "y", "z"]
    assert network.features.to_pydict() == {"price": [1, None, 3, 4]}
    assert edges.equals(EDGES)
    assert nodes.equals(before)


def test_columns_of_a_frame_by_name():
    network = read_network(EDGES, nodes=PRODUCTS, text="label", features=[])
    assert (network.text.to_pylist(), network.features) == (list("kkll"), None)
    assert read_network(EDGES, nodes=PRODUCTS, features=["label"]).features.column_names == ["label"]
    with pytest.raises(InputError, match="no column 'blurb'"):
        read_network(EDGES, nodes=PRODUCTS, text="blurb")


def test_integer_ids_are_equal_across_dtypes():
    edges = pd.DataFrame({"a": [1.0, 2.0], "b": [2, 10]})
    assert get_node_texts(read_network(edges, text={10: "x", "1": "y"})) == {"10": "x", "1": "y", "2": None}
    with pytest.raises(InputError, match="row 2: the id"):
        read_network(pd.DataFrame({"a": [1, np.nan], "b": [2, 3]}))


def test_frame_column_dtypes_are_converted():
    days = pd.to_datetime(["1970-01-02", None])
    frame = pd.DataFrame({"flag": [True, None], "day": days, "band": pd.cut([1, 9], [0, 5, 9]), "mixed": [1, "x"]})
    assert read_network(np.ones((2, 2)), features=frame).features.to_pydict() == {
        "flag": [1, None],
        "day": [86400, None],
        "band": ["(0, 5]", "(5, 9]"],
        "mixed": ["1", "x"],
    }


def test_a_column_of_vectors():
    nodes = pd.DataFrame({"id": list("abc"), "v": [np.array([1.0, 2]), None, np.array([3.0, 4])]})
    assert read_network(None, nodes=nodes).features.to_pydict() == {"v[0]": [1, None, 3], "v[1]": [2, None, 4]}


def test_generated_ids_of_new_nodes_have_a_prefix():
    for inputs in ({"text": ["x"]}, {"nodes": pd.DataFrame({"description": ["x"]})}):
        assert get_node_texts(read_network(None, require_shared_ids=False, **inputs)) == {"new:0": "x"}


def test_networkx():
    graph = nx.MultiDiGraph([("b", 1, {"weight": 2}), ("b", 1), (1, (0, 1))])
    graph.add_node("alone", text="hello", age=3, tags=["x", "y"])
    graph.nodes["b"].update(age=4.5, id="other")
    before = copy.deepcopy(graph)
    network = read_network(graph, features=["age", "tags"])
    assert network.ids == ["b", "1", "(0, 1)", "alone"]
    assert get_edge_weights(network) == {("b", "1"): 3, ("1", "(0, 1)"): 1}
    assert get_node_texts(network)["alone"] == "hello"
    assert network.features.to_pydict() == {"age": [4.5, None, None, 3], "tags": [None, None, None, ["x", "y"]]}
    assert not read_network(graph, directed=False).directed
    assert nx.utils.graphs_equal(graph, before)
    with pytest.raises(InputError, match="from 1 to 2 has the weight 'heavy'"):
        read_network(nx.Graph([(1, 2, {"weight": "heavy"})]))


def test_positional_text_needs_explicit_nodes_if_integer_ids_are_unsorted():
    graph = nx.Graph([(2, 0), (0, 1)])
    with pytest.raises(InputError, match=r"nodes=sorted\(graph\)"):
        read_network(graph, text=list("xyz"))
    assert get_node_texts(read_network(graph, text=list("xyz"), nodes=sorted(graph))) == {"0": "x", "1": "y", "2": "z"}


def test_a_network_is_returned_unchanged_or_with_replaced_attributes():
    network = read_network(EDGES, nodes=PRODUCTS)
    assert read_network(network, require_shared_ids=False) is network
    updated = read_network(network, text=list("pqrs"))
    assert (updated.ids, get_edge_weights(updated), updated.features) == (network.ids, EXPECTED_EDGES, network.features)
    assert updated.text.to_pylist() == list("pqrs")
    with pytest.raises(InputError, match="not int"):
        read_network(3)


def test_subset_and_pickle():
    network = pickle.loads(pickle.dumps(read_network(EDGES, nodes=PRODUCTS).subset([3, 0, 2])))
    assert (get_edge_weights(network), get_node_texts(network)) == ({("a", "b"): 1.5}, {"a": "z", "d": "w", "b": "y"})
    assert network.features["price"].to_pylist() == [4, 1, 3]
    assert network.summary() == "3 nodes, 1 edge, 3 texts, 1 feature"
    with pytest.raises(InputError, match="no row twice"):
        network.subset([0, 0])


class Tensor:
    """A stub with the members of `torch.Tensor` that the reader uses."""

    def __init__(self, values):
        self.values = np.array(values)
        self.shape, self.tolist = self.values.shape, self.values.tolist

    def detach(self):
        return self

    cpu = detach

    def __array__(self, dtype=None, copy=None):
        return self.values


PAIRS = [(0, 1), (1, 3), (3, 0)]


@pytest.mark.parametrize(
    "edges",
    [PAIRS, iter(PAIRS), np.array(PAIRS), np.array(PAIRS).T, Tensor(np.array(PAIRS).T), nx.DiGraph(PAIRS).edges],
)
def test_pairs_of_ids(edges):
    assert get_edge_weights(read_network(edges, directed=True)) == {(str(a), str(b)): 1 for a, b in PAIRS}


def test_an_edge_index_has_a_node_for_each_row_of_features():
    assert read_network(np.array(PAIRS).T, features=np.eye(5)).ids == list("01234")
    with pytest.raises(InputError, match="edge_index must be"):
        read_network(-np.array(PAIRS).T)


def test_pyg_data():
    data = SimpleNamespace(edge_index=Tensor([[0, 1], [1, 2]]), edge_weight=Tensor([2.0, 3]), x=Tensor(np.eye(4)))
    data.num_nodes = 4
    network = read_network(data)
    assert get_edge_weights(network) == {("0", "1"): 2, ("1", "2"): 3}
    np.testing.assert_array_equal(network.features, np.eye(4))


def test_tensors_and_empty_lists_as_attributes():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, {0: Tensor([1.0, 2]), 1: [], 2: Tensor([[3.0, 4]])}, "x")
    assert read_network(graph).features.to_pydict() == {"x[0]": [1, None, 3], "x[1]": [2, None, 4]}


def test_an_undirected_graph_read_as_directed_has_both_directions():
    assert get_edge_weights(read_network(nx.Graph([(0, 1)]), directed=True)) == {("0", "1"): 1, ("1", "0"): 1}


def test_a_multigraph_key_is_not_read_as_a_weight():
    frame = nx.to_pandas_edgelist(nx.MultiGraph([(0, 1), (0, 1), (1, 2)]), edge_key="key")
    assert get_edge_weights(read_network(frame)) == {("0", "1"): 2, ("1", "2"): 1}


@pytest.mark.parametrize("column_name", ["text", "blurb"])
def test_a_frame_of_texts_is_rejected_as_edges(column_name):
    with pytest.raises(InputError, match="nodes="):
        read_network(pd.DataFrame({"id": [1, 2], column_name: ["a b c d e f g", "h i j k l m n"]}))


@pytest.mark.parametrize(
    "numbers", [pd.Categorical([2.0, 10.0]), pd.Categorical([2, 10]), [Decimal("2.00"), Decimal("10.00")], [2.0, 10.0]]
)
def test_numbers_have_one_canonical_string(numbers):
    network = read_network(None, nodes=pd.DataFrame({"id": numbers, "k": numbers}), category_columns="k")
    assert network.ids == network.features["k"].to_pylist() == ["2", "10"]
    assert read_network(None, nodes=list(numbers)).ids == ["2", "10"]


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_durations_are_in_seconds(unit):
    frame = pd.DataFrame({"id": list("ab"), "wait": pd.to_timedelta(["1min", None]).as_unit(unit)})
    assert read_network(None, nodes=frame).features["wait"].to_pylist() == [60, None]
