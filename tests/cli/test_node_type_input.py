"""network.toml and --table in each command that reads a network."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from nrl_fast import Embedding
from nrl_fast.cli import main

TABLE = "--table films.csv --link cast=person --link studio=studio --link sequel_to=film --list-separator |"
NEW_FILM = "13,Silent Rocket,Ada Quill|Jo Finch,Zenith,4\n"


@pytest.fixture(autouse=True)
def films(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples/films", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_cli(command, should_fail=False):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert bool(result.exit_code) == should_fail, result.output
    return result.stderr if should_fail else result.stdout


def test_info_counts_each_node_type_and_relation():
    lines = [" ".join(line.split()) for line in run_cli("info network.toml").splitlines()]
    assert {"film:ID 12 nodes", "person:ID 9 nodes", "taught 6 directed edges, person to person"} < set(lines)
    assert "cast 24 edges, film to person" in lines


@pytest.mark.parametrize(
    ("training_input", "later_input"), [("network.toml", "network.toml"), (TABLE, "--table films.csv")]
)
def test_new_rows_are_inferred_or_trained_on(training_input, later_input):
    run_cli(f"mrnr train {training_input} --dim 8 -o v.npy --model m.npz")
    assert "Moon" in run_cli(f"similar v.npy film:1 -k 23 --text {later_input.split()[-1]}")
    Path("films.csv").write_text(Path("films.csv").read_text() + NEW_FILM)
    run_cli(f"infer m.npz {later_input} -o new.npy")
    assert Embedding.load("new.npy").ids == ["film:13", "person:Jo Finch"]
    run_cli(f"mrnr train {later_input} --resume m.npz -o all.npy")
    assert len(Embedding.load("all.npy")) == 26


def test_links_are_excluded_and_predicted():
    run_cli(f"deepwalk train {TABLE} --dim 8 -o v.npy")
    neighbours = run_cli("similar v.npy film:1 -k 23 --exclude-edges network.toml")
    assert "film:3" in neighbours and "film:2" not in neighbours and "Ada Quill" not in neighbours
    assert (
        json.loads(run_cli("evaluate links network.toml --method deepwalk --dim 8 --repeats 1 --json"))["test_edges"]
        == 4
    )


def test_no_output_replaces_a_file_that_the_toml_names():
    before = Path("taught.csv").read_bytes()
    assert "taught.csv" in run_cli("mrnr train network.toml -o v.npy --model taught.csv", should_fail=True)
    assert Path("taught.csv").read_bytes() == before


def test_a_table_without_links_is_embedded_from_its_attributes():
    run_cli("mrnr train --table films.csv --dim 8 -o v.npy")
    assert run_cli("similar v.npy 1 -k 1").split()[0] in {"2", "3", "4"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("info --table films.csv --link cast", "COLUMN=KIND"),
        ("info taught.csv --link cast=person", "--link applies only to a file of table"),
        (f"info taught.csv {TABLE}", "Name both in a network.toml"),
        ("info network.toml --text films.csv", "leave out --text"),
    ],
)
def test_incompatible_inputs_are_rejected(command, message):
    assert message in run_cli(command, should_fail=True)
