"""Takes the labels from one column of a database or a network.toml, and removes that column from the inputs."""

from dataclasses import replace
from typing import Any, NamedTuple

from nrl_fast.data.labels import Labels
from nrl_fast.io.networks.labels import extract_labels
from nrl_fast.io.networks.manifest import Manifest, Section, is_manifest, read_manifest
from nrl_fast.io.networks.manifest_queries import run_queries
from nrl_fast.io.options import READ_OPTIONS, ReadOptions, to_value_list
from nrl_fast.io.tables.files import read_table
from nrl_fast.io.tables.matrix import is_matrix_file
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

_NODE_INPUTS = ("table", "features", "text")
_COLUMN_LISTS = ("text_columns", "feature_columns", "category_columns")


class _Match(NamedTuple):
    table: Table  # that has the column
    options: ReadOptions  # that read labels from it
    is_key: bool  # whether its values are the ids of other nodes


def split_target(
    source: Any, target: str, keywords: dict[str, Any], *, with_labels: bool = True, **label_options: Any
) -> tuple[Manifest, Labels | None]:
    """Return the manifest of `source` without the column `target`, and the labels in that column.

    Parameters
    ----------
    source : path or URL
        A database or a network.toml.
    target : str
        TABLE.COLUMN, where TABLE is a node type, or "network" for a `[network]` section. The column may be a foreign
        key or a link. Its relation is then removed, and so is a node type that has no other relation.
    keywords : dict
        The reading options.
    with_labels : bool
        If False, the labels are None, and the column may be absent.
    **label_options
        `keep_labels`, `missing_labels` and `categorical`, as in `read_labels`.
    """
    if not is_manifest(source):
        raise InputError(f"{get_flag('target')} needs a database or a network.toml. For other input, give the labels.")
    options = ReadOptions.from_keywords({name: value for name, value in keywords.items() if name in READ_OPTIONS})
    manifest, sections, labels = run_queries(read_manifest(source), options), [], None
    labelled_type = None
    for section in manifest.sections:
        node_type = section.endpoint_types[0] if section.endpoint_types else section.name or "network"
        prefix, column = target[: len(node_type) + 1], target[len(node_type) + 1 :]
        section = replace(section, query=None)  # its result is among the inputs
        if prefix.casefold() != f"{node_type}.".casefold() or not (match := _find_column(section, column, options)):
            sections.append(section)
            continue
        if with_labels and labels is None:
            table_options = replace(match.options, node_kind=node_type if section.name else None)
            labels = extract_labels(match.table, table_options, **label_options)
            labels = replace(labels, categorical=labels.categorical or match.is_key)
        labelled_type = node_type
        if not section.endpoint_types:
            sections.append(_remove_column(section, column, options))
    if with_labels and labels is None:
        node_types = ", ".join(section.name or "network" for section in manifest.sections if section.group != "edges")
        raise InputError(
            f"There is no column {target!r} ({get_flag('target')} TABLE.COLUMN) in a table of nodes. "
            f"Those tables are: {node_types or 'none'}."
        )
    unused_types = _list_linked_types(manifest.sections) - _list_linked_types(sections) - {labelled_type}
    sections = [section for section in sections if section.group != "nodes" or section.name not in unused_types]
    return replace(manifest, sections=sections), labels


def _find_column(section: Section, column: str, defaults: ReadOptions) -> _Match | None:
    options = section.resolve_options(defaults)
    if section.endpoint_types:
        names = [section.name.removeprefix(f"{section.endpoint_types[0]}."), str(options.target_column)]
        if column.casefold() not in map(str.casefold, names):
            return None
        table = _read_input(section.inputs["file"], "edges", options)
        columns = {"id_column": options.source_column or 1, "label_column": options.target_column or 2}
        return _Match(table, ReadOptions.from_keywords(columns), True)
    for role in _NODE_INPUTS:
        source = section.inputs.get(role)
        if source is not None and (isinstance(source, Table) or not is_matrix_file(source)):
            table = _read_input(source, "features", options)
            if table.find_column(column) is not None:
                is_key = column.casefold() in map(str.casefold, options.get_link_types())
                return _Match(table, replace(options, label_column=column), is_key)
    return None


def _read_input(source: Any, role: str, options: ReadOptions) -> Table:
    return source if isinstance(source, Table) else read_table(source, role, options)


def _remove_column(section: Section, column: str, defaults: ReadOptions) -> Section:
    """Return `section` with `column` dropped, and with no option that would select it."""
    options, keywords = section.resolve_options(defaults), dict(section.keywords)
    for name in _COLUMN_LISTS:
        if columns := getattr(options, name):
            keywords[name] = [each for each in columns if str(each).casefold() != column.casefold()]
    links = [link for link in options.links if str(link).rpartition("=")[0].casefold() != column.casefold()]
    dropped = [*to_value_list(keywords.get("drop_columns") or []), column]
    return replace(section, keywords=keywords | {"links": links, "drop_columns": dropped})


def _list_linked_types(sections: list[Section]) -> set[str]:
    node_types = {node_type for section in sections for node_type in section.endpoint_types}
    for section in sections:
        if links := ReadOptions.from_keywords(section.keywords).get_link_types():
            node_types |= {section.name, *links.values()}
    return node_types
