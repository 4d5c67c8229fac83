"""Random walks as text, one per line."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nrl_fast.io.results.output import AnyPath, write_atomically
from nrl_fast.runtime.errors import InputError


def get_walk_separator(path: AnyPath) -> str:
    """Return a tab for a .tsv file, and otherwise a space, which word2vec tools expect."""
    suffix = Path(path).suffix.lower()
    if suffix in (".csv", ".parquet", ".gz"):
        raise InputError(f"Walks are written as plain lines of ids: end {path} in .txt or .tsv.")
    return "\t" if suffix == ".tsv" else " "


def write_walks(path: AnyPath, walks: Iterable[Sequence[str]], ids: Iterable[str]) -> int:
    """Write `walks`, after checking that none of `ids` contains the separator. Return the number of walks."""
    separator, walk_count = get_walk_separator(path), 0
    for node in filter(re.compile(r"\s" if separator == " " else r"[\t\r\n]").search, ids):
        advice = "End the name of the output in .tsv." if separator == " " else "Rename that node."
        raise InputError(f"The white space in the id {node!r} would split it. {advice}")
    with write_atomically(path) as file:
        for walk in walks:
            file.write(f"{separator.join(walk)}\n".encode())
            walk_count += 1
    return walk_count
