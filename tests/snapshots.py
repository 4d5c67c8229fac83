"""A snapshot of the working directory, to check that a failed command changed nothing."""

from pathlib import Path


def snapshot_files():
    """Return {path: content} for everything under the working directory. The content of a directory is None."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}
