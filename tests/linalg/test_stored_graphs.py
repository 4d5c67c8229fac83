"""The operations on a graph that is stored on a cluster, against SciPy or the same operations in memory."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from distributed import Client

from nrl_fast import Network
from nrl_fast.attributes.graph_features import compute_graph_features
from nrl_fast.io.networks.read import read_network
from nrl_fast.kernels.matrices import sum_row_values
from nrl_fast.linalg import graphs
from nrl_fast.linalg.coarsening import assign_to_landmarks
from nrl_fast.linalg.diffusion import apply_chebyshev_filter, build_transition_matrix, diffuse, normalize_adjacency
from nrl_fast.linalg.products import compute_edge_dots, multiply
from nrl_fast.linalg.row_ranges import list_partitions
from nrl_fast.linalg.rowwise import as_bfloat16, gather_rows
from nrl_fast.linalg.sampling import sample_by_degree
from nrl_fast.models.edges import compress_edge_weights
from nrl_fast.runtime.cluster.jobs import Cluster
from nrl_fast.runtime.cluster.scratch import deserialize
from nrl_fast.runtime.cluster.start import attach_client
from nrl_fast.runtime.partitioned import map_row_blocks, persist, scatter, use_backend

pytestmark = pytest.mark.slow

NODE_COUNT = 3000


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        yield client


@pytest.fixture(autouse=True)
def cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr("nrl_fast.runtime.cluster.jobs._MIN_BLOCK_ROWS", 1000)
    monkeypatch.setattr("nrl_fast.runtime.mapped.BLOCK_BYTES", 4000)
    monkeypatch.setattr(graphs, "_ENTRIES_PER_READ", 4000)
    monkeypatch.setattr(Cluster, "count_partitions", lambda *_: 5)
    with attach_client(client, tmp_path) as cluster:
        yield cluster


def draw_edge_table():
    """Return weighted edges whose first sources are hubs."""
    rng, count = np.random.default_rng(0), 20_000
    sources, targets = (NODE_COUNT * rng.random(count) ** 4).astype(int), rng.integers(NODE_COUNT, size=count)
    return {"source": sources, "target": targets, "weight": rng.integers(1, 9, count)}


TABLE = draw_edge_table()
ARCS = Network(
    range(NODE_COUNT), sp.coo_array((TABLE["weight"], (TABLE["source"], TABLE["target"]))), directed=True
).adjacency
EDGES = ARCS.maximum(ARCS.T)
SIGNAL = np.random.default_rng(0).standard_normal((NODE_COUNT, 40), np.float32)


def test_no_partition_has_over_twice_the_mean_of_rows_or_entries(cluster):
    bounds = np.array(list_partitions(cluster, graphs.store_graph(ARCS)))
    assert bounds[0, 0] == 0 and bounds[-1, 1] == NODE_COUNT and (bounds[1:, 0] == bounds[:-1, 1]).all()
    assert ARCS.indptr[NODE_COUNT // 5] > 2 * ARCS.nnz / 5  # equal row counts would exceed it
    for sizes in (np.diff(bounds), np.diff(ARCS.indptr[bounds])):
        assert len(sizes) == 5 and sizes.max() <= 2 * sizes.mean()


@pytest.mark.parametrize(("convert", "tolerance"), [(np.asarray, 1e-5), (as_bfloat16, 0.02)])
@pytest.mark.parametrize("is_tiled", [False, True])
def test_products_equal_those_in_memory(monkeypatch, is_tiled, convert, tolerance):
    monkeypatch.setattr("nrl_fast.linalg.tiled_products._requires_tiles", lambda *_: is_tiled)
    graph, signal = normalize_adjacency(EDGES), convert(SIGNAL)
    for apply in (multiply, partial(diffuse, damping_factor=0.6), partial(apply_chebyshev_filter, signal_weight=0.3)):
        actual = gather_rows(apply(graphs.store_graph(graph), scatter(signal)), slice(None))
        np.testing.assert_allclose(actual, gather_rows(apply(graph, signal), slice(None)), atol=tolerance)
    dots = compute_edge_dots(graphs.store_graph(graph), scatter(signal))
    np.testing.assert_allclose(dots, compute_edge_dots(graph, signal), atol=1e-4)


@pytest.mark.parametrize(
    "derive",
    [
        normalize_adjacency,
        build_transition_matrix,
        compress_edge_weights,
        graphs.transpose_graph,
        graphs.symmetrize_graph,
    ],
)
def test_the_workers_store_derived_graphs(cluster, derive):
    actual, expected = derive(graphs.store_graph(ARCS)), derive(ARCS)
    assert all(map(cluster.is_stored, (actual.indptr, actual.indices, actual.data)))
    np.testing.assert_equal([actual.indptr, actual.indices], [expected.indptr, expected.indices])
    np.testing.assert_allclose(actual.data, expected.data, rtol=1e-5)


def test_selections_equal_those_of_scipy():
    stored, rng = graphs.store_graph(ARCS), np.random.default_rng(0)
    rows, entries = rng.integers(NODE_COUNT, size=500), rng.integers(ARCS.nnz, size=500)
    nodes, coordinates = np.unique(rows), ARCS.tocoo()
    assert not (graphs.take_rows(stored, rows) != ARCS[rows]).nnz
    assert not (graphs.take_subgraph(stored, nodes) != ARCS[nodes][:, nodes]).nnz
    assert not (graphs.take_transposed_rows(stored, nodes) != ARCS.T.tocsr()[nodes]).nnz
    expected = [values[entries] for values in (*coordinates.coords, coordinates.data)]
    np.testing.assert_equal(list(graphs.take_entries(stored, entries)), expected)


def test_landmarks_do_not_depend_on_the_blocks(monkeypatch):
    stored = graphs.store_graph(EDGES)
    landmarks = sample_by_degree(stored, 50, np.random.default_rng(0))
    np.testing.assert_array_equal(assign_to_landmarks(stored, landmarks), assign_to_landmarks(EDGES, landmarks))
    monkeypatch.setattr("nrl_fast.runtime.mapped.BLOCK_BYTES", 1 << 20)
    np.testing.assert_array_equal(landmarks, sample_by_degree(EDGES, 50, np.random.default_rng(0)))


@pytest.mark.parametrize(("directed", "has_columns"), [(True, True), (False, True), (False, False)])
def test_graph_features_equal_those_in_memory(cluster, directed, has_columns):
    rng, count = np.random.default_rng(0), len(TABLE["source"])
    amounts = np.where(np.arange(count) == 7, -1, rng.random(count))  # negative in few partitions
    columns = {"amount": amounts, "channel": np.where(TABLE["source"] < 3, "web", rng.choice(["a", "b"], count))}
    options = {"edge_feature_columns": list(columns)} if has_columns else {}
    network = read_network(pa.table(TABLE | (columns if has_columns else {})), directed=directed, **options)
    with use_backend(None):
        expected = compute_graph_features(network)
    stored = network._build_unchecked(**vars(network) | {"adjacency": graphs.store_graph(network.adjacency)})
    actual = compute_graph_features(stored)
    assert list(actual) == list(expected) and all(map(cluster.is_stored, actual.values()))
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_file_lasts_as_long_as_a_result_that_was_computed_from_it(cluster):
    graph, directory = graphs.store_graph(EDGES), cluster.scratch_directory.path
    file_count = len(list(directory.iterdir()))
    result = persist(map_row_blocks(np.negative, multiply(graph, multiply(graph, scatter(SIGNAL)))))
    assert len(list(directory.iterdir())) == file_count + 1
    del result
    assert len(list(directory.iterdir())) == file_count


def test_a_local_cluster_overwrites_only_the_files_of_released_matrices(client, tmp_path):
    with attach_client(client, tmp_path, is_local=True) as cluster:

        def store_copy(values):
            return cluster.store_matrix(map_row_blocks(np.copy, scatter(values)))

        def list_inodes():
            return {path.stat().st_ino for path in cluster.scratch_directory.path.iterdir()}

        view = store_copy(SIGNAL)[1:]
        store_copy(SIGNAL + 1)
        inodes = list_inodes()
        for values in (np.hstack([SIGNAL, -SIGNAL]), SIGNAL[:, :1]):  # larger and smaller than the free file
            np.testing.assert_array_equal(store_copy(values), values)
            assert len(inodes) == 2 and list_inodes() == inodes
        assert not cluster.open_file(cluster.create_file(SIGNAL.shape, SIGNAL.dtype)).any()
        np.testing.assert_array_equal(view, SIGNAL[1:])


def test_a_task_uses_the_cached_kernel_of_its_worker(cluster):
    data = cluster.scratch_directory.serialize(partial(sum_row_values)).data
    assert deserialize(data).func is sum_row_values and b"numba" not in data
