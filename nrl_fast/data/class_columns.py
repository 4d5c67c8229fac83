"""Samples the inputs of a network that could contain class labels: features, links, and the text's boundary words."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow
from nrl_fast.data.network import Features, Network
from nrl_fast.data.node_values import select_rows
from nrl_fast.data.relations import Relation
from nrl_fast.runtime.partitioned import DistributedMatrix
from nrl_fast.runtime.threads import parallel_map_slices

FEATURE, LINK, ONE_HOT = "feature", "link", "one-hot features"
# Text columns are concatenated, so a class that was read as text is its prefix or suffix.
WORD_PATTERNS = {"first word": r"^\s*(?P<word>\S+)", "last word": r"(?P<word>\S+)\s*$"}
_MAX_CELLS = 2**17  # sampled over all columns, which bounds the size of the run record
_BOUNDARY_COLUMNS = 32  # of the numeric features, only this many first and last columns are sampled


class SampledColumn(NamedTuple):
    """Node `rows[i]` has the value `values[i]`. A row is repeated for each value of a multi-valued cell."""

    name: str
    source_type: str  # FEATURE, LINK, ONE_HOT or a key of WORD_PATTERNS
    rows: np.ndarray
    values: arrow.Values  # may contain nulls
    aliases: tuple[str, ...] = ()  # other strings by which labels may refer to the values


def sample_class_columns(network: Network) -> Iterator[SampledColumn]:
    """Yield each candidate column, on a sample of rows that has about `_MAX_CELLS` cells over all columns."""
    node_count, links = len(network.ids), _list_links(network)
    type_sizes = {"": node_count}
    if network.kinds is not None:
        type_sizes |= dict(zip(network.kind_names, np.bincount(network.kinds).tolist(), strict=False))
    cell_count = 0 if network.text is None else len(WORD_PATTERNS) * node_count
    cell_count += sum(type_sizes.get(link.source, 0) for link in links)
    for node_type, features in network.features_by_node_type.items():
        first_rows = features.first_row.values if isinstance(features, DistributedMatrix) else features
        cell_count += len(_select_columns(first_rows)) * type_sizes.get(node_type, 0)
    if not cell_count:
        return
    rows = sample_rows_by_hash(node_count, -(-cell_count // _MAX_CELLS))
    for node_type, features in network.features_by_node_type.items():
        type_rows = rows
        if node_type and network.kinds is not None:
            type_rows = rows[network.kinds[rows] == network.kind_names.index(node_type)]
        if len(type_rows):
            yield from _sample_features(select_rows(features, type_rows), type_rows)
    is_sampled = np.zeros(node_count, bool)
    is_sampled[rows] = True
    for link in links:
        yield _sample_link(network, link.name, is_sampled, link.edges.row, link.edges.col)
        if type_sizes.get(link.source, 0) < type_sizes.get(link.target, 0):  # the classes may be the sources
            yield _sample_link(network, link.name, is_sampled, link.edges.col, link.edges.row)
    if network.text is not None:
        text = select_rows(network.text, rows)
        for source_type in WORD_PATTERNS:
            yield SampledColumn("text", source_type, rows, extract_boundary_word(text, source_type))


def extract_boundary_word(values: arrow.Values, source_type: str) -> arrow.Values:
    """Return the word that `WORD_PATTERNS[source_type]` matches in each string; for other types, `values`."""
    if source_type not in WORD_PATTERNS:
        return values
    return pc.extract_regex(arrow.combine_chunks(values), WORD_PATTERNS[source_type]).flatten()[0]


def sample_rows_by_hash(row_count: int, step: int) -> np.ndarray:
    """Return the rows whose hash is a multiple of `step`. A constant stride could be periodic with the classes."""

    def sample_slice(row_slice: slice) -> np.ndarray:
        hashes = hash_integers(np.arange(row_slice.start, row_slice.stop, dtype=np.uint64))
        return row_slice.start + np.flatnonzero(hashes % np.uint64(step) == 0)

    return np.concatenate(parallel_map_slices(sample_slice, row_count, 1 << 16))


def hash_integers(keys: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser to uint64 `keys`. Unlike NumPy's generators, it is the same in every release."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def _list_links(network: Network) -> list[Relation]:
    """Return the relations between two node types, which may connect nodes to their classes."""
    return [] if network.bipartite else [each for each in network.relations if each.source != each.target]


def _sample_link(
    network: Network, name: str, is_sampled: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> SampledColumn:
    edges = np.flatnonzero(is_sampled[sources])
    distinct_targets, codes = np.unique(targets[edges], return_inverse=True)
    target_ids = arrow.from_strings([network.ids[row].partition(":")[2] for row in distinct_targets.tolist()])
    return SampledColumn(name, LINK, sources[edges], arrow.take(target_ids, codes))


def _select_columns(features: Features) -> list[int]:
    """Return the indices of all non-numeric columns, and of the numeric ones near either boundary."""
    column_count = features.shape[1]
    indices = {
        *range(min(column_count, _BOUNDARY_COLUMNS)),
        *range(max(0, column_count - _BOUNDARY_COLUMNS), column_count),
    }
    if isinstance(features, pa.Table):
        indices |= {index for index, dtype in enumerate(features.schema.types) if not pa.types.is_floating(dtype)}
    return sorted(indices)


def _sample_features(features: Features, rows: np.ndarray) -> Iterator[SampledColumn]:
    """`features` has one row for each of `rows`. A column without a name is named by its 1-based index."""
    indices = _select_columns(features)
    if not isinstance(features, pa.Table):
        matrix = features[:, indices] if isinstance(features, np.ndarray) else features[:, indices].toarray()
        for index, values in zip(indices, matrix.T, strict=True):
            yield SampledColumn(str(index + 1), FEATURE, rows, arrow.from_numpy(values, ~np.isnan(values)))
        return
    indicator_rows = {}
    for index in indices:
        name, values = features.field(index).name, arrow.combine_chunks(features[index])
        if pa.types.is_floating(values.type) and name != str(index):
            numbers = np.nan_to_num(arrow.to_numpy(values))
            if np.isin(numbers, (0, 1)).all():
                indicator_rows[name] = rows[numbers == 1]
        name = str(index + 1) if name == str(index) else name
        if arrow.is_list(values):
            yield SampledColumn(name, FEATURE, rows[arrow.to_numpy(pc.list_parent_indices(values))], values.flatten())
        else:
            yield SampledColumn(name, FEATURE, rows, values)
    if len(indicator_rows) > 1:
        yield _merge_indicators(indicator_rows)


def _merge_indicators(indicator_rows: dict[str, np.ndarray]) -> SampledColumn:
    """Return 0/1 columns as one column whose values are their names. `genre_horror` also has the alias `horror`."""
    names = list(indicator_rows)
    codes = np.repeat(np.arange(len(names)), [len(rows) for rows in indicator_rows.values()])
    aliases = tuple(name[separator.end() :] for name in names for separator in re.finditer(r"[_=.: ]", name))
    rows = np.concatenate(list(indicator_rows.values()))
    return SampledColumn(", ".join(names), ONE_HOT, rows, arrow.take(arrow.from_strings(names), codes), aliases)
