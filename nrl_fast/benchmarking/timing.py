"""The wall time and peak memory of a command, on Linux and macOS."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil

NRL_FAST = (sys.executable, "-m", "nrl_fast")

# A child inherits its parent's ru_maxrss, so a minimal interpreter launches the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss)
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_MIN_AVAILABLE_BYTES = 500e6  # below this, the command is killed to protect other processes


class MeasurementError(Exception):
    """A measurement failed. The message is reported instead of the result."""


class MeasurementTimeoutError(MeasurementError):
    """A measurement exceeded its timeout. It is cached, since a retry would time out again."""


def time_command(
    command: Sequence[str | Path], timeout: float = float("inf"), extra_environment: Mapping[str, str] | None = None
) -> dict[str, float]:
    """Run `command` for at most `timeout` seconds. Return `seconds`, and `peak_mb` summed over its processes."""
    arguments = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *command]
    environment = {**os.environ, **(extra_environment or {})}
    with (
        TemporaryFile() as output,
        psutil.Popen(arguments, stdout=subprocess.PIPE, stderr=output, env=environment) as launcher,
    ):
        try:
            report, peak_total_rss = _wait_for_exit(launcher, timeout)
        except BaseException:
            with suppress(psutil.NoSuchProcess):
                for process in (*launcher.children(recursive=True), launcher):
                    process.kill()
            raise
        if not report or int(report[0]):
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().splitlines()[-1:]
            raise MeasurementError(
                ": ".join([f"exit status {report[0]}" if report else "did not start", *last_line])[:300]
            )
    return {"seconds": float(report[1]), "peak_mb": max(int(report[2]) * _RSS_UNIT, peak_total_rss) / 1e6}


def _wait_for_exit(launcher: psutil.Popen, timeout: float) -> tuple[list[str], int]:
    """Return the launcher's output fields, and the peak total RSS of its descendants, sampled every 0.2 s."""
    deadline, peak_total_rss = time.monotonic() + timeout, 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            return launcher.communicate(timeout=0.2)[0].decode().split(), peak_total_rss
        with suppress(psutil.Error):
            peak_total_rss = max(
                peak_total_rss, sum(process.memory_info().rss for process in launcher.children(recursive=True))
            )
        if time.monotonic() > deadline:
            raise MeasurementTimeoutError(f"exceeded the time limit of {timeout:g} s")
        if psutil.virtual_memory().available < _MIN_AVAILABLE_BYTES:
            raise MeasurementError(f"ran out of the machine's {psutil.virtual_memory().total / 1e9:.0f} GB of memory")
