"""Tables with very many columns."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from reading import read_from_contents, write_input_file

from nrl_fast import InputError, Network
from nrl_fast.data import validation
from nrl_fast.io.networks import features
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.tables import cells
from nrl_fast.io.tables.table import Table


def build_csv(column_count):
    header = ",".join(["id", *(f"g{column}" for column in range(column_count))])
    return f"{header}\na{',0.5' * column_count}\nb{',NA' * column_count}\n"


@pytest.mark.slow
def test_the_block_size_of_131072_columns_does_not_overflow():
    columns = cells.read_rectangular(b"1," * 131_071 + b"2\n", 0, ",", 131_072)
    assert len(columns) == 131_072 and columns[-1].to_pylist() == ["2"]


def test_regular_expressions_are_not_compiled_for_each_column(tmp_path, monkeypatch):
    calls, match = [], pc.match_substring_regex
    monkeypatch.setattr(pc, "match_substring_regex", lambda *arguments: calls.append(1) or match(*arguments))
    table = read_from_contents(tmp_path, features=build_csv(2000)).features
    assert table.shape == (2, 2000) and table["g1999"].to_pylist() == [0.5, None] and len(calls) < 50


def test_a_lookup_by_name_does_not_scan_the_header():
    class CountingList(list):
        scan_count = 0

        def __iter__(self):
            self.scan_count += 1
            return super().__iter__()

    table = Table("t", [pa.array([1])] * 4, CountingList(["a", "A", "b", "a"]))
    assert [table.find_column(name) for name in ("a", "A", "B", "4", "z")] == [0, 1, 2, 3, None]
    assert table.header.scan_count == 1


def test_batched_and_per_column_parsing_agree(tmp_path, monkeypatch):
    content = "id,a,b,c,d,e,f,g\nx,1,007,,1e3,5%,1.0,u\ny,-2.5,12,NA,nan,7%,2.0,NA\nz,,3,,2E-2,?,,v\n"
    batched = read_from_contents(tmp_path, features=content).features
    monkeypatch.setattr(features, "_MAX_BATCHED_ROWS", 0)
    assert batched.equals(read_from_contents(tmp_path, features=content).features)
    assert batched["a"].to_pylist() == [1, -2.5, None] and batched["b"].to_pylist() == ["007", "12", "3"]


def test_one_column_over_the_limit_is_rejected(tmp_path):
    with pytest.raises(InputError, match="500,001 columns; the limit for a table is 500,000"):
        read_from_contents(tmp_path, features=build_csv(500_000))


@pytest.mark.parametrize("layout", ["parquet", "json", "jsonl", "frame", "vector"])
def test_the_limit_holds_for_every_table_and_not_for_a_matrix(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(validation, "MAX_TABLE_COLUMNS", 10)
    frame = pd.DataFrame(np.ones((2, 11)), columns=list("abcdefghijk"))
    frame.to_parquet(tmp_path / "f.parquet")
    sources = {
        "parquet": tmp_path / "f.parquet",
        "json": write_input_file(tmp_path, "f.json", json.dumps(frame.to_dict("records"))),
        "jsonl": write_input_file(tmp_path, "f.jsonl", frame.to_json(orient="records", lines=True)),
        "frame": frame,
        "vector": pd.DataFrame({"id": ["a", "b"], "vector": frame.to_numpy().tolist()}),
    }
    with pytest.raises(InputError, match="11 columns; the limit for a table is 10"):
        read_network(None, features=sources[layout])
    assert Network("ab", np.eye(2), features=frame.to_numpy()).features.shape == (2, 11)
