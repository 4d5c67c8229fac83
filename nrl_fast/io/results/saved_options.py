"""Selection of the read options, saved in training, that apply to files read later for a model or its vectors."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nrl_fast.data.network import BIPARTITE_PREFIXES
from nrl_fast.data.run import RunMetadata
from nrl_fast.io.options import READ_OPTIONS, WEIGHT_OPTIONS, format_flags, to_value_list
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.progress import log

_SEMANTIC_OPTIONS = {"directed", "bipartite", "weighted", "signed", "skip_empty_ids", "links", "node_kind"}


def is_bipartite(ids: Sequence[str]) -> bool:
    """Return whether every id has a source or target prefix.

    Unlike the saved options, this also works without run metadata, or if a header implied a bipartite graph.
    """
    return all(node.startswith(BIPARTITE_PREFIXES) for node in ids)


def get_saved_edge_columns(run: RunMetadata) -> dict[str, list[str]] | None:
    """Return the run's `edge_columns`. An older run has them only if options named both columns."""
    column_names = [str(run.read_options.get(name, 0)) for name in ("source_column", "target_column")]
    return run.read_options.get("edge_columns") or (
        None if any(map(str.isdecimal, column_names)) else {"": column_names}
    )


@contextmanager
def apply_saved_options(
    run: RunMetadata, explicit_options: dict[str, Any], input_roles: Collection[str], *, same_files: bool
) -> Iterator[dict[str, Any]]:
    """Yield the read options for files with `input_roles`: `explicit_options`, and those of `run` for the rest.

    With `same_files` (the training files, possibly appended to), every saved option applies. Otherwise only those that
    define the edges' semantics or select columns by name apply. In both cases, columns named like the source and target
    in training get those roles. An InputError in the `with` body is extended with the reused options.
    """
    overridden = explicit_options.keys() | (WEIGHT_OPTIONS if WEIGHT_OPTIONS & explicit_options.keys() else set())
    if "edges" in input_roles:  # edges define their own node types, in a network.toml or by id prefixes
        overridden |= {"node_kind"}
    is_linked = "table" in input_roles and "links" in run.read_options  # a few rows may not reveal the list separator
    reused = {
        name: value
        for name, value in run.read_options.items()
        if name in READ_OPTIONS.keys() - overridden
        and set(READ_OPTIONS[name].files) & set(input_roles)
        and (same_files or _is_transferable(name, value) or (is_linked and name == "list_separator"))
    }
    flags = format_flags(reused)
    if reused:
        log.info("Reading with the options saved in training: %s.", flags)
    edge_columns = get_saved_edge_columns(run)  # it applies only where it matches, so it causes no error
    try:
        yield (
            ({"edge_columns": edge_columns} if edge_columns and "edges" in input_roles else {})
            | reused
            | explicit_options
        )
    except InputError as error:
        if not reused:
            raise
        raise InputError(
            f"{error} The options saved in training were used ({flags}). To read without them, pass "
            f"{get_flag('saved_options', False)}, or a Network in Python."
        ) from error


def _is_transferable(name: str, value: Any) -> bool:
    """Return whether a saved option can be applied to a file other than the training file.

    Layout options and column positions could silently misread it, and it may lack a dropped column.
    """
    if name == "links":
        return not any(link.rpartition("=")[0].isdecimal() for link in value)
    if READ_OPTIONS[name].metavar != "COLUMN":
        return name in _SEMANTIC_OPTIONS
    return name != "drop_columns" and not any(str(column).lstrip("-").isdecimal() for column in to_value_list(value))
