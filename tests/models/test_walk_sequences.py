from itertools import pairwise

import numpy as np
import pytest
from planted import compute_ridge_accuracy, make_planted_network

from nrl_fast import DeepWalk, InputError, Network
from nrl_fast.io.networks.sequences import read_sequences
from nrl_fast.models.walks.driver import train_on_sequences

NETWORK, LABELS = make_planted_network(300, degree=10)


def test_walks_follow_the_edges_from_every_node_and_end_at_dead_ends():
    chain = Network(list("abcd"), np.eye(4, k=1), directed=True)
    walks = DeepWalk(n_walks=2, walk_length=3, random_state=0).walks(chain)
    assert sorted(map("".join, walks)) == sorted(2 * ["abc", "bcd", "cd", "d"])


@pytest.mark.parametrize("objective", ["skip-gram", "cbow"])
def test_sequences_of_any_length_recover_the_classes(objective):
    walks = [walk[: 2 + 7 * (i % 5)] for i, walk in enumerate(DeepWalk(n_walks=3, random_state=0).walks(NETWORK))]
    model = DeepWalk(n_components=16, objective=objective, random_state=0, n_jobs=1).fit_walks(walks)
    assert compute_ridge_accuracy(model.to_embedding()[NETWORK.ids], LABELS) > 0.85


def test_each_step_is_trained_once_per_pass_within_its_sequence():
    offsets, trained_walks = np.array([0, 1, 4, 950, 1000]), []

    def record_walks(walks, learning_rate, rng):
        trained_walks.extend(walk[walk >= 0] for walk in walks.T)

    train_on_sequences(
        record_walks, np.arange(1000, dtype=np.int32), offsets, 2, float, np.random.default_rng(0), False, 16_000
    )
    assert np.bincount(np.concatenate(trained_walks)).tolist() == [2] * 1000
    assert all(
        current == previous + 1 and current not in offsets
        for walk in trained_walks
        for previous, current in pairwise(walk)
    )


@pytest.mark.parametrize(
    ("name", "content", "last_id"),
    [("w.txt", "a  b\r\n\r\nb a 007\n", "007"), ("w.tsv", "a\tb\t\nb\ta\tc d", "c d"), ("w.csv", "a, b\nb,a,é\n", "é")],
)
def test_files_are_split_by_their_separator(tmp_path, name, content, last_id):
    (tmp_path / name).write_bytes(content.encode())
    sequences = read_sequences(tmp_path / name)
    assert (sequences.ids, sequences.node_rows.tolist(), sequences.offsets.tolist()) == (
        ["a", "b", last_id],
        [0, 1, 1, 0, 2],
        [0, 2, 5],
    )


@pytest.mark.parametrize(
    ("walks", "message"), [([], "no sequence"), ([["a"], ["b"]], "no sequence"), (["a b"], "list")]
)
def test_invalid_sequences_are_rejected(walks, message):
    with pytest.raises(InputError, match=message):
        DeepWalk().fit_walks(walks)
