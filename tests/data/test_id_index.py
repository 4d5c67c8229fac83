import numpy as np
import pytest

from nrl_fast.data import arrow, id_index
from nrl_fast.runtime.threads import open_thread_pool


@pytest.mark.parametrize("colliding", [False, True])
def test_ids_are_indexed_in_insertion_order(colliding, monkeypatch):
    monkeypatch.setattr(id_index, "_BATCH_SIZE", 100)
    if colliding:  # all long ids then have the same key, and all ids the same initial slot
        monkeypatch.setattr(id_index, "_mix_bits", np.zeros_like)
    patterns, rng = ["{}", "{}\0", "é{:06}", "{:09}", "https://example.org/{}/page"], np.random.default_rng(0)
    index, expected = id_index.IdIndex(), {}
    for size in (3, 0, 250, 400):
        ids = [patterns[pattern].format(number) for pattern, number in rng.integers([5, 40], size=(size, 2))]
        assert index.add(arrow.from_strings(ids)).tolist() == [expected.setdefault(node, len(expected)) for node in ids]
    assert index.ids.to_pylist() == list(expected)


@pytest.mark.parametrize("pattern", ["{}", "https://example.org/{}"])
def test_concurrent_insertions_give_each_id_one_index(pattern, monkeypatch):
    monkeypatch.setattr(id_index, "_BLOCK_SIZE", 200)
    ids = list(map(pattern.format, np.random.default_rng(0).integers(5000, size=20_000)))
    index = id_index.IdIndex()
    with open_thread_pool(4):
        indices = index.add_unordered(arrow.from_strings(ids))
    assert arrow.take(index.ids, indices).to_pylist() == ids
    assert len(index.ids) == len(set(ids))


def test_an_id_inserted_between_lookup_and_insertion_is_not_inserted_again(monkeypatch):
    index, deduplicate = id_index.IdIndex(), id_index._deduplicate

    def insert_and_deduplicate(ids, keys):
        monkeypatch.setattr(id_index, "_deduplicate", deduplicate)
        index.add(arrow.from_strings(["b"]))
        return deduplicate(ids, keys)

    monkeypatch.setattr(id_index, "_deduplicate", insert_and_deduplicate)
    assert index.add(arrow.from_strings(["a", "b", "a"])).tolist() == [1, 0, 1]
    assert index.ids.to_pylist() == ["b", "a"]
