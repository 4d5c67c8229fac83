"""Matrix products with `Attributes`. They are not methods because they import numba, which encoding does not need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nrl_fast.attributes.counts import count_document_frequencies
from nrl_fast.attributes.matrix import Attributes
from nrl_fast.kernels.rows import BFLOAT16
from nrl_fast.linalg.products import compute_gram, multiply, multiply_transposed
from nrl_fast.linalg.rowwise import as_bfloat16, map_rows, map_rows_inplace
from nrl_fast.linalg.subspaces import find_dominant_subspace
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, map_row_blocks, sum_row_blocks

_MAX_ESTIMATED_COLUMNS = 16_384

type Filter = Callable[[Any], RowPartitionedMatrix]  # of a matrix with a row per node


def project(
    attributes: RowPartitionedMatrix[Attributes], basis: np.ndarray, dtype: Any = np.float32
) -> RowPartitionedMatrix:
    """Return `attributes` (nodes, columns) @ `basis` (columns, dimension). `dtype` is float32 or bfloat16."""

    def project_block(block: Attributes) -> np.ndarray:
        sparse_count, dense = block.sparse.shape[1], block.dense
        if not sparse_count:
            return map_rows(lambda rows: rows @ basis, dense, dtype=dtype)
        sparse_product = multiply(block.sparse, sparse_basis[:sparse_count])
        return (
            map_rows_inplace(lambda rows, dense_rows: rows + dense_rows @ basis[sparse_count:], sparse_product, dense)
            if dense.size
            else sparse_product
        )

    basis = basis.astype(np.float32, copy=False)
    sparse_basis = as_bfloat16(basis) if dtype == BFLOAT16 else basis
    return map_row_blocks(project_block, attributes)


def compute_svd_basis(
    attributes: RowPartitionedMatrix[Attributes],
    n_components: int,
    rng: np.random.Generator,
    iteration_count: int = 3,
    apply_filter: Filter = lambda rows: rows,
) -> np.ndarray:
    """Return a basis (columns, n_components) of the span of the top right singular vectors, in no particular order.

    Runs `iteration_count` subspace iterations from a Gaussian matrix. For the singular vectors of F @ attributes, where
    F filters or weights the nodes, pass an `apply_filter` that multiplies by F.T @ F.
    """
    initial_basis = rng.standard_normal((attributes.shape[1], n_components), np.float32)
    return refine_svd_basis(attributes, initial_basis, iteration_count, apply_filter)


def estimate_svd_basis(
    sample: Attributes,
    n_components: int,
    rng: np.random.Generator,
    iteration_count: int,
    apply_filter: Filter = lambda rows: rows,
) -> np.ndarray:
    """Return a start for `refine_svd_basis`: `compute_svd_basis` on the `sample`'s most frequent sparse columns."""
    frequency, max_count = count_document_frequencies(sample.sparse), max(_MAX_ESTIMATED_COLUMNS, 4 * n_components)
    sparse_columns = np.sort(np.argsort(-frequency, kind="stable")[:max_count])
    columns = np.append(sparse_columns, np.arange(len(frequency), sample.shape[1]))
    basis = np.zeros((sample.shape[1], n_components), np.float32)
    basis[columns] = compute_svd_basis(sample.select_columns(columns), n_components, rng, iteration_count, apply_filter)
    return basis


def refine_svd_basis(
    attributes: RowPartitionedMatrix[Attributes],
    basis: np.ndarray,
    iteration_count: int,
    apply_filter: Filter = lambda rows: rows,
) -> np.ndarray:
    """Return `basis` after `iteration_count` more iterations of `compute_svd_basis`."""

    def multiply_block_transposed(block: Attributes, rows: np.ndarray) -> np.ndarray:
        products = [multiply_transposed(block.sparse, rows)] if block.sparse.shape[1] else []
        products += [compute_gram(block.dense, rows).astype(np.float32)] if block.dense.shape[1] else []
        return products[0] if len(products) == 1 else np.vstack(products)

    def apply_gramian(basis: np.ndarray) -> np.ndarray:
        return sum_row_blocks(multiply_block_transposed, attributes, apply_filter(project(attributes, basis, BFLOAT16)))

    return find_dominant_subspace(apply_gramian, basis, iteration_count if len(basis) else 0)
