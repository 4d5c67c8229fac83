"""Random networks, written by other libraries in every format, round-trip unchanged."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
from pyarrow import parquet
from reading import get_edge_weights, get_node_texts, write_input_file

from nrl_fast import Network

pytestmark = pytest.mark.slow

SEEDS = range(12)
ID_TOKENS = [*"ab7009#%,;'\"é北", "NA", "1e3", "x y"]
TEXT_TOKENS = [*'\t\n,;""\'#é北', "word", "two words", "3.5"]


def generate_string(rng, tokens, max_length):
    return "".join(rng.choice(tokens, rng.integers(1, max_length))).strip() or "x"


def generate_network(rng, id_tokens=ID_TOKENS):
    max_id_length = rng.choice([3, 9])  # ids on either side of 8 bytes
    ids = list(
        dict.fromkeys(["p", "q", *(generate_string(rng, id_tokens, max_id_length) for _ in range(rng.integers(30)))])
    )
    pairs = {tuple(rng.choice(len(ids), 2, replace=False)) for _ in range(3 * len(ids))}
    return ids, {(ids[a], ids[b]): float(rng.integers(1, 40) / 8) for a, b in pairs}


def write_rows(path, rows, file_format, rng):
    if file_format == "parquet":
        parquet.write_table(pa.table(list(map(list, zip(*rows[1:], strict=True))), rows[0]), path)
        return path
    out = io.StringIO()
    style = {"quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(), "lineterminator": "\r\n"}
    csv.writer(out, delimiter=file_format, **style).writerows(rows)
    data = out.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    path.write_bytes(gzip.compress(data) if rng.random() < 0.5 else data)
    return path


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("file_format", ["\t", ",", ";", "parquet"])
def test_tables(tmp_path, file_format, seed):
    rng = np.random.default_rng(seed)
    ids, edges = generate_network(rng)
    texts = {node: generate_string(rng, TEXT_TOKENS, 12) for node in ids}
    features = {"size": rng.normal(size=len(ids)).tolist(), "kind": rng.choice(["u", "v, w"], len(ids)).tolist()}
    tables = {
        "edges": [["source", "target", "weight"], *([*endpoints, weight] for endpoints, weight in edges.items())],
        "text": [["id", "text"], *texts.items()],
        "features": [["id", *features], *zip(ids, *features.values(), strict=True)],
    }
    network = Network.read(
        **{role: write_rows(tmp_path / role, rows, file_format, rng) for role, rows in tables.items()}, directed=True
    )
    assert network.ids == ids
    assert (get_edge_weights(network), get_node_texts(network), network.features.to_pydict()) == (
        edges,
        texts,
        features,
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("separator", ["\t", ",", ";", " ", "   "])
def test_tables_without_a_header(tmp_path, separator, seed):
    _, edges = generate_network(np.random.default_rng(seed), [*"xz7009é北", "NA"])
    content = "".join(separator.join([*endpoints, str(weight)]) + "\n" for endpoints, weight in edges.items())
    assert get_edge_weights(Network.read(write_input_file(tmp_path, "edges", content), directed=True)) == edges


@pytest.mark.parametrize("seed", SEEDS)
def test_adjacency_lists_and_text_lines(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ids, edges = generate_network(rng, [*"ab7009é北"])
    texts = {node: generate_string(rng, [*",; é", "word"], 12) for node in ids}
    lists = "".join(" ".join([node, *(b for a, b in edges if a == node)]) + "\n" for node in ids)
    lines = write_input_file(tmp_path, "text", "".join(f"{node} {text}\n" for node, text in texts.items()))
    network = Network.read(
        write_input_file(tmp_path, "e", lists), text=lines, adjacency_list=True, text_lines=True, directed=True
    )
    assert (get_edge_weights(network), get_node_texts(network)) == (dict.fromkeys(edges, 1), texts)


SAVERS = {
    "dense.npy": np.save,
    "dense.npz": np.savez_compressed,
    "dense.mtx": scipy.io.mmwrite,
    "dense.mat": lambda path, matrix: scipy.io.savemat(path, {"m": matrix}),
    "sparse.npz": lambda path, matrix: sp.save_npz(path, sp.csc_matrix(matrix)),
    "sparse.mtx": lambda path, matrix: scipy.io.mmwrite(path, sp.coo_array(matrix)),
    "sparse.mat": lambda path, matrix: scipy.io.savemat(path, {"m": sp.csc_array(matrix)}),
}


@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize("name", SAVERS)
def test_matrices(tmp_path, name, seed):
    rng = np.random.default_rng(seed)
    ids, edges = generate_network(rng)
    adjacency = np.array([[edges.get((a, b), 0) for b in ids] for a in ids])
    features = rng.integers(-2, 3, (len(ids), 5)) / 4
    for role, matrix in (("edges", adjacency), ("features", features)):
        SAVERS[name](tmp_path / f"{role}-{name}", matrix)
        write_input_file(tmp_path, f"{role}-{name[:-4]}.ids.txt", "\n".join(ids))
    network = Network.read(tmp_path / f"edges-{name}", features=tmp_path / f"features-{name}", directed=True)
    assert (network.ids, get_edge_weights(network)) == (ids, edges)
    np.testing.assert_array_equal(sp.csr_array(network.features).toarray(), features)
