"""End-to-end tests of the recommender's commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from test_cli import assert_rejected, parse_tsv, run_cli

from nrl_fast import Embedding
from nrl_fast.models.recommender import view
from nrl_fast.models.recommender.estimator import Recommender

TOPICS = ["apple pear plum", "iron zinc gold", "rain snow hail"]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """Train a recommender in which user i and item i have topic i % 3. User ids and item ids overlap."""
    directory, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    purchases = [(user, 3 * item + user % 3) for user in range(60) for item in rng.permutation(12)[:6]]
    file_rows = {
        "edges.csv": ["user,item", *(f"{user},{item}" for user, item in purchases)],
        "dated.csv": ["user,item,day", *(f"{u},{i},2024-01-{rng.integers(10, 30)}" for u, i in purchases)],
        "text.csv": ["id,text", *(f"{item},{TOPICS[item % 3]}" for item in range(36))],
        "new.csv": ["user,item", "=new,1", "=new,4", "=new,7"],
        "items.csv": ["id,text", "nail,iron", "cloud,rain"],
        "ids.txt": ["7", "5", "nobody"],
        "among.txt": ["nail", "cloud"],
        "strangers.csv": ["source,target", "ann,tea"],
        "pairs.csv": ["source,target", "0,3", "0,4", "0,nothing", "0,3"],
    }
    for name, rows in file_rows.items():
        (directory / name).write_text("\n".join(rows) + "\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        text = "--bipartite --text text.csv --side target"
        run_cli(f"recommender train edges.csv {text} --model m --queries q.npy --keys k.npy --dim 16 --seed 0")
    return directory


@pytest.fixture(autouse=True)
def working_directory(trained_directory, tmp_path, monkeypatch):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def get_topics(rows):
    return {int(row[2].removeprefix("target:")) % 3 for row in rows}


def test_one_list_matches_the_python_api():
    expected = [[node, f"{score:.4f}"] for node, score in Recommender.load("m").recommend(7, 3)]
    assert parse_tsv(run_cli("recommend m 7 -k 3").stdout) == expected


def test_lists_for_all_sources_and_for_selected_ids():
    header, *rows = parse_tsv(run_cli("recommend m --all -k 2").stdout)
    assert header == ["id", "rank", "neighbour", "score"] and len(rows) == 120
    result = run_cli("recommend m --for ids.txt -k 2")
    assert [row[:3] for row in parse_tsv(result.stdout)[1:3]] == [row[:3] for row in rows if row[0] == "source:7"]
    assert get_topics(parse_tsv(result.stdout)[3:]) == {2} and "'nobody'" in result.stderr


def test_lists_for_all_sources_are_written_in_blocks_without_accumulating(monkeypatch):
    allocated_bytes, create_batch = [], view.View._create_batch

    def record_allocation(self, rows):
        allocated_bytes.append(pa.total_allocated_bytes())
        return create_batch(self, rows)

    monkeypatch.setattr(view.View, "_create_batch", record_allocation)
    monkeypatch.setattr(view, "_PAIRS_PER_JOB", 1)
    monkeypatch.setattr(view, "_JOBS_PER_BATCH", 2)
    monkeypatch.setattr("nrl_fast.io.results.write_table.count_usable_cores", lambda: 1)
    run_cli("recommend m --all -k 30 --threads 1 -o lists.tsv")
    bytes_per_source = Path("lists.tsv").stat().st_size / 60
    assert len(allocated_bytes) == 60 and max(allocated_bytes) - max(allocated_bytes[:10]) < 2 * bytes_per_source


def test_new_users_and_new_items():
    rows = parse_tsv(run_cli("recommend m --new new.csv -k 4").stdout)[1:]
    assert {row[0] for row in rows} == {"source:=new"} and get_topics(rows) == {1}
    assert not {row[2] for row in rows} & {"target:1", "target:4", "target:7"}
    for user, item in ((1, "nail"), (2, "cloud")):
        assert run_cli(f"recommend m {user} --text items.csv --among among.txt").stdout.startswith(f"target:{item}")


def test_pair_scores_preserve_input_rows():
    run_cli("recommend m --pairs pairs.csv -o scores.tsv")
    header, *rows = parse_tsv(Path("scores.tsv").read_text())
    assert header == ["source", "target", "score"] and [row[1] for row in rows] == ["3", "4", "nothing", "3"]
    assert float(rows[0][2]) == float(rows[3][2]) > float(rows[1][2]) and rows[2][2] == "nan"


def test_queries_cover_sources_and_keys_cover_targets():
    queries, keys = Embedding.load("q.npy"), Embedding.load("k.npy")
    assert (len(queries), len(keys)) == (60, 36)
    assert int(keys.ids[np.argmax(keys.vectors @ queries["source:5"])].removeprefix("target:")) % 3 == 2


def test_evaluate_ranking():
    result = json.loads(run_cli("evaluate ranking dated.csv --bipartite --time-column day -k 5 --dim 16 --json").stdout)
    assert result["split"] == "time"
    assert result["recommender"]["recall"]["mean"] > result["popularity"]["recall"]["mean"]
    assert "Paths" in run_cli("evaluate ranking edges.csv --bipartite --dim 16").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recommend m", "Give one of"),
        ("recommend m 7 --all", "Give one of"),
        ("recommend m 777 -o lists.tsv", "no node"),
        ("recommend m --for among.txt", "knows none"),
        ("recommend m --pairs strangers.csv", "knows none"),
        ("recommend m --pairs pairs.csv -k 3", "no effect"),
        ("recommend m --pairs pairs.csv -o pairs.csv", "pairs.csv"),
        ("recommend q.npy 7", "not an nrl-fast model"),
        ("recommender train edges.csv --model edges.csv", "edges.csv"),
        ("recommender train edges.csv --model n --queries v.npy --keys v.npy", "different names"),
        ("evaluate ranking dated.csv --time-column year", "no column 'year'"),
        ("evaluate ranking pairs.csv --time-column target", "numbers, or dates"),
    ],
)
def test_invalid_arguments_are_rejected(command, message):
    assert message in assert_rejected(command)
