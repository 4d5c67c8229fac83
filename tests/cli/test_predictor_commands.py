"""`predictor train`, and `predict` with its model."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from test_cli import assert_rejected, parse_tsv, run_cli

from nrl_fast import load_model
from nrl_fast.io.networks.read import read_network
from nrl_fast.io.networks.target import split_target
from nrl_fast.tasks.predictor.base import NodePredictor

GENRES, WORDS = ["=Rock", "Jazz", "Folk"], ["loud guitar", "blue saxophone", "old fiddle"]
TRACKS = pd.DataFrame(
    [
        (i, WORDS[i % 3], i % 9, i % 3 if i < 45 else None, 100.5 * (i % 3) + i / 7 if i < 45 else None)
        for i in range(60)
    ],
    columns=["id", "title", "album_id", "genre_id", "seconds"],
).astype({"genre_id": "Int64"})
MANIFEST = '[nodes.track]\ntable = "tracks.csv"\nlinks = { album_id = "album", genre_id = "genre" }\n'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("music.sqlite")) as connection, connection:
        connection.executescript(
            "CREATE TABLE album (id INTEGER PRIMARY KEY); CREATE TABLE genre (id INTEGER PRIMARY KEY, name TEXT);"
            "CREATE TABLE track (id INTEGER PRIMARY KEY, title TEXT, album_id INTEGER REFERENCES album,"
            " genre_id INTEGER REFERENCES genre, seconds REAL);"
        )
        connection.executemany("INSERT INTO album VALUES (?)", [(i,) for i in range(9)])
        connection.executemany("INSERT INTO genre VALUES (?, ?)", enumerate(GENRES))
        TRACKS.to_sql("track", connection, if_exists="append", index=False)
    TRACKS.to_csv("tracks.csv", index=False)
    Path("network.toml").write_text(MANIFEST)
    Path("edges.csv").write_text("source,target\n" + "".join(f"{i},{i + 3}\n" for i in range(57)))
    Path("known.csv").write_text("id,label\n" + "".join(f"{i},{GENRES[i % 3]}\n" for i in range(30)))


def test_train_and_predict_from_files():
    report = json.loads(run_cli("predictor train edges.csv --labels known.csv --model m --json").stdout)
    assert report["scores"]["accuracy"] == 100 and round(report["baselines"]["accuracy"]) == 33
    run_cli("predict m --probabilities --explain -o p.csv")
    header, first, *rest = Path("p.csv").read_text("utf-8-sig").splitlines()
    assert header == "id,label,confidence,probability:=Rock,probability:Folk,probability:Jazz,reasons"
    assert first.startswith("30,'=Rock,0.") and "1 of 1 labelled neighbours are =Rock" in first and len(rest) == 29
    Path("new.csv").write_text("source,target\nnew,1\nnew,4\n")
    assert ["new", "Jazz"] in [row[:2] for row in parse_tsv(run_cli("predict m new.csv -o -").stdout)]
    assert "has its labels already" in assert_rejected("predict m --labels known.csv -o p.csv")
    assert "would replace" in assert_rejected("predict m -o m")
    load_model("m").to_embedding().save("v.npy")
    assert "--explain needs a model" in assert_rejected("predict v.npy --labels known.csv --explain -o p.csv")


def test_a_foreign_key_as_target():
    run_cli("predictor train music.sqlite --target track.genre_id --model m")
    rows = parse_tsv(run_cli("predict m -o -").stdout)[1:]
    assert [row[:2] for row in rows] == [[f"track:{i}", str(i % 3)] for i in range(45, 60)]
    assert parse_tsv(run_cli("predict m music.sqlite -o -").stdout)[46:] == rows


def test_measurements_as_target_are_a_regression():
    assert "R²" in run_cli("predictor train network.toml --target track.seconds --model m").stdout
    header, *rows = parse_tsv(run_cli("predict m -o -").stdout)
    assert header == ["id", "value", "lower", "upper"]
    assert [round(float(row[1]) / 100) for row in rows] == [i % 3 for i in range(45, 60)]
    assert "no probabilities" in assert_rejected("predict m --probabilities -o p.csv")


@pytest.mark.parametrize("source", ["music.sqlite", "network.toml"])
@pytest.mark.parametrize("column", ["genre_id", "seconds", "title"])
def test_the_target_is_not_an_input(source, column):
    manifest, labels = split_target(source, f"TRACK.{column}", {})
    network = read_network(manifest)
    assert labels.ids == [f"track:{i}" for i in range(TRACKS[column].count())]
    assert ("genre" in network.kind_names) == (column != "genre_id")
    assert ("track" in network.features_by_node_type) == (column != "seconds")
    assert (network.text is not None and "loud guitar" in network.text.to_pylist()) == (column != "title")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("edges.csv", "Give either"),
        ("music.sqlite --target track.seconds --labels known.csv", "Give either"),
        ("music.sqlite --target track.year", "no column 'track.year'"),
        ("edges.csv --target track.seconds", "needs a database"),
        ("edges.csv --labels known.csv --task regression", "needs numbers"),
    ],
)
def test_invalid_training_is_rejected(arguments, message):
    assert message in assert_rejected(f"predictor train {arguments} --model m")


def test_predictions_are_written_in_blocks(monkeypatch):
    run_cli("predictor train edges.csv --labels known.csv --model m")
    expected, block_sizes = pd.DataFrame(load_model("m").predict_table(probabilities=True, explain=True)), []
    compute_scores = NodePredictor._compute_scores
    monkeypatch.setattr("nrl_fast.tasks.predictor.base._CELLS_PER_BLOCK", 8 * 35)
    monkeypatch.setattr(
        NodePredictor,
        "_compute_scores",
        lambda *arguments: block_sizes.append(arguments[2]) or compute_scores(*arguments),
    )
    run_cli("predict m --probabilities --explain -o out.parquet")
    assert block_sizes == [8, 8, 8, 6]
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_dtype=False, atol=1e-5)
