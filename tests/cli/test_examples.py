"""The example scripts run unmodified and print the expected results."""

import ast
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_script(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run_script


def test_products(run_example):
    _, *neighbours, prediction = run_example("products.py")
    assert len(neighbours) == 3 and all("kitchen:" in line for line in neighbours)
    assert prediction.endswith("camping")
    assert Path("products.png").read_bytes().startswith(b"\x89PNG")


def test_films(run_example):
    summary, *search_results = run_example("films.py")
    assert summary == "24 nodes of 3 kinds, 86 directed edges in 4 relations, 12 texts"
    for line in search_results:
        assert set(ast.literal_eval(line.partition(": ")[2])) < {"film:2", "film:3", "film:4"}
    assert len(search_results) == 2


def test_from_files(run_example):
    recommended, search_results = (
        set(ast.literal_eval(line.partition(": ")[2])) for line in run_example("from_files.py")
    )
    assert len(recommended) == 2 and recommended < {"chana masala", "aloo gobi", "raita"}
    assert len(search_results) == 2 and search_results < {
        "pesto pasta",
        "caprese",
        "focaccia",
        "bruschetta",
        "lasagne",
        "minestrone",
    }
    assert Path("dishes.parquet").exists()
