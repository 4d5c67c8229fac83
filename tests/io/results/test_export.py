"""Every export format is read back by an independent reader."""

import csv

import numpy as np
import pyarrow.parquet as pq
import pytest

from nrl_fast import Embedding, InputError
from nrl_fast.io.results import write_table as writer

IDS = ["007", "7", "NA", "1e3", "-5", "a#1", "北京", "a,b", "a;b", 'say"hi"', '"']
IDS_WITH_WHITESPACE = ["New York", "a\tb", "a\nb"]
FORMULAS = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\u3000=1", "'=1+1", "＝1+1", "＋A1", "－1", "＠SUM(A1)"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(writer, "CELLS_PER_BATCH", 8)


def make_embedding(ids):
    rng = np.random.default_rng(0)
    return Embedding(ids, rng.normal(size=(len(ids), 3)) * 10.0 ** rng.integers(-20, 20, (len(ids), 3)))


def read_rows(path, delimiter):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def assert_rows_equal(rows, embedding):
    assert [row[0] for row in rows] == embedding.ids
    assert np.array_equal(np.array([row[1:] for row in rows], np.float32), embedding.vectors)


@pytest.mark.parametrize(("name", "delimiter", "ids"), [("v.tsv", "\t", IDS + FORMULAS), ("v.CSV", ",", IDS)])
def test_text_tables_are_exact(tmp_path, name, delimiter, ids):
    embedding = make_embedding(ids + IDS_WITH_WHITESPACE)
    embedding.export(tmp_path / name)
    header, *rows = read_rows(tmp_path / name, delimiter)
    assert header == ["id", "dim_0", "dim_1", "dim_2"]
    assert_rows_equal(rows, embedding)


def test_parquet_is_exact(tmp_path):
    embedding = make_embedding(IDS + IDS_WITH_WHITESPACE + FORMULAS)
    embedding.export(tmp_path / "v.parquet")
    assert_rows_equal([list(row.values()) for row in pq.read_table(tmp_path / "v.parquet").to_pylist()], embedding)


def test_word2vec_is_exact(tmp_path):
    embedding = make_embedding([*IDS, "=1+1"])
    embedding.export(tmp_path / "v.txt")
    header, *lines = (tmp_path / "v.txt").read_text(encoding="utf-8").splitlines()
    assert header == "12 3"
    assert_rows_equal([line.split(" ") for line in lines], embedding)


def test_the_projector_gets_two_files_without_headers(tmp_path):
    embedding = make_embedding([*IDS, "New York"])
    vectors, metadata = embedding.export(tmp_path / "v.tsv", "projector")
    assert metadata.name == "v.metadata.tsv"
    assert metadata.read_text(encoding="utf-8").splitlines() == embedding.ids
    assert np.array_equal(np.loadtxt(vectors, np.float32, delimiter="\t"), embedding.vectors)


@pytest.mark.parametrize(("format", "node"), [("word2vec", "New York"), ("word2vec", "a\xa0b"), ("projector", "a\tb")])
def test_an_id_unsupported_by_the_format_is_named_in_the_error(tmp_path, format, node):
    with pytest.raises(InputError) as error:
        make_embedding(["fine", node]).export(tmp_path / "v.tsv", format)
    assert repr(node) in str(error.value)
    assert not list(tmp_path.iterdir())


def test_formulas_stay_text_in_every_column_of_a_csv(tmp_path):
    writer.write_table(tmp_path / "t.csv", {"id": FORMULAS, "n": -np.arange(1, len(FORMULAS) + 1), "text": FORMULAS})
    assert read_rows(tmp_path / "t.csv", ",")[1:] == [[f"'{f}", f"-{n}", f"'{f}"] for n, f in enumerate(FORMULAS, 1)]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(tmp_path, delimiter):
    texts = ["x;=1+1", "x;'=1+1", 'x;"=1+1', "x\t＝1", "\t=1", "x;\t=1;=2", "x\n=1", "x; =1"]
    writer.write_table(tmp_path / "t.csv", {"first": texts, "second": texts})
    cells = [cell.strip(' "') for row in read_rows(tmp_path / "t.csv", delimiter) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "＝"))]
    assert len({row[1] for row in read_rows(tmp_path / "t.csv", ",")[1:]}) == len(texts)


def test_an_empty_table_keeps_its_columns(tmp_path):
    for name in ("t.tsv", "t.parquet"):
        writer.write_table(tmp_path / name, {"id": [], "score": np.empty(0)})
    assert (tmp_path / "t.tsv").read_text() == "id\tscore\n"
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == {"id": [], "score": []}


def test_an_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match="--format"):
        make_embedding(IDS).export(tmp_path / "v.bin")
    with pytest.raises(InputError, match=r"\.xlsx"):
        writer.write_table(tmp_path / "t.xlsx", {"id": IDS})
