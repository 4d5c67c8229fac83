"""The commands that consume vectors: predict, communities, similar, export and plot; and walks."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from blobs import make_two_type_embedding
from test_cli import assert_rejected, parse_tsv, run_cli

from nrl_fast import Embedding

TOPICS = ["Apples", "Metals", "Storms"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_two_type_embedding().save("v.npy")
    Path("known.csv").write_text("id,label\n" + "".join(f"paper:{i},={TOPICS[i % 3]}\n" for i in range(9)))
    Path("text.csv").write_text("id,text\n" + "".join(f'{i},"On\n{TOPICS[i % 3]}"\n' for i in range(30)))
    Path("edges.csv").write_text("source,target\nNew York,b\nb,c\nc,d\n")


def test_predict_escapes_formulas_and_prints_cross_validated_accuracy():
    assert run_cli("predict v.npy --labels known.csv -o p.csv").stdout.startswith("Cross-validated accuracy: 100.0%")
    header, first, *rest = Path("p.csv").read_text("utf-8-sig").splitlines()
    assert header == "id,label,confidence" and first.startswith("paper:9,'=Apples,0.") and len(rest) == 20
    assert len(parse_tsv(run_cli("predict v.npy --labels known.csv -o -").stdout)) == 22


def test_communities_of_one_node_type_match_unprefixed_text_ids():
    result = json.loads(run_cli("communities v.npy --only paper --text text.csv -o c.tsv --json").stdout)
    assert sorted(group["terms"] for group in result["communities"]) == [[topic] for topic in TOPICS]
    header, *rows = parse_tsv(Path("c.tsv").read_text())
    assert header == ["id", "cluster"] and [row[0] for row in rows] == [f"paper:{i}" for i in range(30)]


def test_similar_filters_by_node_type_searches_text_and_accepts_among():
    def get_neighbour_types(flags):
        return {row[0].split(":")[0] for row in parse_tsv(run_cli(f"similar v.npy paper:0 -k 15 {flags}").stdout)}

    assert [get_neighbour_types(flags) for flags in ("", "--only person", "--any-kind")] == [
        {"paper"},
        {"person"},
        {"paper", "person"},
    ]
    assert {
        row[2] for row in parse_tsv(run_cli("similar v.npy --query metal --text text.csv --only paper").stdout)
    } == {"On Metals"}
    trained = Embedding.load("v.npy")
    Embedding(["paper:new"], trained[["paper:4"]], trained.run).save("new.npy")
    assert run_cli("similar new.npy paper:new --among v.npy -k 1").stdout == "paper:4\t1.0000\n"


def test_exports_include_text_and_labels():
    run_cli("export v.npy --only paper --text text.csv --labels known.csv --format projector -o p.tsv")
    rows = parse_tsv(Path("p.metadata.tsv").read_text())
    assert rows[:2] == [["id", "text", "label"], ["paper:0", "On Apples", "=Apples"]]
    assert len(rows) - 1 == len(np.loadtxt("p.tsv")) == 30
    run_cli("export v.npy --format parquet-list -o v.parquet")
    table, embedding = pq.read_table("v.parquet"), Embedding.load("v.npy")
    assert table.to_pydict() == {"id": embedding.ids, "vector": embedding.vectors.tolist()}


def test_plot_of_one_node_type_is_coloured_by_community():
    run_cli("plot v.npy --only paper --text text.csv -o map.svg")
    assert "Metals (10)" in Path("map.svg").read_text() and "person" not in Path("map.svg").read_text()


def test_walks_are_written_and_trained_on():
    run_cli("walks edges.csv --walks 2 --walk-length 5 -o w.tsv")
    assert [len(walk) for walk in parse_tsv(Path("w.tsv").read_text())] == [5] * 8
    run_cli("deepwalk train --from-walks w.tsv --separator tab --dim 4 -o w.npy --model w.model")
    assert sorted(Embedding.load("w.npy")) == ["New York", "b", "c", "d"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict v.npy -o p.csv", "--labels"),
        ("predict v.npy --labels known.csv -o known.csv", "would replace"),
        ("communities v.npy --text text.csv", "could be paper:0 or person:0"),
        ("communities v.npy --only venue", "The kinds are paper, person"),
        ("export v.npy --labels known.csv -o v.txt", "cannot store text or labels"),
        ("similar v.npy paper:0 --only paper --any-kind", "not both"),
        ("walks edges.csv -o w.txt", "'New York'"),
        ("deepwalk train edges.csv --from-walks edges.csv -o w.npy", "leave out edges.csv"),
        ("deepwalk train --from-walks edges.csv --p 2 -o w.npy", "these walks are given"),
        ("deepwalk train --from-walks edges.csv -o w.npy --model edges.csv", "would replace"),
    ],
)
def test_invalid_arguments_are_rejected(command, message):
    assert message in assert_rejected(command)
