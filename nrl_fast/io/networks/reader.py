"""Reads one edge list and its node inputs, from files or Python objects."""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.network import File, Network
from nrl_fast.data.validation import validate_features, validate_ids, validate_matrix, validate_text
from nrl_fast.io.networks import objects
from nrl_fast.io.networks.cluster.tables import map_feature_file, read_edge_chunks, read_node_chunks
from nrl_fast.io.networks.edge_chunks import read_chunks_on_threads
from nrl_fast.io.networks.edges import Edges, add_edge_values, build_matrix_edges, build_table_edges
from nrl_fast.io.networks.ids import align_side_prefixes, pack_ids
from nrl_fast.io.networks.infer_edges import infer_edge_schema
from nrl_fast.io.networks.infer_nodes import find_id_column, infer_node_schema
from nrl_fast.io.networks.links import Link, build_links, find_links, infer_link_schema, infer_node_type
from nrl_fast.io.networks.matrices import convert_pairs_to_table, is_pair_array
from nrl_fast.io.networks.nodes import NodeData, build_nodes
from nrl_fast.io.networks.schema import EdgeSchema
from nrl_fast.io.options import Column, ReadOptions
from nrl_fast.io.results.metadata import read_run_metadata
from nrl_fast.io.tables.chunking import read_first_chunk
from nrl_fast.io.tables.files import read_table
from nrl_fast.io.tables.matrix import Matrix, is_matrix_file, read_matrix
from nrl_fast.io.tables.table import Table, from_mapping, from_records, from_rows
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.paths import expand_user_path


def is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def check_drop_columns(unmatched_drop_columns: list[Column], require_shared_ids: bool) -> None:
    """Raise `InputError` for `drop_columns` that no table has. New nodes (not `require_shared_ids`) may lack them."""
    if unmatched_drop_columns and require_shared_ids:
        raise InputError(f"There is no column {unmatched_drop_columns[0]!r} to leave out ({get_flag('drop_columns')}).")


def _read_nodes(
    table: Table, options: ReadOptions, known_ids: arrow.Values | None = None, **requested: Any
) -> NodeData:
    return build_nodes(table, infer_node_schema(table, options, known_ids, **requested))


class Reader:
    """Reads the edges, then each node input."""

    def __init__(
        self,
        options: ReadOptions,
        sources: dict[str, Any],
        require_shared_ids: bool,
        known_ids: arrow.Values | None = None,
    ) -> None:
        self.options, self.require_shared_ids = options, require_shared_ids
        self.cluster = get_current_cluster()
        self.read_table = read_first_chunk if self.cluster else read_table
        self.known_ids = known_ids  # the ids in the edges
        self.pending = sources  # "nodes", "table", "text" and "features", until each is read
        self.edges: Edges | None = None
        self.separate_sides = False  # whether the caller needs the source ids and the target ids as separate columns
        self.edge_schema: EdgeSchema | None = None  # set if the edges are a table
        self.inputs: list[NodeData] = []
        self.links: list[Link] = []
        self.reference_nodes: NodeData | None = None  # defines the row order of lists and arrays without ids
        self.unmatched_drop_columns = list(options.drop_columns)  # not yet matched in any table
        # A position denotes a different column in each table, so it applies to only one input.
        self.positional_drop_role = next(
            (role for role in ("features", "table", "text", "nodes") if role in sources), "edges"
        )

    def read(self, data: Any, add_sides: bool = True) -> Self:
        """Read `data` and the pending inputs. Unless `add_sides` is set, bipartite ids get no prefix."""
        data, self.separate_sides = self._convert_arrays(data), not add_sides
        attributes = from_mapping(objects.GRAPH, dict(data.nodes(data=True))) if objects.is_graph(data) else None
        self.edges = self._read_edges(data, attributes)
        if self.edges and self.edges.bipartite:
            self.options = replace(self.options, bipartite=True)
            self.edges = self.edges.add_side_prefixes() if add_sides else self.edges
        self.known_ids = self.edges.known_ids if self.edges else self.known_ids
        if "table" in self.pending:
            self.inputs.insert(0, self._read_node_table(self.pending.pop("table")))
        if "nodes" in self.pending:
            self.inputs.insert(0, self._read_node_list(self.pending.pop("nodes"), data))
        if self.edges and self.edges.ids is not None and not is_file(data):
            self.inputs.append(self._read_graph_nodes(data, self.edges, attributes))
        self.reference_nodes = self.inputs[0] if self.inputs else None
        text, features = self.pending.get("text"), self.pending.get("features")
        if is_file(text) and is_file(features) and text == features:
            table = self._read_file(self.pending["text"], "features")
            self.inputs.append(_read_nodes(table, self.options, text=True, features=True))
        else:
            self.inputs += [self._read_attribute(role, value) for role, value in self.pending.items()]
        self.inputs = list(map(self._read_remaining_chunks, self.inputs))
        if isinstance(data, Network):
            self.options = replace(self.options, bipartite=data.bipartite or None)
        return self

    def _read_remaining_chunks(self, data: NodeData) -> NodeData:
        is_first_chunk = data.table is not None and data.table.chunks is not None
        return read_node_chunks(self.cluster, data) if self.cluster and is_first_chunk else data

    def _read_file(self, path: File, role: str) -> Table:
        return self._drop_columns(self.read_table(path, role, self.options, self.known_ids), role)

    def _drop_columns(self, table: Table, role: str) -> Table:
        for column in self.options.drop_columns:
            index = (
                table.find_column(column) if role == self.positional_drop_role or not str(column).isdecimal() else None
            )
            if index is not None:
                table.dropped_columns.add(index)
                self.unmatched_drop_columns = [other for other in self.unmatched_drop_columns if other != column]
        return table

    def _convert_arrays(self, data: Any) -> Any:
        """Convert PyG's `Data` or an `edge_index` to a matrix, and an array of pairs to a table; else return `data`."""
        if objects.is_pyg_data(data):
            if getattr(data, "x", None) is not None:
                self.pending.setdefault("features", objects.to_array(data.x))
            index, weights = objects.to_array(data.edge_index), getattr(data, "edge_weight", None)
            return objects.convert_edge_index(index, weights, getattr(data, "num_nodes", None) or 0)
        if not objects.is_matrix(data):
            return data
        data = objects.to_array(data)
        if not is_pair_array(data, "The array", self.options):
            return data
        if len(data) != 2 or self.options.bipartite or data.dtype.kind not in "iu":
            return convert_pairs_to_table(data, "the array")
        positional_inputs = [
            value for value in self.pending.values() if isinstance(value, list) or objects.is_matrix(value)
        ]
        row_counts = [len(value) if isinstance(value, list) else value.shape[0] for value in positional_inputs]
        return objects.convert_edge_index(data, None, max(row_counts, default=0))

    def _read_edges(self, data: Any, attributes: Table | None) -> Edges | None:
        options = self.options
        if data is None:
            return None
        if attributes is not None:
            return self._read_graph_edges(data, attributes.columns[0])
        if isinstance(data, Network):
            entries = data.adjacency.tocoo()
            return Edges("the network", entries.row, entries.col, entries.data, arrow.from_strings(data.ids))
        if options.has_edge_columns and is_file(data) and not is_matrix_file(data) and not self.cluster:
            table = read_first_chunk(data, "edges", options)
            # A chunk may be too short to determine a date format or a column's type, which the whole table does.
            with suppress(InputError) if table.chunks else nullcontext():
                return self._build_edges(table)
        return self._build_edges(self._to_table_or_matrix(data))

    def _read_graph_edges(self, graph: Any, ids: arrow.Values) -> Edges:
        """Return the edges of a NetworkX graph. Their attributes are columns if an option requests an edge table."""
        options = self.options
        if not (options.has_edge_columns or options.signed) or not graph.number_of_edges():
            return objects.read_graph_edges(graph, ids, options)
        edges = objects.read_graph_edges(graph, ids, replace(options, weighted=False))
        records = [
            data for *_, data in (graph.to_directed(as_view=True) if options.directed else graph).edges(data=True)
        ]
        schema = EdgeSchema.from_options(options)
        if options.weighted is not False and options.distance_column is None:
            key = str(options.weight_column or "weight")
            if any(key in data for data in records):
                records, schema = [{key: 1} | data for data in records], replace(schema, weight_column=key)
        if not any(records):
            records = [{"weight": 1}] * len(records)
        return add_edge_values(edges, from_records(objects.GRAPH, records), schema)

    def _build_edges(self, source: Table | Matrix) -> Edges:
        if isinstance(source, Matrix):
            return build_matrix_edges(source, EdgeSchema.from_options(self.options).to_matrix_schema())
        if source.nodes is not None and len(source.nodes):
            self.inputs.append(NodeData(f"the nodes of {source.name}", source.nodes))
        options, is_new_input = self.options, not self.require_shared_ids
        if (
            is_new_input
            and options.time_column not in (None, "none")
            and source.find_column(options.time_column) is None
        ):
            options = replace(options, time_column="auto")  # new edges need not have training's column of times
        self.edge_schema = schema = infer_edge_schema(self._drop_columns(source, "edges"), options)
        edges = build_table_edges(source, schema, keep_rows=options.time_column == "auto")
        edges = replace(edges, keeps_relation_name=is_new_input)
        if not source.chunks:
            return edges
        if self.cluster:
            return read_edge_chunks(self.cluster, edges, source, schema, self.separate_sides)
        return read_chunks_on_threads(edges, source, schema, self.separate_sides)

    def _to_table_or_matrix(self, data: Any) -> Table | Matrix:
        options = self.options
        if isinstance(data, Table):
            return data
        if is_file(data) and is_matrix_file(data):
            matrix = read_matrix(data, options.edge_variable, True, options.encoding)
            is_pairs = matrix.ids is None and is_pair_array(matrix.values, matrix.name, options, in_file=True)
            return convert_pairs_to_table(matrix.values, matrix.name) if is_pairs else matrix
        if is_file(data):
            return self.read_table(data, "edges", options)
        if objects.is_pandas(data) and data.ndim == 2:
            is_square = len(data) > 2 and data.index.equals(data.columns)
            if is_square if options.adjacency_matrix is None else options.adjacency_matrix:
                data = data if options.bipartite or data.shape[0] != data.shape[1] else data.reindex(columns=data.index)
                ids, column_ids = (arrow.from_strings(validate_ids(axis)) for axis in data.axes)
                return Matrix("the frame", validate_matrix(data, "The frame"), ids, column_ids)
            if data.index.inferred_type == "string" and data.index.name is None:  # may be matrix row ids
                data = data.rename_axis("")
        if objects.is_frame(data):
            return objects.convert_frame_to_table(data, "the frame of edges")
        if objects.is_matrix(data):
            return Matrix("the matrix", validate_matrix(data, "The adjacency matrix"))
        if isinstance(data, Iterable) and not isinstance(data, bytes | dict):
            return from_rows("the list of edges", list(data))
        raise InputError(
            "The input must be a Network, an adjacency matrix, an edge_index, a graph, a frame or list of edges, "
            f"or a file, not {type(data).__name__}."
        )

    def _read_node_list(self, nodes: Any, data: Any) -> NodeData:
        """Read `nodes=`: only ids from a file or list; also text and features from a frame."""
        if is_file(nodes):
            return _read_nodes(self._read_file(nodes, "nodes"), self.options)
        if objects.is_frame(nodes) or isinstance(nodes, Mapping):
            known_ids = None if objects.is_matrix(data) else self.known_ids
            table, has_row_numbers = objects.build_node_table(nodes, "the frame of nodes", self.options, known_ids)
            node_data = self._read_optional_attributes(self._drop_columns(table, "nodes"))
            if has_row_numbers and self._has_positional_index(node_data):
                node_data = self._assign_ids_by_position(node_data)
        elif isinstance(nodes, Iterable):
            node_data = NodeData("nodes=", arrow.from_strings(validate_ids(nodes)))
        else:
            raise InputError(f"nodes must be a frame, a list of ids or a file, not {type(nodes).__name__}.")
        if self.edges and objects.is_matrix(data) and not self.options.bipartite:  # ids of the matrix rows
            if len(node_data) != data.shape[0]:
                raise InputError(f"There are {len(node_data):,} nodes for the {data.shape[0]:,} rows of the matrix.")
            self.edges = replace(self.edges, ids=node_data.ids, has_implicit_ids=False)
        return node_data

    def _read_node_table(self, source: Any) -> NodeData:
        """Read `table=`: its link columns into `self.links`, and its other columns as text and features."""
        options = self.options
        if is_file(source):
            read = read_table if options.links or options.ids is False else self.read_table  # both need all rows
            table, has_row_numbers = read(source, "features", options, self.known_ids), False
        elif objects.is_frame(source):
            table, has_row_numbers = objects.build_node_table(source, "the table", options, self.known_ids)
        else:
            raise InputError(f"table must be a file or a frame, not {type(source).__name__}.")
        links = find_links(table, options, allow_missing=not self.require_shared_ids)
        self._drop_columns(table, "table")
        for index in links.keys() & table.dropped_columns:
            raise InputError(
                f"{table.format_column(index)} is both a link and left out ({get_flag('drop_columns')}). Choose one."
            )
        if options.ids is False:
            table, has_row_numbers = table.with_row_numbers(options.first_id or 0), True
        if has_row_numbers and not self.require_shared_ids and self.known_ids is None:
            # The prefix keeps the row numbers of new nodes from colliding with ids of the training network.
            index = find_id_column(table, options)
            table.columns[index] = arrow.add_prefix("new:", table.get_strings(index))
        id_index = find_id_column(table, options)
        link_schema = infer_link_schema(table, id_index, links, options)
        self.links = build_links(table, link_schema)
        if links and options.node_kind is None:
            node_type = infer_node_type(table, id_index, self.links, os.fspath(source) if is_file(source) else None)
            self.options = replace(options, node_kind=node_type)
        text_indices = [index for index in table.find_named_columns(names.TEXT) if index not in links]
        if id_index in text_indices and not options.text_columns:  # a title that is used as the id is also text
            self.options = replace(self.options, text_columns=[table.get_column_key(index) for index in text_indices])
        categorical = [table.find_column(column) for column in options.category_columns]
        excluded_features = [
            index
            for index in table.column_indices
            if names.is_identifier_name(table.get_column_name(index)) and index not in categorical
        ]
        return self._read_optional_attributes(table, link_schema=link_schema, excluded_features=excluded_features)

    def _is_missing(self, role: str) -> bool:
        """Return whether no input, read or pending, provides `role` ("text" or "features")."""
        return role not in self.pending and all(getattr(data, role) is None for data in self.inputs)

    def _read_optional_attributes(self, table: Table, **roles: Any) -> NodeData:
        """Read the text and features in `table` that no other input has. `text=` and `features=` may name columns."""
        options = self.options
        requested: dict[str, Any] = {role: self._is_missing(role) for role in ("text", "features")}
        for role, option in (("text", "text_columns"), ("features", "feature_columns")):
            columns: Any = objects.parse_column_names(self.pending.get(role), table)
            if columns is not None:
                del self.pending[role]
                options, requested[role] = replace(options, **{option: columns}), bool(columns)
        schema = infer_node_schema(table, options, optional=True, **requested, **roles)
        are_features_optional = bool(schema.feature_columns) and not options.feature_columns
        return replace(build_nodes(table, schema), optional=are_features_optional)

    def _read_graph_nodes(self, data: Any, edges: Edges, attributes: Table | None) -> NodeData:
        """Return the nodes of a graph, network or matrix, with those of its attributes that no other input provides."""
        if attributes is not None:
            return self._read_optional_attributes(self._drop_columns(attributes, "edges"))
        text, features = (
            getattr(data, role, None) if self._is_missing(role) else None for role in ("text", "features")
        )
        features = None if isinstance(features, dict) else features  # per-type features: see `restore_metadata`
        ids = edges.ids if edges.target_ids is None else edges.known_ids
        optional = features is not None and getattr(data, "features_are_optional", False)
        return NodeData(edges.name, ids, text, features, optional=optional)

    def _read_attribute(self, role: str, value: Any) -> NodeData:
        options, name = self.options, f"{role}="
        requested: dict[str, Any] = {role: True}
        if is_file(value) and role == "features" and is_matrix_file(value):
            matrix = read_matrix(
                value, options.feature_variable, False, options.encoding, mapped=self.cluster is not None
            )
            if matrix.name.lower().endswith(".npy"):  # vectors from an earlier run must have that run's ids
                ids = pack_ids(matrix.ids) if matrix.ids else []
                run = read_run_metadata(expand_user_path(value), ids, matrix.values)
                if matrix.ids and self.edges and self.edges.bipartite:
                    matrix = replace(matrix, ids=align_side_prefixes(matrix.ids, run, self.edges.endpoint_names))
            if self.cluster and isinstance(matrix.values, np.memmap):
                values: Any = map_feature_file(self.cluster, expand_user_path(value), matrix.name, matrix.values)
            else:
                values = validate_features(matrix.values, matrix.name)
            return NodeData(matrix.name, matrix.ids, features=values, description=matrix.describe())
        if is_file(value):
            return _read_nodes(self._read_file(value, role), options, self.known_ids, **requested)
        if objects.is_frame(value) or objects.is_pandas(value) or isinstance(value, Mapping):
            table, has_row_numbers = objects.build_node_table(value, name, options, self.known_ids)
            data = _read_nodes(self._drop_columns(table, role), options, **requested)
            return self._assign_ids_by_position(data) if has_row_numbers and self._has_positional_index(data) else data
        if role == "text":
            return self._assign_ids_by_position(NodeData(name, None, text=validate_text(value)))
        features = validate_features(objects.to_array(value) if objects.is_matrix(value) else value)
        return self._assign_ids_by_position(NodeData(name, None, features=features))

    def _has_positional_index(self, data: NodeData) -> bool:
        """Return whether a frame's unnamed integer index holds row numbers instead of ids."""
        if self.reference_nodes is None or data.ids is None:
            return self.edges is None and not self.require_shared_ids
        return not pc.all(pc.is_in(data.ids, self.reference_nodes.ids)).as_py()

    def _assign_ids_by_position(self, data: NodeData) -> NodeData:
        """Assign the ids of `reference_nodes` to the rows of `data`, by position."""
        reference = self.reference_nodes
        if reference is None:
            is_new = self.edges is None and not self.require_shared_ids  # avoid collisions with training ids
            return replace(
                data, ids=arrow.add_prefix("new:", arrow.make_integer_strings(len(data))) if is_new else None
            )
        if len(data) != len(reference):
            raise InputError(f"{data.name} has {len(data):,} rows, but {reference.name} has {len(reference):,} nodes.")
        if reference.name == objects.GRAPH:
            objects.check_node_order(reference.ids, data.name)
        return replace(data, ids=reference.ids, id_column_name=reference.id_column_name)
