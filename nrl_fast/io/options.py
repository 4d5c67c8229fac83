"""Options for reading input, shared by the Python API and the command line."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import get_options, option, resolve_options

type Column = str | int  # a name, or a position counted from 1
SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
WEIGHT_OPTIONS = {"weighted", "weight_column", "distance_column"}  # setting one overrides the others
TIME_KEYWORDS = ("auto", "none")  # values of `time_column` that name no column
_EDGES, _TABLE = ("edges",), ("table",)
_TEXT, _FEATURES = ("text", "table"), ("features", "table")
_NODE_TABLES = ("text", "features", "nodes", "labels", "table")
_TABLES = _EDGES + _NODE_TABLES


def _make_column_option(help: str, files: tuple[str, ...]) -> Any:
    return option(object, None, help, files=files, metavar="COLUMN")


def _make_columns_option(help: str, files: tuple[str, ...]) -> Any:
    return option(object, (), help, files=files, metavar="COLUMN", multiple=True)


def _make_label_option(help: str) -> Any:
    return option(object, (), help, files=("labels",), metavar="VALUE", multiple=True)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword options of every reader. A column is a name or a 1-based position."""

    directed: bool = option(bool, False, "Edges are directed, from source to target.", files=_EDGES + _TABLE)
    bipartite: bool | None = option(
        bool, None, "Whether sources and targets are two sets, kept apart as 'source:ID' and 'target:ID'.", files=_EDGES
    )
    side: str | None = option(
        str,
        None,
        f"With {get_flag('bipartite')}, the side of ids without a prefix.",
        files=_NODE_TABLES,
        choices=("source", "target"),
    )
    links: Mapping[Column, str] | Sequence[str] = option(
        object,
        (),
        "A column whose cells name nodes of a kind; may be repeated.",
        files=_TABLE,
        metavar="COLUMN=KIND",
        multiple=True,
    )
    node_kind: str | None = option(
        str, None, "The kind of the rows, whose ids become 'KIND:ID'.", files=_NODE_TABLES, metavar="KIND"
    )
    header: bool | None = option(bool, None, "Whether tables start with column names.", files=_TABLES)
    edge_header: bool | None = option(bool, None, f"As {get_flag('header')}, for the edge table only.", files=_EDGES)
    encoding: str | None = option(
        str, None, "Of text files: UTF-8 unless there is a byte-order mark.", files=_TABLES, metavar="NAME"
    )
    separator: str | None = option(str, None, "tab, comma, semicolon, space or a character.", files=_TABLES)
    decimal: str | None = option(str, None, "The decimal mark.", files=_EDGES + _FEATURES, choices=("point", "comma"))
    adjacency_list: bool = option(bool, False, "Edge lines are 'id neighbour neighbour ...'.", files=_EDGES)
    adjacency_matrix: bool | None = option(bool, None, "Whether edges are a matrix, not pairs of ids.", files=_EDGES)
    list_separator: str | None = option(
        str, None, "What separates several targets in one cell, or none.", files=_EDGES + _TABLE, metavar="MARK"
    )
    text_lines: bool = option(bool, False, "Text lines are 'id free text'.", files=("text",))
    weighted: bool | None = option(bool, None, "Whether a third column is a weight.", files=_EDGES)
    source_column: Column | None = _make_column_option("The edges' source ids.", _EDGES)
    target_column: Column | None = _make_column_option("The edges' target ids.", _EDGES)
    # Reading records this and a model reuses it, so it has no flag. The key is a section of network.toml, or "".
    edge_columns: Mapping[str, Sequence[str]] | None = option(
        object, None, "The names of the source and target columns, used where a table has them."
    )
    weight_column: Column | None = _make_column_option("The edges' weights.", _EDGES)
    distance_column: Column | None = _make_column_option(
        "Distances or p-values: the smaller, the stronger the edge.", _EDGES
    )
    relation_column: Column | None = _make_column_option("Each edge's relation, or none.", _EDGES)
    time_column: Column | None = _make_column_option(
        "Each edge's time, as numbers or dates; or auto, or none. The recommender's default is auto.", _EDGES
    )
    edge_feature_columns: Sequence[Column] = _make_columns_option(
        "Keep this column of the edges; may be repeated.", _EDGES
    )
    signed: bool = option(bool, False, "Accept negative weights. Such edges are kept, but link nothing.", files=_EDGES)
    skip_empty_ids: bool = option(bool, False, "Leave out edge rows with an empty source or target.", files=_EDGES)
    ids: bool | None = option(
        bool, None, "Whether features and labels have a column of ids.", files=_FEATURES + ("labels",)
    )
    first_id: int | None = option(
        int,
        None,
        "The id of the first row where rows have no ids: 0 or 1.",
        files=_EDGES + _FEATURES + ("labels",),
        within=(0, 1),
    )
    id_column: Column | None = _make_column_option("The ids in a table of nodes.", _NODE_TABLES)
    label_column: Column | None = _make_column_option("The labels.", ("labels",))
    keep_labels: Sequence[str] = _make_label_option("A class as written, such as NA; may be repeated.")
    missing_labels: Sequence[str] = _make_label_option("A value that means no label; may be repeated.")
    categorical: bool = option(bool, False, "Numeric labels are classes, not measurements.", files=("labels",))
    text_columns: Sequence[Column] = _make_columns_option("The text; repeat to concatenate columns.", _TEXT)
    feature_columns: Sequence[Column] = _make_columns_option("Use only this feature; may be repeated.", _FEATURES)
    category_columns: Sequence[Column] = _make_columns_option(
        "A feature whose numbers are codes; may be repeated.", _EDGES + _FEATURES
    )
    drop_columns: Sequence[Column] = _make_columns_option(
        "Leave this column out; may be repeated.", _EDGES + ("text",) + _FEATURES
    )
    edge_sheet: str | None = option(str, None, "The edges' sheet in a workbook.", files=_EDGES, metavar="NAME")
    node_sheet: str | None = option(str, None, "The nodes' sheet in a workbook.", files=_NODE_TABLES, metavar="NAME")
    edge_variable: str | None = option(str, None, "The edges in a .mat or .npz.", files=_EDGES, metavar="NAME")
    feature_variable: str | None = option(
        str, None, "The features in a .mat or .npz.", files=("features",), metavar="NAME"
    )

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Validate `keywords` and return them as options. A value of None selects the default."""
        for name in keywords.keys() - READ_OPTIONS:
            raise InputError(f"There is no option {name!r}. The options for input are {', '.join(READ_OPTIONS)}.")
        values = resolve_options(cls(**keywords))
        if (separator := values["separator"]) is not None:
            values["separator"] = separator = SEPARATORS.get(separator.lower(), separator)
            if (len(separator.encode()) != 1 and separator != "::") or separator in '"\r\n':
                raise InputError(
                    f"separator ({get_flag('separator')}) must be {READ_OPTIONS['separator'].help[:-1]}, not "
                    f"{separator!r}."
                )
        if values["distance_column"] is not None and (
            values["weight_column"] is not None or values["weighted"] is False
        ):
            raise InputError(
                f"distance_column ({get_flag('distance_column')}) goes with neither {get_flag('weight_column')} "
                f"nor {get_flag('weighted', False)}."
            )
        if values["node_kind"] is not None:
            validate_node_type(values["node_kind"])
        values["links"] = _validate_links(values["links"])
        values["edge_columns"] = _validate_edge_columns(values["edge_columns"])
        return cls(**values)

    def is_edge_feature(self, column: Column) -> bool:
        """Return whether `edge_feature_columns` has `column`, as the same name or the same position."""
        return str(column).casefold() in (str(feature).casefold() for feature in self.edge_feature_columns)

    @property
    def has_edge_columns(self) -> bool:
        return self.time_column not in (None, *TIME_KEYWORDS) or bool(self.edge_feature_columns)

    def get_link_types(self) -> dict[str, str]:
        """Return the target node type of each column in `links`."""
        return {column: node_type for column, _, node_type in (str(link).rpartition("=") for link in self.links)}

    def get_edge_columns(self, section: str = "") -> Sequence[str]:
        """Return the saved names of the source and target columns of `section`; empty if there are none."""
        return (self.edge_columns or {}).get(section, ())

    def add_edge_columns(self, names_by_section: Mapping[str, Sequence[str]]) -> Self:
        """Return a copy that records these column names, except where a name is empty."""
        non_empty = {
            section: list(column_names)
            for section, column_names in names_by_section.items()
            if column_names and all(column_names)
        }
        return replace(self, edge_columns={**(self.edge_columns or {}), **non_empty} or None)

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = {name: getattr(self, name) for name in READ_OPTIONS}
        values = {name: value for name, value in values.items() if value not in (READ_OPTIONS[name].default, [])}
        return {name: list(value) if READ_OPTIONS[name].multiple else value for name, value in values.items()}

    def get_column_names(self) -> set[str]:
        """Return the case-folded column names that any option refers to, excluding positions."""
        values = [getattr(self, name) for name, spec in READ_OPTIONS.items() if spec.metavar == "COLUMN"]
        columns = [column for value in values for column in ([value] if isinstance(value, str | int) else value or ())]
        columns += [*self.get_link_types(), *self.get_edge_columns()]
        return {column.casefold() for column in map(str, columns) if not column.isdecimal()}


READ_OPTIONS = get_options(ReadOptions)


def validate_node_type(node_type: Any) -> str:
    if not isinstance(node_type, str) or not re.fullmatch(r"[^:=\s]+( [^:=\s]+)*", node_type):
        raise InputError(f"{node_type!r} cannot be a kind (node type): expected a name without ':' or '='.")
    return node_type


def _validate_links(links: Any) -> tuple[str, ...]:
    """Return `links` as unique "COLUMN=KIND" strings, the form that is passed on the command line and saved."""
    if isinstance(links, Mapping):
        links = [f"{column}={validate_node_type(node_type)}" for column, node_type in links.items()]
    type_by_column: dict[str, str] = {}
    for link in links if isinstance(links, list | tuple) else [links]:
        column, _, node_type = str(link).rpartition("=")
        if not column:
            raise InputError(f"A link ({get_flag('links')}) is COLUMN=KIND, such as authors=person, not {link!r}.")
        if type_by_column.setdefault(column, validate_node_type(node_type)) != node_type:
            raise InputError(
                f"The column {column!r} is linked to two kinds, {type_by_column[column]} and {node_type}. Choose one."
            )
    return tuple(f"{column}={node_type}" for column, node_type in type_by_column.items())


def _validate_edge_columns(value: Any) -> dict[str, list[str]] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in value.values()
    ):
        raise InputError(f"edge_columns must map each section to the names of two columns, not {value!r}.")
    return {str(section): list(map(str, pair)) for section, pair in value.items()} or None


def to_value_list(value: Any) -> list[Any]:
    """Return `value` if it is a list (a repeated option), else `[value]`."""
    return value if isinstance(value, list) else [value]


def format_flags(options: dict[str, Any]) -> str:
    """Format `options` as command-line flags, such as `--no-weights`."""
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags.append(get_flag(name, value))
        else:
            flags += [f"{get_flag(name)} {shlex.quote(str(item))}" for item in to_value_list(value)]
    return " ".join(flags)


def format_flags_and_keywords(options: dict[str, Any]) -> str:
    """Format `options` as flags followed by Python keywords, such as `--no-weights (weighted=False)`."""
    return f"{format_flags(options)} ({', '.join(f'{name}={value!r}' for name, value in options.items())})"
