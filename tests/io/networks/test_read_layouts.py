"""A random network round-trips in any layout or format, either directly or with options that the error suggests."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import get_edge_weights, parse_suggested_options

from nrl_fast import InputError, Network

SEEDS = range(5)
ID_FORMATS = ["{}", "n{}", "Q:{}"]


def generate_edges(seed):
    """A ring with chords, in any order. Weights are fractions or counts."""
    rng = np.random.default_rng(seed)
    node_count = rng.integers(5, 60)
    ids = [ID_FORMATS[seed % 3].format(number + seed % 2) for number in rng.permutation(node_count)]
    pairs = {(index, (index + 1) % node_count) for index in range(node_count)}
    pairs |= {tuple(rng.choice(node_count, 2, replace=False)) for _ in range(2 * node_count)}
    frame = pd.DataFrame([(ids[a], ids[b]) for a, b in rng.permutation(sorted(pairs))], columns=["source", "target"])
    weights = rng.integers(1, 30, len(frame))
    return frame.assign(weight=weights / 8 if seed % 4 < 2 else weights), rng


def to_expected_edges(frame):
    return {(row.source, row.target): getattr(row, "weight", 1) for row in frame.itertuples()}


def read_all_interpretations(path, depth=2, **options):
    """Return the edges that are read or, after an `InputError`, those of each suggested option set, up to `depth`."""
    try:
        return [get_edge_weights(Network.read(path, directed=True, **options))]
    except InputError as error:
        return [
            edges
            for suggested in parse_suggested_options(error) * (depth > 0)
            for edges in read_all_interpretations(path, depth - 1, **options | suggested)
        ]


# The columns in their order, and their names in a header.
LAYOUTS = {
    "source target": "from to",
    "source target weight": "node_a node_b count",
    "source target weight time": "src dst rating timestamp",
    "source target seconds": "sender receiver seconds",
    "source target code": "head tail relation",
    "source target word": "u v remark",
    "source word target": "subject predicate object",
    "source code target": "h r t",
    "row source target": "no gene1 gene2",
    "row source target weight": "edge_id citing_id cited_id score",
    "seconds source target": "t i j",
    "time source target": "date caller callee",
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout, has_header, seed):
    frame, rng = generate_edges(seed)
    frame = frame.assign(
        row=np.arange(len(frame)),
        time=rng.integers(10**9, 2 * 10**9, len(frame)),
        seconds=np.sort(rng.integers(1, 10**5, len(frame))),
        code=rng.permutation(len(frame)) % 2,
        word=rng.choice(["near", "part_of"], len(frame)),
    )[layout.split()]
    header = has_header and LAYOUTS[layout].split()
    frame.to_csv(tmp_path / "edges", sep=str(rng.choice(list("\t,; |"))), header=header, index=False)
    assert to_expected_edges(frame) in read_all_interpretations(tmp_path / "edges")


def to_graph(frame):
    return nx.from_pandas_edgelist(frame, edge_attr=True, create_using=nx.DiGraph)


def make_shard_writer(save, suffix):
    def write(frame, directory):
        directory.mkdir()
        (directory / "_SUCCESS").touch()
        for index, shard in enumerate([frame[:3], frame[3:3], frame[3:]]):
            save(shard, directory / f"part-{index}{suffix}", index=False)

    return write


FORMATS = {
    "graphml": lambda frame, path: nx.write_graphml(to_graph(frame), path),
    "gexf": lambda frame, path: nx.write_gexf(to_graph(frame), path),
    "gml": lambda frame, path: nx.write_gml(to_graph(frame), path),
    "net": lambda frame, path: nx.write_pajek(to_graph(frame.astype({"weight": float})), path),
    "edgelist": lambda frame, path: nx.write_edgelist(to_graph(frame), path, delimiter=","),
    "links.json": lambda frame, path: path.write_text(json.dumps(nx.node_link_data(to_graph(frame), edges="links"))),
    "records.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "columns.json": pd.DataFrame.to_json,
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": pd.DataFrame.to_excel,
    "parquet": lambda frame, path: pl.DataFrame(frame.to_dict("list")).write_parquet(path),
    "matrix.csv": lambda frame, path: nx.to_pandas_adjacency(to_graph(frame)).to_csv(path),
    "csv-parts": make_shard_writer(pd.DataFrame.to_csv, ".csv"),
    "parquet-parts": make_shard_writer(pd.DataFrame.to_parquet, ".snappy.parquet"),
}


@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("suffix", FORMATS)
def test_formats(tmp_path, suffix, seed):
    frame, path = generate_edges(seed)[0], tmp_path / f"edges.{suffix}"
    FORMATS[suffix](frame, path)
    assert get_edge_weights(Network.read(path, directed=True)) == to_expected_edges(frame)
