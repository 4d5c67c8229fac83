import sys

import numpy as np
import pytest
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.products import compute_svd_basis, project
from nrl_fast.kernels.matrices import Csr, multiply_add
from nrl_fast.kernels.rows import BFLOAT16, allocate_table, as_table
from nrl_fast.kernels.sampling import AliasTables, draw_samples
from nrl_fast.linalg.diffusion import diffuse, normalize_adjacency
from nrl_fast.linalg.products import multiply, multiply_transposed
from nrl_fast.linalg.rowwise import as_bfloat16, centre_and_normalize, gather_rows, map_rows, sum_rows
from nrl_fast.runtime.threads import open_thread_pool


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("column_count", [5, 32])
def test_project_and_svd_basis_match_numpy(rng, column_count):
    attributes = Attributes(
        sp.random_array((5000, 40), density=0.4, dtype=np.float32, format="csr", rng=rng),
        rng.standard_normal((5000, 3), np.float32),
    )
    matrix = np.hstack([attributes.sparse.toarray(), attributes.dense]).astype(np.float64)
    right = rng.standard_normal((43, column_count), np.float32)
    with open_thread_pool(2):
        np.testing.assert_allclose(project(attributes, right), matrix @ right, atol=1e-4)
        basis = compute_svd_basis(attributes, column_count, rng, iteration_count=20)
    singular_values = np.linalg.svdvals(matrix)[:column_count]
    # The captured norm measures the subspace only if `basis` is orthonormal. One iteration captures at most 0.993.
    np.testing.assert_allclose(basis.T @ basis, np.eye(column_count), atol=1e-4)
    assert np.linalg.norm(matrix @ basis) > 0.998 * np.linalg.norm(singular_values)


def test_svd_basis_reconstructs_a_low_rank_matrix(rng):
    dense = (rng.normal(size=(200, 6)) @ rng.normal(size=(6, 50))).astype(np.float32)
    basis = compute_svd_basis(Attributes.from_matrix(dense), 16, rng)
    np.testing.assert_allclose(dense @ basis @ basis.T, dense, atol=1e-2)


@pytest.mark.parametrize("damping_factor", [0.0, 0.3, 0.75, 0.95])
def test_diffusion_solves_its_linear_system(rng, damping_factor):
    edges = sp.random_array((200, 200), density=0.01, dtype=np.float32, format="csr", rng=rng)
    graph, signal = normalize_adjacency(edges + edges.T), rng.standard_normal((200, 10), np.float32)
    expected = (1 - damping_factor) * np.linalg.solve(np.eye(200) - damping_factor * graph.toarray(), signal)
    np.testing.assert_allclose(diffuse(graph, signal, damping_factor, tolerance=1e-4), expected, atol=1e-3)
    assert np.linalg.norm(diffuse(graph, signal, damping_factor) - expected) < 0.05 * np.linalg.norm(signal)


def test_centring_ignores_zero_rows(rng):
    matrix = rng.random((50, 4), np.float32)
    matrix[:10] = 0
    expected = matrix[10:] / np.linalg.norm(matrix[10:], axis=1, keepdims=True)
    expected -= expected.mean(axis=0)
    centred = centre_and_normalize(matrix)
    assert not centred[:10].any()
    np.testing.assert_allclose(centred[10:], expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-5)


def to_float32(bfloat16_values):
    return (bfloat16_values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def test_bfloat16_rounds_to_eight_significant_bits(rng):
    rows = (rng.standard_normal((5000, 37)) * 10.0 ** rng.integers(-20, 20, (5000, 1))).astype(np.float32)
    with open_thread_pool(2):
        bfloat16_values = as_bfloat16(rows)
    mantissas, exponents = np.frexp(rows.astype(np.float64))
    np.testing.assert_array_equal(
        to_float32(bfloat16_values), np.ldexp(np.trunc(256 * mantissas + np.sign(mantissas) / 2), exponents - 8)
    )
    np.testing.assert_array_equal(gather_rows(bfloat16_values, slice(None)), to_float32(bfloat16_values))


@pytest.mark.parametrize("column_count", [7, 32, 112])
def test_sparse_products_in_bfloat16(rng, column_count):
    matrix = sp.random_array((70_000, 300), density=0.01, dtype=np.float32, format="csr", rng=rng)
    right, transposed_right = (
        as_bfloat16(rng.standard_normal((row_count, column_count), np.float32)) for row_count in (300, 70_000)
    )
    with open_thread_pool(2):
        product, transposed = multiply(matrix, right), multiply_transposed(matrix, transposed_right)
    assert product.dtype == BFLOAT16
    np.testing.assert_allclose(to_float32(product), matrix @ to_float32(right), rtol=2**-8, atol=1e-6)
    np.testing.assert_allclose(transposed, matrix.T @ to_float32(transposed_right), atol=1e-3)


def test_normalized_adjacency_matches_the_formula(rng):
    edges = sp.triu(sp.random_array((300, 300), density=0.02, dtype=np.float32, rng=rng), 1)
    edges = (edges + edges.T).tocsr()
    with_self_loops = edges.toarray() + np.eye(300)
    scale = with_self_loops.sum(axis=1) ** -0.5
    graph = normalize_adjacency(edges)
    assert graph.has_canonical_format
    np.testing.assert_allclose(graph.toarray(), scale[:, None] * with_self_loops * scale, rtol=1e-5)


def test_row_functions_receive_copies(rng):
    matrix = rng.standard_normal((10_000, 5), np.float32)
    original = matrix.copy()
    with open_thread_pool(2):
        np.testing.assert_array_equal(map_rows(lambda rows: np.abs(rows, out=rows), matrix), np.abs(original))
        total = sum_rows(lambda rows: np.square(rows, out=rows).sum(axis=0), matrix)
    np.testing.assert_array_equal(matrix, original)
    np.testing.assert_allclose(total, np.square(original, dtype=np.float64).sum(axis=0), rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_kernels_support_64_bit_offsets(rng, tmp_path):
    offset = 2**31 + 5
    columns, values = (np.memmap(tmp_path / name, name, "w+", shape=offset + 3) for name in ("int64", "float32"))
    columns[offset:], values[offset:] = [1, 2, 0], [2, 3, 4]
    matrix = Csr(offset + np.array([0, 2, 3]), np.asarray(columns), np.asarray(values))
    right, out = as_table(rng.standard_normal((3, 16), np.float32)), allocate_table(2, 16)
    multiply_add(matrix, right, out, out, np.float32([[1, 0, 0]]), allocate_table(1, 16), 0, 2)
    np.testing.assert_allclose(out.array, np.float32([[0, 2, 3], [4, 0, 0]]) @ right.array, atol=1e-5)
    samples = draw_samples(AliasTables(matrix.indptr, matrix.columns, 1), np.repeat([[0], [1]], 100, axis=1), rng)
    assert set(samples[0]) == {1, 2} and set(samples[1]) == {0}
