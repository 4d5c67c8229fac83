"""Formats a manifest's plain data as TOML."""

import json
import re
from collections.abc import Mapping
from typing import Any


def format_section(header: tuple[str, ...], keys: Mapping[str, Any], comments: Mapping[str, Any] | None = None) -> str:
    """Format the section with the dotted `header`, or top-level keys if that is empty. `comments` are inactive keys."""
    lines = [f"[{'.'.join(map(_format_key, header))}]"] if header else []
    lines += [
        f"{key} = {_format_sql(value) if key == 'query' else _format_value(value)}" for key, value in keys.items()
    ]
    lines += [f"# {key} = {_format_value(value)}" for key, value in (comments or {}).items()]
    return "".join(f"{line}\n" for line in lines)


def _format_sql(sql: str) -> str:
    """Format `sql` as a multi-line literal string, which needs no escapes, if TOML allows its characters in one."""
    return _format_value(sql) if re.search(r"'''|[\0-\x08\x0b-\x1f\x7f]", sql) else f"'''\n{sql.strip()}\n'''"


def _format_key(key: str | int) -> str:
    return str(key) if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _format_value(key)


def _format_value(value: Any) -> str:
    """Format `value` as TOML, whose strings, numbers and booleans are those of JSON, except that DEL is escaped."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_format_key(key)} = {_format_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
