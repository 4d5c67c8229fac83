"""The structure objective: word2vec (Mikolov et al., 2013) over random walks, with negative sampling."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.data.network import Network
from nrl_fast.data.validation import MIN_WEIGHT
from nrl_fast.kernels.negative_sampling import SPAN_LENGTH, Batch, create_batch
from nrl_fast.kernels.rows import Table
from nrl_fast.kernels.sampling import AliasTables, build_alias_table, build_alias_tables, draw_samples
from nrl_fast.kernels.tiles import LANES
from nrl_fast.kernels.word2vec import train_cbow, train_skip_gram
from nrl_fast.linalg.products import compute_row_sums, scale_sparse
from nrl_fast.models.edges import compress_edge_weights

_HUB_DEGREE_RATIO = 10  # a hub has more than this multiple of the mean degree


class NegativeSampler(NamedTuple):
    """Draws negative samples in proportion to frequency^0.75, from the node type of their target."""

    tables: AliasTables  # one for each node type
    node_types: np.ndarray | None

    @classmethod
    def from_frequencies(cls, frequencies: np.ndarray, node_types: np.ndarray | None = None) -> Self:
        weights = (frequencies / frequencies.max()) ** 0.75
        if node_types is None:
            return cls(build_alias_table(weights), None)
        weights = np.maximum(weights, MIN_WEIGHT).astype(np.float32)
        return cls(build_alias_tables(sp.csr_array((weights, (node_types, np.arange(len(node_types)))))), node_types)

    def draw(
        self, batch_count: int, negative_count: int, dimension: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Batch]:
        """Return rows of `negative_count` negatives of each node type, and the workspace for them.

        A batch reads the negatives of at most `LANES` types. With more types, batches reuse rows, so that the number of
        draws does not grow with the types.
        """
        type_count = len(self.tables.indptr) - 1
        row_count = -(-batch_count * min(type_count, LANES) // type_count)
        table_indices = np.zeros((row_count, negative_count * type_count), np.int32)
        if type_count > 1:
            table_indices[:] = np.arange(negative_count * type_count, dtype=np.int32) % type_count
        negatives = draw_samples(self.tables, table_indices, rng)
        return negatives, create_batch(dimension, negative_count, self.node_types, type_count)


@dataclass(frozen=True)
class StructureObjective:
    """The samplers of a graph, and the node tables that all threads update without locks."""

    neighbours: AliasTables
    negative_sampler: NegativeSampler
    V: Table  # input vectors
    T: Table  # output vectors
    window: int
    negative_count: int

    @classmethod
    def build(
        cls, network: Network, V: Table, T: Table, window: int, negative_count: int, weight_power: float = 1.0
    ) -> Self:
        edges = compress_edge_weights(network.adjacency, weight_power)
        degrees = compute_row_sums(edges).astype(np.float64)
        if network.directed:
            degrees += edges.T @ np.ones(edges.shape[0])
        if len(network.relations) > 1:
            # Down-weight steps to hubs, such as countries, as word2vec subsamples frequent words.
            hub_degree = _HUB_DEGREE_RATIO * degrees.mean()
            factors = np.sqrt(hub_degree / np.maximum(degrees, hub_degree))
            edges = scale_sparse(edges, column_factors=factors.astype(np.float32))
        is_isolated = degrees == 0
        if is_isolated.any():
            # A self-loop ties an isolated node's row of V to its row of T, and so to its text.
            loop_weight = edges.data.min() if edges.nnz else 1
            edges = edges + sp.diags_array(is_isolated * np.float32(loop_weight), format="csr")
            degrees[is_isolated] = loop_weight
        return cls(
            build_alias_tables(edges),
            NegativeSampler.from_frequencies(degrees, network.kinds),
            V,
            T,
            window,
            negative_count,
        )

    def train(self, walks: np.ndarray, learning_rate: np.float32, rng: np.random.Generator, cbow: bool = True) -> None:
        """Update V and T by SGD on `walks`, of shape (steps, a multiple of `LANES`), with CBOW or else skip-gram."""
        window_count = -(-len(walks) // SPAN_LENGTH) if cbow else len(walks)
        radii = rng.integers(1, self.window + 1, (walks.shape[1] // LANES, window_count), np.int32)
        batch_count = walks.size // LANES if cbow else 2 * radii.sum()
        negatives, batch = self.negative_sampler.draw(batch_count, self.negative_count, self.V.array.shape[1], rng)
        kernel = train_cbow if cbow else train_skip_gram
        kernel(self.V, self.T, walks, radii, negatives, learning_rate, batch)
