"""Principal components, orthonormal bases and rotations."""

from collections.abc import Callable
from typing import cast

import numpy as np

from nrl_fast.linalg.products import compute_gram, multiply
from nrl_fast.runtime.partitioned import RowPartitionedMatrix


def compute_principal_components(matrix: RowPartitionedMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared singular values of `matrix`, descending, and its right singular vectors as columns.

    `matrix` is not centred first.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(compute_gram(matrix, matrix))
    return np.maximum(eigenvalues[::-1], 0), eigenvectors[:, ::-1].astype(np.float32)


def compute_whitening_matrix(matrix: RowPartitionedMatrix) -> np.ndarray:
    """Return the square W for which `matrix` @ W has orthonormal columns.

    Components with at most 1e-7 of the largest eigenvalue are below float32 precision, and get zero columns.
    """
    eigenvalues, components = compute_principal_components(matrix)
    is_significant = eigenvalues > 1e-7 * eigenvalues[0]
    return (components * is_significant / np.sqrt(np.where(is_significant, eigenvalues, 1))).astype(np.float32)


def solve_procrustes(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the orthogonal R that minimises the Frobenius norm of `source` @ R - `target` (Schönemann, 1966)."""
    left, _, right = np.linalg.svd(compute_gram(source, target))
    return (left @ right).astype(np.float32)


def find_dominant_subspace[Matrix: RowPartitionedMatrix](
    multiply_by_gram: Callable[[Matrix], Matrix], basis: Matrix, iteration_count: int
) -> Matrix:
    """Return an orthonormal basis that approximates the span of the top right singular vectors of a matrix A.

    `multiply_by_gram(B)` returns A.T @ A @ B, and `basis` is a random initial matrix with the shape of the result.
    Randomised subspace iteration (Halko, Martinsson and Tropp, 2011) needs only products, so A is never formed.
    Columns beyond the rank of A are zero.
    """
    for _ in range(iteration_count):
        basis = multiply_by_gram(basis)
        basis = cast(Matrix, multiply(basis, compute_whitening_matrix(basis)))
    return basis


def compute_top_components(matrix: RowPartitionedMatrix, component_count: int) -> np.ndarray:
    """Return the first `component_count` right singular vectors of `matrix`, as columns."""
    return compute_principal_components(matrix)[1][:, :component_count]
