"""Factorising small integer ids without hashing gives the result of the general path."""

import numpy as np
import pyarrow as pa
import pytest

from nrl_fast.data import arrow
from nrl_fast.io.networks import ids
from nrl_fast.runtime.threads import open_thread_pool


def make_column(cells, chunk_size=7):
    chunks = [arrow.from_strings(cells[start : start + chunk_size]) for start in range(0, len(cells), chunk_size)]
    return pa.chunked_array(chunks, arrow.STRING)


def assert_matches_general_path(cell_lists, monkeypatch, uses_fast_path):
    columns = list(map(make_column, cell_lists))
    monkeypatch.setattr(ids, "_SLICE_SIZE", 5)
    with open_thread_pool(2):
        assert (ids._factorize_small_integers(columns) is not None) == uses_fast_path
        actual_ids, actual_rows = ids.factorize_ids([], columns)
        monkeypatch.setattr(ids, "_factorize_small_integers", lambda columns: None)
        expected_ids, expected_rows = ids.factorize_ids([], columns)
    assert actual_ids.equals(expected_ids)
    assert [rows.tolist() for rows in actual_rows] == [rows.tolist() for rows in expected_rows]
    assert [arrow.take(actual_ids, rows).to_pylist() for rows in actual_rows] == cell_lists


@pytest.mark.parametrize("sizes", [(1,), (40, 40), (0, 23), (23, 0, 9), (0, 0), ()])
def test_small_integers_in_several_chunks_and_empty_columns(sizes, monkeypatch):
    rng = np.random.default_rng(0)
    cell_lists = [list(map(str, rng.integers(8 * sum(sizes) or 1, size=size))) for size in sizes]
    assert_matches_general_path(cell_lists, monkeypatch, uses_fast_path=any(sizes))


@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize(
    "cell", ["07", "00", "-7", "-0", "+7", "7.0", "0x7", "٧", "320", "999999999", str(2**32 + 7), str(2**64 + 7)]
)
def test_other_ids_fall_back_to_hashing(cell, row, monkeypatch):
    cell_lists = [list(map(str, range(20))), list(map(str, range(20)))]
    cell_lists[row > 0][row] = cell
    assert_matches_general_path(cell_lists, monkeypatch, uses_fast_path=False)


@pytest.mark.parametrize("cell", ["0", "9", "10", "99", "100", "319"])
def test_integers_below_eight_times_the_cell_count_need_no_hashing(cell, monkeypatch):
    assert_matches_general_path([[*map(str, range(39)), cell]], monkeypatch, uses_fast_path=True)
