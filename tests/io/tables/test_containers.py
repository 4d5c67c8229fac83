"""Compression, columnar files, directories of shards, workbooks, and the formats that are rejected by name."""

import bz2
import gzip
import lzma
import pickle
import sqlite3
from compression import zstd
from contextlib import closing

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import orc, parquet
from reading import get_edge_weights, read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables import chunking

EDGES = pa.table({"source": ["a", "b"], "target": ["b", "c"]})
EXPECTED_EDGES = {("a", "b"): 1, ("b", "c"): 1}


def write_ipc_file(table, path, open_writer=pa.ipc.new_file):
    with open_writer(path, table.schema) as writer:
        writer.write_table(table)


def write_shard(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)


def write_workbook(path, rows, cells=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for reference, value in dict(cells).items():
        workbook.active[reference] = value
    workbook.save(path)
    return path


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd])
def test_compressed_text_is_read_and_its_truncation_is_rejected(tmp_path, module):
    data = module.compress(b"source,target\na,b\n") + module.compress(b"b,c\n")
    assert get_edge_weights(read_from_contents(tmp_path, data)) == EXPECTED_EDGES
    with pytest.raises(InputError, match="cut short"):
        read_from_contents(tmp_path, data[:-3])


@pytest.mark.parametrize("write_table", [parquet.write_table, orc.write_table, write_ipc_file])
def test_columnar_files_and_shards_need_no_suffix(tmp_path, write_table):
    write_table(EDGES[:1], tmp_path / "20250101_xyz")
    write_table(EDGES[1:].select(["target", "source"]), tmp_path / "other")
    assert get_edge_weights(Network.read(tmp_path / "other")) == {("b", "c"): 1}
    assert get_edge_weights(Network.read(tmp_path)) == EXPECTED_EDGES


def test_an_arrow_stream_file(tmp_path):
    write_ipc_file(EDGES, tmp_path / "edges", pa.ipc.new_stream)
    assert get_edge_weights(Network.read(tmp_path / "edges")) == EXPECTED_EDGES


def test_text_that_starts_with_a_magic_number_is_text(tmp_path):
    assert read_from_contents(tmp_path, "ORC,BZh9\nBZh9,PAR1\nPAR1,ORC\n").ids == ["BZh9", "ORC", "PAR1"]


@pytest.mark.parametrize("seed", range(4))
def test_random_shards_give_the_rows_in_order_whole_and_in_chunks(tmp_path, monkeypatch, seed):
    rng, expected = np.random.default_rng(seed), []
    for index in range(12):
        names = [f"n{value}" for value in rng.integers(9, size=rng.integers(1, 4))]
        strings = pa.array(names, rng.choice([pa.string(), pa.large_string()]))
        counts = pa.array([index] * len(names), rng.choice([pa.int32(), pa.int64(), pa.float64()]))
        table = pa.table({"name": strings.dictionary_encode() if rng.random() < 0.5 else strings, "count": counts})
        partition = "007" if index < 11 else "__HIVE_DEFAULT_PARTITION__"
        write_shard(tmp_path / f"code={partition}" / f"part.{index}.parquet", table.select(rng.permutation(2).tolist()))
        expected += [{"name": name, "count": index, "code": "007" if index < 11 else None} for name in names]
    assert Network.read(features=tmp_path, ids=False).features.to_pylist() == expected
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 500)
    chunks = pickle.loads(pickle.dumps(chunking.read_first_chunk(tmp_path, "features", ReadOptions()).chunks))
    tables = [chunks.read_columns(index)[len(chunks.read_head()) * bool(index) :] for index in range(len(chunks))]
    assert pa.concat_tables(tables).to_pylist() == expected


def test_shards_with_different_columns_are_rejected(tmp_path):
    write_shard(tmp_path / "edges.parquet", EDGES)
    write_shard(tmp_path / "nodes.parquet", pa.table({"id": ["a"]}))
    with pytest.raises(InputError, match="different columns: source, target; and id"):
        Network.read(tmp_path)


@pytest.mark.parametrize("names", [("links9.csv", "links10.csv"), ("part-0-ab.csv", "part-0-cd.csv")])
def test_text_shards(tmp_path, names):
    write_input_file(tmp_path, names[0], "source,target\na,b")
    write_input_file(tmp_path, names[1], "source,target\nb,c\n")
    assert get_edge_weights(Network.read(tmp_path)) == EXPECTED_EDGES


@pytest.mark.parametrize("names", [("train.csv", "test.csv"), ("parts.csv", "departments.csv")])
def test_text_files_with_unrelated_names_are_not_concatenated(tmp_path, names):
    for name in names:
        write_input_file(tmp_path, name, "source,target\na,b\n")
    with pytest.raises(InputError, match=f"a directory must contain.*{names[0]}"):
        Network.read(tmp_path)


@pytest.mark.parametrize("subdirectory", ["", "table", "table/data", "table/data/year=2025"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_table_formats_with_a_log_are_rejected(tmp_path, marker, name, subdirectory):
    write_shard(tmp_path / "table/data/year=2025/a.parquet", EDGES)
    (tmp_path / "table" / marker).parent.mkdir()
    write_input_file(tmp_path / "table", marker, "{}")
    with pytest.raises(InputError, match=name):
        Network.read(tmp_path / subdirectory)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('// imports\nstrict digraph "a b" {\n a -> b\n}\n', "DOT"),
        ("graph {\n a -- b\n}\n".encode("utf-16"), "DOT"),
        ("@prefix e: <urn:e:> .\ne:a e:p e:b .\n", "Turtle"),
        ("<urn:a> a <urn:T> ;\n <urn:p> <urn:b> .\n", "Turtle"),
        ("<urn:a> <urn:p> <urn:b> ;\n <urn:q> <urn:c> .\n", "Turtle"),
        ('<?xml version="1.0"?><r:RDF xmlns:r="urn:r"/>', "RDF/XML"),
        ("<!DOCTYPE html>\n<html></html>", "HTML"),
        ("c example\np edge 2 1\ne 1 2\n", "DIMACS"),
        ("TY  - JOUR\nTI  - Rivers\nER  -\n", "not a table"),
        ("FN Export\r\nVR 1.0\r\nPT J\r\n", "not a table"),
        ("@book{key,\n title = {Rivers}\n}\n", "BibTeX"),
        (b"Obj\x01\x04\x14avro.codec", "Avro"),
        (pickle.dumps([("a", "b")]), "pickle"),
        (b"\xfe\x01" + bytes(20), "unknown format"),
    ],
)
def test_an_unsupported_format_is_named_and_no_option_is_offered(tmp_path, content, name):
    for options in ({}, {"adjacency_list": True}):
        with pytest.raises(InputError, match=name) as raised:
            read_from_contents(tmp_path, content, **options)
        assert " --" not in str(raised.value)


@pytest.mark.parametrize("role", ["text", "features", "nodes"])
def test_a_sqlite_file_of_nodes_is_named(tmp_path, role):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE items (id)")
    with pytest.raises(InputError, match="SQLite database"):
        Network.read(**{role: tmp_path / "shop.db"}, encoding="cp1252")


def test_an_edge_list_named_mtx_is_advised_to_be_renamed(tmp_path):
    with pytest.raises(InputError, match="rename it"):
        Network.read(write_input_file(tmp_path, "links.mtx", "1 2\n2 3\n"))


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    workbook = openpyxl.load_workbook(write_workbook(tmp_path / "w.xlsx", [["source", "target"], ["a", "b"]]))
    hidden = workbook.create_sheet("Old")
    hidden.sheet_state = "hidden"
    hidden.append(["x", "y"])
    workbook.save(tmp_path / "w.xlsx")
    assert Network.read(tmp_path / "w.xlsx").ids == ["a", "b"]
    assert Network.read(tmp_path / "w.xlsx", edge_sheet="Old").ids == ["x", "y"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"AB5": "to check"}, "cell AB5: 'to check' is outside the 2 columns"),
        ({"C5": 2**60}, "cell C5: .* as text"),
        ({"XFD1048576": 1}, "A1:XFD1048576. The limit .* 10,000,000"),
    ],
)
def test_a_workbook_error_names_the_cell(tmp_path, cells, message):
    rows = [[], [None, "two\nlines"], [None, "source", "target"], [None, "a", "b"], [None, "b", "c"]]
    with pytest.raises(InputError, match=message):
        Network.read(write_workbook(tmp_path / "w.xlsx", rows, cells))
