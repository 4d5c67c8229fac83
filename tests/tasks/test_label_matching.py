"""The accepted types of labels, and the detection of label leakage."""

import base64
import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp

from nrl_fast import MRNR, Embedding, InputError, Network
from nrl_fast.data.fingerprints import check_label_leakage, compute_fingerprints
from nrl_fast.data.labels import Labels
from nrl_fast.data.run import RunMetadata
from nrl_fast.evaluation.classify import classify
from nrl_fast.evaluation.cluster import cluster
from nrl_fast.io.results.metadata import deserialize_run
from nrl_fast.tasks.label_matching import match_labels

NODE_COUNT = 300
RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 3, NODE_COUNT)
NAMES = np.array(["Oak", "Scots pine", "Yew"])[CODES].tolist()
IDS = [f"n{i}" for i in range(NODE_COUNT)]


def build_network(node_count=NODE_COUNT, **attributes):
    return Network([f"n{i}" for i in range(node_count)], sp.eye_array(node_count, k=1), **attributes)


def build_embedding(network):
    """Return constant vectors with the column fingerprints that training on `network` would record."""
    return Embedding(
        network.ids, np.ones((len(network.ids), 1)), RunMetadata(fingerprints=compute_fingerprints(network))
    )


def test_a_series_a_dictionary_and_labels_give_equal_scores():
    embedding = Embedding(range(NODE_COUNT), np.random.default_rng(1).normal(size=(NODE_COUNT, 3)) + np.eye(3)[CODES])
    series = pd.Series(CODES).where(lambda codes: codes.index > 9)
    labels = Labels(embedding.ids[10:], list(map(str, CODES[10:])))
    for score in (
        lambda label_input: classify(embedding, label_input, shares=[50]),
        lambda label_input: cluster(embedding, label_input),
    ):
        assert score(series).as_dict() == score(series.to_dict()).as_dict() == score(labels).as_dict()


@pytest.mark.parametrize(
    "rows", [np.arange(NODE_COUNT), RNG.permutation(NODE_COUNT)[:40]], ids=["all", "some, shuffled"]
)
@pytest.mark.parametrize(
    ("attributes", "values", "column"),
    [
        ({"features": pa.table({"x": RNG.random(NODE_COUNT), "tree": NAMES})}, [n.upper() for n in NAMES], "tree"),
        ({"features": pa.table({"tree": [None] * 50 + NAMES[50:]})}, NAMES, "tree"),
        ({"features": pa.table({"old": CODES > 0})}, (CODES > 0).tolist(), "old"),
        ({"features": np.column_stack([RNG.random((NODE_COUNT, 199)), CODES])}, CODES, "COLUMN"),
        ({"features": sp.csr_array(np.column_stack([CODES, RNG.random(NODE_COUNT)]))}, CODES, "COLUMN"),
        ({"text": [f"title {i} {name}" for i, name in enumerate(NAMES)]}, NAMES, "COLUMN"),
        ({"text": [f"{name} title {i}" for i, name in enumerate(NAMES)]}, NAMES, "COLUMN"),
    ],
)
def test_labels_that_were_a_training_input_are_refused(attributes, values, column, rows):
    embedding = build_embedding(build_network(**attributes))
    with pytest.raises(InputError, match=f"--drop-column {column} "):
        match_labels(embedding, {IDS[row]: values[row] for row in rows})
    assert len(match_labels(embedding, dict(zip(IDS, np.roll(values, 1), strict=True))).rows) == NODE_COUNT


def add_label_noise(values, fraction, seed=0):
    """Return `values` with `fraction` of them replaced by a different value."""
    rng, unique_values = np.random.default_rng(seed), sorted(set(values))
    noisy_rows = set(rng.permutation(len(values))[: round(fraction * len(values))].tolist())
    return [
        rng.choice([v for v in unique_values if v != x]).item() if i in noisy_rows else x for i, x in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("values", "fraction", "is_leak"),
    [
        (NAMES, 1 / NODE_COUNT, True),
        (NAMES, 0.3, True),
        (NAMES, 0.5, False),
        (CODES.tolist(), 0.2, True),
        (CODES.tolist(), 0.35, False),
        ((CODES > 0).tolist(), 0.04, True),
        ((CODES > 0).tolist(), 0.15, False),
    ],
)
def test_corrected_labels_are_refused_if_most_match(values, fraction, is_leak):
    embedding = build_embedding(build_network(features=pa.table({"old": values})))
    with pytest.raises(InputError, match="trained on") if is_leak else nullcontext():
        assert (
            len(match_labels(embedding, dict(zip(IDS, add_label_noise(values, fraction), strict=True))).rows)
            == NODE_COUNT
        )


def test_a_feature_that_determines_the_labels_under_other_names_is_no_leak():
    embedding = build_embedding(build_network(features=pa.table({"soil": np.array(["clay", "sand", "chalk"])[CODES]})))
    assert len(match_labels(embedding, dict(zip(IDS, NAMES, strict=True))).rows) == NODE_COUNT


@pytest.mark.parametrize("form", ["list", "link", "one-hot"])
@pytest.mark.parametrize("label_count", [1, 2])
def test_labels_in_a_multi_valued_column_are_refused(form, label_count):
    cells = [[name, age] for name, age in zip(NAMES, RNG.choice(["young", "old"], NODE_COUNT).tolist(), strict=True)]
    columns = {"tags": cells}
    if form == "one-hot":
        columns = {f"tag_{tag}": [tag in cell for cell in cells] for tag in ("young", "old", *set(NAMES))}
    table = pa.table({"tree_id": IDS, "park": [f"p{row % 7}" for row in range(NODE_COUNT)]} | columns)
    embedding = build_embedding(
        Network.read(table=table, links={"park": "park"} | ({"tags": "tag"} if form == "link" else {}))
    )
    ids, labels = [f"tree:{node}" for node in IDS], [cell[:label_count] for cell in cells]
    with pytest.raises(InputError, match="trained on.*tag"):
        match_labels(embedding, dict(zip(ids, labels, strict=True)))
    assert len(match_labels(embedding, dict(zip(ids, labels[1:] + labels[:1], strict=True))).rows) == NODE_COUNT


def test_random_labels_with_the_names_of_a_column_are_never_refused():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        names = np.array([f"c{code}" for code in range(rng.integers(2, 12))])
        embedding = build_embedding(build_network(features=pa.table({"other": rng.choice(names, NODE_COUNT)})))
        ids = rng.permutation(IDS)[: rng.integers(4, 80)].tolist()
        assert check_label_leakage(embedding, Labels(ids, rng.choice(names, len(ids)).tolist())) is None


def test_run_metadata_does_not_link_a_node_to_a_value(tmp_path):
    """Exchanging the values' names gives the same file, and without the vectors the partition is unreadable."""
    vectors, metadata_texts = RNG.random((NODE_COUNT, 4)), []
    for names in (["Oak", "Scots pine", "Yew"], ["Yew", "Oak", "Scots pine"]):
        run = RunMetadata(
            fingerprints=compute_fingerprints(build_network(features=pa.table({"tree": np.array(names)[CODES]})))
        )
        Embedding(IDS, vectors, run).save(tmp_path / "v.npy")
        metadata_texts.append((tmp_path / "v.run.json").read_text())
    assert metadata_texts[0] == metadata_texts[1]
    assert Embedding.load(tmp_path / "v.npy").run == run
    stored = json.loads(metadata_texts[0])
    assert run.fingerprints[0].payload[:16] not in base64.b64decode(stored["fingerprints"][0]["ciphertext"])
    with pytest.raises(ValueError, match="MAC"):
        deserialize_run(stored, np.float32(vectors + 0.001))


def test_a_column_that_only_the_resumed_model_read_is_refused():
    first = build_network(features=pa.table({"tree": NAMES, "x": RNG.random(NODE_COUNT)}))
    second = replace(first, features=first.features.select(["x"])).subset(np.arange(NODE_COUNT)[::-1])
    model = MRNR(n_components=16).fit(second, resume=MRNR(n_components=16).fit(first))
    with pytest.raises(InputError, match="--drop-column tree"):
        match_labels(model.to_embedding(), dict(zip(IDS, NAMES, strict=True)))


def test_a_few_labels_that_equal_a_column_by_chance_are_no_leak():
    embedding = build_embedding(build_network(features=np.arange(NODE_COUNT) % 2))
    assert len(match_labels(embedding, {"n0": 0, "n1": 1, "n2": 0, "n3": 1}).rows) == 4


def test_run_metadata_of_a_large_network_is_small_and_has_no_values(tmp_path):
    node_count = 100_000
    trees = np.array(["sycamore", "hornbeam"])[np.arange(node_count) % 2]
    build_embedding(build_network(node_count, features=pa.table(dict.fromkeys("abcd", trees)))).save(tmp_path / "v.npy")
    metadata_text = (tmp_path / "v.run.json").read_text()
    assert len(metadata_text) < 200_000 and "sycamore" not in metadata_text
    with pytest.raises(InputError, match="trained on"):
        match_labels(Embedding.load(tmp_path / "v.npy"), {f"n{i}": trees[i] for i in range(0, node_count, 333)})


def test_inferred_vectors_have_fingerprints_of_only_the_columns_used():
    network = build_network(features=pa.table({"tree": NAMES}))
    model = MRNR(n_components=16).fit(network.subset(np.arange(200)))
    other_names = NAMES[::-1]
    inferred = model.infer(replace(network, features=pa.table({"tree": NAMES, "unused": other_names})))
    with pytest.raises(InputError, match="--drop-column tree"):
        match_labels(inferred, dict(zip(IDS, NAMES, strict=True)))
    assert len(match_labels(inferred, dict(zip(IDS, other_names, strict=True))).rows) == 100
