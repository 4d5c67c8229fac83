"""Reading respects the memory limit and `n_jobs`."""

import gzip
import subprocess
import sys

import pyarrow as pa
import pytest
from pyarrow import csv
from reading import read_from_contents, write_input_file

from nrl_fast import InputError
from nrl_fast.data import arrow


def test_gzip_is_rejected_by_its_estimated_decompressed_size(tmp_path, monkeypatch):
    requested_sizes = []

    def require_memory(size, purpose, advice):
        requested_sizes.append(size)
        if size > 10**10:
            raise InputError(purpose)

    monkeypatch.setattr("nrl_fast.io.tables.source.require_memory", require_memory)
    with pytest.raises(InputError, match="decompressed"):
        read_from_contents(tmp_path, gzip.compress(b"1 2\n" * 2**20) * 2000)  # 8 GB
    assert len(requested_sizes) <= 3  # the compressed size, then at most 2 of the 250 estimates


@pytest.mark.skipif(sys.platform != "linux", reason="the peak comes from /proc")
def test_the_memory_estimate_covers_the_peak_for_short_rows(tmp_path):
    write_input_file(tmp_path, "small", "1 2\n")
    write_input_file(tmp_path, "large", "1 2\n2 3\n" * 2_000_000)
    script = (
        "from nrl_fast import Network; from nrl_fast.io.tables import source; import psutil;"
        "Network.read('small'); sizes = []; source.require_memory = lambda size, _, advice: sizes.append(size);"
        "before = psutil.Process().memory_info().rss; Network.read('large', n_jobs=1);"
        "peak = 1024 * int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]);"
        "print(max(sizes) / (peak - before))"
    )
    assert 1 <= float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 3


def test_n_jobs_limits_the_arrow_thread_pool(tmp_path, monkeypatch):
    thread_counts, initial_count, read_csv = [], pa.cpu_count(), csv.read_csv
    monkeypatch.setattr(
        csv, "read_csv", lambda *arguments: thread_counts.append(pa.cpu_count()) or read_csv(*arguments)
    )
    read_from_contents(tmp_path, "a,b\n", n_jobs=1)
    assert (thread_counts, pa.cpu_count()) == ([1], initial_count)


def test_an_arrow_buffer_holds_no_reference_to_python_bytes():
    data = bytes(range(100))
    reference_count = sys.getrefcount(data)
    reader = arrow.open_buffer(data)
    assert (sys.getrefcount(data), reader.read()) == (reference_count, data)


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_the_nul_byte_error_does_not_suggest_an_encoding(tmp_path, encoding):
    with pytest.raises(InputError, match="line 2: .*NUL byte. Remove it") as raised:
        read_from_contents(tmp_path, text="a\tx\nb\ty\0z\n", encoding=encoding)
    assert "--encoding" not in str(raised.value)
