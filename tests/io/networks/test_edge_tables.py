"""Edges keep their times, signs and features in `Network.edge_tables`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from reading import get_edge_weights, read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.data.relations import encode_pairs
from nrl_fast.evaluation.ranking_splits import collect_timed_edges, split_by_time
from nrl_fast.io.networks.describe import describe_network
from nrl_fast.io.tables import chunking, files
from nrl_fast.models.recommender.graph import Graph

PAYMENTS = "from,to,amount,when,channel\nb,a,5,30,web\nb,a,2,10,shop\na,c,-4,20,web\nc,c,1,40,\n"
OPTIONS = {"time_column": "when", "edge_feature_columns": ["channel"], "signed": True}
ROWS = [("b", "a", 5, 30, "web"), ("b", "a", 2, 10, "shop"), ("a", "c", -4, 20, "web"), ("c", "c", 1, 40, None)]


def list_rows(network, relation=""):
    rows = zip(*network.edge_tables[relation].to_pydict().values(), strict=True)
    return [(network.ids[source], network.ids[target], *values) for source, target, *values in rows]


def test_rows_are_kept_as_given_and_negative_ones_link_nothing(tmp_path):
    network = read_from_contents(tmp_path, PAYMENTS, **OPTIONS)
    assert network.edge_tables[""].column_names == ["source", "target", "weight", "time", "channel"]
    assert (list_rows(network), get_edge_weights(network)) == (ROWS, {("a", "b"): 7})
    assert "weight (1 negative), time (10 to 40), channel; 4 rows" in describe_network(network)


def test_edges_without_columns_have_no_table(tmp_path):
    assert read_from_contents(tmp_path, "from,to,weight,time\na,b,2,1\n").edge_tables == {}


def test_a_feature_does_not_change_the_weights_or_replace_a_column(tmp_path):
    content = "payer,payee,amount,source\na,b,5,web\nb,c,2,shop\n"
    network = read_from_contents(tmp_path, content, edge_feature_columns=["amount", "source"])
    assert network.edge_tables[""].column_names == ["source", "target", "weight", "amount", "source_feature"]
    assert get_edge_weights(network) == {("a", "b"): 5, ("b", "c"): 2}


def test_a_manifest_section_and_a_relation_column_give_a_table_for_each_relation(tmp_path):
    write_input_file(tmp_path, "e.csv", PAYMENTS)
    section = '[edges.pays]\nfile="e.csv"\nsource="n"\ntarget="n"\ntime_column="when"\nsigned=true\n'
    network = Network.read(write_input_file(tmp_path, "n.toml", section + 'edge_feature_columns=["channel"]'))
    assert list_rows(network, "pays") == [(f"n:{a}", f"n:{b}", *values) for a, b, *values in ROWS]
    network = read_from_contents(tmp_path, PAYMENTS, time_column="when", signed=True, relation_column="channel")
    assert list(network.edge_tables) == [relation.name for relation in network.relations]
    assert list_rows(network, "web") == [ROWS[0][:4], ROWS[2][:4]]


def test_graphs_and_matrices_keep_negative_edges():
    graph = nx.DiGraph([("a", "b", {"weight": -1, "day": 3}), ("b", "c", {"day": 4})])
    network = Network.read(graph, signed=True, time_column="day")
    assert (list_rows(network), get_edge_weights(network)) == ([("a", "b", -1, 3), ("b", "c", 1, 4)], {("b", "c"): 1})
    matrix = np.array([[0, -2.0, 0], [0, 0, 3], [0, 0, 0]])
    with pytest.raises(InputError, match="signed=True"):
        Network.read(matrix)
    assert list_rows(Network.read(matrix, signed=True)) == [("0", "1", -2), ("1", "2", 3)]
    with pytest.raises(InputError, match="no column for --time-column"):
        Network.read(matrix, time_column=1)


@pytest.mark.parametrize(
    "time_format",
    ["%Y-%m-%d", "%d-%m-%Y", "%Y/%m/%d", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M:%S", "%b %d, %Y", "%m/%d/%Y %I:%M %p"],
)
def test_time_formats(tmp_path, time_format):
    times = [datetime(2024, 2, 10, 15, 30), datetime(2023, 10, 20, 9, 5)]
    content = "from\tto\tat\n" + "".join(f"a\tb\t{time:{time_format}}\n" for time in times)
    expected = [datetime.strptime(f"{time:{time_format}}", time_format) for time in times]
    assert read_from_contents(tmp_path, content, time_column="at").edge_tables[""]["time"].to_pylist() == expected


def test_times_with_a_zone_are_utc(tmp_path):
    expected = [("a", "b", datetime(2024, 1, 1, 10, tzinfo=UTC))]
    assert list_rows(read_from_contents(tmp_path, "a,b,2024-01-01T12:00:00+02:00\n", time_column=3)) == expected
    frame = pd.DataFrame({"from": ["a"], "to": ["b"], "at": pd.to_datetime(["2024-01-01T12:00:00+02:00"])})
    assert list_rows(Network.read(frame, time_column="at")) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["01/02/2024", "03/04/2024"], "day and the month"), (["5", ""], "line 3"), (["2024-01-01", "NA"], "line 3")],
)
def test_ambiguous_or_missing_time_is_rejected(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read_from_contents(tmp_path, "from,to,at\n" + "".join(f"a,b,{cell}\n" for cell in cells), time_column="at")


def test_tables_follow_subsets_hidden_pairs_and_added_nodes(tmp_path):
    network = read_from_contents(tmp_path, PAYMENTS, **OPTIONS)
    assert list_rows(network.subset([2, 0])) == ROWS[2:]
    assert list_rows(network.drop_pairs(encode_pairs(np.array([0]), np.array([1]), 3))) == ROWS[2:]
    assert list_rows(Network.read(network, nodes=["z", "c"])) == ROWS
    with pytest.raises(InputError, match="rows from 0 to 2"):
        replace(network, edge_tables={"": pa.table({"source": [0], "target": [3]})})


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("rating,at", {"drop_columns": ["at"]}, 3),
        ("rating,at", {"time_column": "at"}, 1),
        ("rating,timestamp", {}, 1),
        ("count,timestamp", {}, 6),
        ("amount,at", {"time_column": "at"}, 6),
    ],
)
def test_the_last_rating_counts_and_other_weights_add_up(tmp_path, header, options, expected):
    network = read_from_contents(tmp_path, f"from,to,{header}\na,b,2,5\na,b,1,9\na,b,3,7\na,c,4,1\n", **options)
    assert get_edge_weights(network) == {("a", "b"): expected, ("a", "c"): 4}
    assert ("2 earlier ratings" in " ".join(network.notes)) == header.startswith("rating")


def test_a_split_by_time_trains_on_the_last_rating_before_the_cutoff(tmp_path):
    content = "from,to,rating,at\na,b,2,1\na,b,3,2\na,b,-5,9\nb,c,1,1\nb,c,4,9\na,c,1,3\nc,d,1,8\n"
    network = read_from_contents(tmp_path, content, time_column="at", signed=True)
    graph = Graph.from_network(network)
    train = split_by_time(network, graph, collect_timed_edges(network, graph)).train
    assert get_edge_weights(train) == {("a", "b"): 3, ("b", "c"): 1, ("a", "c"): 1}
    assert sorted(train.edge_tables[""]["time"].to_pylist()) == [1, 1, 2, 3]


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y"])
@pytest.mark.parametrize("weight_option", ["weight_column", "distance_column"])
@pytest.mark.parametrize("header", ["user,item", "source,target"])
def test_chunks_give_the_same_network_as_the_whole_file(tmp_path, monkeypatch, time_format, weight_option, header):
    rng, start = np.random.default_rng(0), datetime(2024, 1, 1)
    content = f"{header},rating,at,shop,type\n" + "".join(
        f"{rng.integers(20) or ''},{rng.integers(30)},{rng.integers(6)},{start + timedelta(hours=row):{time_format}},"
        f"s{row % 7},{'xy'[row % 2]}\n"
        for row in range(400)
    )
    options = {"time_column": "at", "edge_feature_columns": ["shop"], "skip_empty_ids": True, weight_option: "rating"}
    expected = read_from_contents(tmp_path, content, **options)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(chunking, "HEAD_ROWS", 30)
    if time_format.startswith("%Y"):  # in the other format, the day and the month are ambiguous in the first chunk
        monkeypatch.setattr(files, "read_bytes", None)
    actual = read_from_contents(tmp_path, content, **options)
    assert (actual.ids, actual.notes, actual.edge_tables) == (expected.ids, expected.notes, expected.edge_tables)
    assert get_edge_weights(actual) == get_edge_weights(expected)
