"""Removes text and features that repeat the edges, such as a `--link` column that is also read as a feature.

Such a cell would still name an edge after a split has hidden it. The cells are compared with the ids of the neighbours,
so the result does not depend on which file or option brought the column in.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.data import arrow
from nrl_fast.data.network import Features, Network
from nrl_fast.data.validation import to_string_column
from nrl_fast.models.edges import symmetrize_adjacency
from nrl_fast.runtime.progress import log

_MIN_EDGES, _SAMPLE_SIZE = 10, 100  # edges per relation; fewer edges can match a column by chance
_MIN_MATCH_FRACTION = 0.8


def drop_edge_attributes(network: Network) -> Network:
    """Return `network` without the features that name a node's neighbours, and without those names in its text."""
    tables = {
        name: features for name, features in network.features_by_node_type.items() if isinstance(features, pa.Table)
    }
    if network.text is None and not tables:
        return network
    ids = [node_id.partition(":")[2] for node_id in network.ids] if network.kind_names else network.ids
    samples = list(_sample_edges([relation.edges for relation in network.relations] or [network.adjacency.tocoo()]))

    def detect_neighbour_ids(column: arrow.Values) -> bool:
        return any(_match_edges(column, ids, edges) for edges in samples)

    if network.text is not None and detect_neighbour_ids(network.text):
        log.info("Left the neighbours' ids out of the text, where they would reveal the test edges.")
        network = replace(network, text=_remove_neighbour_ids(network.text, ids, symmetrize_adjacency(network)))
    for node_type, table in tables.items():
        if dropped := [index for index, column in enumerate(table.columns) if detect_neighbour_ids(column)]:
            names = ", ".join(table.column_names[index] for index in dropped)
            log.info("Left out features that name the neighbours and would reveal the test edges: %s.", names)
            remaining = table.select(sorted(set(range(table.num_columns)) - set(dropped)))
            network = replace(
                network, features=_replace_table(network, node_type, remaining), features_are_optional=True
            )
    return network


def _sample_edges(relations: Iterable[sp.coo_array]) -> Iterator[np.ndarray]:
    """Yield evenly spaced edges of each relation, as a row of sources and a row of targets."""
    for edges in relations:
        if edges.nnz >= _MIN_EDGES:
            indices = np.linspace(0, edges.nnz - 1, min(edges.nnz, _SAMPLE_SIZE)).astype(np.intp)
            yield np.array([edges.row[indices], edges.col[indices]])


def _match_edges(column: arrow.Values, ids: list[str], edges: np.ndarray) -> bool:
    """Return whether `column` at one endpoint contains the id of the other, for `edges` of shape (2, edge_count).

    That must hold for `_MIN_EDGES` edges, and for `_MIN_MATCH_FRACTION` of those with a non-null value.
    """
    cells = arrow.take(column, edges.ravel())
    neighbours = [ids[row] for row in edges[::-1].ravel().tolist()]
    if pa.types.is_floating(column.type):
        values = arrow.to_numpy(cells)
        matches = values == [
            float(node_id) if re.fullmatch(r"-?[0-9]{1,18}", node_id) else np.nan for node_id in neighbours
        ]
    else:
        texts = to_string_column(cells, "").to_pylist()
        matches = np.array(
            [bool(text) and _contains_id(text, node_id) for text, node_id in zip(texts, neighbours, strict=True)]
        )
    match_count = matches.reshape(edges.shape).any(axis=0).sum()
    filled_count = arrow.to_numpy(cells.is_valid()).reshape(edges.shape).any(axis=0).sum()
    return bool(match_count >= max(_MIN_EDGES, _MIN_MATCH_FRACTION * filled_count))


def _contains_id(text: str, node_id: str) -> bool:
    return node_id.casefold() in text.casefold() and bool(_compile_ids([node_id]).search(text))


def _compile_ids(ids: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of `ids` as whole words, the longest first."""
    return re.compile(
        rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(ids, key=len, reverse=True)))})(?!\w)", re.IGNORECASE
    )


def _remove_neighbour_ids(text: arrow.Values, ids: list[str], edges: sp.csr_array) -> list[str | None]:
    texts = text.to_pylist()
    for row, value in enumerate(texts):
        if value and len(neighbours := edges.indices[edges.indptr[row] : edges.indptr[row + 1]]):
            texts[row] = _compile_ids(ids[neighbour] for neighbour in neighbours.tolist()).sub(" ", value).strip()
    return texts


def _replace_table(network: Network, node_type: str, table: pa.Table) -> Features | dict[str, Features] | None:
    """Return the network's features with `table` for `node_type`. A table without columns is left out."""
    tables = {
        name: value for name, value in (network.features_by_node_type | {node_type: table}).items() if value.shape[1]
    }
    return (tables or None) if isinstance(network.features, dict) else tables.get("")
