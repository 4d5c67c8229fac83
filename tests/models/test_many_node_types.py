"""The size of the attributes and of the negative samples does not grow with the number of node types."""

import numpy as np
import pyarrow as pa
import pytest
from planted import compute_ridge_accuracy

from nrl_fast import DANRL, MRNR, Network, load_model
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.models.walks.structure import NegativeSampler


def build_network(type_count, rows_per_type=200):
    """Return a ring of node types whose edges follow 4 classes. Feature `x` is independent of both."""
    rng, nodes, edges = np.random.default_rng(0), {}, {}
    ids, classes = np.arange(rows_per_type).astype(str), np.arange(rows_per_type) % 4
    for index in range(type_count):
        columns = {"x": rng.normal(size=rows_per_type), "y": classes + rng.normal(size=rows_per_type)}
        nodes[f"t{index}"] = pa.table({"id": ids, **columns, "size": rng.choice(["s", "m", "l"], rows_per_type)})
        sources = rng.integers(rows_per_type, size=3 * rows_per_type)
        targets = rng.integers(rows_per_type // 4, size=len(sources)) * 4 + sources % 4
        table = pa.table({"source": ids[sources], "target": ids[targets]})
        edges[f"t{index}", f"r{index}", f"t{(index + 1) % type_count}"] = table
    return Network.from_tables(nodes, edges), classes


@pytest.mark.parametrize("type_count", [5, 20, 50])
def test_features_take_memory_in_proportion_to_the_nodes(type_count):
    network = build_network(type_count)[0]
    encoder, attributes = AttributeEncoder.fit(network, may_share=True)
    assert {column.group for column in encoder.columns} == {"numbers", "categories"}
    assert attributes.dense.shape[1] <= 32
    assert attributes.sparse.nnz == len(network.ids)


def test_shared_columns_hold_each_nodes_own_values():
    network = build_network(20)[0]
    shared, separate = (AttributeEncoder.fit(network, may_share=flag)[1].dense for flag in (True, False))
    assert separate.shape[1] == 80
    np.testing.assert_array_equal(np.sort(abs(shared))[:, -4:], np.sort(abs(separate))[:, -4:])


@pytest.mark.parametrize("method", [MRNR, DANRL])
def test_vectors_of_many_types_hold_the_classes_and_the_own_features(method, tmp_path):
    network, classes = build_network(12)
    method(random_state=0, n_jobs=1).fit(network).save(tmp_path / "model")
    model, rows = load_model(tmp_path / "model"), network.of_kind("t9")
    assert compute_ridge_accuracy(model.embedding_[rows], classes) > 0.9
    assert compute_ridge_accuracy(model.embedding_[rows], network.features["t9"]["x"].to_numpy()[rows] > 0) > 0.8
    new_ids = [f"{node}-new" if node.startswith("t9:1") else node for node in network.ids]
    renamed = Network(new_ids, network.adjacency, features=network.features, kind_names=network.kind_names)
    assert compute_ridge_accuracy(model.embedding_[rows], classes, model.transform(renamed)[rows], classes) > 0.9


def test_the_number_of_negative_samples_is_bounded():
    rng = np.random.default_rng(0)
    noises = (
        NegativeSampler.from_frequencies(np.ones(1000), (np.arange(1000) % count).astype(np.int16))
        for count in (8, 50, 200)
    )
    assert [noise.draw(1000, 5, 16, rng)[0].size for noise in noises] == [40_000] * 3
