"""Writes the inputs of a read, with their options and inferred schemas, as a network.toml that repeats it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nrl_fast.data.network import ImpliedBipartition
from nrl_fast.io.databases.address import Address
from nrl_fast.io.networks.manifest import IMPLIED_BY_NODE_TYPES, Section
from nrl_fast.io.networks.manifest_format import format_section
from nrl_fast.io.networks.reader import Reader, is_file
from nrl_fast.io.options import READ_OPTIONS
from nrl_fast.io.results.output import write_atomically
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.paths import expand_user_path

type Keys = dict[str, Any]


class ManifestWriter:
    """Collects the sections of a network while it is read, and writes them to `path`."""

    def __init__(self, path: str) -> None:
        if not path.lower().endswith(".toml"):
            raise InputError(f"The name of a manifest must end in .toml, and {path} does not.")
        self.path, self.directory = path, Path(path).parent.resolve()
        self.database: Address | None = None  # of the first query; other databases are named in their sections
        self.sections: dict[tuple[str, ...], str] = {}  # the text of each, by header

    def add_section(self, section: Section, reader: Reader, sides: ImpliedBipartition | None = None) -> None:
        """Add `section`, which `reader` has read. `sides` are those that the header of its edges implies."""
        keys = {role: self._format_path(path) for role, path in section.inputs.items() if is_file(path)}
        if section.query:
            self.database = self.database or section.query.database
            if section.query.database != self.database:
                keys["database"] = self._format_address(section.query.database)
            keys["query"] = section.query.sql
        keys |= zip(("source", "target"), section.endpoint_types, strict=False)
        keys |= {} if section.weight is None else {"weight": section.weight}
        options = _collect_options(section, reader)
        # Naming features that were optional would make it an error if none of them is usable.
        are_optional = any(data.optional for data in reader.inputs)
        comments = {"feature_columns": options.pop("feature_columns")} if are_optional else {}
        if sides and sides.is_reversed:  # the sides are reversed only if no option names these columns
            comments |= {"source_column": options.pop("target_column"), "target_column": options.pop("source_column")}
        header = (section.group,) if section.group == "network" else (section.group, section.name)
        self.sections[header] = format_section(header, keys | options, comments)

    def declare_node_types(self, node_types: Iterable[str]) -> None:
        """Add an empty section for each of `node_types` that has none, so that no name is taken for a typo."""
        for header in (("nodes", node_type) for node_type in node_types):
            self.sections.setdefault(header, format_section(header, {}))

    def write(self) -> None:
        blocks = [format_section((), {"database": self._format_address(self.database)})] if self.database else []
        blocks += [self.sections[header] for header in sorted(self.sections, key=lambda header: header[0] == "edges")]
        try:
            content = "\n".join(blocks).encode()
        except UnicodeError:
            raise InputError(f"Cannot write {self.path}: TOML needs the paths of the inputs in UTF-8.") from None
        with write_atomically(self.path) as file:
            file.write(content)

    def _format_address(self, database: Address) -> str:
        return self._format_path(database.path) if database.path else database.public_url

    def _format_path(self, path: str | os.PathLike[str]) -> str:
        """Return `path` relative to the manifest if it is in the manifest's directory, and otherwise absolute."""
        file = expand_user_path(path)
        if path == "-" or not (file.is_file() or file.is_dir()) or file.parent in (Path("/dev"), Path("/dev/fd")):
            raise InputError(f"A manifest cannot name {path}, which can be read only once. Save it as a file.")
        file = file.parent.resolve() / file.name  # the name of a link may determine the format
        relative = str(file.relative_to(self.directory) if file.is_relative_to(self.directory) else file)
        return str(file) if relative.startswith("~") else relative


def _collect_options(section: Section, reader: Reader) -> Keys:
    """Return the options of `reader` that apply to the inputs of `section`, with the inferred ones added."""
    explicit = reader.options.to_keywords()
    dropped = [column for column in reader.options.drop_columns if column not in reader.unmatched_drop_columns]
    inferred = (reader.edge_schema.to_keywords() if reader.edge_schema else {}) | _merge_node_schemas(reader)
    if reader.options.ids is False:  # the schema of a `table` names the row numbers that this option adds
        inferred = {name: value for name, value in inferred.items() if name not in ("ids", "id_column")}
    if reader.edge_schema and reader.edge_schema.category_columns:
        # Each schema has only some of the categories, and a position must stay the same in both options.
        del inferred["category_columns"], inferred["edge_feature_columns"]
    options = explicit | inferred | {"drop_columns": dropped}
    roles = {"edges" if role == "file" else role for role in section.inputs}
    return {
        name: value
        for name, value in options.items()
        if value != []
        and name != "edge_columns"
        and (section.group == "network" or (name not in IMPLIED_BY_NODE_TYPES and roles & {*READ_OPTIONS[name].files}))
    }


def _merge_node_schemas(reader: Reader) -> Keys:
    """Return the keywords of the node inputs' schemas. The inputs share one `id_column`, so it must be equal in all."""
    schemas = [data.schema for data in reader.inputs if data.schema]
    keywords: Keys = {}
    for schema in schemas:
        unused = {"ids": not schema.feature_columns or schema.id_column is not None, "list_separator": not schema.links}
        keywords |= {name: value for name, value in schema.to_keywords().items() if not unused.get(name)}
    if len({schema.id_column for schema in schemas}) > 1:
        del keywords["id_column"]
    return keywords
