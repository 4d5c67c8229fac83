"""The kernel cache, tested on a copy of the package in a subprocess."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.experimental import jitclass

import nrl_fast
from nrl_fast.kernels.cache import _PerSignatureCacheFiles

pytestmark = pytest.mark.slow

PROGRAM = """
import logging, numpy as np
from nrl_fast.kernels.sampling import draw_samples, build_alias_table
logging.basicConfig(level="INFO")
print(draw_samples(build_alias_table(np.ones(1000)), np.zeros(3), np.random.default_rng(0)))
"""


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(
        Path(nrl_fast.__file__).parent, tmp_path / "nrl_fast", ignore=shutil.ignore_patterns("__pycache__")
    )


def run_and_detect_compilation(package, **variables):
    """Run `PROGRAM` with the extra environment `variables`, and return whether it compiled any kernel."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return "Compiling" in process.stderr


def test_kernels_are_cached_until_any_kernel_source_file_changes(package):
    assert [run_and_detect_compilation(package), run_and_detect_compilation(package)] == [True, False]
    with (package / "kernels" / "rows.py").open("a") as file:
        file.write("# changed\n")
    assert run_and_detect_compilation(package)


def test_kernels_run_without_a_writable_cache_directory(package):
    blocker = package / "kernels" / "__pycache__"
    blocker.touch()  # a file at the directory's path blocks writes even for root
    assert [run_and_detect_compilation(package, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) for _ in range(2)] == [
        True,
        True,
    ]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_rewritten(package, suffix):
    run_and_detect_compilation(package)
    for file in package.rglob(f"*.{suffix}"):
        file.write_bytes(b"")
    assert [run_and_detect_compilation(package), run_and_detect_compilation(package)] == [True, False]


def test_concurrent_saves_of_different_signatures_do_not_overwrite_each_other(tmp_path, monkeypatch):
    first, second = (_PerSignatureCacheFiles(str(tmp_path), "kernel", "stamp") for _ in range(2))
    save_data = IndexDataCacheFile._save_data

    def save_after_second_process(files, name, data):
        """Simulate a second process that read the index before the first wrote it, and that finishes first."""
        monkeypatch.setattr(IndexDataCacheFile, "_save_data", save_data)
        with monkeypatch.context() as patch:
            patch.setattr(IndexDataCacheFile, "_load_index", lambda _: {})
            second.save("wide", "wide code")
        save_data(files, name, data)

    monkeypatch.setattr(IndexDataCacheFile, "_save_data", save_after_second_process)
    first.save("narrow", "narrow code")
    assert [first.load("narrow"), first.load("wide")] == ["narrow code", "wide code"]


def test_compile_listener_accepts_third_party_jitclass():
    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self, count):
            self.count = count

    assert Counter(3).count == 3
