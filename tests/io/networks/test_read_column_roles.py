"""Column roles in published formats: each table is read correctly, or the error suggests the correct options."""

import numpy as np
import pytest
from reading import get_edge_weights, get_node_texts, parse_suggested_options, read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.io.networks.labels import read_labels


def make_unweighted_edges(*pairs):
    return {tuple(pair.split()): 1 for pair in pairs}


PATH = make_unweighted_edges("7 8", "8 9", "9 5")
WORDS = make_unweighted_edges("elk fox", "fox gnu", "gnu elk")
BIPARTITE = make_unweighted_edges("source:7 target:8", "source:8 target:9", "source:9 target:5")
WEIGHTED = {("7", "8"): 3, ("8", "9"): 1, ("9", "5"): 2}
UNAMBIGUOUS = {
    "users and films": ("userId,filmId,timestamp\n7,8,9\n8,9,9\n9,5,9\n", BIPARTITE),
    "Neo4j's two sets of ids": (":START_ID(Pilot),:END_ID(Plane),:TYPE\n7,8,X\n8,9,X\n9,5,X\n", BIPARTITE),
    "Neo4j's one set": (":START_ID(P),w:int,:END_ID(P)\n7,3,8\n8,1,9\n9,2,5\n", WEIGHTED),
    "KONECT, two sides": ("% bip unweighted\n% 3 3 3\n7 8\n8 9\n9 5\n", BIPARTITE),
    "KONECT, with times": ("% asym positive\n7 8\t3\t11\n8 9\t1\t12\n9 5\t2\t13\n", WEIGHTED),
    "one kind in two roles": ("from_user_id,to_user_id\n7,8\n8,9\n9,5\n", PATH),
    "keys of two kinds": ("customer_key,product_key\n7,8\n8,9\n9,5\n", BIPARTITE),
    "twins with roles": ("trip,end_stop_id,start_stop_id\nx,8,7\ny,9,8\nz,5,9\n", PATH),
    "N-Triples": ("elk sees fox .\nfox sees gnu .\ngnu sees elk .\n", WORDS),
    "users and friends": ("userID,friendID\n7,8\n8,9\n9,5\n", PATH),
    "an edge's number": ("link_id,city1,city2\n7,7,8\n8,8,9\n9,9,5\n", PATH),
    "an order's number": ("sale_id,user_id,item_id\n31,7,8\n32,8,9\n33,9,5\n", BIPARTITE),
    "a column of ids": ("source,target,session_id\n7,8,4\n8,9,4\n9,5,6\n", PATH),
    "a multigraph's key": ("source,target,key\n7,8,0\n8,9,0\n9,5,1\n", PATH),
    "a tree": ("id,parent_id,name\n7,8,x\n8,9,y\n9,5,z\n", PATH),
    "remarks": ("source,target,Remarks\n7,8,fine\n8,9\n9,5,so so\n", PATH),
    "times": ("Source Target Time\n7 8 0\n8 9 40\n9 5 90\n", PATH),
    "a header in a comment": ("# src dst time\n7 8 4\n8 9 2\n9 5 9\n", PATH),
    "dates": ("7,8,2024-01-02\n8,9,2024-01-03\n9,5,2024-01-01\n", PATH),
    "years called from and to": ("who,firm,from,to\nelk,fox,2001,2003\nfox,gnu,2002,2004\ngnu,elk,1999,2000\n", WORDS),
    "a combined score": ("#gene1,gene2,x,y,z,combined_score\n7,8,0,0,0,3\n8,9,5,0,0,1\n9,5,0,0,0,2\n", WEIGHTED),
    "counts without a name": ("7 8 3\n8 9 1\n9 5 2\n", WEIGHTED),
    "whole numbers from pandas": ("source,target\n7,8.0\n8,9.0\n9,5.0\n", PATH),
    "whole numbers from NumPy": ("".join(f"{a:.18e} {b:.18e}\n" for a, b in [(7, 8), (8, 9), (9, 5)]), PATH),
    "head, relation, tail": ("elk\tsees\tfox\nfox\thears\tgnu\ngnu\tsees\telk\n", WORDS),
    "head, tail, relation": ("elk\tfox\tsees\nfox\tgnu\thears\ngnu\telk\tsees\n", WORDS),
    "named triples": ("id,subject,predicate,object\nx,7,p,8\ny,8,p,9\nz,9,q,5\n", PATH),
    "followers": ("follower,followed\nelk,fox\nfox,gnu\ngnu,elk\n", WORDS),
    "a matrix": (",elk,gnu,fox\nelk,0,0,1\nfox,,1,0\ngnu,1,0,0\n", WORDS),
    "R's matrix": ('"elk" "fox" "gnu"\n"elk" 0 1 0\n"fox" 0 0 1\n"gnu" 1 0 0\n', WORDS),
    "double colons": ("7::8::3\n8::9::1\n9::5::2\n", WEIGHTED),
    "NetworkX with tabs": ("7\t8\t{'weight': 3, 'k': 0}\n8\t9\t{}\n9\t5\t{'weight': 2}\n", WEIGHTED),
    "lists in JSON": ('{"7": [8], "8": [9], "9": [5], "5": []}', PATH),
}


@pytest.mark.parametrize("case", UNAMBIGUOUS)
def test_unambiguous_table_is_read(tmp_path, case):
    content, edges = UNAMBIGUOUS[case]
    network = read_from_contents(tmp_path, content, directed=True)
    assert (get_edge_weights(network), network.bipartite) == (edges, edges is BIPARTITE)


AMBIGUOUS = {
    "buyers, one set": ("buyer_id,seller_id\n7,8\n8,9\n9,5\n", {"bipartite": False}, PATH),
    "buyers, two sets": ("buyer_id,seller_id\n7,8\n8,9\n9,5\n", {"bipartite": True}, BIPARTITE),
    "seconds": ("7 8 5\n8 9 700\n9 5 64000\n", {"weighted": False}, PATH),
    "relations by number": ("7 8 1\n8 9 0\n9 5 1\n", {"weighted": False}, PATH),
    "numbered triples": ("7 1 8\n8 1 9\n9 1 5\n", {"source_column": 1, "target_column": 3}, PATH),
    "a number of unknown meaning": ("from,to,lanes\n7,8,3\n8,9,1\n9,5,2\n", {"weight_column": "lanes"}, WEIGHTED),
    "two strengths": ("from,to,score,count\n7,8,1,3\n8,9,1,1\n9,5,1,2\n", {"weight_column": "count"}, WEIGHTED),
    "ratings and times": ("7\t8\t3\t50\n8\t9\t1\t60\n9\t5\t2\t70\n", {"weight_column": 3}, WEIGHTED),
    "triples that share no id": (
        "elk eats moss\nfox eats hen\n",
        {"source_column": 1, "target_column": 3},
        make_unweighted_edges("elk moss", "fox hen"),
    ),
    "an unusual header": ("mentor,pupil\nelk,fox\nfox,gnu\ngnu,elk\n", {"edge_header": True}, WORDS),
    "counts on the first line": ("10 3\n7 8\n8 9\n9 5\n", {"edge_header": True}, PATH),
    "lists": ("x\tm n\ny\tn\n", {"list_separator": "space"}, make_unweighted_edges("x m", "x n", "y n")),
    "lists in brackets": (
        'id,refs\nx,"[1, 2]"\ny,[2]\n',
        {"list_separator": ","},
        make_unweighted_edges("x 1", "x 2", "y 2"),
    ),
    "a table of nodes": (
        '{"id": "x", "title": "T", "refs": ["y", "z"]}\n{"id": "y", "title": "U", "refs": []}\n',
        {"source_column": "id", "target_column": "refs"},
        make_unweighted_edges("x y", "x z"),
    ),
    "a time first": (
        "1500000009 7 8\n1500000003 8 9\n1500000005 9 5\n",
        {"source_column": 2, "target_column": 3},
        PATH,
    ),
    "an id like a time": ("1500000009 7 8\n", {"weight_column": 3}, {("1500000009", "7"): 8}),
    "sets": ("x\t{'m', 'n'}\ny\t{'n'}\n", {"list_separator": ","}, make_unweighted_edges("x m", "x n", "y n")),
    "a bare matrix": ("0 1 0\n0 0 1\n1 0 0\n", {"adjacency_matrix": True}, make_unweighted_edges("0 1", "1 2", "2 0")),
    "a cross table": (
        ",x,y,z\nm,1,0,0\nn,0,0,1\n",
        {"adjacency_matrix": True, "bipartite": True},
        make_unweighted_edges("source:m target:x", "source:n target:z"),
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_ambiguous_table_error_suggests_the_correct_options(tmp_path, case):
    content, options, edges = AMBIGUOUS[case]
    with pytest.raises(InputError, match="It starts:\n") as error:
        read_from_contents(tmp_path, content)
    assert options in parse_suggested_options(error.value)
    assert get_edge_weights(read_from_contents(tmp_path, content, directed=True, **options)) == edges


@pytest.mark.parametrize("content", ["3\n7 8 1\n", "9 3\n7 8 1\n"])
def test_count_line_before_wider_rows_requires_edge_header(tmp_path, content):
    content += "8 9 1\n9 5 1\n"
    with pytest.raises(InputError, match="line 1: .*--edge-header"):
        read_from_contents(tmp_path, content)
    assert get_edge_weights(read_from_contents(tmp_path, content, edge_header=True, directed=True)) == PATH


@pytest.mark.parametrize("name", ["distance_km", "p_value"])
def test_distance_column_is_not_inferred_as_weight(tmp_path, name):
    content = f"from,to,{name}\na,b,0\nb,c,2\nc,d,6\n"
    with pytest.raises(InputError) as error:
        read_from_contents(tmp_path, content)
    assert parse_suggested_options(error.value) == [{"distance_column": name}, {"weighted": False}]
    edges = get_edge_weights(read_from_contents(tmp_path, content, distance_column=name))
    assert edges == pytest.approx({("a", "b"): 1, ("b", "c"): 4 / 6, ("c", "d"): 0.4})


def test_rows_of_weight_zero_are_counted(tmp_path):
    assert "Left out 1 edge of weight 0." in read_from_contents(tmp_path, "a b 0.5\nb c 0\n").notes


def test_unnamed_columns_with_separate_id_ranges_are_ambiguous(tmp_path):
    ratings = "".join(f"{1 + film % 30}\t{1 + film % 70}\n" for film in range(5, 200))
    with pytest.raises(InputError, match="count up to 30 and the targets up to 70") as error:
        read_from_contents(tmp_path, ratings)
    assert [
        len(read_from_contents(tmp_path, ratings, **options).ids) for options in parse_suggested_options(error.value)
    ] == [100, 70]
    assert read_from_contents(tmp_path, "".join(f"{child} {child // 2}\n" for child in range(2, 99))).n_edges == 97


def test_id_column_name_selects_the_bipartite_side(tmp_path):
    network = read_from_contents(
        tmp_path, "userId,movieId,rating\n1,2,4\n2,1,5\n", text="movieId,title\n1,Dune\n2,Heat\n"
    )
    assert get_node_texts(network) == {"target:1": "Dune", "target:2": "Heat", "source:1": None, "source:2": None}


@pytest.mark.parametrize("classes", [["Oak", "Ash", "Oak"], [0, 4, 2]])
def test_a_last_column_may_be_the_class(tmp_path, classes):
    content = "".join(f"n{row}\t" + "0\t1\t" * 4 + f"{label}\n" for row, label in enumerate(classes))
    with pytest.raises(InputError, match="may be the class") as error:
        read_from_contents(tmp_path, features=content)
    column_counts = [
        read_from_contents(tmp_path, "n0 n1\n", features=content, **options).features.shape[1]
        for options in parse_suggested_options(error.value)
    ]
    assert column_counts == [8, 9]


def test_dropped_columns(tmp_path):
    edges, features = "from,to,lanes\na,b,3\n", "id,x,y,z\na,1,2,3\n"
    network = read_from_contents(tmp_path, edges, features=features, drop_columns=["lanes", "X", 3])
    assert (get_edge_weights(network), network.features.column_names) == ({("a", "b"): 1}, ["z"])
    assert get_edge_weights(read_from_contents(tmp_path, "a b 0.5\n", features=features, drop_columns=3)) == {
        ("a", "b"): 0.5
    }
    with pytest.raises(InputError, match="no column 'q' to leave out"):
        read_from_contents(tmp_path, features=features, drop_columns="q")


def test_one_based_ids_are_inferred_for_rows_without_ids(tmp_path):
    matrix = write_input_file(tmp_path, "m.mtx", "%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n")
    network = Network.read(matrix, text=write_input_file(tmp_path, "t.csv", "id,text\n1,x\n2,y\n3,z\n"))
    assert (network.ids, get_edge_weights(network)) == (list("123"), {("1", "2"): 1})
    partial_text = write_input_file(tmp_path, "t.csv", "id,text\n1,x\n2,y\n")
    with pytest.raises(InputError, match="--first-id 0.*--first-id 1"):
        Network.read(matrix, text=partial_text)
    assert get_edge_weights(Network.read(matrix, text=partial_text, first_id=0)) == {("0", "1"): 1}
    np.save(tmp_path / "x.npy", np.eye(3))
    assert read_from_contents(tmp_path, "1 3\n", features=tmp_path / "x.npy").ids == list("123")


def test_features_and_labels_without_ids(tmp_path):
    network = read_from_contents(tmp_path, "0,2\n", features="0.5,1\n-1.5,2\n0.5,3\n\n")
    assert (network.ids, network.features.to_pydict()) == (list("012"), {"0": [0.5, -1.5, 0.5], "1": [1, 2, 3]})
    with pytest.raises(InputError, match="--no-ids"):
        read_from_contents(tmp_path, "0,2\n", features="2,1\n0,2\n2,3\n")
    assert read_from_contents(tmp_path, "0,2\n", features="2,1\n0,2\n2,3\n", ids=False).features["0"].to_pylist() == [
        2,
        0,
        2,
    ]
    assert read_from_contents(tmp_path, "7.5,8.5\n", features="7.5,1,2\n8.5,3,4\n").ids == ["7.5", "8.5"]
    labels = read_labels(write_input_file(tmp_path, "l.csv", "4\nnan\n7\n"))
    assert (labels.ids, labels.labels) == (["0", "2"], ["4", "7"])
    with pytest.raises(InputError, match="some are empty"):
        read_labels(write_input_file(tmp_path, "l.csv", "4\n\n7\n"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"[1.5, -2]"', "[]", "[3 4e0]"], {"x[0]": [1.5, None, 3], "x[1]": [-2, None, 4]}),
        (["1 2 3", "", "4 5 6"], {"x[0]": [1, None, 4], "x[1]": [2, None, 5], "x[2]": [3, None, 6]}),
        (["Pop|Ska", "", "Ska"], {"x": [["Pop", "Ska"], None, ["Ska"]]}),
        (["Pop; Ska", "", "Ska; Dub"], {"x": [["Pop", "Ska"], None, ["Ska", "Dub"]]}),
        (["\"['a b', 'c']\"", "[]", "['c']"], {"x": [["a b", "c"], None, ["c"]]}),
        (['"[4, 9]"', "[]", "[9]"], {"x": [["4", "9"], None, ["9"]]}),
        (['"Lyon, France"', "", '"Nice, France"'], {"x": ["Lyon, France", None, "Nice, France"]}),
        (["1970-01-01 00:01:00 UTC", "", "1970-01-02 00:00:00 UTC"], {"x": [60, None, 86400]}),
        (["1970-01-01T00:01:00.123456789", "", "1970-01-01T00:00:02"], {"x": [60, None, 2]}),
    ],
)
def test_feature_cell_formats(tmp_path, cells, expected):
    content = "id,x\n" + "".join(f"n{row},{cell}\n" for row, cell in enumerate(cells))
    assert read_from_contents(tmp_path, features=content).features.to_pydict() == expected


def test_vector_with_ellipsis_is_rejected(tmp_path):
    with pytest.raises(InputError, match="line 2: .*not a whole vector"):
        read_from_contents(tmp_path, features="id,x\na,[0.1 0.2 ... 0.9]\n")


@pytest.mark.parametrize(
    "content",
    [
        "Id,Label,side\n1,Red Sky,x\n2,Old Sea,x\n3,Far Bay,y\n",
        "1|Red Sky|0|1\n2|Old Sea|1|1\n3|Far Bay|0|0\n",
        "1::Red Sky\n2::Old Sea\n3::Far Bay\n",
        "id\ttitle\tyear\n1\tRed Sky\t1990\n2\tOld Sea\n3\tFar Bay\t1991\n",
        '{"1": "Red Sky", "2": "Old Sea", "3": "Far Bay"}',
    ],
)
def test_titles(tmp_path, content):
    assert get_node_texts(read_from_contents(tmp_path, "1\t2\n2\t3\n", text=content)) == {
        "1": "Red Sky",
        "2": "Old Sea",
        "3": "Far Bay",
    }


def test_truncated_last_row_is_rejected(tmp_path):
    with pytest.raises(InputError, match="line 3: expected 3 cells"):
        read_from_contents(tmp_path, features="id,x,y\na,1,2\nb,1")


def test_word2vec_text_as_features(tmp_path):
    network = read_from_contents(tmp_path, "b a\n", features="2 3\na 1 2 3 \nb 4 5 6 \n")
    assert (network.ids, network.features.to_pydict()) == (["a", "b"], {"0": [1, 4], "1": [2, 5], "2": [3, 6]})
