"""Reads RDF N-Triples and N-Quads: triples between resources are edges, and literals are text."""

import re

import numpy as np
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.io.tables.source import count_bytes, require_table_memory
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError, RowError

_RESOURCE = r"<[^<>\s]*>|_:[^\s<]*[^\s<.]"
_TRIPLE = (
    rf"(?P<subject>{_RESOURCE})[ \t]*(?P<predicate><[^<>\s]*>)[ \t]*"
    rf'(?:(?P<object>{_RESOURCE})|"(?P<literal>(?:[^"\\\n]|\\.)*)"(?:@[\w-]+|\^\^<[^<>\s]*>)?)'
)
_STATEMENT = rf"{_TRIPLE}[ \t]*(?:{_RESOURCE})?[ \t]*\.[ \t]*(?:#.*)?"
_FIRST_TRIPLE = re.compile(rf"(?:\s*+#.*+)*+\s*+{_TRIPLE}[ \t]*(?:{_RESOURCE})?[ \t]*[.;,](?!\S)".encode())
_CONTROL_ESCAPES = {"t": "\t", "b": "\b", "n": "\n", "r": "\r", "f": "\f"}


def read_ntriples(text: bytes, name: str, input_role: str) -> Table | None:
    """Parse `text` as N-Triples. Return None if it does not start with a triple. An id is an IRI without <>."""
    if not _FIRST_TRIPLE.match(text):
        return None
    if input_role not in ("edges", "text"):
        raise InputError(f"{name} is in N-Triples format, which can hold edges or text, but not {input_role}.")
    require_table_memory(name, len(text), 4 * count_bytes(text))
    lines = pc.utf8_trim_whitespace(pc.split_pattern(arrow.from_utf8(text), "\n").values)
    triples = pc.extract_regex(lines, f"^{_STATEMENT}$")
    for index in np.flatnonzero(arrow.to_numpy(triples.is_null()) & arrow.match_regex(lines, "^[^#]"))[:1].tolist():
        message = "expected 'subject predicate object .', as in N-Triples. If the file is Turtle, convert it to that."
        raise RowError(name, "line", index + 1, message)
    subjects, predicates, objects, literals = triples.flatten()
    if input_role == "edges":
        columns, layout = {"subject": subjects, "predicate": predicates, "object": objects}, "without its literals"
    else:
        columns, layout = {"id": subjects, "text": literals}, "only its literals"
    rows = np.flatnonzero(arrow.get_byte_lengths(objects if input_role == "edges" else literals) > 0)
    cells = [
        _unescape_cells(arrow.take(column if key == "text" else pc.ascii_trim(column, "<>"), rows))
        for key, column in columns.items()
    ]
    return Table(name, cells, list(columns), f"N-Triples, {layout}", get_line_number=lambda row: int(rows[row]) + 1)


def _unescape_cells(cells: arrow.Values) -> arrow.Values:
    def unescape(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _CONTROL_ESCAPES.get(match[1], match[1])

    has_escape = pc.match_substring(cells, "\\")
    pattern = re.compile(r"\\(u[0-9A-Fa-f]{4}|U00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4}|.)")
    unescaped = [pattern.sub(unescape, cell) for cell in cells.filter(has_escape).to_pylist()]
    return pc.replace_with_mask(cells, has_escape, arrow.from_strings(unescaped))
