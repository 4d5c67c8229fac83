import json
import re
import sys

import numpy as np
import pytest

from nrl_fast import InputError
from nrl_fast.benchmarking import method_configs
from nrl_fast.benchmarking.suites import run_suite, speed, trials
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.synthetic import planted_topics
from nrl_fast.evaluation.tables import EMPTY_CELL

pytestmark = pytest.mark.slow


def parse_tables(markdown):
    """Return each Markdown table as {first cell: {column: cell}}."""
    tables = []
    for block in re.findall(r"(?m)(?:^\|.*\n)+", markdown):
        header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in block.splitlines())
        tables.append({row[0]: dict(zip(header, row, strict=True)) for row in rows})
    return tables


def read_results(directory, name):
    return json.loads((directory / f"{name}.json").read_text())


@pytest.fixture
def tiny_datasets(monkeypatch):
    """Replace every data set by an 80-node synthetic network, and set `n_components` to 16."""
    embed = method_configs.MethodConfig.embed
    monkeypatch.setattr(trials, "planted_topics", lambda nodes, topics: planted_topics(80, topics=2))
    monkeypatch.setattr(trials, "load_dataset", lambda name: planted_topics(80, topics=2))
    monkeypatch.setattr(
        method_configs.MethodConfig, "embed", lambda self, *args: embed(self.make_variant("", n_components=16), *args)
    )
    monkeypatch.setattr(method_configs.MethodConfig, "compile_kernels", lambda *_: None)


@pytest.fixture
def fitted_methods(tiny_datasets, monkeypatch):
    """Stub `embed` with noisy one-hot topic vectors, and return the list of methods that it is called on."""
    methods = []

    def embed(method, network, seed, threads):
        methods.append(method)
        topics = np.array(planted_topics(80, topics=2)[1].labels) == "topic0"
        return np.column_stack([topics, ~topics]) + 0.01 * np.random.default_rng(seed).random((80, 2)), {}

    monkeypatch.setattr(method_configs.MethodConfig, "embed", embed)
    return methods


@pytest.mark.parametrize("name", ["mrnr", "danrl", "links"])
def test_a_quick_suite_trains_every_method_and_writes_its_files(name, tiny_datasets, tmp_path, monkeypatch):
    monkeypatch.delattr(trials, "load_dataset")  # no download
    markdown = run_suite(name, tmp_path, quick=True, threads=1)
    results = read_results(tmp_path, f"{name}-quick")
    assert markdown == (tmp_path / f"{name}-quick.md").read_text(encoding="utf-8")
    assert all("failure" not in run and run["seed"] == 0 for run in results["results"])
    assert results["versions"]["numpy"] == np.__version__ and results["hardware"]["cores"] and results["threads"] == 1
    assert EMPTY_CELL not in markdown and "ublished" not in markdown
    assert {"MRNR", "DeepWalk", "Smoothed TF-IDF"} <= set(parse_tables(markdown)[0])
    images = re.findall(r"!\[.*\]\((.*)\)", markdown)
    assert images and all((tmp_path / image).read_bytes().startswith(b"\x89PNG") for image in images)


def test_the_mrnr_suite_keeps_published_figures_in_their_own_column(fitted_methods, tmp_path):
    citeseer, _, _, comparison, _, _ = parse_tables(run_suite("mrnr", tmp_path, threads=1))
    assert citeseer["MRNR, paper preset"]["50%"] == "100.0"
    assert citeseer["MRNR, paper preset"]["Published, 10 / 50 / 90%"] == "75.8 / 79.6 / 79.9"
    assert citeseer["MRNR"]["Published, 10 / 50 / 90%"] == citeseer["LINE"]["50%"] == EMPTY_CELL
    assert (comparison["50%"]["dblp"], comparison["50%"]["dblp, published"]) == ("100.0", "84.9")
    runs = read_results(tmp_path, "mrnr")["results"][:3]
    assert [seed for run in runs for seed in run["split_seeds"]] == list(range(10))


def test_the_mrnr_suite_prefers_liblinear_and_keys_its_cache_by_solver(fitted_methods, tmp_path, monkeypatch):
    def run_mrnr_suite():
        fitted_methods.clear()
        return run_suite("mrnr", tmp_path, quick=True, threads=1), len(fitted_methods), set(used_solvers)

    def record_solver(*args, **options):
        result = classify(*args, **options)
        used_solvers.append(result.solver)
        return result

    used_solvers = []
    monkeypatch.setattr("nrl_fast.benchmarking.suites.mrnr.classify", record_solver)
    markdown, fit_count, solvers = run_mrnr_suite()
    assert "SVM solver: liblinear-official 2." in markdown and fit_count and solvers == {"liblinear"}
    assert {run["solver"] for run in read_results(tmp_path, "mrnr-quick")["results"]} == {"liblinear"}
    used_solvers.clear()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "liblinear.liblinearutil", None)
        builtin_markdown, builtin_fit_count, solvers = run_mrnr_suite()
    assert "SVM solver: built-in" in builtin_markdown and builtin_fit_count == fit_count and solvers == {"builtin"}
    assert run_mrnr_suite()[:2] == (markdown, 0)


def test_the_danrl_suite_uses_the_papers_settings_and_separates_published_values(fitted_methods, tmp_path, monkeypatch):
    monkeypatch.setattr("nrl_fast.benchmarking.suites.danrl.SEED_COUNT", 2)
    clustering, extra, times, channels, filters = parse_tables(run_suite("danrl", tmp_path, threads=1))
    assert extra["Smoothed TF-IDF"]["sdblp"] == "100.0 ± 0.0 / 100.0 ± 0.0"
    assert clustering["DANRL, paper preset"]["cora"] == "100.0 ± 0.0 / 100.0 ± 0.0"
    assert clustering["DANRL, paper preset"]["cora, published"] == "77.5 / 69.5"
    assert (clustering["DANE"]["wiki"], clustering["DANE"]["wiki, published"]) == (EMPTY_CELL, "47.3 / 49.9")
    assert times["GAE"]["pubmed, published"] == "22.90" and channels["structure"]["pubmed, published"] == "50.6"
    assert len(filters) == 4
    assert {"preset": "paper", "filter_layers": 35, "learning_rate": 1e-4} in [
        method.parameters for method in fitted_methods
    ]


def test_a_suite_resumes_reports_failures_and_reruns_after_a_source_change(fitted_methods, tmp_path, monkeypatch):
    embed = method_configs.MethodConfig.embed

    def embed_or_raise(method, *args):
        if method is method_configs.DANRL:
            raise InputError("Training diverged.")
        return embed(method, *args)

    with monkeypatch.context() as patch:
        patch.setattr(method_configs.MethodConfig, "embed", embed_or_raise)
        assert "DANRL on generated failed: Training diverged." in run_suite("links", tmp_path, quick=True)
    fitted_methods.clear()
    assert "failed" not in run_suite("links", tmp_path, quick=True)
    assert fitted_methods == [method_configs.DANRL]
    monkeypatch.setattr(trials, "compute_source_checksum", lambda: "edited")
    run_suite("links", tmp_path, quick=True)
    assert method_configs.MRNR in fitted_methods


def test_the_speed_suite_runs_the_real_command(tmp_path, monkeypatch):
    monkeypatch.setattr(speed, "QUICK_SIZES", (1000,))
    monkeypatch.setattr(
        speed, "QUICK_METHODS", (method_configs.DEEPWALK.make_variant("32 dimensions", n_components=32),)
    )
    (table,) = parse_tables(run_suite("speed", tmp_path, quick=True, threads=1))
    (run,) = read_results(tmp_path, "speed-quick")["results"]
    assert table["1,000 nodes"]["Peak memory (MB)"] == f"{run['peak_mb']:,.0f}"
    assert run["accuracy"] > 50  # of 40 topics


def test_an_unknown_suite_raises(tmp_path):
    with pytest.raises(InputError, match="mrnr, danrl, links, ranking, kinds, features, speed"):
        run_suite("everything", tmp_path)


@pytest.mark.parametrize(("name", "rows"), [("kinds", 4), ("features", 7)])
def test_input_suites_score_every_variant_with_every_method(name, rows, tiny_datasets, tmp_path):
    [table] = parse_tables(run_suite(name, tmp_path, quick=True, threads=1))
    scores = [float(cell) for row in table.values() for column, cell in row.items() if column != "Input"]
    assert len(scores) == 3 * rows and np.mean(scores) > 55


def test_the_ranking_suite_compares_the_recommender_with_its_baselines(tmp_path):
    [table] = parse_tables(run_suite("ranking", tmp_path, quick=True, threads=1))
    assert list(table) == ["generated", "800 generated users"]
    for row in table.values():
        recalls = {name: float(cell.split()[0]) for name, cell in row.items() if name != "Network"}
        assert min(recalls["Recommender"], recalls["Vectors"]) > recalls["Popularity"] > 0 < recalls["Paths"]
