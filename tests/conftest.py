import os
from pathlib import Path

import pytest
from postgresql_server import find_program_directory, start_server

# The test processes share the cores, so idle OpenMP and OpenBLAS threads must sleep instead of spinning.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
SLOW_FIXTURES = {"shared_data", "pretrained", "postgresql_server"}
# The tests of the selected hyperparameters and of accuracy, by the name of their file or directory.
ACCURACY_TESTS = {"tuning", "danrl", "test_real_data.py", "test_profiles.py", "test_walk_methods.py", "test_manual.py"}
# These fit many models. The quick tests cover the same estimators by their contract suites and their commands.
SLOW_TESTS = ACCURACY_TESTS | {
    "recommender",
    "test_coarsened.py",
    "test_many_node_types.py",
    "test_recommender_input.py",
    "test_same_space.py",
}


def is_listed(path, names):
    """Return whether `path` is in tests/, and its name or that of its directory is in `names`."""
    return path.is_relative_to(Path(__file__).parent) and not names.isdisjoint(path.parts[-2:])


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name != "test_real_data.py")  # the longest file must not run last, alone
    for item in items:
        if is_listed(item.path, SLOW_TESTS) or SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="module")
def limit_held_out_splits(request):
    """Use 2 held-out splits outside `ACCURACY_TESTS`. On a tiny network, the default 12 take half of a fit."""
    with pytest.MonkeyPatch.context() as patch:
        if not is_listed(request.path, ACCURACY_TESTS):
            patch.setattr("nrl_fast.models.tuning.held_out._MAX_SPLITS", 2)
        yield


def skip_unless_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgresql_server():
    """Yield a temporary PostgreSQL server. Without PostgreSQL, skip the test, or fail it if `CI` is set."""
    if (program_directory := find_program_directory()) is None:
        skip_unless_ci("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql.")
    with start_server(program_directory) as server:
        yield server


@pytest.fixture
def shared_data(monkeypatch):
    """Return the directory of the papers' data sets. Without it, skip the test, or fail it if `CI` is set."""
    directory = Path(os.environ.get("NRL_FAST_DATA") or DEFAULT_DATA_DIRECTORY).expanduser()
    if not directory.is_dir():
        skip_unless_ci(f"The data directory {directory} does not exist. Set NRL_FAST_DATA.")
    monkeypatch.setenv("NRL_FAST_DATA", str(directory))
    return directory


@pytest.fixture
def coarsen_small_networks(monkeypatch):
    """Treat a network of over 1,000 nodes as a large one."""
    for name, value in {
        "linalg.coarsening.MAX_UNCOARSENED_NODES": 1000,
        "linalg.coarsening._AGGREGATE_COUNT": 300,
        "linalg.coarsening._FAST_AGGREGATE_COUNT": 200,
        "models.danrl.geometry.MAX_UNCOARSENED_NODES": 1000,
        "models.danrl.pairs.MAX_UNCOARSENED_NODES": 1000,
        "models.danrl.channels.PCA_SAMPLE_SIZE": 1000,
        "models.tuning.hyperparameters._SAMPLE_NODE_COUNT": 512,
        "models.tuning.hyperparameters._MIN_SAMPLE_DEGREE": 0,  # so small a sample is always nearly a forest
    }.items():
        monkeypatch.setattr(f"nrl_fast.{name}", value)
