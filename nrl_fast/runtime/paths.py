"""Resolves the paths that users give."""

import os
import re
from pathlib import Path


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` or `~user` expanded. It is unchanged if there is no such user.

    `Path.expanduser` raises `RuntimeError` for an unknown user, and also expands `./~name`, as `Path` drops the `./`.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def remove_compression_suffix(name: str) -> str:
    return re.sub(r"(?i)\.(gz|bz2|xz|zst)$", "", name)
