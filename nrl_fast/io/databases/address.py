"""Parses the path or URL of a database. The CLI imports this module, so it must not import heavy dependencies."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path

_SQLITE_HEADER = b"SQLite format 3\0"
_SCHEME = re.compile(r"\s*([A-Za-z][\w+:.-]+)://")
# Stricter than libpq, which takes parts of a password with an unescaped delimiter for the host, port or database.
_POSTGRESQL_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://"
    r"(?P<credentials>(?P<user>[^:@/?]*)(?::[^@/]*)?@)?"
    r"(?P<location>(?:(?:\[[^]@/?]+\]|[^][:@/?,]*)(?::\d+)?(?:,|(?=[/?]|$)))*(?:/[^@?]*)?)"
    r"(?:\?(?P<parameters>[\w%]+=[^@&]*(?:&[\w%]+=[^@&]*)*))?"
)
_SECRET_PARAMETER = re.compile(r"(?i)password|secret|_key$")
INVALID_URL_MESSAGE = (
    "The database URL is invalid. Expected postgresql://USER@HOST:PORT/DATABASE?NAME=VALUE, with libpq's parameter "
    "names. Percent-encode @ / ? & = % and spaces in a name or password, as in %40, or set PGPASSWORD."
)


@dataclass(frozen=True)
class Address:
    """The location of a SQLite file, if `path` is set, or of a PostgreSQL database."""

    name: str  # for messages: the path, or the URL without its password and parameters
    path: Path | None = None
    public_url: str = ""  # without secrets
    url: str = field(default="", repr=False)


def is_database(data: Any) -> bool:
    """Return whether `data` is a URL, or the path of a regular file with SQLite's header."""
    if not isinstance(data, str | os.PathLike):
        return False
    if _SCHEME.match(os.fspath(data)):
        return True
    with suppress(OSError, RuntimeError):
        if (path := expand_user_path(data)).is_file():  # peeking into a pipe would consume its first bytes
            with path.open("rb") as file:
                return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def parse_address(value: str | os.PathLike[str], directory: Path = Path()) -> Address:
    """Parse a URL, or a path relative to `directory`. No error message contains the URL."""
    text = os.fspath(value)
    if not (scheme := _SCHEME.match(text)):
        path = directory / expand_user_path(text)
        return Address(str(path), path)
    if scheme[1].partition("+")[0] not in ("postgresql", "postgres"):
        raise InputError(
            f"Cannot read {scheme[1]}:// URLs. An input is a local path, such as that of a SQLite file, or a "
            "postgresql:// URL."
        )
    if not (url := _POSTGRESQL_URL.fullmatch(text.strip())):
        raise InputError(INVALID_URL_MESSAGE)
    name = f"postgresql://{f'{url["user"]}@' if url['user'] else ''}{url['location']}"
    parameters = url["parameters"].split("&") if url["parameters"] else []
    public_parameters = [each for each in parameters if not _SECRET_PARAMETER.search(unquote(each.partition("=")[0]))]
    return Address(
        name,
        public_url=f"{name}?{'&'.join(public_parameters)}".removesuffix("?"),
        url=f"postgresql://{text.strip().partition('://')[2]}",
    )
