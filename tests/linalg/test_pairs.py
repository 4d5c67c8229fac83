"""Selected entries of products, compared with the full product in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls

from nrl_fast.kernels.matrices import as_csr
from nrl_fast.kernels.sampling import NONE
from nrl_fast.linalg import pairs

RNG = np.random.default_rng(0)
ROWS = np.array([3, 0, 29, 3, 7])
COLUMNS = RNG.integers(-1, 50, (5, 40), np.int32)


def make_sparse_matrix(row_count, column_count, density):
    return sp.random_array((row_count, column_count), density=density, rng=RNG, dtype=np.float32, format="csr")


def select_entries(dense):
    return np.where(COLUMNS == NONE, 0, dense[..., ROWS[:, None], COLUMNS])


@pytest.mark.parametrize("k", [1, 7, 60])
@pytest.mark.parametrize("has_ties", [False, True])
def test_a_pruned_product_keeps_the_largest_entries_that_are_not_excluded(k, has_ties):
    left, right, excluded = (
        make_sparse_matrix(30, 20, 0.15),
        make_sparse_matrix(20, 50, 0.3),
        make_sparse_matrix(30, 50, 0.2),
    )
    if has_ties:
        left.data[:] = right.data[:] = 1
    expected = (left @ right).toarray() * (excluded.toarray() == 0)
    result = pairs.multiply_and_prune(left, right, k, excluded).toarray()
    np.testing.assert_allclose(result[result > 0], expected[result > 0], rtol=1e-5)
    np.testing.assert_allclose(np.sort(result)[:, -k:], np.sort(expected)[:, -k:], rtol=1e-5)
    assert (result > 0).sum(axis=1).max() <= k


def test_entries_of_sparse_products():
    left, right = make_sparse_matrix(30, 20, 0.3), make_sparse_matrix(20, 50, 0.3)
    expected = select_entries((left @ right).toarray())
    np.testing.assert_allclose(
        pairs.compute_product_entries(as_csr(left), as_csr(right), ROWS, COLUMNS, 50), expected, rtol=1e-5
    )
    row_dots = pairs.compute_sparse_dots(as_csr(left), as_csr(right.T.tocsr()), ROWS, COLUMNS, 20)
    np.testing.assert_allclose(row_dots, expected, rtol=1e-5)
    np.testing.assert_allclose(pairs.gather_entries(left @ right, ROWS, COLUMNS), expected, rtol=1e-5)


def test_dense_dots_per_dimension_group():
    left, right = RNG.standard_normal((2, 50, 64), np.float32)
    expected = select_entries(np.stack([left[:, group] @ right[:, group].T for group in (slice(16), slice(16, 64))]))
    np.testing.assert_allclose(
        pairs.compute_dense_dots(left, right, np.array([0, 16, 64]), ROWS, COLUMNS), expected, atol=1e-4
    )


def test_merged_candidates_have_no_duplicate_or_excluded_column():
    excluded = as_csr(sp.csr_array(np.eye(2, 6)))
    candidates = np.array([[4, 0, NONE, 4, 2], [5, 4, 3, 0, 2]], np.int32)
    merged = pairs.merge_candidates(candidates, np.arange(6, dtype=np.int32), excluded, np.arange(2), 4, 6)
    assert merged.tolist() == [[4, 2, 1, 3, NONE], [5, 4, 3, 0, 2]]


def test_top_k_columns_put_padding_last():
    columns, scores = pairs.rank_candidates(np.array([[7, NONE, 5, 6]]), np.array([[-3.0, 0, -1, -2]]), 9)
    assert columns.tolist() == [[5, 6, 7, NONE]] and scores[0, :3].tolist() == [-1, -2, -3]


def test_ridge_weights_reach_the_non_negative_least_squares_solution():
    rng, penalty, dropout = np.random.default_rng(0), 2.0, 0.1
    X, column_weights = (rng.random((7, 30)) < 0.3).astype(np.float32), rng.uniform(0.5, 2, 30)
    neighbours = as_csr(sp.csr_array(np.array([[0, 1, 1, 1, 1, 1, 1]] * 2, np.float32)))
    operands = as_csr(sp.csr_array(X)), np.array([0, 0]), as_csr(sp.csr_array(X * column_weights)), neighbours
    weights = pairs.fit_ridge_weights(*operands, penalty, dropout, 30, sweep_count=100)
    design = np.vstack([(X[1:] * column_weights**0.5).T, np.diag((penalty + dropout * X[1:] @ column_weights) ** 0.5)])
    expected = nnls(design, np.append(X[0] * column_weights**0.5, np.zeros(6)))[0]
    np.testing.assert_allclose(weights, np.tile(expected, 2), atol=1e-5)


def test_continuations_match_their_recurrence():
    sequence = np.random.default_rng(0).integers(12, size=80, dtype=np.int32)
    occurrences = sp.csr_array((np.ones(80, np.float32), (sequence, np.arange(80))))
    query = sp.csr_array(np.array([[0, 1, 0, 2, 0.5, 0, 3, 0, 0, 0, 0, 0]] * 2, np.float32))
    expected, weights = np.zeros(12), query.toarray()[0]
    for centre in np.flatnonzero(np.isin(sequence, [3, 4, 6])):
        match = 0
        for element in sequence[max(centre - 8, 0) : centre + 8]:
            expected[element], match = expected[element] + match**3, 0.85 * match + weights[element]
    columns, values = pairs.find_top_k_continuations(sequence, as_csr(occurrences), as_csr(query), as_csr(query), 3)
    np.testing.assert_allclose(values, expected[columns], rtol=1e-4)
    assert set(columns[0]) == set(columns[1]) == set(np.argsort(-expected * (weights == 0))[:3])
