"""Escaping of terminal output. Ids and texts come from untrusted files, and terminals interpret control characters."""

import re

# All control characters except tab and line feed, and the Unicode bidirectional embeddings, overrides and isolates.
_CONTROL_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each control character replaced by its escape sequence, such as \x1b."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
