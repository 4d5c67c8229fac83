"""The dual autoencoder and its loss."""

from dataclasses import dataclass

import numpy as np

from nrl_fast.models.danrl.pairs import Batch
from nrl_fast.models.nn import losses
from nrl_fast.models.nn.layers import EdgeDecoder, Fusion, L2Normalize, Layer, Module


@dataclass(frozen=True)
class LossWeights:
    """The coefficient of each term of the loss."""

    pairs: float
    neighbour_fraction: float  # of the attraction; the rest applies to the similar node
    edges: float
    attributes: float
    consistency: float
    difference: float


@dataclass
class DualAutoencoder(Module):
    """One or two encoders, whose outputs are fused and L2-normalized, with decoders for attributes and edges."""

    encoders: list[Layer]  # one per channel
    fusion: Fusion
    decoder: Layer
    edge_decoder: EdgeDecoder
    weights: LossWeights

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        return L2Normalize()(self.fusion(np.stack([encoder(inputs)[0] for encoder in self.encoders]))[0])[0]

    def compute_loss(self, batch: Batch, inputs: np.ndarray, targets: np.ndarray) -> float:
        """Return the loss on `batch`, and accumulate the parameter gradients.

        `inputs` has a row for each of `batch.nodes.ravel()`, and `targets` has one for each anchor.
        """
        outputs, encoder_backwards = zip(*(encoder(inputs) for encoder in self.encoders), strict=True)
        channels = np.stack(outputs)
        fused, fusion_backward = self.fusion(channels)
        vectors, normalize_backward = L2Normalize()(fused)

        grouped = vectors.reshape(*batch.nodes.shape, -1)
        vector_gradient, channel_gradient = np.zeros_like(grouped), np.zeros_like(channels)
        batch_size = batch.nodes.shape[1]
        total = self._compute_pair_loss(batch, grouped, vector_gradient)
        total += self._compute_decoder_loss(batch, targets, grouped, vector_gradient)
        if len(channels) == 2:
            total += self._compute_channel_loss(
                channels[:, :batch_size], grouped[0], channel_gradient[:, :batch_size], vector_gradient[0]
            )

        channel_gradient += fusion_backward(normalize_backward(vector_gradient.reshape(vectors.shape)))
        for backward, gradient in zip(encoder_backwards, channel_gradient, strict=True):
            backward(gradient)
        return total

    def _compute_pair_loss(self, batch: Batch, vectors: np.ndarray, gradients: np.ndarray) -> float:
        """Return the contrastive loss, and add to `gradients`. Both arrays are 3 x batch size x dimension."""
        anchors, similar, neighbours = vectors
        similar_weights = np.full_like(batch.positive_weight, 1 - self.weights.neighbour_fraction)
        neighbour_weights = self.weights.neighbour_fraction * batch.positive_weight
        terms = (
            (1, losses.compute_repulsion_loss(anchors, similar[: batch.negative_mask.shape[1]], batch.negative_mask)),
            (1, losses.compute_attraction_loss(anchors, similar, similar_weights)),
            (2, losses.compute_attraction_loss(anchors, neighbours, neighbour_weights)),
        )
        for partner_index, (_, anchor_gradient, partner_gradient) in terms:
            gradients[0] += self.weights.pairs * anchor_gradient
            gradients[partner_index, : len(partner_gradient)] += self.weights.pairs * partner_gradient
        return self.weights.pairs * sum(term[0] for _, term in terms)

    def _compute_decoder_loss(
        self, batch: Batch, targets: np.ndarray, vectors: np.ndarray, gradients: np.ndarray
    ) -> float:
        """Return the reconstruction loss of the attributes and the edges, and add to `gradients`."""
        anchors, _, neighbours = vectors
        reconstruction, backward = self.decoder(anchors)
        error, gradient = losses.compute_squared_error(reconstruction, targets)
        gradients[0] += backward(self.weights.attributes * gradient)
        total = self.weights.attributes * error
        # Negative edges pair each anchor with the neighbour of another anchor, by reversing the batch.
        for label, order in ((1, slice(None)), (0, slice(None, None, -1))):
            logits, backward = self.edge_decoder(np.stack([anchors, neighbours[order]]))
            error, gradient = losses.compute_cross_entropy(logits, label, self.weights.edges * batch.has_neighbour)
            anchor_gradient, neighbour_gradient = backward(gradient)
            gradients[0] += anchor_gradient
            gradients[2, order] += neighbour_gradient
            total += error
        return total

    def _compute_channel_loss(
        self, channels: np.ndarray, vectors: np.ndarray, channel_gradient: np.ndarray, vector_gradient: np.ndarray
    ) -> float:
        """Return the anchors' consistency loss (eq. 19) plus their difference loss, and add to both gradients.

        The first is each channel's squared distance from the fused `vectors`. The second rewards orthogonal channels.
        """
        difference, *difference_gradients = losses.compute_orthogonality_loss(channels[0], channels[1])
        total = self.weights.difference * difference
        for channel, difference_gradient, gradient in zip(
            channels, difference_gradients, channel_gradient, strict=True
        ):
            distance, consistency_gradient = losses.compute_squared_error(channel, vectors)
            gradient += self.weights.consistency * consistency_gradient + self.weights.difference * difference_gradient
            vector_gradient -= self.weights.consistency * consistency_gradient
            total += self.weights.consistency * distance
        return total
