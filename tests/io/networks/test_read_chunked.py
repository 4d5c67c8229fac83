"""Reading and encoding on a cluster, in tiny chunks, give the same results as in memory."""

import csv
import gzip
import mmap
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from distributed import Client
from pyarrow import parquet

from nrl_fast import InputError, Network
from nrl_fast.attributes import distributed
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.data import arrow
from nrl_fast.data.packed_ids import PackedIds
from nrl_fast.io.networks.cluster import arrays
from nrl_fast.io.networks.ids import factorize_ids
from nrl_fast.io.tables import chunking, files
from nrl_fast.models.metadata import build_run_metadata
from nrl_fast.runtime import limits
from nrl_fast.runtime.cluster.start import attach_client
from nrl_fast.runtime.partitioned import DistributedMatrix, gather, use_backend

pytestmark = pytest.mark.slow

NODE_COUNT, EDGE_COUNT = 300, 1200


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        yield client


@pytest.fixture(autouse=True)
def cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(chunking, "HEAD_ROWS", 30)
    monkeypatch.setattr(arrays, "CHUNK_SIZE", 500)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nrl_fast.runtime.cluster.jobs._MIN_BLOCK_ROWS", 1)
    with attach_client(client, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def write_csv(name, header, *columns, delimiter=",", opener=open, **writer_options):
    with opener(name, "wt", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, **writer_options).writerows(
            [header] * bool(header) + list(zip(*columns, strict=True))
        )
    return name


def draw_ids(rng, count=EDGE_COUNT, pattern="n{}", node_count=NODE_COUNT):
    return [pattern.format(node) for node in rng.integers(node_count, size=count)]


def draw_texts(rng, count=NODE_COUNT):
    return [
        " ".join(f"w{word}" for word in rng.zipf(1.5, 6) % 90) + " deep net" * (row % 3 == 0) for row in range(count)
    ]


def to_comparable(values):
    return values.toarray() if sp.issparse(values) else values if isinstance(values, np.ndarray) else values.to_pylist()


def assert_same_network(*edges, unchunked=(), **options):
    """Assert that the cluster reads the same network, and that exactly the `unchunked` files are read in one call."""
    with use_backend(None):
        expected = Network.read(*edges, **options)
        run = build_run_metadata(expected, None)
    with pytest.MonkeyPatch.context() as patch:
        unchunked_paths, read_table = [], files.read_table
        patch.setattr(files, "read_table", lambda path, *rest: unchunked_paths.append(path) or read_table(path, *rest))
        network = Network.read(*edges, **options)
    assert unchunked_paths == list(unchunked)
    assert isinstance(network.ids, PackedIds) and list(network.ids) == expected.ids
    assert (network.notes, network.summary(), network.bipartite) == (
        expected.notes,
        expected.summary(),
        expected.bipartite,
    )
    np.testing.assert_equal(network.kinds, expected.kinds)
    assert network.edge_tables == expected.edge_tables
    for field in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(
            getattr(network.adjacency, field), getattr(expected.adjacency, field), strict=True
        )
    for actual_value, expected_value in zip(network.relations, expected.relations, strict=True):
        assert actual_value._replace(edges=None) == expected_value._replace(edges=None)
        np.testing.assert_equal(
            [*actual_value.edges.coords, actual_value.edges.data],
            [*expected_value.edges.coords, expected_value.edges.data],
        )
    columns = [{"text": each.text} | each.features_by_node_type for each in (network, expected)]
    assert list(columns[0]) == list(columns[1])
    for actual_value, expected_value in zip(columns[0].values(), columns[1].values(), strict=True):
        values = actual_value and gather(actual_value).values
        if isinstance(values, np.ndarray) and isinstance(expected_value, pa.Table):
            # In memory, the matrix of a minority node type is padded as a table, with nulls for NaN.
            expected_value = np.column_stack([column.to_numpy() for column in expected_value.columns])
        np.testing.assert_equal(
            None if values is None else to_comparable(values),
            None if expected_value is None else to_comparable(expected_value),
        )
    assert build_run_metadata(network, None) == run
    return network, expected


def assert_same_error(match, *edges, **options):
    with use_backend(None), pytest.raises(InputError, match=match) as expected:
        Network.read(*edges, **options)
    with pytest.raises(InputError, match=re.escape(str(expected.value))):
        Network.read(*edges, **options)


@pytest.mark.parametrize("directed", [False, True])
def test_weighted_edges_and_shuffled_text_with_line_breaks(rng, directed):
    ids = "https://example.org/é/{}"
    write_csv(
        "e.csv", ["weight", "source", "target"], rng.integers(4, size=400), *(draw_ids(rng, 400, ids) for _ in "st")
    )
    texts = [f'{text},\nn{row},"so"\n' * (row % 7 > 0) for row, text in enumerate(draw_texts(rng, 150))]
    write_csv("t.csv", ["id", "text"], draw_ids(rng, 150, ids, NODE_COUNT + 20), texts)
    network, expected = assert_same_network("e.csv", text="t.csv", directed=directed)
    base = network.adjacency.indices
    while isinstance(base, np.ndarray):
        base = base.base
    assert isinstance(base, mmap.mmap)
    assert network.subset([9, 2]).text == expected.subset([9, 2]).text


def test_numbers_without_a_header_under_comments(rng, tmp_path):
    lines = [f"{a}  {b} {rng.integers(1, 9) / 4}" for a, b in rng.integers(NODE_COUNT, size=(EDGE_COUNT, 2))]
    (tmp_path / "e.txt").write_text("# a graph\n% of numbers\n" + "\n".join(lines))
    assert_same_network("e.txt")


def test_distances_have_the_median_of_the_whole_file(rng):
    write_csv("e.csv", ["from", "to", "km"], range(600), range(1, 601), np.arange(600) ** 2)
    assert_same_network("e.csv", distance_column="km")


def test_adjacency_lists_with_isolated_nodes_and_text_lines(rng, tmp_path):
    lines = [" ".join([f"n{row}", *draw_ids(rng, row % 5, node_count=100)]) for row in range(600)]
    (tmp_path / "e.txt").write_text("\n".join(lines))
    (tmp_path / "t.txt").write_text("".join(f'n{row} a 5" disk, {text}\n' for row, text in enumerate(draw_texts(rng))))
    assert_same_network("e.txt", text="t.txt", adjacency_list=True)


def test_bipartite_edges_with_relations_only_in_later_chunks(rng):
    relations = ["saw"] * (EDGE_COUNT - 200) + draw_ids(rng, 200, "r{}", 3)
    write_csv(
        "e.csv", ["userId", "movieId", "relation"], draw_ids(rng, pattern="{}"), draw_ids(rng, pattern="{}"), relations
    )
    write_csv("t.tsv", ["movieId", "title"], range(NODE_COUNT), draw_texts(rng), delimiter="\t")
    network, _ = assert_same_network("e.csv", text="t.tsv")
    assert len(network.relations) == 4 and build_run_metadata(network, None).text_side == "target"


def test_directories_of_gzip_and_parquet_shards(rng, tmp_path):
    (tmp_path / "e").mkdir()
    for part, count in enumerate([0, 500, 500, 3, 500]):
        write_csv(
            f"e/part-{part}.csv.gz", ["source", "target"], draw_ids(rng, count), draw_ids(rng, count), opener=gzip.open
        )
    for year in (0, 1):
        (tmp_path / f"f/year={year}").mkdir(parents=True)
        columns = {
            "id": [f"n{row}" for row in range(year, NODE_COUNT, 2)],
            "size": rng.random(150),
            "text": draw_texts(rng, 150),
        }
        parquet.write_table(pa.table(columns), f"f/year={year}/a.parquet", row_group_size=40)
    assert_same_network("e", table="f")


def test_node_types_from_matrix_table_and_id_list(rng, tmp_path):
    parquet.write_table(
        pa.table({"source": rng.integers(NODE_COUNT, size=600), "target": rng.integers(NODE_COUNT, size=600)}),
        "cites.parquet",
        row_group_size=200,
    )
    write_csv("wrote.csv", ["author", "paper"], draw_ids(rng, 600), draw_ids(rng, 600, "{}"))
    np.save("papers.npy", rng.integers(9, size=(NODE_COUNT, 4)))
    write_csv(
        "authors.csv",
        ["id", "text", "town"],
        [f"n{row}" for row in range(200)],
        draw_texts(rng, 200),
        draw_ids(rng, 200, node_count=4),
    )
    write_csv("more.txt", None, [f"n{row}" for row in range(900, 100, -1)])
    (tmp_path / "network.toml").write_text(
        '[nodes.paper]\nfeatures = "papers.npy"\n[nodes.author]\ntable = "authors.csv"\nnodes = "more.txt"\n'
        '[edges.cites]\nfile = "cites.parquet"\nsource = "paper"\ntarget = "paper"\ndirected = true\n'
        '[edges.wrote]\nfile = "wrote.csv"\nsource = "author"\ntarget = "paper"\n'
    )
    network, expected = assert_same_network("network.toml")
    attributes, expected_attributes = (AttributeEncoder.fit(each)[1] for each in (network, expected))
    assert isinstance(attributes, DistributedMatrix)
    np.testing.assert_array_equal(gather(attributes).to_array(), expected_attributes.to_array())


def test_unsplittable_file_is_joined_with_chunked_inputs(rng):
    write_csv(
        "e.csv.gz", ["source", "target"], draw_ids(rng, pattern="{}"), draw_ids(rng, pattern="{}"), opener=gzip.open
    )
    sp.save_npz("f.npz", sp.random_array((NODE_COUNT, 40), density=0.2, rng=rng, format="csr"))
    write_csv("t.csv", ["id", "text"], rng.permutation(NODE_COUNT), draw_texts(rng))
    assert_same_network("e.csv.gz", text="t.csv", features="f.npz", unchunked=["e.csv.gz"])


def test_a_table_that_is_an_adjacency_matrix_is_read_whole(rng):
    names = [f"n{row}" for row in range(60)]
    write_csv("e.csv", ["", *names], names, *rng.integers(2, size=(60, 60)))
    assert_same_network("e.csv", unchunked=["e.csv"])


def test_offsets_are_64_bit_past_the_limit(rng, monkeypatch):
    write_csv("e.csv", ["source", "target"], draw_ids(rng), draw_ids(rng))
    expected = Network.read("e.csv").adjacency
    monkeypatch.setattr(limits, "MAX_ENTRIES", expected.nnz - 1)
    adjacency = Network.read("e.csv").adjacency
    assert (expected.indptr.dtype, adjacency.indptr.dtype, adjacency.indices.dtype) == (np.int32, np.int64, np.int64)
    assert (adjacency != expected).nnz == 0


def test_errors_name_the_line_of_the_whole_file(rng, caplog):
    sources, weights = draw_ids(rng), [1] * 1000 + ["heavy"] * 200
    write_csv("e.csv", ["source", "target", "weight"], sources, draw_ids(rng), weights)
    assert_same_error("line 1002", "e.csv")
    parquet.write_table(pa.table({"source": sources, "target": [*sources[1:], None]}), "e.parquet", row_group_size=300)
    assert_same_error("row 1200", "e.parquet")
    write_csv("f.csv", ["id", "size"], [f"n{row % 900}" for row in range(1000)], [*range(900), *range(99), 0.5])
    assert_same_error("line 1001.* line 101", features="f.csv")
    assert "Compute Failed" not in caplog.text


def test_feature_type_change_in_later_chunk_is_rejected():
    write_csv("f.csv", ["id", "grade"], range(1500), [1, 2, 3] * 499 + ["4+"] * 3)
    with pytest.raises(InputError, match="'grade' has a different type.*--category-column"):
        Network.read(features="f.csv")
    assert_same_network(features="f.csv", category_columns=["grade"])


def test_words_are_counted_in_all_blocks_beyond_the_sample(rng, monkeypatch):
    monkeypatch.setattr(distributed, "SAMPLE_ROWS", 40)
    write_csv("e.csv", ["source", "target"], draw_ids(rng), draw_ids(rng))
    texts = [f"rare{row // 2} deep net" if row % 4 else "" for row in range(NODE_COUNT)]
    write_csv("t.csv", ["id", "text"], [f"n{row}" for row in range(NODE_COUNT)], texts)
    network, expected = assert_same_network("e.csv", text="t.csv")
    (encoder, attributes), (expected_encoder, expected_attributes) = (
        AttributeEncoder.fit(each) for each in (network, expected)
    )
    assert sorted(zip(encoder.words, encoder.forms, strict=True)) == sorted(
        zip(expected_encoder.words, expected_encoder.forms, strict=True)
    )
    columns = list(map(expected_encoder.words.index, encoder.words))
    np.testing.assert_allclose(gather(attributes).to_array(), expected_attributes.to_array()[:, columns], rtol=1e-6)


def test_rare_node_type_features_and_sentences_beyond_the_sample(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "SAMPLE_ROWS", 64)
    monkeypatch.setattr(Pretrained, "encode", lambda _, texts, verbose: np.float32([[len(text), 9] for text in texts]))
    write_csv("in.csv", ["paper", "venue"], range(1000), draw_ids(rng, 1000, node_count=4))
    write_csv("papers.csv", ["id", "text"], range(1000), draw_texts(rng, 1000))
    write_csv("venues.csv", ["id", "rank", "town"], ["n0", "n1", "n2", "n3"], [3, 9, 4, 1], "aabb")
    (tmp_path / "network.toml").write_text(
        '[nodes.paper]\ntext = "papers.csv"\n[nodes.venue]\nfeatures = "venues.csv"\n'
        '[edges.in]\nfile = "in.csv"\nsource = "paper"\ntarget = "venue"\n'
    )
    network, expected = assert_same_network("network.toml", unchunked=[Path("venues.csv")])
    encoder, attributes = AttributeEncoder.fit(network, Pretrained("lengths", "", ""))
    assert {"venue.rank", "venue.town=a", "venue.town=b", "encoder[1]"} <= set(encoder.names)
    np.testing.assert_allclose(gather(attributes).to_array(), encoder.transform(expected).to_array(), rtol=1e-6)


@pytest.mark.parametrize("ordered_count", [0, 150, 2000])
@pytest.mark.parametrize(
    "extra_ids", [["007", "-3"], ["x"], ["caf\u00e9", "cafe\u0301", "a much longer id"]], ids=["numbers", "text", "NFD"]
)
def test_the_workers_number_ids_as_one_process_does(rng, monkeypatch, ordered_count, extra_ids):
    monkeypatch.setattr("nrl_fast.io.networks.ids._MAX_CLIENT_CELLS", 0)
    monkeypatch.setattr("nrl_fast.runtime.cluster.tasks.TaskRunner.count_partitions", lambda *_: 3)
    ordered = [arrow.from_strings(draw_ids(rng, ordered_count, "{}") + extra_ids[:1] * (ordered_count > 150))]
    unordered = [arrow.from_strings(column) for column in (draw_ids(rng, 400, "{}"), [], extra_ids)]
    with use_backend(None):
        expected_ids, expected_rows = factorize_ids(ordered, unordered)
    ids, rows = factorize_ids(ordered, unordered)
    assert ids.to_pylist() == expected_ids.to_pylist()
    np.testing.assert_equal(rows, expected_rows)


def test_a_network_whose_ids_the_workers_number(rng, monkeypatch):
    monkeypatch.setattr("nrl_fast.io.networks.ids._MAX_CLIENT_CELLS", 0)
    write_csv("e.csv", ["source", "target"], draw_ids(rng), draw_ids(rng))
    assert_same_network("e.csv", text=write_csv("t.csv", ["id", "text"], draw_ids(rng, 150), draw_texts(rng, 150)))


def test_ratings_signs_and_empty_ids(rng, monkeypatch):
    monkeypatch.setattr("nrl_fast.io.networks.edge_rows._PARTITION_ROWS", 500)
    sources = ["" if row % 50 == 7 else node for row, node in enumerate(draw_ids(rng, node_count=20))]
    columns = sources, draw_ids(rng, node_count=30), rng.integers(-2, 6, EDGE_COUNT), rng.permutation(EDGE_COUNT)
    edges = write_csv("e.csv", ["from", "to", "rating", "timestamp"], *columns)
    assert_same_network(edges, signed=True, skip_empty_ids=True)


@pytest.mark.parametrize("options", [{}, {"relation_column": "type"}])
def test_edge_columns(rng, options):
    days, amounts = (f"2024-03-{day:02}" for day in rng.integers(1, 30, EDGE_COUNT)), rng.normal(size=EDGE_COUNT)
    columns = {"from": draw_ids(rng), "to": draw_ids(rng), "at": days, "amount": amounts}
    columns |= {"channel": rng.choice(["web", "shop"], EDGE_COUNT), "type": rng.choice(["pays", "lends"], EDGE_COUNT)}
    edges = write_csv("e.csv", list(columns), *columns.values())
    options |= {"time_column": "at", "edge_feature_columns": ["channel"], "weight_column": "amount", "signed": True}
    network, _ = assert_same_network(edges, directed=True, **options)
    assert sum(map(len, network.edge_tables.values())) == EDGE_COUNT


def test_an_edge_column_that_changes_its_type_is_refused(rng):
    edges = write_csv("e.csv", ["from", "to", "code"], draw_ids(rng), draw_ids(rng), [*range(600), *"ab" * 300])
    with pytest.raises(InputError, match="'code'"):
        Network.read(edges, edge_feature_columns=["code"])
