"""Joins edges and node tables by id into a `Network`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.network import BIPARTITE_NODE_TYPES, BIPARTITE_PREFIXES, ImpliedBipartition, Network, format_count
from nrl_fast.data.relations import Relation, deduplicate_edges
from nrl_fast.data.row_blocks import EdgeList
from nrl_fast.data.validation import build_adjacency, check_node_count
from nrl_fast.io.networks.bipartite import check_shared_id_space, find_implied_sides
from nrl_fast.io.networks.cluster.adjacency import write_adjacency, write_endpoints, write_relations
from nrl_fast.io.networks.cluster.blocks import IndexedValues, build_row_blocks
from nrl_fast.io.networks.edge_rows import count_edges, group_by_relation, resolve_edge_rows
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.networks.ids import add_side_prefix, factorize_ids, to_network_ids
from nrl_fast.io.networks.nodes import NodeData, find_conflicting_rows, reorder_rows
from nrl_fast.io.options import ReadOptions, format_flags_and_keywords
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag

_MAX_DENSE_PADDING = 4  # a node type with under 1 / this of the nodes gets null chunks, not a copy with all rows
_NULL_CHUNK_ROWS = 1 << 14


class NodeSet(NamedTuple):
    """The nodes of one type, in row order."""

    ids: pa.Array
    edge_rows: list[np.ndarray]  # for each id column of the edges, the node row of each cell
    notes: list[str]
    text: Any = None  # on a cluster, this and `features` are `IndexedValues` until all node types have their rows
    features: Any = None


def assemble(edges: Edges | None, inputs: list[NodeData], options: ReadOptions, require_shared_ids: bool) -> Network:
    """Build the network of one edge list (None for no edges) and the node `inputs`."""
    matrix = edges if edges and edges.has_implicit_ids else None
    first_id = infer_first_id(
        inputs, edges.id_columns if edges and not matrix else [], matrix, options, require_shared_ids
    )
    if matrix and first_id and options.first_id is None:
        edges = replace(matrix, ids=arrow.make_integer_strings(len(matrix.id_columns[0]), 1))
        inputs = [replace(data, ids=edges.ids) if data.ids is matrix.ids else data for data in inputs]

    def get_prefixed_ids(data: NodeData) -> arrow.Values:
        return add_side_prefix(data.ids, data.name, data.id_column_name, edges, options.side)

    edge_id_columns = [(edges.name, column) for column in edges.id_columns] if edges else []
    keep_order = bool(edges and edges.ids and not edges.roles)  # a matrix or graph defines its own node order
    get_ids = get_prefixed_ids if options.bipartite else None
    nodes = join_nodes(inputs, edge_id_columns, first_id, require_shared_ids, keep_order, get_ids)
    node_count, directed, sources = len(nodes.ids), bool(options.directed), [edges, *inputs]
    if not node_count:
        raise InputError(f"There are no nodes in {' or '.join(data.name for data in sources if data is not None)}.")
    check_node_count(node_count)

    notes = [data.description for data in sources if data is not None and data.description] + nodes.notes
    endpoints = map_endpoints(edges, nodes.edge_rows) if edges else list(np.empty((2, 0), np.int32))
    if edges and edges.unnamed_table is not None:
        check_shared_id_space(
            edges.unnamed_table, nodes.ids, nodes.edge_rows[:2], len(endpoints[0]), count_edges(np.equal, *endpoints)
        )
    edge_rows = resolve_edge_rows(edges, endpoints) if edges else None
    edges, endpoints = edge_rows[:2] if edge_rows else (edges, endpoints)
    source, target = BIPARTITE_NODE_TYPES if options.bipartite else ("", "")
    is_ordered = directed or source != target  # whether (a, b) and (b, a) are different edges of a relation
    has_relations = edges and (edges.bipartite or edges.has_relations)
    relations = split_relations(edges, endpoints, node_count, is_ordered) if edges and has_relations else {}
    edge_list, cluster = EdgeList(endpoints[0], endpoints[1], edges.weights if edges else None), get_current_cluster()
    is_target = pc.starts_with(nodes.ids, BIPARTITE_PREFIXES[1]) if options.bipartite else None
    has_zero_weights = edge_rows and edge_rows.has_zero_weights
    zero_relations = split_zero_weights(edges, endpoints, node_count, is_ordered) if edges and has_zero_weights else {}
    return Network._build_unchecked(
        ids=to_network_ids(nodes.ids),
        kinds=None if is_target is None else arrow.to_numpy(is_target).astype(np.int16),
        text=concatenate_text([nodes]),
        features=pad_features(nodes, 0, node_count),
        adjacency=write_adjacency(cluster, [edge_list], node_count, directed)
        if cluster
        else build_adjacency(*edge_list, node_count, directed),
        directed=directed,
        kind_names=BIPARTITE_NODE_TYPES if options.bipartite else (),
        relations=tuple(
            Relation(name or "edges", source, target, entries, directed) for name, entries in relations.items()
        ),
        features_are_optional=any(data.optional for data in inputs),
        notes=tuple(notes + (edge_rows.notes if edge_rows else [])),
        read_options=options.add_edge_columns({"": edges.endpoint_names if edges else ()}).to_keywords(),
        zero_weight_relations=tuple(
            Relation(name or "edges" * bool(relations), source, target, entries, directed)
            for name, entries in zero_relations.items()
        ),
        implied_bipartition=_assign_implied_sides(edges, endpoints, nodes.ids, inputs, options) if edges else None,
        weight_name=edges.weight_name if edges and edges.weight_name else "weight",
        edge_tables={
            name or "edges" * bool(relations): table for name, table in (edge_rows.tables if edge_rows else {}).items()
        },
    )


def _assign_implied_sides(
    edges: Edges, endpoints: list[np.ndarray], ids: pa.Array, inputs: list[NodeData], options: ReadOptions
) -> ImpliedBipartition | None:
    """Return the sides that the header implies. A node without edges takes `side`, or the majority's in its input."""
    if options.bipartite is False or not edges.endpoint_names or get_current_cluster():
        return None
    may_reverse = options.source_column is None and options.target_column is None and not options.get_edge_columns()
    sides = find_implied_sides(edges.endpoint_names, endpoints, len(ids), may_reverse)
    if sides is not None and options.bipartite:  # the ids have their sides, which matter only if they are reversed
        return (
            sides._replace(is_target=arrow.to_numpy(pc.starts_with(ids, BIPARTITE_PREFIXES[0])))
            if sides.is_reversed
            else None
        )
    if sides is None:
        return None
    is_linked = _make_mask(len(ids), endpoints[0]) | _make_mask(len(ids), endpoints[1])
    for data in inputs if not is_linked.all() else ():
        if data.ids is not None:
            rows = arrow.to_numpy(pc.index_in(data.ids, ids).drop_null())
            votes = sides.is_target[rows[is_linked[rows]]]
            is_target = options.side == "target" if options.side else 2 * votes.sum() >= len(votes)
            sides.is_target[rows[~is_linked[rows]]] = is_target
    return sides


def join_nodes(
    inputs: list[NodeData],
    edge_id_columns: list[tuple[str, arrow.Values]],
    first_id: int,
    require_shared_ids: bool,
    keep_order: bool = False,
    get_ids: Callable[[NodeData], arrow.Values] | None = None,
) -> NodeSet:
    """Assign a row to every id, in the order of `inputs`, and reorder the text and features to match.

    At most one input has text, and at most one has features. Inputs without ids are numbered from `first_id`.
    `edge_id_columns` holds (file name, id column) pairs; ids that occur only there come last, sorted unless
    `keep_order` is set. `get_ids`, if not None, replaces the ids of each input.
    """
    has_implicit_ids = [data.ids is None and not get_ids for data in inputs]
    inputs = [
        replace(data, ids=arrow.make_integer_strings(len(data), first_id)) if data.ids is None else data
        for data in inputs
    ]
    node_ids: list[Any] = [get_ids(data) if get_ids else data.ids for data in inputs]
    edge_ids = [column for _, column in edge_id_columns]
    ids, rows = factorize_ids(node_ids + edge_ids, []) if keep_order else factorize_ids(node_ids, edge_ids)
    edge_rows = rows[len(inputs) :]

    other_masks: dict[str, np.ndarray] = {}  # node masks by edge file; without edges, of the first input
    for (name, _), column_rows in zip(edge_id_columns, edge_rows, strict=True) if inputs else ():
        if len(column_rows):
            other_masks.setdefault(name, np.zeros(len(ids), bool))[column_rows] = True
    other_masks = other_masks or {data.name: _make_mask(len(ids), rows[0]) for data in inputs[:1]}
    notes: list[str] = []
    for index, data in enumerate(inputs):
        input_mask, other_mask = _make_mask(len(ids), rows[index]), np.logical_or.reduce(list(other_masks.values()))
        for name, mask in other_masks.items() if require_shared_ids else ():
            _check_shared_ids(ids, data, input_mask, name, mask, has_implicit_ids[index])
        if (input_mask != other_mask).any():
            notes.append(
                f"{format_count(np.count_nonzero(input_mask & ~other_mask), 'id')} in {data.name} but not in "
                f"{' or '.join(other_masks)}, and {np.count_nonzero(other_mask & ~input_mask):,} the other way round; "
                "all get a row."
            )
    attributes: dict[str, Any] = {}
    for data, input_rows in zip(inputs, rows, strict=False):
        attributes |= _align_attributes(data, input_rows, len(ids), notes)
    return NodeSet(ids, edge_rows, notes, **attributes)


def map_endpoints(edges: Edges, rows: list[np.ndarray]) -> list[np.ndarray]:
    """Return the source and target rows of `edges`, from the `rows` of its id columns."""
    cluster = get_current_cluster()
    return write_endpoints(cluster, edges, rows) if cluster else edges.get_endpoint_rows(rows)


def concatenate_text(node_sets: list[NodeSet]) -> Any:
    """Concatenate the text of `node_sets`, with nulls for a set without text. Return None if none has any."""
    if all(nodes.text is None for nodes in node_sets):
        return None
    if cluster := get_current_cluster():
        *starts, node_count = np.cumsum([0, *(len(nodes.ids) for nodes in node_sets)]).tolist()
        return build_row_blocks(
            cluster,
            [(nodes.text, start) for nodes, start in zip(node_sets, starts, strict=True) if nodes.text],
            node_count,
        )
    return arrow.concatenate_strings([nodes.text or pa.nulls(len(nodes.ids), arrow.STRING) for nodes in node_sets])


def pad_features(nodes: NodeSet, start: int, node_count: int) -> Any:
    """Return `node_count` rows, with the features of `nodes` from row `start` and missing values elsewhere."""
    if nodes.features is None:
        return None
    if cluster := get_current_cluster():
        return build_row_blocks(cluster, [(nodes.features, start)], node_count)
    is_minority = _MAX_DENSE_PADDING * len(nodes.ids) < node_count
    if is_minority and not sp.issparse(nodes.features):
        return _pad_with_nulls(nodes.features, start, node_count)
    return reorder_rows(nodes.features, start + np.arange(len(nodes.ids)), node_count)


def _pad_with_nulls(features: pa.Table | np.ndarray, start: int, row_count: int) -> pa.Table:
    """Return a table of `row_count` rows with `features` from row `start`. Null chunks share their buffers."""
    if isinstance(features, np.ndarray):
        columns = [arrow.from_numpy(column, ~np.isnan(column)) for column in features.T]
        features = pa.table(columns, list(map(str, range(len(columns)))))
    nulls = {dtype: pa.nulls(min(row_count, _NULL_CHUNK_ROWS), dtype) for dtype in set(features.schema.types)}

    def make_null_chunks(dtype: pa.DataType, count: int) -> list[pa.Array]:
        return [nulls[dtype][: count - offset] for offset in range(0, count, _NULL_CHUNK_ROWS)]

    trailing_count = row_count - start - len(features)
    chunks = (
        make_null_chunks(column.type, start) + column.chunks + make_null_chunks(column.type, trailing_count)
        for column in features.columns
    )
    return pa.table(list(map(pa.chunked_array, chunks, features.schema.types, strict=True)), features.column_names)


def split_zero_weights(
    edges: Edges, endpoints: list[np.ndarray], node_count: int, directed: bool
) -> dict[str, sp.coo_array]:
    """Return the pairs that are rated 0, by relation as in `split_relations`. No method on a cluster uses them."""
    if edges.weights is None or edges.weight_type == "count" or get_current_cluster():
        return {}
    rows = np.flatnonzero(edges.weights == 0)
    zeros = replace(edges, weights=None, relations=edges.relations and arrow.take(edges.relations, rows))
    return split_relations(zeros, [column[rows] for column in endpoints], node_count, directed)


def split_relations(
    edges: Edges, endpoints: list[np.ndarray], node_count: int, directed: bool
) -> dict[str, sp.coo_array]:
    """Return the deduplicated edges of each relation, by name. Without several relations, the only name is empty."""
    if cluster := get_current_cluster():
        return write_relations(cluster, edges, endpoints, node_count, directed)
    weights = edges.weights
    return {
        name: deduplicate_edges(
            endpoints[0][rows], endpoints[1][rows], None if weights is None else weights[rows], node_count, directed
        )
        for name, rows in group_by_relation(edges).items()
    }


def infer_first_id(
    inputs: list[NodeData],
    edge_ids: list[arrow.Values],
    matrix: Edges | None,
    options: ReadOptions,
    require_shared_ids: bool,
) -> int:
    """Return the id (0 or 1) of the first row of an input or adjacency `matrix` that has no ids."""
    if options.first_id is not None or not require_shared_ids:
        return options.first_id or 0
    return int(_is_one_based(matrix, inputs, edge_ids))


def _is_one_based(matrix: Edges | None, inputs: list[NodeData], edge_ids: list[arrow.Values]) -> bool:
    """Return whether n rows without ids are the nodes 1..n: the other inputs contain id n, and only ids in 1..n.

    Raises `InputError` for a .mtx or .mat `matrix` if they contain neither 0 nor n.
    """
    matrix_ids = matrix.ids if matrix else None
    row_counts = [len(matrix_ids)] if matrix_ids is not None else [len(data) for data in inputs if data.ids is None]
    explicit_ids = [data.ids for data in inputs if data.ids is not None and data.ids is not matrix_ids] + edge_ids
    if not row_counts or not explicit_ids:
        return False
    ids = arrow.concatenate_strings(explicit_ids)
    bounds = arrow.find_members(ids, ["0", str(row_counts[0])])
    if "0" in bounds or not pc.all(pc.is_in(ids, arrow.make_integer_strings(row_counts[0], 1))).as_py():
        return False
    if not bounds and matrix and matrix.name.lower().endswith((".mtx", ".mtx.gz", ".mat")):
        raise InputError(
            f"{matrix.name} has {row_counts[0]:,} rows, and the other files name neither node 0 nor node "
            f"{row_counts[0]}. If they count from 0: {format_flags_and_keywords({'first_id': 0})}. "
            f"If from 1: {format_flags_and_keywords({'first_id': 1})}."
        )
    return bool(bounds)


def _make_mask(node_count: int, rows: np.ndarray) -> np.ndarray:
    mask = np.zeros(node_count, bool)
    mask[rows] = True
    return mask


def _check_shared_ids(
    ids: pa.Array,
    data: NodeData,
    input_mask: np.ndarray,
    other_name: str,
    other_mask: np.ndarray,
    has_implicit_ids: bool,
) -> None:
    """Raise `InputError` if `data` shares no id with `other_name`, or has implicit ids that do not cover its nodes."""

    def format_examples(mask: np.ndarray) -> str:
        return ", ".join(repr(node[:40]) for node in arrow.take(ids, np.flatnonzero(mask)[:3]).to_pylist())

    if has_implicit_ids and (other_mask & ~input_mask).any():
        raise InputError(
            f"{data.name} has {len(data):,} rows, which stand for the nodes {format_examples(input_mask)}..., but "
            f"{other_name} has {np.count_nonzero(other_mask):,} nodes, among them "
            f"{format_examples(other_mask & ~input_mask)}. Give each node a row, or name "
            "the rows: in NAME.ids.txt beside a file, or with nodes= in Python."
        )
    # A short node list may contain only the isolated nodes.
    may_list_isolated = data.text is None and data.features is None and input_mask.sum() < other_mask.sum()
    if input_mask.any() and other_mask.any() and not (input_mask & other_mask).any() and not may_list_isolated:
        raise InputError(
            f"{data.name} and {other_name} share no id. The first has {format_examples(input_mask)}; the second has "
            f"{format_examples(other_mask)}. If the ids are in another column, name it with {get_flag('id_column')}."
        )


def _align_attributes(data: NodeData, rows: np.ndarray, node_count: int, notes: list[str]) -> dict[str, Any]:
    """Return the text and features of `data` in the network's row order, by name. `rows` maps its rows to nodes."""
    if data.text is None and data.features is None:
        return {}
    duplicate_count = len(rows) - np.count_nonzero(_make_mask(node_count, rows))
    if duplicate_count:
        rule = "equal rows count once" if data.text is None else "a node's different texts are joined"
        notes.append(f"{data.name}: {format_count(duplicate_count, 'row')} with a duplicate id; {rule}.")
    attributes = {role: values for role in ("text", "features") if (values := getattr(data, role)) is not None}
    if get_current_cluster():
        return {
            role: IndexedValues(values, rows, data if duplicate_count and role == "features" else None)
            for role, values in attributes.items()
        }
    can_conflict = duplicate_count and data.features is not None
    if can_conflict and (pair := find_conflicting_rows(data.features, rows, node_count)):
        raise data.make_conflict_error(*pair)
    return {role: reorder_rows(values, rows, node_count) for role, values in attributes.items()}
