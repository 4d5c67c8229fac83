import json
import sys

import numpy as np
import psutil
import pytest

from nrl_fast import InputError
from nrl_fast.benchmarking.result_cache import ResultCache
from nrl_fast.benchmarking.timing import MeasurementError, MeasurementTimeoutError, time_command


def measure(result_cache, value, **settings):
    def compute_record():
        if isinstance(value, BaseException):
            raise value
        return {"value": value}

    return result_cache.measure("a trial", settings, compute_record)


def test_an_interrupted_run_resumes_after_a_truncated_line(tmp_path):
    first_cache = ResultCache(tmp_path, "trial")
    measure(first_cache, np.float32(1), seed=0)
    with pytest.raises(KeyboardInterrupt):
        measure(first_cache, KeyboardInterrupt(), seed=1)
    with first_cache.get_path(".journal.jsonl").open("a") as file:
        file.write('\n["abc", {"see')
    for value in (2, 3):
        resumed_cache = ResultCache(tmp_path, "trial")
        assert [measure(resumed_cache, value, seed=seed)["value"] for seed in (0, 1)] == [1, 2]


def test_the_cache_key_includes_settings_threads_and_versions(tmp_path, monkeypatch):
    measure(ResultCache(tmp_path, "trial", threads=1), "old", rho=1)
    assert measure(ResultCache(tmp_path, "trial", threads=1), "new", rho=2)["value"] == "new"
    assert measure(ResultCache(tmp_path, "trial", threads=2), "new", rho=1)["value"] == "new"
    with monkeypatch.context() as patch:
        patch.setattr("nrl_fast.__version__", "99")
        assert measure(ResultCache(tmp_path, "trial", threads=1), "new", rho=1)["value"] == "new"
    assert measure(ResultCache(tmp_path, "trial", threads=1), "new", rho=1)["value"] == "old"
    assert measure(ResultCache(tmp_path, "trial", threads=1, resume=False), "new", rho=1)["value"] == "new"


def test_failures_are_reported_and_retried_except_timeouts(tmp_path):
    first_cache = ResultCache(tmp_path, "trial")
    measure(first_cache, MeasurementError("broke"), seed=0)
    measure(first_cache, MeasurementTimeoutError("slow"), seed=1)
    first_cache.write_reports([])
    assert [result["failure"] for result in json.loads(first_cache.get_path(".json").read_text())["results"]] == [
        "broke",
        "slow",
    ]
    resumed_cache = ResultCache(tmp_path, "trial")
    assert [measure(resumed_cache, 5, seed=seed).get("value") for seed in (0, 1)] == [5, None]


def test_an_output_directory_that_is_a_file_raises(tmp_path):
    (tmp_path / "existing-file").touch()
    with pytest.raises(InputError, match="existing-file"):
        ResultCache(tmp_path / "existing-file", "trial")


def test_peak_memory_excludes_the_parent_process():
    parent_allocation = np.ones(20_000_000)
    small, large = (time_command([sys.executable, "-c", f"b'x' * {size}"]) for size in (1, 100_000_000))
    assert small["peak_mb"] < 60 < 100 < large["peak_mb"] < parent_allocation.nbytes / 1e6


def test_a_failed_command_reports_its_last_output_line():
    with pytest.raises(MeasurementError, match="exit status 1: ZeroDivisionError"):
        time_command([sys.executable, "-c", "1 / 0"])


def test_a_command_is_killed_at_its_timeout(tmp_path):
    marker = str(tmp_path / "sleeper")
    with pytest.raises(MeasurementTimeoutError, match="1 s"):
        time_command([sys.executable, "-c", "import time; time.sleep(600)", marker], timeout=1)
    survivors = [process for process in psutil.process_iter(["cmdline"]) if marker in (process.info["cmdline"] or [])]
    assert not psutil.wait_procs(survivors, timeout=30)[1]
