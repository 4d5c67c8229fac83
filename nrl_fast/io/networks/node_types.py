"""Reads a network with several node types. Each type's ids are numbered separately and prefixed last."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nrl_fast.data import arrow, names
from nrl_fast.data.edge_tables import map_table_nodes
from nrl_fast.data.network import Network, select_feature_rows
from nrl_fast.data.relations import (
    Relation,
    merge_relations,
    require_distinct_names,
    to_edge_lists,
    validate_relation_weight,
)
from nrl_fast.data.validation import check_node_count
from nrl_fast.io.networks.assemble import (
    NodeSet,
    concatenate_text,
    infer_first_id,
    join_nodes,
    map_endpoints,
    pad_features,
    split_relations,
    split_zero_weights,
)
from nrl_fast.io.networks.cluster.adjacency import write_adjacency
from nrl_fast.io.networks.edge_rows import resolve_edge_rows
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.networks.ids import to_network_ids
from nrl_fast.io.networks.manifest import Manifest, Section, add_error_context, check_node_type_names
from nrl_fast.io.networks.manifest_writer import ManifestWriter
from nrl_fast.io.networks.nodes import NodeData
from nrl_fast.io.networks.reader import Reader, check_drop_columns, is_file
from nrl_fast.io.options import ReadOptions
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError


class _PendingRelation(NamedTuple):
    """A relation whose endpoints are not yet mapped to rows."""

    name: str
    endpoint_types: tuple[str, ...]  # the node types of the source and the target
    edges: Edges
    directed: bool
    weight: float | None


@dataclass
class _NodeTypeInputs:
    options: ReadOptions
    inputs: list[NodeData] = field(default_factory=list)
    edge_id_columns: list[tuple[str, arrow.Values]] = field(default_factory=list)  # (file name, id column)


def read_sections(
    manifest: Manifest, defaults: ReadOptions, require_shared_ids: bool, writer: ManifestWriter | None
) -> Network:
    """Read the network of `manifest`. Edges are read first, because their ids disambiguate the node tables."""
    check_node_type_names(manifest, require_shared_ids)
    builder = _NetworkBuilder(defaults, require_shared_ids)
    builder.node_types = {section.name: _NodeTypeInputs(defaults) for section in manifest.nodes}
    unmatched_drop_columns = set(() if manifest.is_inferred else defaults.drop_columns)  # inference has matched them
    for section in manifest.edges + manifest.nodes:
        with add_error_context(section.location):
            read_section = builder.read_relation if section.endpoint_types else builder.read_node_type
            reader = read_section(section)
            unmatched = reader.unmatched_drop_columns
            check_drop_columns(
                [column for column in unmatched if column not in defaults.drop_columns], require_shared_ids
            )
        unmatched_drop_columns &= set(unmatched)
        if writer:
            writer.add_section(section, reader)
    check_drop_columns(list(unmatched_drop_columns), require_shared_ids)
    return builder.join(manifest.notes)


def read_linked_table(
    inputs: dict[str, Any], options: ReadOptions, require_shared_ids: bool, writer: ManifestWriter | None
) -> Network:
    """Read a node table of one type, and the nodes and relations that its link columns refer to."""
    reader = Reader(options, dict(inputs), require_shared_ids).read(None)
    check_drop_columns(reader.unmatched_drop_columns, require_shared_ids)
    builder = _NetworkBuilder(reader.options, require_shared_ids)
    builder.add_nodes(reader, None)
    if writer:
        writer.add_section(Section("nodes", str(reader.options.node_kind), inputs), reader)
        writer.declare_node_types(builder.node_types)
    return builder.join()


class _NetworkBuilder:
    def __init__(self, defaults: ReadOptions, require_shared_ids: bool) -> None:
        self.defaults, self.require_shared_ids = defaults, require_shared_ids
        self.node_types: dict[str, _NodeTypeInputs] = {}
        self.relations: list[_PendingRelation] = []

    def read_relation(self, section: Section) -> Reader:
        source, target = section.endpoint_types
        column_names = self.defaults.get_edge_columns(_format_relation_key(section.name, section.endpoint_types))
        options = section.resolve_options(
            self.defaults, bipartite=source != target, edge_columns={"": column_names} if column_names else None
        )
        reader = Reader(options, {}, self.require_shared_ids).read(section.inputs.get("file"), add_sides=False)
        if (edges := reader.edges) is None:
            raise InputError("there are no edges.")
        is_explicit = options.source_column is not None or options.target_column is not None
        stems = [names.normalize_name(column_name) for column_name in edges.endpoint_names]
        if (
            not is_explicit
            and source != target
            and stems == [names.normalize_name(target), names.normalize_name(source)]
        ):
            raise InputError(
                f"{edges.name} has the columns {' and '.join(edges.endpoint_names)} in that order, but the source is "
                f"{source}. Swap source and target, or set source_column={edges.endpoint_names[1]!r}."
            )
        self._add_relation(
            _PendingRelation(
                section.name, section.endpoint_types, edges, options.directed, validate_relation_weight(section.weight)
            )
        )
        if is_file(section.inputs.get("file")):  # a graph file also lists nodes
            self.node_types[source].inputs += reader.inputs
        return reader

    def read_node_type(self, section: Section) -> Reader:
        options = section.resolve_options(self.defaults, node_kind=section.name)
        known_ids = arrow.concatenate_strings([column for _, column in self.node_types[section.name].edge_id_columns])
        reader = Reader(options, dict(section.inputs), self.require_shared_ids, known_ids if len(known_ids) else None)
        self.add_nodes(reader.read(None), validate_relation_weight(section.weight))
        return reader

    def add_nodes(self, reader: Reader, weight: float | None) -> None:
        options = reader.options
        assert options.node_kind is not None
        type_inputs = self.node_types.setdefault(options.node_kind, _NodeTypeInputs(options))
        type_inputs.options, type_inputs.inputs = options, reader.inputs + type_inputs.inputs
        for column, target, edges in reader.links:
            self._add_relation(_PendingRelation(column, (options.node_kind, target), edges, options.directed, weight))

    def _add_relation(self, relation: _PendingRelation) -> None:
        self.relations.append(relation)
        for node_type, column in _list_id_columns(relation):
            type_inputs = self.node_types.setdefault(node_type, _NodeTypeInputs(self.defaults))
            type_inputs.edge_id_columns.append((relation.edges.name, column))

    def join(self, last_notes: tuple[str, ...] = ()) -> Network:
        node_sets = {
            name: self._join_node_type(name, node_type)
            for name, node_type in self.node_types.items()
            if node_type.inputs + node_type.edge_id_columns
        }
        sizes = [len(nodes.ids) for nodes in node_sets.values()]
        check_node_count(node_count := sum(sizes))
        starts = dict(zip(node_sets, np.cumsum([0, *sizes]).tolist(), strict=False))
        notes = [
            data.description for node_type in self.node_types.values() for data in node_type.inputs if data.description
        ]
        notes += [relation.edges.description for relation in self.relations if relation.edges.description]
        notes += [f"{name}: {message}" for name, nodes in node_sets.items() for message in nodes.notes]

        relations: list[Relation] = []
        zero_weight_relations: list[Relation] = []
        edge_tables: dict[str, pa.Table] = {}
        rows = {name: iter(nodes.edge_rows) for name, nodes in node_sets.items()}  # in the order of `_add_relation`
        name_counts = Counter(pending.name for pending in self.relations)
        for pending in self.relations:
            name, (source, target), edges, directed, weight = pending
            name = name if name_counts[name] == 1 else f"{source}_{name}_{target}"
            endpoints = map_endpoints(
                edges, [next(rows[node_type]) + starts[node_type] for node_type, _ in _list_id_columns(pending)]
            )
            edges, endpoints, tables, has_zero_weights, edge_notes = resolve_edge_rows(edges, endpoints)
            edge_tables |= {f"{name}:{value}" if value else name: table for value, table in tables.items()}
            notes += [f"{name}: {message}" for message in edge_notes]
            splits = [(relations, split_relations), (zero_weight_relations, split_zero_weights)]
            for output, split in splits if has_zero_weights else splits[:1]:
                for value, entries in split(edges, endpoints, node_count, directed or source != target).items():
                    output.append(
                        Relation(f"{name}:{value}" if value else name, source, target, entries, directed, weight)
                    )
        require_distinct_names(relations)

        ids = [arrow.add_prefix(f"{name}:", nodes.ids) for name, nodes in node_sets.items()]
        features = {
            name: pad_features(nodes, starts[name], node_count)
            for name, nodes in node_sets.items()
            if nodes.features is not None
        }
        directed, cluster = any(relation.directed for relation in relations), get_current_cluster()
        column_names = {
            _format_relation_key(relation.name, relation.endpoint_types): relation.edges.endpoint_names
            for relation in self.relations
        }
        return Network._build_unchecked(
            ids=to_network_ids(pa.concat_arrays(ids)),
            text=concatenate_text(list(node_sets.values())),
            adjacency=write_adjacency(cluster, to_edge_lists(relations), node_count, directed)
            if cluster
            else merge_relations(relations, node_count),
            features=features or None,
            directed=directed,
            kind_names=tuple(node_sets),
            kinds=np.repeat(np.arange(len(sizes), dtype=np.int16), sizes),
            relations=tuple(relations),
            features_are_optional=any(
                data.optional for node_type in self.node_types.values() for data in node_type.inputs
            ),
            notes=(*notes, *last_notes),
            read_options=self.defaults.add_edge_columns(column_names).to_keywords(),
            zero_weight_relations=tuple(zero_weight_relations),
            edge_tables=edge_tables,
        )

    def _join_node_type(self, name: str, type_inputs: _NodeTypeInputs) -> NodeSet:
        columns = [column for _, column in type_inputs.edge_id_columns]
        with add_error_context(f"The kind {name!r}"):
            first_id = infer_first_id(type_inputs.inputs, columns, None, type_inputs.options, self.require_shared_ids)
            return join_nodes(type_inputs.inputs, type_inputs.edge_id_columns, first_id, self.require_shared_ids)


def _format_relation_key(name: str, node_types: tuple[str, ...]) -> str:
    """Return the key of a section in `edge_columns`. Sections between other `node_types` may have the same `name`."""
    return ":".join([*node_types, name])


def find_relation_columns(network: Network, name: str | None, node_types: tuple[str, str]) -> list[str] | None:
    """Return the source and target column names that the relation `name` between `node_types` was read from."""
    prefix = _format_relation_key("", node_types)
    column_names = {
        key: pair for key, pair in network.read_options.get("edge_columns", {}).items() if key.startswith(prefix)
    }
    return column_names.get(f"{prefix}{name}") or next(iter(column_names.values()), None)


def _list_id_columns(relation: _PendingRelation) -> list[tuple[str, arrow.Values]]:
    """Return (node type, ids) for each id column of `relation`. Only the second column contains targets."""
    return [(relation.endpoint_types[index == 1], column) for index, column in enumerate(relation.edges.id_columns)]


def restore_metadata(original: Network, network: Network) -> Network:
    """Copy the node types, per-type features, relations and edge metadata of `original` to `network`.

    `network` was read from `original` and additional inputs, so it may have more nodes, in another order.
    """
    row_by_id = {node: row for row, node in enumerate(network.ids)}
    rows, features = np.array([row_by_id[node] for node in original.ids]), network.features
    if features is None and isinstance(original.features, dict):
        original_rows = np.full(len(row_by_id), -1)
        original_rows[rows] = np.arange(len(rows))
        features = {
            node_type: select_feature_rows(values, original_rows) for node_type, values in original.features.items()
        }
    relations = tuple(relation.map_nodes(rows, len(row_by_id)) for relation in original.relations)
    optional = (original if network.features is None else network).features_are_optional
    if (sides := original.implied_bipartition) is not None:
        is_target = np.ones(len(row_by_id), bool)  # a node that only the additional inputs list is an item
        is_target[rows] = sides.is_target
        sides = sides._replace(is_target=is_target)
    edge_columns = {name: value for name, value in original.read_options.items() if name == "edge_columns"}
    return replace(
        network,
        features=features,
        features_are_optional=optional,
        kind_names=original.kind_names,
        relations=relations,
        read_options=network.read_options | edge_columns,
        zero_weight_relations=tuple(
            relation.map_nodes(rows, len(row_by_id)) for relation in original.zero_weight_relations
        ),
        implied_bipartition=sides,
        edge_tables=map_table_nodes(original.edge_tables, rows),
    )
