"""The benchmark scripts, without their peers."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from nrl_fast.benchmarking.method_configs import DEEPWALK
from nrl_fast.evaluation.synthetic import planted_topics
from nrl_fast.evaluation.tables import EMPTY_CELL, format_markdown_table

pytestmark = pytest.mark.slow


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module


def test_a_peer_that_cannot_be_installed_is_listed_beside_our_result(import_script, tmp_path, monkeypatch):
    peers = import_script("peers")
    monkeypatch.setitem(
        peers.CONTENDERS,
        "cbow",
        import_script("contenders").make_fit_contender(DEEPWALK.make_variant("Ours", n_components=16)),
    )
    monkeypatch.setattr("venvs.ENVIRONMENTS_DIRECTORY", tmp_path / "environments")
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.setattr(peers, "run_script", lambda work: work(tmp_path / "scratch"))
    monkeypatch.setattr(sys, "argv", ["", "-o", str(tmp_path), "--data=300", "--links", "--only", "cbow", "pycleora"])
    peers.main()
    full_result, links, peer = json.loads((tmp_path / "peers.json").read_text())["results"]
    assert full_result["accuracy_50"] > 80 and 55 < links["auc"] < 90
    assert (
        "needs uv" in peer["failure"] and "- pycleora: its environment needs uv" in (tmp_path / "peers.md").read_text()
    )
    assert (tmp_path / "peers.png").exists()


@pytest.mark.parametrize(
    ("name", "our_seconds", "peer_seconds", "expected"),
    [
        ("mrnr", [1, 2, 90], [11], ["5.50 times as fast", "≥ 6", "no"]),
        ("mrnr-large", [100], [350], ["3.50 times as fast", "≥ 3", "yes"]),
        ("help", [0.2], [0.1], ["2.00 times as long", "≤ 1.5", "no"]),
        ("mrnr-first-run", [12], [2], ["10.0 s more", "≤ 15", "yes"]),
    ],
)
def test_ratios_compare_medians_in_the_correct_direction(import_script, name, our_seconds, peer_seconds, expected):
    ratios = import_script("ratios")
    runs = [[{"seconds": time} for time in times] for times in (our_seconds, peer_seconds)]
    assert ratios.format_verdict(ratios.ROWS[name], *runs) == expected


def test_walks_for_gensim_follow_edges_and_start_at_every_linked_node(import_script):
    adjacency = planted_topics(100, topics=2)[0].adjacency
    steps = np.array(import_script("workloads").sample_uniform_walks(adjacency, 3))
    assert len(steps) == 40 and (np.bincount(steps[0], minlength=100) == 3 * (adjacency.sum(axis=1) > 0)).all()
    assert adjacency.toarray()[steps[:-1], steps[1:]].all()


def test_the_plot_of_a_real_network_uses_only_its_rows_with_an_accuracy(import_script, tmp_path):
    plot_real = import_script("plot_real")
    rows = [
        ["aminer", "`mrnr train`", "7.5", "160.0", "1,200", "42.0"],
        ["aminer", "pycleora", "1,200", "1.0", "800", "34.5"],
        ["youtube", "`mrnr train`", "14.5", "1.4", "1,232", EMPTY_CELL],
    ]
    markdown = format_markdown_table(list("abcdef"), rows, left_column_count=2)
    measurements = plot_real.read_measurements(markdown, "aminer")
    assert measurements == [("`mrnr train`", 7.5, 42.0), ("pycleora", 1200, 34.5)]
    assert plot_real.read_measurements(markdown, "youtube") == []
    plot_real.plot_measurements(measurements, "aminer", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
