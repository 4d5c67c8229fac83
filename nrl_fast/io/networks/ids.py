"""Maps node ids to rows, and adds node type prefixes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.data import arrow, names
from nrl_fast.data.id_index import IdIndex
from nrl_fast.data.network import BIPARTITE_PREFIXES
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.data.run import RunMetadata
from nrl_fast.io.networks.cluster.arrays import iter_slices, write_columns
from nrl_fast.io.networks.cluster.ids import factorize_on_workers
from nrl_fast.io.networks.edges import Edges
from nrl_fast.io.results.saved_options import get_saved_edge_columns
from nrl_fast.runtime.cluster_context import get_current_cluster
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.threads import run_all_jobs

_SLICE_SIZE = 1 << 17
_MAX_CLIENT_CELLS = 1 << 18  # on a cluster, the workers number more
_INTEGER_PATTERN = rf"^({'|'.join(BIPARTITE_PREFIXES)})?-?\d{{1,76}}$"
_MIN_VALUE_OF_LENGTH = np.array([0, 0, *10 ** np.arange(1, 9)], np.int32)  # by the number of digits


def factorize_ids(ordered: list[arrow.Values], unordered: list[arrow.Values]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the distinct ids in row order, and the row of each cell of each column in `ordered + unordered`.

    Ids in the `ordered` columns keep their order of first occurrence. The remaining ids follow, sorted.
    """
    if (cluster := get_current_cluster()) and sum(map(len, ordered + unordered)) > _MAX_CLIENT_CELLS:
        return factorize_on_workers(cluster, ordered, unordered, _factorize_in_process, _INTEGER_PATTERN)
    return _factorize_in_process(ordered, unordered)


def _factorize_in_process(
    ordered: list[arrow.Values], unordered: list[arrow.Values]
) -> tuple[pa.Array, list[np.ndarray]]:
    if not ordered and (result := _factorize_small_integers(unordered)):
        return result
    index = IdIndex()
    codes = list(map(index.add, ordered))
    ordered_count = len(index.ids)
    codes += map(index.add_unordered, unordered)
    ids, remaining = index.ids, index.compute_sort_order(ordered_count)
    del index
    remaining = ordered_count + _sort_numerically(ids[ordered_count:], remaining)
    order = np.concatenate([np.arange(ordered_count), remaining], dtype=np.int32)
    ids, rows = _merge_unicode_forms(arrow.take(ids, order) if len(remaining) else ids)
    if len(ids) == len(order) and (remaining[1:] > remaining[:-1]).all():
        return ids, codes
    row_of_code = np.empty(len(order), np.int32)
    row_of_code[order] = rows
    return ids, _map_codes_inplace(codes, row_of_code)


def _factorize_small_integers(columns: list[arrow.Values]) -> tuple[pa.Array, list[np.ndarray]] | None:
    """Return `factorize_ids` without hashing, or None unless all ids are integers below 8 times the cell count."""
    cell_count = sum(map(len, columns))
    if not 0 < cell_count < 2**28 or not all(arrow.match_regex(column[:1], r"^\d+$").all() for column in columns):
        return None
    is_used, numbers = np.zeros(8 * cell_count, bool), [np.empty(len(column), np.int32) for column in columns]

    def parse_slice(job: tuple[int, slice]) -> bool:
        cells, values = columns[job[0]][job[1]], numbers[job[0]][job[1]]
        lengths = arrow.get_byte_lengths(cells)
        if lengths.max() > 9 or not arrow.to_numpy(pc.ascii_is_decimal(cells)).all():
            return False
        values[:] = arrow.to_numpy(cells.cast(pa.int32()))
        if values.max() >= len(is_used) or (values < _MIN_VALUE_OF_LENGTH[lengths]).any():  # "07" is not "7"
            return False
        is_used[values] = True
        return True

    jobs = [
        (index, slice(start, start + _SLICE_SIZE))
        for index, column in enumerate(columns)
        for start in range(0, len(column), _SLICE_SIZE)
    ]
    if not parse_slice(jobs[0]) or not all(run_all_jobs(parse_slice, jobs[1:])):
        return None
    distinct = np.flatnonzero(is_used)
    row_of_number = np.empty(distinct[-1] + 1, np.int32)
    row_of_number[distinct] = np.arange(len(distinct))
    return arrow.from_numpy(distinct).cast(arrow.STRING), _map_codes_inplace(numbers, row_of_number)


def _map_codes_inplace(columns: list[np.ndarray], row_of_code: np.ndarray) -> list[np.ndarray]:
    slices = [column[start : start + _SLICE_SIZE] for column in columns for start in range(0, len(column), _SLICE_SIZE)]
    run_all_jobs(lambda codes: np.copyto(codes, row_of_code.take(codes)), slices)
    return columns


def _merge_unicode_forms(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Merge ids that are equal under Unicode NFD, keeping the first form. Return them and each old id's new row."""
    if arrow.to_raw_bytes(ids)[0].max(initial=0) < 128:
        return ids, np.arange(len(ids))
    rows = arrow.to_numpy(pc.utf8_normalize(ids, "NFD").dictionary_encode().indices)
    return arrow.take(ids, np.unique(rows, return_index=True)[1]), rows


def _sort_numerically(ids: pa.Array, order: np.ndarray) -> np.ndarray:
    """Return the numeric order of `ids` (sources before targets) if all are integers, else their text `order`."""
    if (
        not len(ids)
        or not arrow.match_regex(ids[:100], _INTEGER_PATTERN).all()
        or not arrow.match_regex(ids, _INTEGER_PATTERN).all()
    ):
        return order
    ids = arrow.take(ids, order)
    digits = pc.ascii_ltrim(ids, "".join(BIPARTITE_PREFIXES))
    if arrow.get_byte_lengths(digits).max() <= 18:
        numbers = arrow.to_numpy(digits.cast(pa.int64()))
    else:
        numbers = arrow.to_numpy(pc.rank(digits.cast(pa.decimal256(76))))
    return order[np.lexsort([numbers, arrow.to_numpy(pc.starts_with(ids, BIPARTITE_PREFIXES[1]))])]


def pack_ids(ids: pa.Array) -> PackedIds:
    lines, bounds = arrow.to_raw_bytes(pc.binary_join_element_wise(ids, arrow.make_scalar(""), arrow.make_scalar("\n")))
    return PackedIds(lines, bounds[1:])


def to_network_ids(ids: pa.Array) -> Any:
    """Return `ids` as `Network.ids` holds them: a list, or on a cluster shared `PackedIds`."""
    if (cluster := get_current_cluster()) is None:
        return arrow.to_lines(ids)

    def iter_blocks() -> Iterator[list[np.ndarray]]:
        byte_count = 0
        for rows in iter_slices(len(ids)):
            block = pack_ids(ids[rows])
            yield [block.lines, byte_count + block.end_offsets]
            byte_count += len(block.lines)

    return PackedIds(*write_columns(cluster, iter_blocks()))


def add_type_prefix(ids: arrow.Values, node_type: str) -> arrow.Values:
    """Prefix `ids` with "`node_type`:", unless they already have that prefix."""
    return pc.if_else(pc.starts_with(ids, f"{node_type}:"), ids, arrow.add_prefix(f"{node_type}:", ids))


def add_side_prefix(
    ids: arrow.Values, name: str, column_name: str, edges: Edges | None, side: str | None
) -> arrow.Values:
    """Prefix the ids of the input `name` with "source:" or "target:", unless they already have a prefix.

    The side is `side` if set; else that of the endpoint column that matches `column_name`; else the side on which each
    id occurs in `edges`, with the majority's for ids that occur on neither.
    """
    is_unprefixed = ~arrow.match_regex(ids, f"^({'|'.join(BIPARTITE_PREFIXES)})")
    prefixed_ids = [
        pc.if_else(arrow.from_numpy(is_unprefixed), arrow.add_prefix(prefix, ids), ids) for prefix in BIPARTITE_PREFIXES
    ]
    if side or not is_unprefixed.any():
        return prefixed_ids[side == "target"]
    if edges is None:
        raise InputError(
            f"{name}: specify the side of its ids with {get_flag('side')} source or {get_flag('side')} target."
        )
    name_matches = [names.normalize_name(column_name) == names.normalize_name(other) for other in edges.endpoint_names]
    if sum(name_matches) == 1:
        return prefixed_ids[name_matches[1]]
    is_source, is_target = (
        arrow.to_numpy(pc.is_in(candidates, edges.known_ids)) & is_unprefixed for candidates in prefixed_ids
    )
    for row in np.flatnonzero(is_source & is_target)[:1].tolist():
        node = ids[row].as_py()
        raise InputError(
            f"{name}: the id {node!r} is both a source and a target. Pass {get_flag('side')} source or "
            f"{get_flag('side')} target, "
            f"or write it as '{BIPARTITE_PREFIXES[0]}{node}' or '{BIPARTITE_PREFIXES[1]}{node}'."
        )
    to_target = is_target | (~is_source & (is_target.sum() > is_source.sum()))
    return pc.if_else(arrow.from_numpy(to_target), prefixed_ids[1], prefixed_ids[0])


def align_side_prefixes(ids: arrow.Values, run: RunMetadata, column_names: Sequence[str]) -> arrow.Values:
    """Swap `source:` and `target:` in `ids` if the source and target columns of `run` are `column_names` reversed.

    For example, the sources of a recommender are the users even if it was trained on `item,user`.
    """
    saved_names = (get_saved_edge_columns(run) or {}).get("", [])
    if len(set(column_names)) != 2 or list(column_names) != saved_names[::-1]:
        return ids
    source, target = BIPARTITE_PREFIXES
    as_sources = pc.replace_substring_regex(ids, f"^{target}", source)
    return pc.if_else(pc.starts_with(ids, source), pc.replace_substring_regex(ids, f"^{source}", target), as_sources)
