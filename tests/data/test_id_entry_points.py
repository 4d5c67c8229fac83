"""Every entry point converts a Python value to the same id."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from nrl_fast import DeepWalk, Embedding, InputError, Network, NodeVectors
from nrl_fast.data.ids import canonicalize_ids
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.networks.sequences import read_sequences
from nrl_fast.tasks.labels import as_labels, as_text

CASES = {
    "integral floats": ([1.0, 2.0, -0.0], ["1", "2", "0"]),
    "mixed floats": ([1.0, 2.5, 12345678901.0], ["1", "2.5", "12345678901"]),
    "extreme floats": ([1e20, 1e-5, 12345678901.5], ["100000000000000000000", "1e-05", "12345678901.5"]),
    "float32": (list(np.array([0.1, 2, 3], np.float32)), ["0.1", "2", "3"]),
    "int64": (list(np.array([2**62 + 1, 2, 3])), [str(2**62 + 1), "2", "3"]),
    "decimals": ([Decimal("1.00"), Decimal("2.50"), Decimal("0.00001")], ["1", "2.5", "1e-05"]),
    "long decimals": ([Decimal(f"1.{'0' * 20}{digit}0") for digit in "123"], [f"1.{'0' * 20}{d}" for d in "123"]),
    "strings": (["1.0", "nan", "None"], ["1.0", "nan", "None"]),
    "bytes": ([b"a", b"b", b"c"], ["a", "b", "c"]),
    "dates": ([date(2020, 1, day) for day in (1, 2, 3)], [f"2020-01-0{day}" for day in (1, 2, 3)]),
    "times": ([datetime(2020, 1, day) for day in (1, 2, 3)], [f"2020-01-0{day} 00:00:00" for day in (1, 2, 3)]),
    "uuids": ([UUID(int=value) for value in (1, 2, 3)], [str(UUID(int=value)) for value in (1, 2, 3)]),
}
MIXED_TYPES = ([1.0, "x", Decimal("2.50")], ["1", "x", "2.5"])
TUPLES = ([(0, 0), (0, 1), (1, 1)], ["(0, 0)", "(0, 1)", "(1, 1)"])


def build_cycle(values):
    return {"source": values, "target": [*values[1:], values[0]]}


def build_pairs(values):
    return list(zip(*build_cycle(values).values(), strict=True))


PYTHON_ENTRY_POINTS = {
    "Network": lambda values: Network(values, sp.eye_array(3, k=1)).ids,
    "Embedding": lambda values: Embedding(values, np.eye(3)).ids,
    "nodes": lambda values: read_network(sp.eye_array(3, k=1), nodes=values).ids,
    "pairs": lambda values: read_network(build_pairs(values)).ids,
    "pandas": lambda values: read_network(pd.DataFrame(build_cycle(values))).ids,
    "text series": lambda values: read_network(None, text=pd.Series(list("abc"), pd.Index(values, name="id"))).ids,
    "text mapping": lambda values: read_network(None, text=dict.fromkeys(values, "a")).ids,
    "walks": lambda values: read_sequences([values]).ids,
    "labels": lambda values: as_labels(dict.fromkeys(values, "a")).ids,
    "text": lambda values: list(as_text(dict.fromkeys(values, "a"), None, require_shared_ids=False)),
}
OTHER_ENTRY_POINTS = {
    "graph": lambda values: read_network(nx.Graph(build_pairs(values))).ids,
    "arrow": lambda values: read_network(pa.table(build_cycle(values))).ids,
}


@pytest.mark.parametrize(("values", "expected"), CASES.values(), ids=CASES)
def test_all_entry_points_agree(values, expected):
    actual = {name: sorted(read(values)) for name, read in (PYTHON_ENTRY_POINTS | OTHER_ENTRY_POINTS).items()}
    assert actual == dict.fromkeys(actual, sorted(expected))


@pytest.mark.parametrize("name", ["Network", "Embedding", "pairs", "pandas", "walks", "labels", "graph"])
@pytest.mark.parametrize(("values", "expected"), [MIXED_TYPES, TUPLES])
def test_values_without_an_arrow_scalar_type_agree(name, values, expected):
    assert sorted((PYTHON_ENTRY_POINTS | OTHER_ENTRY_POINTS)[name](values)) == sorted(expected)


def test_columns_of_different_types_name_the_same_nodes():
    edges = pl.DataFrame({"source": [1, 12345678901], "target": [12345678901.0, 2.5]})
    assert sorted(read_network(edges).ids) == ["1", "12345678901", "2.5"]


@pytest.mark.parametrize("container", [list, PackedIds.from_ids])
@pytest.mark.parametrize(("values", "expected"), CASES.values(), ids=CASES)
def test_lookups_canonicalize_ids(values, expected, container):
    embedding = Embedding(container(expected), np.eye(3))
    assert embedding.find_rows(values).tolist() == [embedding.get_row(value) for value in values] == [0, 1, 2]
    assert embedding[values].tolist() == [embedding[value].tolist() for value in values] == np.eye(3).tolist()
    assert all(value in embedding for value in values)


def test_scalar_wrappers_are_unwrapped():
    assert canonicalize_ids([np.array(1.0), pa.scalar(2.0), np.str_("a"), np.True_]) == ["1", "2", "a", "True"]


def test_node_vectors_take_float_ids():
    transformer = NodeVectors(DeepWalk(n_components=4, n_jobs=1), build_pairs([1, 2, 3])).fit()
    assert (transformer.transform(pd.DataFrame({"id": [3.0, 1.0]})) == transformer.transform(["3", "1"])).all()


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, Decimal("NaN")])
@pytest.mark.parametrize("name", PYTHON_ENTRY_POINTS)
def test_a_missing_value_is_not_an_id(name, missing):
    with pytest.raises(InputError, match="missing value|is empty"):
        PYTHON_ENTRY_POINTS[name](["a", missing, "b"])


def test_a_missing_value_does_not_match_the_string_nan():
    embedding = Embedding(["nan", "None"], np.eye(2))
    assert np.nan not in embedding and None not in embedding
    for look_up in (embedding.__getitem__, embedding.get_row, lambda value: embedding.find_rows([value])):
        with pytest.raises(InputError, match="missing value"):
            look_up(np.nan)
