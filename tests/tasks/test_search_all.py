"""Approximate search, with its size thresholds lowered."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

from nrl_fast import Embedding, Network
from nrl_fast.cli import main
from nrl_fast.data.run import RunMetadata
from nrl_fast.tasks import search_all

NODE_COUNT = 3000
IDS = [f"{'venue' if row % 100 == 0 else 'paper' if row % 2 else 'person'}:{row}" for row in range(NODE_COUNT)]
RUN = RunMetadata("space", kinds=("paper", "person", "venue"))
# Without clusters, neighbourhoods cross the boundaries of the inverted lists.
UNCLUSTERED = Embedding(IDS, np.random.default_rng(0).normal(size=(NODE_COUNT, 6)), RUN)


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch, caplog):
    monkeypatch.setattr(search_all, "MAX_EXACT_NODES", 1000)
    monkeypatch.setattr(search_all, "MAX_EXACT_GROUP_SIZE", 100)
    caplog.set_level("INFO", "nrl_fast")


def search_neighbours(embedding, k=10, **options):
    return embedding.similar_to_all(k, **options).read_all().to_pydict()


def get_pairs(table):
    return set(zip(table["id"], table["neighbour"], strict=True))


@pytest.mark.parametrize(
    "options", [{}, {"only": "paper"}, {"only": RUN.kinds}, {"among": UNCLUSTERED._select_node_types("paper")}]
)
def test_recall_matches_the_logged_estimate_and_row_order_matches_exact_search(options, caplog):
    exact = search_neighbours(UNCLUSTERED, exact=True, **options)
    assert "Approximate" not in caplog.text
    result = search_neighbours(UNCLUSTERED, **options)
    recall = len(get_pairs(result) & get_pairs(exact)) / len(exact["id"])
    assert 0.95 <= recall < 1
    assert float(re.search(r"recall@10 of ([\d.]+)", caplog.text)[1]) == pytest.approx(recall, abs=0.03)
    assert (result["id"], result["rank"]) == (exact["id"], exact["rank"]) and len(get_pairs(result)) == len(exact["id"])
    type_pairs = [{(node[:3], neighbour[:3]) for node, neighbour in get_pairs(table)} for table in (result, exact)]
    assert type_pairs[0] == type_pairs[1] and all(node != neighbour for node, neighbour in get_pairs(result))
    assert (np.diff(np.reshape(result["score"], (-1, 10))) <= 0).all()


def test_linked_nodes_are_excluded_and_a_query_with_no_probed_candidate_gets_k_results():
    links = get_pairs(search_neighbours(UNCLUSTERED, 3, exact=True)) | {
        (IDS[1], neighbour) for neighbour, _ in UNCLUSTERED.similar(IDS[1], 1400)
    }
    endpoints = tuple(UNCLUSTERED.find_rows(ids) for ids in zip(*links, strict=True))
    edges = Network(IDS, sp.csr_array((np.ones(len(links)), endpoints), (NODE_COUNT, NODE_COUNT)), directed=True)
    result = get_pairs(search_neighbours(UNCLUSTERED, exclude_edges=edges))
    assert len(result) == 10 * NODE_COUNT and not result & links
    expected = {neighbour for neighbour, _ in UNCLUSTERED.similar(IDS[1], exclude_edges=edges)}
    assert {neighbour for node, neighbour in result if node == IDS[1]} == expected


def test_high_dimensional_noise_falls_back_to_exact_search(caplog):
    noise = Embedding(range(NODE_COUNT), np.random.default_rng(0).normal(size=(NODE_COUNT, 200)))
    assert (
        get_pairs(search_neighbours(noise)) == get_pairs(search_neighbours(noise, exact=True))
        and "Approximate" not in caplog.text
    )


@pytest.mark.parametrize(("value", "row_count"), [(0, 0), (1, 12_000)])
def test_equal_vectors_get_full_lists_unless_they_are_zero(value, row_count):
    assert len(get_pairs(search_neighbours(Embedding(range(1200), np.full((1200, 4), value))))) == row_count


def test_the_command_reports_approximate_search_unless_exact_is_set(tmp_path):
    UNCLUSTERED.save(tmp_path / "v.npy")
    for flags in ([], ["--exact"]):
        result = CliRunner().invoke(main, ["similar", str(tmp_path / "v.npy"), "--all", *flags])
        assert result.exit_code == 0 and ("Approximate" in result.stderr) == (not flags)
