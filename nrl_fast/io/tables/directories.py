"""Lists the shards of a table that is stored as a directory."""

import re
from pathlib import Path

from nrl_fast.io.tables.columnar import detect_file_format
from nrl_fast.runtime.errors import InputError

# These formats keep deleted rows in their data files. Only their logs say which files are current.
_TABLE_FORMAT_MARKERS = {
    "Delta Lake": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
    "Paimon": "snapshot/snapshot-*",
    "Lance": "_versions/*.manifest",
}


def list_shards(directory: Path, name: str) -> tuple[list[Path], str | None]:
    """Return the non-empty files of the table in natural order, and their columnar format, or None if they are text.

    Paths that start with "_" or "." are skipped. Text has no schema that shows it to be one table, so its files must
    be named `part-*` or differ only in their numbers.
    """
    files = [file.relative_to(directory) for file in directory.rglob("*") if file.is_file() and file.stat().st_size]
    files = [file for file in files if not any(component.startswith(("_", ".")) for component in file.parts)]
    _reject_table_formats(directory, {directory / parent for file in files for parent in file.parents}, name)
    files.sort(key=_get_natural_sort_key)
    formats = {detect_file_format(directory / file) for file in files}
    name_patterns = {re.sub(r"(.*[\W_\d])?part(?![a-z]).*|\d+", "0", file.name) for file in files}
    is_one_text_table = len(name_patterns) == 1 and all(len(file.parts) == 1 for file in files)
    if len(formats) != 1 or (formats == {None} and not is_one_text_table):
        contents = ", ".join(map(str, files[:5])) + ", ..." * (len(files) > 5) or "no data"
        raise InputError(
            f"Cannot read {name}: a directory must contain only Parquet, only ORC or only Arrow files; or only text "
            f"files, in no subdirectory, that are named part-* or differ only in their numbers. It has {contents}."
        )
    return [directory / file for file in files], formats.pop()


def _get_natural_sort_key(file: Path) -> list[str | int]:
    """Return a key that sorts `part.2` before `part.10`."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", file.as_posix()))]


def _reject_table_formats(directory: Path, subdirectories: set[Path], name: str) -> None:
    """Raise `InputError` if `directory` is, contains or is a partition of a table in `_TABLE_FORMAT_MARKERS`."""
    roots = [directory.resolve()]
    while "=" in roots[-1].name or roots[-1].name == "data":
        roots.append(roots[-1].parent)
    for table_format, marker in _TABLE_FORMAT_MARKERS.items():
        if any(any(root.glob(marker)) for root in {*roots, *subdirectories}):
            raise InputError(
                f"{name} holds a table in the {table_format} format, which is not supported: its data files may "
                "contain deleted rows. Export the current rows to Parquet, or pass them as an Arrow table in Python."
            )
