import pickle

import numpy as np
import pytest

from nrl_fast.data import packed_ids
from nrl_fast.data.packed_ids import PackedIds

IDS = ["007", "北京", "", "a b", *(f"n{row}" for row in range(12))]


@pytest.fixture(params=["default hashes", "colliding hashes"])
def packed(request, monkeypatch):
    monkeypatch.setattr(packed_ids, "_BATCH_SIZE", 3)
    if request.param == "colliding hashes":
        monkeypatch.setattr(packed_ids, "hash", lambda node: (len(node) - 2) << 40, raising=False)
    return PackedIds.from_ids(IDS)


def test_indexing_and_equality_match_a_list(packed):
    assert list(packed) == IDS == packed != IDS[::-1]
    for rows in (0, -1, np.int64(2), slice(1, 5), slice(None, None, -2), slice(4, 4), slice(2, 3)):
        assert packed[rows] == IDS[rows]
    with pytest.raises(IndexError):
        packed[len(IDS)]


def test_lookup_returns_the_row_of_an_id(packed):
    assert packed.find_rows(["n99", *IDS[::-1], "x"]).tolist() == [-1, *range(len(IDS))[::-1], -1]
    assert [packed.index(node) for node in IDS] == list(range(len(IDS)))
    assert "n99" not in packed and 7 not in packed and "" in packed
    with pytest.raises(ValueError, match="n99"):
        packed.index("n99")


def test_duplicates_are_reported_and_hash_collisions_are_not(packed):
    assert packed.find_duplicate() is None
    assert [PackedIds.from_ids([*IDS, node]).find_duplicate() for node in IDS] == IDS


def test_the_hash_index_is_not_pickled(packed):
    assert "a b" in packed
    assert vars(pickle.loads(pickle.dumps(packed))).keys() == {"lines", "end_offsets"}
