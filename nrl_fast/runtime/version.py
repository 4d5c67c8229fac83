"""Identifies the installed code."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def compute_source_checksum() -> str:
    """Return a checksum of the package's source files. Unlike `__version__`, it changes with every edit."""
    source_files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, source_files))).hexdigest()[:16]
