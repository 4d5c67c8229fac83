import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from reading import get_edge_weights, get_node_texts, read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.data.labels import Labels
from nrl_fast.io.networks.describe import describe_network
from nrl_fast.io.networks.labels import read_labels
from nrl_fast.io.networks.read import read_text

PATH = "a\tb\nb\tc\n"


def test_row_order_and_ids_in_one_file_only(tmp_path):
    network = read_from_contents(tmp_path, "10,b\n9,b\n", nodes="z\nb\n", text="id,text\nq,one\nb,two\n")
    assert network.ids == ["z", "b", "q", "9", "10"]
    assert network.text.to_pylist() == [None, "two", "one", None, None]
    assert any(
        "1 id in" in message and "text.txt" in message and "and 2 the other" in message for message in network.notes
    )


def test_nfc_and_nfd_forms_are_one_id(tmp_path):
    network = read_from_contents(tmp_path, "Jose\u0301,b\nb,José\n", text="José,x\n")
    assert (network.ids, get_edge_weights(network)) == (["José", "b"], {("José", "b"): 1})


def test_a_row_that_starts_with_a_node_is_no_header(tmp_path):
    assert read_from_contents(tmp_path, "zoo,text\nzoo,ant\n", nodes="zoo\ntext\nant\n").ids == ["zoo", "text", "ant"]
    assert get_node_texts(read_from_contents(tmp_path, "1,2\n2,hub\n", text="hub,x\n1,y\n2,z\n"))["hub"] == "x"


def test_no_edges(tmp_path):
    for edges in (None, "source,target\n"):
        network = read_from_contents(tmp_path, edges, text="a\tone\nb\ttwo\n")
        assert network.summary() == "2 nodes, 0 edges, 2 texts"


def test_files_that_share_no_id(tmp_path):
    with pytest.raises(InputError, match="share no id.*'x', 'y'.*'a', 'b', 'c'"):
        read_from_contents(tmp_path, PATH, text="x\tone\ny\ttwo\n")
    with pytest.raises(InputError, match="share no id"):
        read_from_contents(tmp_path, PATH, nodes="A\nB\nC\n")
    assert read_from_contents(tmp_path, PATH, text="x\tone\n", require_shared_ids=False).ids == list("xabc")
    assert read_from_contents(tmp_path, PATH, nodes="alone\n").ids == ["alone", *"abc"]


@pytest.mark.parametrize(
    "nodes",
    [
        "Doe, J\nNew York\n",
        'id\n"Doe, J"\nNew York\n',
        'id,size\n"Doe, J",1\nNew York,2\n',
        'x,id\ny,"Doe, J"\nz,New York\n',
    ],
)
def test_node_lists(tmp_path, nodes):
    assert read_from_contents(tmp_path, "New York\tDoe, J\n", nodes=nodes).ids == ["Doe, J", "New York"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,text\na,"x, ""y""\tz\nw"\nb,\nc,v\n', ['x, "y"\tz\nw', None, "v"]),
        ('id\ttext\na\t"x\nsecond\tline"\nb\t\nc\tv\n', ["x\nsecond\tline", None, "v"]),
        ('a\t5" disk\nb\t"Lone quote\nc\tv\n', ['5" disk', '"Lone quote', "v"]),
        ('a\t"Opens\nb\tbetween\nc\tcloses 12"\n', ['"Opens', "between", 'closes 12"']),
        ('a\t"Deep" learning\nb\t"x" and "y"\nc\t"v"\n', ['"Deep" learning', '"x" and "y"', "v"]),
        ('a\t"two\nlines"\nb\t"Lone\nc\t"Deep" sea\n', ["two\nlines", '"Lone', '"Deep" sea']),
        ('a,"Deep" learning\nb, "x, y"\nc,v\n', ['"Deep" learning', "x, y", "v"]),
        ("id,text\na,x, y, z\nb,w\nc,v\n", ["x, y, z", "w", "v"]),
        ("a;x, y\nb;w, z\nc;v, u\n", ["x, y", "w, z", "v, u"]),
        ("a Salt, pepper\nb Oil,  vinegar\nc\n", ["Salt, pepper", "Oil,  vinegar", None]),
        ("id text\na one two\nb three\nc 4\n", ["one two", "three", "4"]),
        (",id,text\n0,a,x\n1,b,y\n2,c,z\n", ["x", "y", "z"]),
        (",text\na,x\nb,y\nc,z\n", ["x", "y", "z"]),
        ("title,ID,year,abstract,label\nx,a,1,p,k\ny,b,2,,k\n,c,3,q,k\n", ["x p", "y", "q"]),
        ("a\tx\nb\ty\na\tz\nb\ty\nc\t\n", ["x z", "y", None]),
    ],
)
def test_text_cells_are_not_truncated(tmp_path, content, expected):
    assert get_node_texts(read_from_contents(tmp_path, PATH, text=content)) == dict(zip("abc", expected, strict=True))


def test_text_columns_and_lines_on_request(tmp_path):
    path = write_input_file(tmp_path, "t.csv", "ref,head,venue,tail\na,x,v,y\nb,,v,\n")
    assert read_text(path, id_column="ref", text_columns=["tail", "head"]) == {"a": "y x"}
    assert read_text(write_input_file(tmp_path, "t.txt", "1 a, b\n2 c, d\n"), text_lines=True) == {
        "1": "a, b",
        "2": "c, d",
    }


def test_a_very_long_cell(tmp_path):
    text = "word " * 2_000_000 + "end"
    assert get_node_texts(read_from_contents(tmp_path, PATH, text=f"a\t{text}\nb\tx\n"))["a"] == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,text\na,"x\ny"\nb\n', "line 4: expected 2"),
        ('a,x\nb,"cut sh', "line 2: a quote"),
        ("id\na\n", "one column"),
    ],
)
def test_broken_text(tmp_path, content, message):
    with pytest.raises(InputError, match=f"text.txt.*{message}"):
        read_from_contents(tmp_path, PATH, text=content)


def test_feature_table(tmp_path):
    content = (
        "id;age;income;zip;city;joined;label\n"
        "b;NA;1.200,50 €;02134;Paris;1970-01-02;x\n"
        "a;31;52 000;10001;;1970-01-01;y\n"
    )
    assert read_from_contents(tmp_path, PATH, features=content).features.to_pydict() == {
        "age": [None, 31, None],
        "income": [1200.5, 52000, None],
        "zip": ["02134", "10001", None],
        "city": ["Paris", None, None],
        "joined": [86400, 0, None],
    }
    selected = read_from_contents(
        tmp_path, PATH, features=content, feature_columns=["age", "label"], category_columns="age"
    )
    assert selected.features.to_pydict() == {"age": ["NA", "31", None], "label": ["x", "y", None]}


def test_one_file_for_text_and_features(tmp_path):
    path = write_input_file(tmp_path, "n.csv", "id,description,price\na,red shoe,3\n")
    network = read_from_contents(tmp_path, PATH, text=path, features=path)
    assert (get_node_texts(network)["a"], network.features.column_names) == ("red shoe", ["price"])


@pytest.mark.parametrize("cell", ["12k", "inf"])
def test_invalid_cell_in_numeric_feature_is_rejected(tmp_path, cell):
    content = "id,age\n" + "".join(f"n{i},{i}\n" for i in range(3)) + f"a,{cell}\n"
    with pytest.raises(InputError, match=f"features.txt, line 5: '{cell}' in 'age'.*--category-column"):
        read_from_contents(tmp_path, PATH, features=content)


@pytest.mark.parametrize(
    ("cell", "value"), [("$1,200.50", 1200.5), ("12%", 0.12), ("(3)", -3), ("3-", -3), ("−3", -3), ("１．５", 1.5)]
)
def test_spreadsheet_number_formats(tmp_path, cell, value):
    assert read_from_contents(tmp_path, PATH, features=f"id\tx\na\t{cell}\nb\t2\n").features["x"].to_pylist() == [
        value,
        2,
        None,
    ]


def test_a_repeated_id_in_features(tmp_path):
    assert read_from_contents(tmp_path, PATH, features="id,x,y\na,1,\nb,2,3\na,1,\n").features["x"].to_pylist() == [
        1,
        2,
        None,
    ]
    with pytest.raises(InputError, match="line 4: the id 'a' has other features on line 2"):
        read_from_contents(tmp_path, PATH, features="id,x\na,1\nb,2\na,3\n")


def test_bipartite(tmp_path):
    edges = "user,product\n17,17\n2,17\n2,5\n"
    network = read_from_contents(tmp_path, edges, bipartite=True)
    assert network.ids == ["source:2", "source:17", "target:5", "target:17"]
    assert network.bipartite
    assert network.n_edges == 3
    with pytest.raises(InputError, match="'17' is both a source and a target.*--side"):
        read_from_contents(tmp_path, edges, bipartite=True, text="17,x\n")
    for text, side in (("17,x\n", "target"), ("target:17,x\n", None), ("product_id,text\n17,x\n", None)):
        assert (
            get_node_texts(read_from_contents(tmp_path, edges, bipartite=True, text=text, side=side))["target:17"]
            == "x"
        )
    assert read_from_contents(tmp_path, edges, bipartite=True, text="5,x\n6,y\n").ids[:2] == ["target:5", "target:6"]


def test_matrix_rows_are_numbered_or_named(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.arange(6).reshape(3, 2))
    assert read_from_contents(tmp_path, "2,0\n", features=path).ids == ["0", "1", "2"]
    with pytest.raises(InputError, match="has 3 rows.*has 4 nodes, among them '3'"):
        read_from_contents(tmp_path, "0,1\n2,3\n", features=path)
    write_input_file(tmp_path, "x.ids.txt", "c\r\nz\r\na\r\n")
    network = read_from_contents(tmp_path, PATH, features=path)
    assert network.ids == list("czab")
    np.testing.assert_equal(network.features, [[0, 1], [2, 3], [4, 5], [np.nan, np.nan]])
    write_input_file(tmp_path, "x.ids.txt", "a\nb\n")
    with pytest.raises(InputError, match="has 3 rows, but .* has 2 ids"):
        read_from_contents(tmp_path, PATH, features=path)


def test_variables_of_a_mat_file(tmp_path):
    path, square = tmp_path / "m.mat", sp.csr_array(np.eye(3, k=1))
    scipy.io.savemat(path, {"W": square, "fea": np.ones((3, 2)), "gnd": np.ones((3, 1))})
    assert Network.read(path, features=path).summary() == "3 nodes, 2 edges, 2 features"
    scipy.io.savemat(path, {"W": square, "V": 2 * square})
    with pytest.raises(InputError, match=r"W \(3, 3\), V.*--edge-variable"):
        Network.read(path)
    assert get_edge_weights(Network.read(path, edge_variable="V")) == {("0", "1"): 2, ("1", "2"): 2}


def test_a_rectangular_matrix_is_bipartite(tmp_path):
    np.save(tmp_path / "m.npy", [[0, 0, 4], [1, 0, 0]])
    with pytest.raises(InputError, match="(?s)2 rows and 3 columns.*--bipartite"):
        Network.read(tmp_path / "m.npy")
    network = Network.read(tmp_path / "m.npy", bipartite=True)
    assert get_edge_weights(network) == {("source:0", "target:2"): 4, ("source:1", "target:0"): 1}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["objects.npy", "objects.npz", "pickle.npy", "pickle.npz", "pickle.pkl"])
def test_nothing_is_unpickled(tmp_path, name):
    path, payload = tmp_path / name, np.array([[Touch(tmp_path / "touched")]], object)
    if name.startswith("pickle"):
        path.write_bytes(pickle.dumps(payload))
    else:
        (np.save if name.endswith("npy") else np.savez)(path, payload)
    with pytest.raises(InputError, match=name):
        Network.read(path)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mtx", ".mat"])
def test_truncated_matrix_file_is_rejected(tmp_path, suffix):
    path, matrix = tmp_path / f"m{suffix}", np.ones((30, 30))
    savers = {".npy": np.save, ".npz": np.savez, ".mtx": lambda p, m: scipy.io.mmwrite(p, sp.coo_array(m))}
    savers.get(suffix, lambda p, m: scipy.io.savemat(p, {"m": m}))(path, matrix)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=f"m{suffix} is damaged"):
        Network.read(path)


def test_sparse_indices_out_of_range(tmp_path):
    np.savez(tmp_path / "m.npz", format="csr", shape=[2, 2], data=[1.0], indices=[10**6], indptr=[0, 1, 1])
    with pytest.raises(InputError, match="m.npz"):
        Network.read(tmp_path / "m.npz")


def test_labels(tmp_path):
    expected = Labels(["a", "007", "a"], ["01", "EU", "x y"])
    assert read_labels(write_input_file(tmp_path, "l.csv", "Node;Class\na;01\n007;EU\nb;\na;x y\n")) == expected
    assert read_labels(write_input_file(tmp_path, "l.csv", "a,Red\nb,RED\nc,x\nd,X\n")).labels == [
        "Red",
        "RED",
        "x",
        "X",
    ]
    wide = write_input_file(tmp_path, "w.csv", "id,field,venue\na,x,y\n")
    assert read_labels(wide, label_column="venue", side="target") == Labels(["target:a"], ["y"])
    with pytest.raises(InputError, match="--label-column"):
        read_labels(wide)


def test_describe(tmp_path):
    text = "id,text\na,red shoes\nb,red shoe\nz,blue\n"
    network = read_from_contents(
        tmp_path, "a,b,2\nb,c,1\nd,e,1\n", text=text, features="id,age,city\na,1,x\nb,2,x\nc,3,y\n"
    )
    lines = [" ".join(line.split()) for line in describe_network(network).split("\n")]
    assert "source: column 1; target: column 2; weight: column 3" in lines[0]
    assert {
        "Edges 3 undirected",
        "Components 3; the largest has 3 nodes",
        "Nodes without edges 1",
        "Nodes without text 3",
        "Vocabulary 2 words (red, shoe)",
        "Measurements 1 (age)",
        "Categorical 1 (city)",
    } <= set(lines)
