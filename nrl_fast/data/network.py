"""The input of every method: node ids, edges and node attributes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nrl_fast.data import arrow, validation
from nrl_fast.data.edge_tables import (
    filter_rows,
    get_edge_list,
    map_table_nodes,
    replace_endpoints,
    validate_edge_tables,
)
from nrl_fast.data.node_values import get_values, select_rows
from nrl_fast.data.relations import Relation, drop_pairs, encode_pairs, search_keys, validate_relations
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.partitioned import sum_row_blocks

type Features = sp.csr_array | np.ndarray | pa.Table
type File = str | os.PathLike[str]
BIPARTITE_NODE_TYPES = ("source", "target")
BIPARTITE_PREFIXES = ("source:", "target:")


class ImpliedBipartition(NamedTuple):
    """The two disjoint node sets of an edge table whose header names two node types, such as `user,item`."""

    is_target: np.ndarray  # for each node
    is_reversed: bool  # whether the table's source column holds the targets, as under `item,user`


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An attributed network with weighted edges. Row i of every field belongs to `ids[i]`.

    The constructor validates its arguments and converts them to the types of the fields, without modifying them.

    Parameters
    ----------
    ids : iterable of length n_nodes
        Distinct node ids, converted to strings.
    adjacency : SciPy sparse matrix or NumPy array of shape (n_nodes, n_nodes)
        Non-negative edge weights. Self-loops are dropped.
    text : sequence of n_nodes strings, optional
        None for a node without text.
    features : matrix or table with n_nodes rows, or a dict of these by node type, optional
        NaN or null marks a missing value.
    directed : bool
        If False, `adjacency` is symmetrised as max(A, A.T).
    kind_names : tuple of str
        The node types. Each id must then have the form TYPE:ID.
    relations : tuple of Relation
        The edges by edge type. Edges that are not in `adjacency` are dropped.
    edge_tables : dict of Arrow tables
        The rows of each relation that was read with `time_column`, `edge_feature_columns` or `signed`, including
        duplicates, self-loops and negative weights. The key is "" in a network without `relations`. The columns are
        `source` and `target` (row indices), `weight` and `time` if present, and the features.

    Notes
    -----
    In a network that was read on a cluster, `ids` is a `PackedIds`, the edges are memory-mapped files in the scratch
    directory, and `text` and `features` are distributed matrices of `NodeValues`.
    """

    ids: list[str]
    adjacency: sp.csr_array  # float32 weights > 0, sorted int32 indices, no self-loops; symmetric unless directed
    text: pa.ChunkedArray | None = None  # null where a node has none
    features: Features | dict[str, Features] | None = None  # NaN or null if missing; a dict by node type
    directed: bool = False
    kind_names: tuple[str, ...] = field(default=(), kw_only=True)  # node types; each id starts with "TYPE:"
    relations: tuple[Relation, ...] = field(default=(), kw_only=True)  # the edges of `adjacency`, by edge type
    features_are_optional: bool = field(default=False, kw_only=True)  # inferred from the node input, not requested
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # messages on how the input was interpreted
    read_options: dict[str, Any] = field(default_factory=dict, kw_only=True)  # the explicit ones, as JSON values
    # Pairs that were listed with weight 0, such as ratings of 0: they are not edges, but are never recommended.
    # Each has the name of its relation, which is empty in a network without `relations`.
    zero_weight_relations: tuple[Relation, ...] = field(default=(), kw_only=True)
    implied_bipartition: ImpliedBipartition | None = field(
        default=None, kw_only=True
    )  # see `apply_implied_bipartition`
    edge_tables: dict[str, pa.Table] = field(default_factory=dict, kw_only=True)  # by relation name
    weight_name: str = field(default="weight", kw_only=True)  # of the weight column in the edge file, for display

    def __post_init__(self) -> None:
        ids = validation.validate_ids(self.ids)
        adjacency = validation.validate_adjacency(self.adjacency, len(ids), self.directed)
        text = None if self.text is None else validation.validate_text(self.text)
        if text is not None and len(text) != len(ids):
            raise InputError(f"There are {len(text):,} texts for {len(ids):,} nodes.")
        vars(self).update(ids=ids, adjacency=adjacency, text=text, kind_names=tuple(self.kind_names))
        self._validate_node_types()
        vars(self)["features"] = self._map_features(self._validate_features)
        if self.relations:
            relations = validate_relations(self.relations, adjacency, self.directed, self.kind_names, self.kinds)
            vars(self)["relations"] = relations
        if self.implied_bipartition is not None and (
            (self.kind_names and not self.bipartite) or len(self.implied_bipartition.is_target) != len(ids)
        ):
            vars(self)["implied_bipartition"] = None  # `dataclasses.replace` gave the network other nodes
        for relation in self.zero_weight_relations:
            if validation.validate_edges(relation.edges, "zero_weight_relations").shape != adjacency.shape:
                raise InputError(f"zero_weight_relations has the shape {relation.edges.shape}, not {adjacency.shape}.")
        validate_edge_tables(self.edge_tables, len(ids))

    def _validate_node_types(self) -> None:
        type_list = ", ".join(map(str, self.kind_names)) or "none"
        if len({name for name in self.kind_names if isinstance(name, str)}) < len(self.kind_names):
            raise InputError(f"kind_names must be distinct strings, not {type_list}.")
        if self.kinds is not None and self.kinds.min() < 0:
            node = self.ids[self.kinds.argmin()]
            raise InputError(f"The id {node!r} does not start with a kind and a colon. The kinds are: {type_list}.")
        for node_type in self.features if isinstance(self.features, dict) else ():
            if node_type not in self.kind_names:
                raise InputError(f"There are features for the kind {node_type!r}, but the kinds are: {type_list}.")

    def _validate_features(self, features: Any) -> Features:
        features = validation.validate_features(features)
        if features.shape[0] != len(self.ids):
            raise InputError(f"The features have {features.shape[0]:,} rows for {len(self.ids):,} nodes.")
        return features

    def _map_features(self, transform: Callable[[Features], Features]) -> Features | dict[str, Features] | None:
        transformed = {node_type: transform(features) for node_type, features in self.features_by_node_type.items()}
        return (transformed or None) if isinstance(self.features, dict) else transformed.get("")

    @classmethod
    def _build_unchecked(cls, **fields: Any) -> Self:
        """Build a network from valid `fields`. Validating millions of edges again would double the read time."""
        network = object.__new__(cls)
        vars(network).update({"edge_tables": {}} | fields)
        return network

    def _replace_unchecked(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, for valid `fields`."""
        return self._build_unchecked(**vars(self) | fields)

    @staticmethod
    def read(
        edges: File | None = None,
        *,
        text: File | None = None,
        features: File | None = None,
        nodes: File | None = None,
        table: Any = None,
        require_shared_ids: bool = True,
        n_jobs: int | None = None,
        **options: Any,
    ) -> Network:
        """Read a network from files. The path "-" is standard input.

        Rows follow the order of the node, text and feature files. Ids that occur only in `edges` follow, sorted.

        Parameters
        ----------
        edges : path, optional
            An edge file, or a network.toml that declares node types and relations.
        text, features, nodes : path, optional
            Files of node text, of node features, and of both.
        table : path or DataFrame, optional
            A table with one row per node. `links={"authors": "author"}` creates edges from each row to the nodes of
            type "author" that its column "authors" lists.
        require_shared_ids : bool
            Whether to raise InputError if the files have no id in common.
        n_jobs : int, optional
            The number of threads.
        **options
            The fields of `nrl_fast.io.options.ReadOptions`, such as `directed`, `bipartite`, `header`, `encoding` and
            `text_columns`.

        Examples
        --------
        >>> network = Network.read("edges.tsv", text="text.tsv")  # doctest: +SKIP
        """
        from nrl_fast.io.networks.read import read_network

        inputs = {"text": text, "features": features, "nodes": nodes, "table": table}
        return read_network(edges, **inputs, require_shared_ids=require_shared_ids, n_jobs=n_jobs, **options)

    @staticmethod
    def from_tables(
        nodes: Mapping[str, Any] | None = None, edges: Mapping[tuple[str, str, str], Any] | None = None, **options: Any
    ) -> Network:
        """Build a heterogeneous network from pandas, Polars or Arrow tables.

        Instead of a table, a value may be a dict with the keys of a section of network.toml.

        Parameters
        ----------
        nodes : mapping from node type to table, optional
            The node types that have text or features.
        edges : mapping from (source type, relation name, target type) to table, optional
            The edges of each relation.
        **options
            The options of `read`, applied to every table.

        Examples
        --------
        >>> Network.from_tables({"paper": papers}, {("paper", "cites", "paper"): cites})  # doctest: +SKIP
        """
        from nrl_fast.io.networks.read import read_tables

        return read_tables(nodes or {}, edges or {}, **options)

    @property
    def bipartite(self) -> bool:
        """Whether the node types are "source" and "target", and every relation connects the two."""
        return self.kind_names == BIPARTITE_NODE_TYPES and all(each.source != each.target for each in self.relations)

    @cached_property
    def kinds(self) -> np.ndarray | None:
        """The index in `kind_names` of each node's type, or None in a network without node types."""
        if not self.kind_names:
            return None
        prefixes = pc.extract_regex(arrow.from_strings(self.ids), "^(?P<kind>[^:]*):").flatten()[0]
        return arrow.to_numpy(pc.index_in(prefixes, arrow.from_strings(self.kind_names))).astype(np.int16)

    def of_kind(self, kind: str) -> np.ndarray:
        """Return a mask (n_nodes,) of the nodes of type `kind`. It is all False for an unknown type."""
        if self.kinds is None or kind not in self.kind_names:
            return np.zeros(len(self.ids), bool)
        return self.kinds == self.kind_names.index(kind)

    @property
    def features_by_node_type(self) -> dict[str, Features]:
        """The features by node type, each with n_nodes rows. Features without a node type have the key ""."""
        return (
            self.features if isinstance(self.features, dict) else {} if self.features is None else {"": self.features}
        )

    @property
    def n_edges(self) -> int:
        return self.adjacency.nnz // (1 if self.directed else 2)

    def summary(self) -> str:
        """Return one line with the numbers of nodes, edges, texts and features."""
        phrases = [
            format_count(len(self.ids), "node"),
            format_count(self.n_edges, "directed edge" if self.directed else "edge"),
        ]
        if len(self.kind_names) > 1 and not self.bipartite:
            phrases[0] += f" of {len(self.kind_names)} kinds"
        if len(self.relations) > 1:
            phrases[1] += f" in {len(self.relations):,} relations"
        if self.text is not None:
            missing = sum_row_blocks(lambda text: get_values(text).null_count, self.text)
            phrases.append(format_count(len(self.text) - missing, "text"))
        if self.features is not None:
            phrases.append(format_count(sum(each.shape[1] for each in self.features_by_node_type.values()), "feature"))
        return ", ".join(phrases)

    def __repr__(self) -> str:
        return f"<Network: {self.summary()}>"

    def drop_attributes(self) -> Self:
        """Return a shallow copy without text or features."""
        return self._replace_unchecked(text=None, features=None)

    def drop_pairs(self, keys: np.ndarray) -> Self:
        """Return a copy without the node pairs that `encode_pairs` maps to `keys`, in any relation or direction."""
        keys = np.unique(keys)
        zero_weight = tuple(each._replace(edges=drop_pairs(each.edges, keys)) for each in self.zero_weight_relations)
        tables = {
            name: filter_rows(table, ~search_keys(encode_pairs(*get_edge_list(table)[:2], len(self.ids)), keys))
            for name, table in self.edge_tables.items()
        }
        adjacency = drop_pairs(self.adjacency.tocoo(), keys)
        return replace(self, adjacency=adjacency, zero_weight_relations=zero_weight, edge_tables=tables)

    def apply_implied_bipartition(self) -> Self:
        """Return the bipartite network that `implied_sides` describes, with the same rows, or `self` if it is None.

        Only the recommender needs this: its sources must be the users, even if the items' column comes first. The
        other methods keep the ids as they were read.
        """
        if self.implied_bipartition is None:
            return self
        (is_target, is_reversed), arcs = self.implied_bipartition, self.adjacency.tocoo()
        if (is_target[arcs.row] == is_target[arcs.col]).any():  # `adjacency` was replaced after reading
            return self

        def to_bipartite_relation(relation: Relation) -> Relation:
            edges = relation.edges
            coordinates = np.where(is_target[edges.row], edges.coords[::-1], edges.coords)
            edges = sp.coo_array((edges.data, tuple(coordinates)), edges.shape)
            return Relation(relation.name or "edges", *BIPARTITE_NODE_TYPES, edges, self.directed)

        merged = Relation("", "", "", arcs if self.directed else sp.triu(arcs, format="coo"))
        options: dict[str, Any] = self.read_options | {"bipartite": True}
        tables = {name or "edges": table for name, table in self.edge_tables.items()}
        if is_reversed:
            if self.kind_names and "side" in options:
                options["side"] = BIPARTITE_NODE_TYPES[options["side"] == "source"]
            if column_names := self.read_options.get("edge_columns", {}).get(""):
                options |= {"edge_columns": {"": column_names[::-1]}}
            tables = {name: replace_endpoints(table, *get_edge_list(table)[1::-1]) for name, table in tables.items()}
        return replace(
            self,
            ids=[
                BIPARTITE_PREFIXES[type_index] + (node.partition(":")[2] if self.kind_names else node)
                for type_index, node in zip(is_target.tolist(), self.ids, strict=True)
            ],
            adjacency=self.adjacency.T if is_reversed else self.adjacency,
            kind_names=BIPARTITE_NODE_TYPES,
            relations=tuple(map(to_bipartite_relation, self.relations or [merged])),
            zero_weight_relations=tuple(map(to_bipartite_relation, self.zero_weight_relations)),
            read_options=options,
            implied_bipartition=None,
            edge_tables=tables,
        )

    def subset(self, rows: Any) -> Self:
        """Return the subgraph induced by `rows` (distinct indices or a mask), with its nodes in that order."""
        rows = np.arange(len(self.ids))[rows if len(rows) else []]
        if not 0 < len(rows) == len(np.unique(rows)):
            raise InputError("A subset needs at least one row, and no row twice.")
        adjacency = self.adjacency[rows][:, rows]
        adjacency.sort_indices()
        new_rows = np.full(len(self.ids), -1)
        new_rows[rows] = np.arange(len(rows))
        implied_sides = self.implied_bipartition
        return self._build_unchecked(
            ids=[self.ids[row] for row in rows.tolist()],
            adjacency=adjacency,
            text=None if self.text is None else select_rows(self.text, rows),
            features=self._map_features(lambda features: select_rows(features, rows)),
            directed=self.directed,
            kind_names=self.kind_names,
            relations=tuple(relation.map_nodes(new_rows, len(rows)) for relation in self.relations),
            features_are_optional=self.features_are_optional,
            read_options=self.read_options,
            zero_weight_relations=tuple(each.map_nodes(new_rows, len(rows)) for each in self.zero_weight_relations),
            implied_bipartition=implied_sides and implied_sides._replace(is_target=implied_sides.is_target[rows]),
            edge_tables=map_table_nodes(self.edge_tables, new_rows),
            weight_name=self.weight_name,
        )


def format_count(count: int | np.integer, noun: str) -> str:
    """Return `count` and `noun`, pluralised: "1 edge", "2,000 edges"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def find_present_cells(features: Features) -> np.ndarray:
    """Return a mask of the values that are not missing: nodes x columns for a table, nodes x 1 for a matrix."""
    if isinstance(features, pa.Table):
        masks = [arrow.to_numpy(column.is_valid()) for column in features.columns]
        return np.array(masks, bool).reshape(features.shape[::-1]).T
    if isinstance(features, np.ndarray):
        return ~np.isnan(features).all(axis=1, keepdims=True)
    return np.diff(features.indptr)[:, None] > 0


def select_feature_rows(features: Features, rows: np.ndarray) -> Features:
    """Return the `rows` of `features`. An index of -1 gives a row of missing values, or of zeros if sparse."""
    if len(rows) == features.shape[0] and (rows == np.arange(len(rows))).all():
        return features
    if isinstance(features, pa.Table):
        return arrow.take(features, rows)
    if isinstance(features, np.ndarray):
        selected = features[rows] if len(features) else np.empty((len(rows), features.shape[1]), features.dtype)
        selected[rows < 0] = np.nan
        return selected
    return sp.vstack([features, sp.csr_array((1, features.shape[1]), dtype=features.dtype)], format="csr")[rows]
