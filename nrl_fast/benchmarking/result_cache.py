"""A cache that stores each benchmark measurement on completion, so that an interrupted run can resume."""

import hashlib
import json
import os
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

import nrl_fast
from nrl_fast.benchmarking.timing import MeasurementError, MeasurementTimeoutError
from nrl_fast.io.results.output import AnyPath, check_output, write_atomically
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import count_threads, count_usable_cores

type Record = dict[str, Any]

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "pyarrow")


class ResultCache:
    """Appends each record to NAME.journal.jsonl, and writes the reports NAME.json and NAME.md.

    The cache key covers the settings, library versions, hardware and thread count.
    """

    def __init__(self, directory: AnyPath, name: str, threads: int | None = None, resume: bool = True) -> None:
        self.directory, self.name, self.threads = Path(directory), name, count_threads(threads)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {directory} as the output directory: {error.strerror}.") from None
        for suffix in (".journal.jsonl", ".json", ".md"):
            check_output(self.get_path(suffix))
        versions = {"nrl-fast": nrl_fast.__version__, "python": platform.python_version()}
        versions |= {library: version(library) for library in _LIBRARIES}
        self.context: Record = {"versions": versions, "hardware": _describe_hardware(), "threads": self.threads}
        self.records: list[Record] = []
        self._cached: dict[str, Record] = {}
        if resume and self.get_path(".journal.jsonl").exists():
            for line in self.get_path(".journal.jsonl").read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line truncated when the process was killed
                    key, record = json.loads(line)
                    self._cached[key] = record

    def get_path(self, suffix: str) -> Path:
        return self.directory / f"{self.name}{suffix}"

    def measure(self, message: str, settings: Record, compute_record: Callable[[], Record]) -> Record:
        """Return the cached record for `settings`, or else `settings | compute_record()`. Log `message`.

        On an error, the record has a `failure` key. Only timeouts are cached, so the next run retries other failures.
        """
        key = hash_bytes(json.dumps([self.context, settings], sort_keys=True).encode())
        log.info("%s%s", message, " (cached)" if key in self._cached else "")
        try:
            record = self._cached.get(key) or self._append_record(key, settings | compute_record())
        except (MeasurementError, InputError) as error:
            log.info("  Failed: %s", error)
            record = settings | {"failure": str(error)}
            if isinstance(error, MeasurementTimeoutError):
                self._append_record(key, record)
        self.records.append(record)
        return record

    def _append_record(self, key: str, record: Record) -> Record:
        line = json.dumps([key, record], default=lambda number: number.item())
        with self.get_path(".journal.jsonl").open("a", encoding="utf-8") as file:
            file.write(f"\n{line}")  # the leading newline terminates a truncated previous line
        return json.loads(line)[1]

    def write_reports(self, sections: list[str], **extra_fields: Any) -> str:
        """Write the JSON and the Markdown, and return the Markdown."""
        hardware, versions = self.context["hardware"], self.context["versions"]
        footer = (
            f"Machine: {hardware['processor']} ({hardware['instructions']}), {hardware['cores']} cores, "
            f"{hardware['memory_gb']} GB, {hardware['system']}. Threads: {self.threads}. "
            f"Versions: {', '.join(f'{name} {number}' for name, number in versions.items())}."
        )
        markdown = "\n\n".join([*filter(None, sections), footer]) + "\n"
        results = {"name": self.name, **self.context, "results": self.records, **extra_fields}
        for suffix, content in ((".json", json.dumps(results, indent=1) + "\n"), (".md", markdown)):
            with write_atomically(self.get_path(suffix)) as file:
                file.write(content.encode())
        return markdown


def hash_bytes(content: bytes) -> str:
    """Return the first 16 hex digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def _describe_hardware() -> Record:
    from llvmlite.binding import get_host_cpu_name

    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return {
        "processor": processor,
        "instructions": os.environ.get("NUMBA_CPU_NAME") or get_host_cpu_name(),  # what the kernels are compiled for
        "cores": count_usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
    }
