"""Removes passwords from messages. A database URL is quoted in them if it is passed where a path is expected."""

import re

_USER_INFO_PATTERN = re.compile(r"(:/+[^\s:/]*+:)(?:\S{0,999}|[^\n@]{0,99})@")  # `Path` reduces :// to :/
_PARAMETER_PATTERN = re.compile(r"(?i)((?:password|pwd|secret|(?:client|server)_key)=)\S+")


def redact_passwords(text: str) -> str:
    """Return `text` with the password in a URL's user information, and all parameters from a secret one on, masked.

    >>> redact_passwords("postgresql://ada:p@ss@host/shop and postgresql://host/shop?password=pass")
    'postgresql://ada:***@host/shop and postgresql://host/shop?password=***'
    """
    return _USER_INFO_PATTERN.sub(r"\1***@", _PARAMETER_PATTERN.sub(r"\1***", text))
