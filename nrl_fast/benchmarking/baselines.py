"""Baseline embeddings that need no training."""

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.products import compute_svd_basis, project
from nrl_fast.data.network import Network
from nrl_fast.linalg.diffusion import normalize_adjacency
from nrl_fast.linalg.products import multiply
from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots, normalize_rows_inplace
from nrl_fast.linalg.rowwise import map_rows_inplace
from nrl_fast.linalg.subspaces import compute_top_components
from nrl_fast.models.edges import compress_edge_weights, symmetrize_adjacency
from nrl_fast.runtime.partitioned import gather
from nrl_fast.runtime.threads import open_thread_pool

_COLUMN_BLOCK_SIZE = 112  # columns that are densified at once


def count_terms(network: Network) -> sp.csr_array:
    """Return the node-by-term count matrix, or the feature matrix if there is no text.

    Terms need a document frequency of 2, and English stop words are dropped. Tokenization is scikit-learn's, so
    the baselines and peers are independent of ours.
    """
    if network.text is None:
        return sp.csr_array(network.features)
    texts = network.text.fill_null("").to_pylist()
    return sp.csr_array(CountVectorizer(min_df=2, stop_words="english").fit_transform(texts))


def compute_tf_idf(network: Network) -> sp.csr_array:
    return sp.csr_array(TfidfTransformer().fit_transform(count_terms(network)), dtype=np.float32)


def embed_smoothed_tf_idf(
    network: Network, hops: int = 4, n_components: int = 100, random_state: int = 0, n_jobs: int | None = -1
) -> np.ndarray:
    """Return the truncated SVD of the L2-normalized rows of H^hops X, of shape (node_count, n_components).

    H = I - (2/3) L is a low-pass filter, with L the normalized Laplacian. X is the TF-IDF matrix, or the normalized
    features if any is negative. `hops=0` ignores the edges. H^hops X is dense, so it is never materialized.
    """
    is_signed = isinstance(network.features, np.ndarray) and network.features.min() < 0
    weights = (
        sp.csr_array(normalize_rows_inplace(np.array(network.features, np.float32)))
        if is_signed
        else compute_tf_idf(network)
    )
    attributes, transposed, node_count = Attributes.from_matrix(weights), weights.T.tocsr(), len(network.ids)
    low_pass = sp.csr_array(
        (sp.eye_array(node_count) + 2 * normalize_adjacency(compress_edge_weights(symmetrize_adjacency(network)))) / 3,
        dtype=np.float32,
    )

    def smooth(signal: np.ndarray) -> np.ndarray:
        for _ in range(hops):
            signal = multiply(low_pass, signal)
        return signal

    with open_thread_pool(n_jobs):
        squared_norms = np.zeros(node_count, np.float32)
        for start in range(0, weights.shape[1], _COLUMN_BLOCK_SIZE):
            block = transposed[start : start + _COLUMN_BLOCK_SIZE]
            block.resize(_COLUMN_BLOCK_SIZE, node_count)
            smoothed = smooth(block.T.toarray(order="C"))
            squared_norms += compute_row_dots(smoothed, smoothed)
        scale, rng = compute_inverse_norms(squared_norms)[:, None], np.random.default_rng(random_state)
        basis = compute_svd_basis(
            attributes,
            n_components + 12,
            rng,
            4,
            lambda rows: smooth(map_rows_inplace(np.multiply, smooth(gather(rows)), scale**2)),
        )
        reduced = scale * smooth(gather(project(attributes, basis)))
        return multiply(reduced, compute_top_components(reduced, n_components))
