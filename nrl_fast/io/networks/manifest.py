"""Parses network.toml, which lists the node types and relations of a network and their files or queries.

The CLI imports this module to list its inputs, so it must not import heavy dependencies.
"""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nrl_fast.io.databases.address import Address, is_database, parse_address
from nrl_fast.io.options import READ_OPTIONS, WEIGHT_OPTIONS, ReadOptions, validate_node_type
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path

_INPUTS = {  # by group. The first is the input that a query replaces.
    "nodes": ("table", "text", "features", "nodes"),
    "edges": ("file",),
    "network": ("edges", "table", "text", "features", "nodes"),
}
IMPLIED_BY_NODE_TYPES = {"bipartite", "side", "node_kind"}


class Query(NamedTuple):
    database: Address
    sql: str


@dataclass(frozen=True)
class Section:
    """A `[nodes.KIND]`, `[edges.NAME]` or `[network]` section."""

    group: str
    name: str
    inputs: dict[str, Any]  # files or frames, by key
    keywords: dict[str, Any] = field(default_factory=dict)  # its reading options
    location: str = ""  # the prefix of error messages
    endpoint_types: tuple[str, ...] = ()  # a relation's source and target node types
    weight: Any = None
    query: Query | None = None  # its result is the input `query_role`

    @property
    def query_role(self) -> str:
        return _INPUTS[self.group][0]

    def resolve_options(self, defaults: ReadOptions, **overrides: Any) -> ReadOptions:
        """Return the options of this section: `overrides`, then its own keywords, then the network's `defaults`."""
        inherited = defaults.to_keywords()
        replaced = set(WEIGHT_OPTIONS if WEIGHT_OPTIONS & self.keywords.keys() else ())
        if self.group != "network":
            inherited, replaced = {"relation_column": "none"} | inherited, replaced | IMPLIED_BY_NODE_TYPES
        inherited = {name: value for name, value in inherited.items() if name not in replaced}
        options = ReadOptions.from_keywords(inherited | self.keywords | overrides)
        dropped = dict.fromkeys([*options.drop_columns, *defaults.drop_columns])
        return ReadOptions.from_keywords(options.to_keywords() | {"drop_columns": list(dropped)})


@dataclass(frozen=True)
class Manifest:
    """The sections of a network. With a `database` and no sections, they are inferred from its catalogue."""

    sections: list[Section]
    database: Address | None = None
    is_inferred: bool = False
    notes: tuple[str, ...] = ()  # log messages on what the inference left out

    @property
    def nodes(self) -> list[Section]:
        return [section for section in self.sections if section.group == "nodes"]

    @property
    def edges(self) -> list[Section]:
        return [section for section in self.sections if section.group == "edges"]

    @property
    def network(self) -> Section | None:
        """The `[network]` section, which holds the arguments of `Network.read` and excludes all other sections."""
        return next((section for section in self.sections if section.group == "network"), None)

    @property
    def files(self) -> list[str]:
        databases = [self.database, *(section.query.database for section in self.sections if section.query)]
        paths = [file for section in self.sections for file in section.inputs.values()]
        return list(map(os.fspath, paths + [database.path for database in databases if database and database.path]))


def is_manifest(data: Any) -> bool:
    """Return whether `data` is a network.toml or a database: an input that names its own tables and node types."""
    return is_database(data) or (isinstance(data, str | os.PathLike) and os.fspath(data).lower().endswith(".toml"))


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in the block with `location`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    """Read a network.toml, or return the manifest without sections of a database. No connection is opened."""
    if is_database(path):
        return Manifest([], parse_address(path))
    name, file = os.fspath(path), expand_user_path(path)
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except ValueError as error:  # also an encoding error, and an integer with too many digits
        raise InputError(f"{name} is not valid TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise InputError(f"{name} has arrays or tables that are nested too deeply.") from None
    with add_error_context(name):
        database = _parse_database_key(document.pop("database"), file.parent) if "database" in document else None
    return parse_manifest(document, name, file.parent, database)


def parse_manifest(document: dict[str, Any], name: str, directory: Path, database: Address | None) -> Manifest:
    """Parse the sections in `document`. Its paths are relative to `directory`, and its queries run on `database`."""
    sections = []
    for group, members in document.items():
        if group not in _INPUTS or not isinstance(members, dict):
            raise InputError(
                f"{name}: {group!r} is neither [nodes.KIND] nor [edges.RELATION] nor [network], nor inside one."
            )
        for section_name, keys in ({"": members} if group == "network" else members).items():
            if not isinstance(keys, dict):
                raise InputError(
                    f"{name}: {section_name!r} is directly under [{group}], which needs a name: [{group}.NAME]."
                )
            location = f"{name}, [{f'{group}.{section_name}'.removesuffix('.')}]"
            for key in keys.keys() & _INPUTS[group]:
                if not isinstance(keys[key], str) or "://" in keys[key]:
                    raise InputError(f"{location}: {key} must be the name of a file, not {keys[key]!r}.")
                keys[key] = directory / expand_user_path(keys[key])
            sections.append(_parse_section(group, location, section_name, keys, directory, database))
    if "network" in document and len(sections) > 1:
        raise InputError(f"{name}: [network] describes a whole network, so there can be no other section.")
    return Manifest(sections, database)


def build_manifest(nodes: Mapping[str, Any], edges: Mapping[tuple[str, str, str], Any]) -> Manifest:
    """Convert the arguments of `Network.from_tables`. A mapping among the values holds all keys of its section."""
    sections = []
    for node_type, value in nodes.items():
        keys = dict(value) if isinstance(value, Mapping) else {} if value is None else {"table": value}
        sections.append(_parse_section("nodes", f"nodes[{node_type!r}]", node_type, keys))
    for triple, value in edges.items():
        if not isinstance(triple, tuple) or len(triple) != 3:
            raise InputError(f"A key of edges must be (source kind, relation, target kind), not {triple!r}.")
        keys = dict(value) if isinstance(value, Mapping) else {"file": value}
        keys |= {"source": triple[0], "target": triple[2]}
        sections.append(_parse_section("edges", f"edges[{triple!r}]", str(triple[1]), keys))
    return Manifest(sections)


def _parse_section(
    group: str,
    location: str,
    name: str,
    keys: dict[str, Any],
    directory: Path = Path(),
    database: Address | None = None,
) -> Section:
    endpoint_keys = ["source", "target"] if group == "edges" else []
    with add_error_context(location):
        _check_key_names(group, keys, endpoint_keys)
        query = _parse_query(keys, _INPUTS[group][0], directory, database)
        for key in (["file"] if endpoint_keys and not query else []) + endpoint_keys:
            if key not in keys:
                raise InputError(
                    f"{key!r} is missing. A relation needs a file or a query, and the kinds of its source and target."
                )
        if group == "network" and not query and keys.keys().isdisjoint(_INPUTS[group]):
            raise InputError(f"there is nothing to read. Set query, or any of {', '.join(_INPUTS[group])}.")
        if "links" in keys and "table" not in keys and not (query and group == "nodes"):
            raise InputError("'links' names columns of a 'table', and this section has none.")
        if "weight" in keys and not endpoint_keys and "links" not in keys:
            raise InputError("'weight' applies to a relation, and this section has no 'links'.")
        keywords = {key: value for key, value in keys.items() if key in READ_OPTIONS}
        ReadOptions.from_keywords(keywords)
        return Section(
            group,
            validate_node_type(name) if group == "nodes" else name,
            {key: keys[key] for key in _INPUTS[group] if keys.get(key) is not None},
            keywords,
            location,
            tuple(validate_node_type(keys[key]) for key in endpoint_keys),
            keys.get("weight"),
            query,
        )


def _check_key_names(group: str, keys: dict[str, Any], endpoint_keys: list[str]) -> None:
    implied, relation_keys = (set(), []) if group == "network" else (IMPLIED_BY_NODE_TYPES, [*endpoint_keys, "weight"])
    options = sorted(READ_OPTIONS.keys() - implied - {"edge_columns"})
    allowed = [*_INPUTS[group], "query", "database", *relation_keys, *options]
    for key in keys:
        if key in implied:
            raise InputError(f"leave out {key!r}: the kinds (node types) of the sections determine it.")
        if key not in allowed:
            close_match = difflib.get_close_matches(str(key), allowed, 1)
            advice = f"Is it {close_match[0]!r}?" if close_match else f"The keys are {', '.join(allowed)}."
            raise InputError(f"there is no key {key!r}. {advice}")


def _parse_query(keys: dict[str, Any], role: str, directory: Path, database: Address | None) -> Query | None:
    """Return the query that replaces the input `role`, on the section's own database or else on `database`."""
    if "query" not in keys:
        if "database" in keys:
            raise InputError("'database' applies to a 'query', and this section has none.")
        return None
    if not isinstance(keys["query"], str) or role in keys:
        raise InputError(f"'query' must be a string of SQL, in place of {role!r}.")
    database = _parse_database_key(keys["database"], directory) if "database" in keys else database
    if database is None:
        raise InputError("'query' needs database = \"PATH_OR_URL\", in this section or before the first one.")
    return Query(database, keys["query"])


def _parse_database_key(value: Any, directory: Path) -> Address:
    if not isinstance(value, str | os.PathLike) or not value:
        raise InputError("'database' must be a string: the path of a SQLite file, or a postgresql:// URL.")
    return parse_address(value, directory)


def check_node_type_names(manifest: Manifest, require_shared_ids: bool) -> None:
    """Raise `InputError` for an undeclared node type whose name is close to another's, as it is probably a typo.

    With `require_shared_ids`, also reject a declared type that no relation uses.
    """
    declared = [section.name for section in manifest.nodes]
    uses = [(section, node_type) for section in manifest.edges for node_type in section.endpoint_types]
    for section in manifest.nodes:
        links = ReadOptions.from_keywords(section.keywords).get_link_types().values()
        uses += [(section, node_type) for link in links for node_type in (section.name, link)]
    known_types = list(declared)
    for section, node_type in uses:
        if node_type not in known_types:
            for close_match in difflib.get_close_matches(node_type.casefold(), known_types, 1, cutoff=0.8):
                raise InputError(
                    f"{section.location}: is the kind {node_type!r} meant to be {close_match!r}? If it is a separate "
                    f"kind, declare it: an empty [nodes.{node_type}] is enough."
                )
            known_types.append(node_type)
    used = dict.fromkeys(node_type for _, node_type in uses)
    for section in manifest.nodes if used and require_shared_ids else ():
        if section.name not in used:
            raise InputError(
                f"{section.location}: no relation has the kind {section.name!r}. They join {', '.join(used)}."
            )
