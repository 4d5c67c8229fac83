"""Sampling of positive and negative pairs for the contrastive loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.matrix import Attributes
from nrl_fast.kernels.sampling import NONE, build_alias_tables, draw_samples
from nrl_fast.linalg.coarsening import MAX_UNCOARSENED_NODES
from nrl_fast.linalg.graphs import take_rows
from nrl_fast.linalg.rows import Operator, compute_row_dots
from nrl_fast.linalg.rowwise import gather_rows
from nrl_fast.linalg.sampling import sample_indices
from nrl_fast.models.danrl.geometry import MAX_CANDIDATES, find_top_k
from nrl_fast.runtime.partitioned import RowPartitionedMatrix

# Two arrays of node indices -> a weight per pair
type AttributeAffinity = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MIN_ANCHORS = 8192
_MAX_NEGATIVES = 256  # per anchor
_SIMILAR_COUNT = 110  # similar nodes per anchor at progress = 0.5
_TOO_SIMILAR_FRACTION = 0.01  # of random pairs, too similar to be negatives at progress = 0.5


class Batch(NamedTuple):
    # 3 x batch size: anchors, a similar node each, and a neighbour each (the anchor if isolated)
    nodes: np.ndarray
    has_neighbour: np.ndarray  # float32, 0 or 1
    positive_weight: np.ndarray  # attribute affinity of anchor and neighbour; 0 for an isolated anchor
    # Anchors x the first _MAX_NEGATIVES similar nodes: True if their cosine is at most the threshold
    negative_mask: np.ndarray


class PairSampler:
    """A sample of anchors, with the nodes most similar to each by cosine (eq. 18).

    `embed_nodes` maps node indices to L2-normalized rows. As `progress` goes from 0 to 1, fewer pairs count as similar
    and more as dissimilar.
    """

    def __init__(
        self,
        embed_nodes: Operator,
        edges: sp.csr_array,
        attribute_affinity: AttributeAffinity,
        progress: float,
        rng: np.random.Generator,
        anchor_count: int = 0,
    ) -> None:
        node_count, self.attribute_affinity = edges.shape[0], attribute_affinity
        # In a large graph, any sample is too sparse to hold a node's truly nearest nodes, so a smaller one serves.
        divisor = 1 if node_count <= MAX_UNCOARSENED_NODES else 2
        self.anchors = sample_indices(node_count, max(anchor_count, _MIN_ANCHORS // divisor), rng)
        self.candidates = sample_indices(node_count, MAX_CANDIDATES // divisor, rng)
        self.anchor_vectors, self.candidate_vectors = np.split(
            embed_nodes(np.append(self.anchors, self.candidates)), [len(self.anchors)]
        )

        self.neighbours = build_alias_tables(take_rows(edges, self.anchors))

        similar_count = min(max(_SIMILAR_COUNT * len(self.candidates) / node_count, 5), node_count / 20)
        similar_count *= 1.25 - progress / 2
        self.similar = find_top_k(self.anchor_vectors, self.candidate_vectors, max(1, round(similar_count)))
        left, right = (rng.choice(vectors, 128) for vectors in (self.anchor_vectors, self.candidate_vectors))
        self.threshold = np.quantile(left @ right.T, 1 - _TOO_SIMILAR_FRACTION * (1.5 - progress))

    def sample_batches(self, batch_count: int, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield `batch_count` batches, sampled together because each attribute lookup is a round trip on a cluster."""
        anchor_indices = rng.integers(len(self.anchors), size=(batch_count, batch_size))
        anchors, similar = (
            self.anchors[anchor_indices],
            self.similar[anchor_indices, rng.integers(self.similar.shape[1], size=anchor_indices.shape)],
        )
        neighbours = draw_samples(self.neighbours, anchor_indices, rng)
        neighbours = np.where(neighbours == NONE, anchors, neighbours)
        has_neighbour = (neighbours != anchors).astype(np.float32)
        affinities = self.attribute_affinity(anchors.ravel(), neighbours.ravel())
        positive_weight = has_neighbour * affinities.reshape(batch_count, batch_size)
        nodes = np.stack([anchors, self.candidates[similar], neighbours], axis=1)
        for index in range(batch_count):
            negatives = self.candidate_vectors[similar[index, :_MAX_NEGATIVES]]
            negative_mask = self.anchor_vectors[anchor_indices[index]] @ negatives.T <= self.threshold
            yield Batch(nodes[index], has_neighbour[index], positive_weight[index], negative_mask)


def has_nonnegative_dot(rows: RowPartitionedMatrix, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return rows[left[i]] . rows[right[i]] >= 0 for each i. `rows` are centred."""
    return compute_row_dots(*np.split(gather_rows(rows, np.append(left, right)), 2)) >= 0


def compute_attribute_affinity(attributes: Attributes, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return each pair's attribute dot product (section 3.2.3), clipped at 0 and divided by the mean over pairs.

    The result is 1 for a self-pair, and if either node has no attributes.
    """
    left_rows, right_rows = attributes[left], attributes[right]
    products = left_rows.sparse.multiply(right_rows.sparse).sum(axis=1) + compute_row_dots(
        left_rows.dense, right_rows.dense
    )
    products = np.maximum(products, 0)
    is_valid = left_rows.present & right_rows.present & (left != right)
    mean_product = max(products[is_valid].sum() / max(is_valid.sum(), 1), 1e-9)
    return np.where(is_valid, products / mean_product, 1).astype(np.float32)
