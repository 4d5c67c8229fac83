"""Files written by other programs, in cases that the round-trip tests of random networks do not cover."""

import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
from pyarrow import parquet
from reading import get_edge_weights, get_node_texts, read_from_contents, write_input_file

from nrl_fast import InputError, Network


def write_parquet(directory, table):
    parquet.write_table(table, directory / "t.parquet")
    return directory / "t.parquet"


def test_a_named_pandas_range_index_gives_the_ids(tmp_path):
    pd.DataFrame({"age": [9, 8, 7]}, pd.RangeIndex(1, 4, name="member")).to_parquet(tmp_path / "n.parquet")
    network = Network.read(features=tmp_path / "n.parquet")
    assert (network.ids, network.features.to_pydict()) == (list("123"), {"age": [9, 8, 7]})


def test_spark_vectors(tmp_path):
    cells = [
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2, 3]},
        None,
        {"type": 0, "size": 3, "indices": [2], "values": [5.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    table = pa.table({"id": list("abcd"), "v": pa.array(cells, pa.struct(fields))})
    features = Network.read(features=write_parquet(tmp_path, table)).features
    assert features.to_pydict() == {"v[0]": [1, None, 0, 0], "v[1]": [2, None, 0, 0], "v[2]": [3, None, 5, 0]}


def test_uuids_and_decimals_as_ids(tmp_path):
    node = uuid.UUID(int=2**127 + 5)
    decimals = pa.array([Decimal(20), Decimal(0)], pa.decimal128(38, 10))
    table = pa.table({"source": pa.array([node.bytes] * 2, pa.binary(16)), "target": decimals})
    assert Network.read(write_parquet(tmp_path, table)).ids == ["0", "20", str(node)]


def test_polars_categoricals(tmp_path):
    frame = pl.DataFrame({"id": ["a", "b"], "k": ["x", None]}).cast({"id": pl.Categorical, "k": pl.Enum(["x"])})
    frame.write_parquet(tmp_path / "n.parquet")
    for features in (frame, tmp_path / "n.parquet"):
        network = Network.read(features=features)
        assert (network.ids, network.features.to_pydict()) == (["a", "b"], {"k": ["x", None]})


def test_a_partitioned_parquet_directory(tmp_path):
    for source in "ab":
        (tmp_path / f"source={source}").mkdir()
        write_parquet(tmp_path / f"source={source}", pa.table({"target": ["c"]}))
    assert get_edge_weights(Network.read(tmp_path)) == {("a", "c"): 1, ("b", "c"): 1}


def test_a_directory_of_unrelated_files_is_rejected(tmp_path):
    write_input_file(tmp_path, "edges.csv", "a,b\n")
    write_input_file(tmp_path, "labels.csv", "a,x\n")
    with pytest.raises(InputError, match="a directory must contain"):
        Network.read(tmp_path)


def test_a_workbook_of_several_sheets(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "w.xlsx"
    sheets = {"Links": [["My links"], [], ["from", "to"], [1, 2]], "People": [["id", "bio"], [1, 'a, "b"\nc']]}
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    with pytest.raises(InputError, match="'Links', 'People'. Name one with --edge-sheet"):
        Network.read(path)
    network = Network.read(path, text=path, edge_sheet="Links", node_sheet="People")
    assert (get_edge_weights(network), get_node_texts(network)) == ({("1", "2"): 1}, {"1": 'a, "b"\nc', "2": None})


def test_a_matrix_in_a_matlab_struct(tmp_path):
    scipy.io.savemat(tmp_path / "m.mat", {"Problem": {"name": "x", "id": 7, "A": sp.csc_array(np.eye(3, k=1))}})
    assert get_edge_weights(Network.read(tmp_path / "m.mat")) == {("0", "1"): 1, ("1", "2"): 1}


def test_pajek_without_a_line_for_each_vertex(tmp_path):
    network = read_from_contents(tmp_path, '% note\n*Vertices 4\n2 "b c"\n*Arcs\n1 2 3\n*Edges\n2 3\n', directed=True)
    assert network.ids == ["1", "b c", "3", "4"]
    assert get_edge_weights(network) == {("1", "b c"): 3, ("b c", "3"): 1, ("3", "b c"): 1}
    with pytest.raises(InputError, match="only the sections"):
        read_from_contents(tmp_path, "*Vertices 3\n*Edgeslist\n1 2 3\n")


def test_the_attributes_in_a_graph_file_are_read_on_request(tmp_path):
    nodes = 'node [ id 0 label "a" club 1 ] node [ id 1 label "b" club 2 ]'
    path = write_input_file(tmp_path, "g.gml", f'Creator "x"\ngraph\n[ {nodes} edge [ source 0 target 1 value 4 ] ]')
    network = Network.read(path)
    assert (get_edge_weights(network), network.features) == ({("a", "b"): 4}, None)
    assert Network.read(path, features=path).features.to_pydict() == {"club": [1, 2]}


@pytest.mark.parametrize("content", ['{"a": "b"}', '{"a": [1', '[{"source": 1}, 2]', '{"a": 1}\n{"a": [}\n'])
def test_json_without_edges_is_rejected(tmp_path, content):
    with pytest.raises(InputError, match="edges.txt"):
        read_from_contents(tmp_path, content)
