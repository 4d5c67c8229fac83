"""Memory and CPU limits: from mock cgroup files, and from a real `ulimit -v`."""

import subprocess
import sys

import numpy as np
import pytest

from nrl_fast import DeepWalk, InputError
from nrl_fast.runtime import cgroups
from nrl_fast.runtime.limits import require_memory
from nrl_fast.runtime.threads import count_usable_cores

MB = 10**6
V1, V2 = "4:memory:/job/step\n1:cpu,cpuacct:/job/step\n0::/\n", "0::/job/step\n"


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write_cgroup_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n" if name != "membership" else content)
        monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "membership")
        monkeypatch.setattr(cgroups, "MOUNT_POINT", tmp_path)

    return write_cgroup_files


def build_v1_memory_files(group):
    files = {"limit_in_bytes": 100 * MB, "usage_in_bytes": 90 * MB, "stat": f"total_inactive_file {40 * MB}"}
    return {f"memory/{group}memory.{name}": content for name, content in files.items()}


def build_v2_memory_files(group):
    files = {"max": 100 * MB, "current": 90 * MB, "stat": f"active_file {10 * MB}\ninactive_file {30 * MB}"}
    return {"job/step/memory.max": "max"} | {f"{group}memory.{name}": content for name, content in files.items()}


@pytest.mark.parametrize("group", ["", "job/", "job/step/"])
@pytest.mark.parametrize(("membership", "files"), [(V1, build_v1_memory_files), (V2, build_v2_memory_files)])
def test_an_ancestor_cgroup_limit_applies_and_page_cache_counts_as_free(mock_cgroups, membership, files, group):
    mock_cgroups(membership, files(group))
    require_memory(50 * MB, "This")
    with pytest.raises(InputError, match="needs about 0.06 GB.*0.05 GB is free under the container's limit"):
        require_memory(60 * MB, "This")


def test_training_that_cannot_fit_in_its_container_is_refused(mock_cgroups):
    mock_cgroups(V2, {"memory.max": MB})
    with pytest.raises(InputError, match="Training on 100 nodes needs about"):
        DeepWalk(n_components=2048).fit(np.eye(100, k=1))


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (V2, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (V2, {"cpu.max": "10000 100000"}, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 100000}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ("", {}, 64),
    ],
)
def test_core_count_follows_the_cpu_quota(mock_cgroups, monkeypatch, membership, files, cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    mock_cgroups(membership, files)
    assert count_usable_cores() == cores


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(
    ("kilobytes", "options", "message"),
    [
        (700_000, "--dim 16", "needs about 1.00 GB"),
        (1_500_000, "--dim 16 --threads 32", "Running 32 threads needs about"),
        (1_500_000, "--dim 2048", "Training on 60,001 nodes needs about"),
        (1_500_000, "--dim 16 --epochs 0", "Wrote 60,001 vectors"),
    ],
)
def test_under_ulimit_a_job_runs_or_is_refused_with_its_size(tmp_path, kilobytes, options, message):
    (tmp_path / "edges.tsv").write_text("".join(f"n{i}\tn{i + 1}\n" for i in range(60_000)))
    command = f'ulimit -v {kilobytes}; exec "$0" -m nrl_fast deepwalk train edges.tsv -o v.npy {options}'
    process = subprocess.run(
        ["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert message in process.stderr and "Traceback" not in process.stderr
    assert process.returncode == ("needs" in message)
