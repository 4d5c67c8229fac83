"""The inputs that a node's own text and features give, selected without labels."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nrl_fast.attributes.counts import count_document_frequencies
from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.features import FeatureEncoder
from nrl_fast.attributes.matrix import Attributes
from nrl_fast.attributes.numeric import EmbeddingEncoder, sample_evenly, select_dense_columns
from nrl_fast.attributes.products import compute_svd_basis, project
from nrl_fast.data.network import Network
from nrl_fast.linalg.subspaces import compute_principal_components
from nrl_fast.runtime.partitioned import gather

_MAX_RAW_COLUMNS, _MAX_RAW_EMBEDDING_COLUMNS = 256, 64  # numeric features that are used as they are
_MAX_CATEGORY_COLUMNS = 64
_MAX_COMPONENTS, _SPARSE_COMPONENTS = 128, 64  # of all other features, and of the sparse ones among them
_SAMPLE_SIZE = 10_000
MAX_MAGNITUDE = 1e30  # within the range of float32


class NodeInputs(NamedTuple):
    """What a node's own text and features give. Each field has a row for each node."""

    sparse: sp.csr_array  # words, counts and categories
    raw: np.ndarray  # numeric features and frequent categories as they were read; NaN if missing
    components: np.ndarray  # the principal components of the other features

    def take(self, rows: np.ndarray | slice) -> NodeInputs:
        return NodeInputs(*(matrix[rows] for matrix in self))


@dataclass(frozen=True)
class InputEncoder:
    """Selects, without labels, the columns of `NodeInputs`."""

    raw_features: list[int]  # indices in `AttributeEncoder.features` of those whose numeric columns are raw
    category_columns: np.ndarray  # indices of sparse columns
    raw_names: list[str]
    projected_columns: np.ndarray  # indices of the attributes that are neither raw nor words
    projection: np.ndarray
    component_means: np.ndarray

    @classmethod
    def fit(
        cls, encoder: AttributeEncoder, attributes: Attributes, labelled_types: list[str], rng: np.random.Generator
    ) -> Self:
        raw_features, names, features = [], list[str](), encoder.features
        for index in sorted(range(len(features)), key=lambda index: features[index].node_type not in labelled_types):
            is_embedding = isinstance(features[index].dense, EmbeddingEncoder)
            limit = min(_MAX_RAW_EMBEDDING_COLUMNS if is_embedding else _MAX_RAW_COLUMNS, _MAX_RAW_COLUMNS - len(names))
            if 0 < len(features[index].numeric_columns) <= limit:
                raw_features.append(index)
                names += _list_numeric_names(features[index])
        sparse_count, raw_names = attributes.sparse.shape[1], set(names)
        is_category = np.array([column.group.endswith("categories") for column in encoder.columns], bool)
        frequency = count_document_frequencies(attributes.sparse) * is_category[:sparse_count]
        categories = np.argsort(-frequency, kind="stable")[: min(np.count_nonzero(frequency), _MAX_CATEGORY_COLUMNS)]
        is_projected = np.array([column.origin not in raw_names for column in encoder.columns], bool)
        is_projected[: len(encoder.words)] = is_projected[categories] = False
        projected = np.flatnonzero(is_projected)
        sample = attributes[sample_evenly(len(attributes), _SAMPLE_SIZE)].select_columns(projected)
        names += ["number of words and sparse features"] * (sparse_count > _MAX_RAW_COLUMNS)
        names += [encoder.names[column] for column in categories]
        return cls(raw_features, categories, names, projected, *_fit_projection(sample, rng))

    def encode(self, encoder: AttributeEncoder, network: Network, attributes: Attributes) -> NodeInputs:
        blocks = []
        for each in (encoder.features[index] for index in self.raw_features):
            block = np.full((len(network.ids), len(each.numeric_columns)), np.nan, np.float32)
            if (features := network.features_by_node_type.get(each.node_type)) is not None:
                features = each.align(features, verbose=False)
                if isinstance(features, pa.Table):
                    numbers = np.column_stack([each.get_numbers(features, i) for i in each.numeric_columns.tolist()])
                else:
                    numbers = select_dense_columns(features, each.numeric_columns)
                block[:] = numbers.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            blocks.append(block)
        if attributes.sparse.shape[1] > _MAX_RAW_COLUMNS:  # TF-IDF rows have unit length
            blocks.append(np.diff(attributes.sparse.indptr).astype(np.float32)[:, None])
        raw = np.hstack([*blocks, attributes.sparse[:, self.category_columns].sign().toarray()])
        components = _project(attributes.select_columns(self.projected_columns), self.projection)
        return NodeInputs(attributes.sparse, raw, components - self.component_means)


def _project(attributes: Attributes, basis: np.ndarray) -> np.ndarray:
    return gather(project(attributes, basis)) if basis.size else np.zeros((len(attributes), basis.shape[1]), np.float32)


def _fit_projection(sample: Attributes, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a map to partly whitened principal components with a mean variance of 1, and their means."""
    sparse_basis = np.zeros((0, 0), np.float32)
    if sample.sparse.shape[1]:
        sparse_basis = compute_svd_basis(Attributes.from_matrix(sample.sparse), _SPARSE_COMPONENTS, rng)
    reduced = np.hstack([_project(Attributes.from_matrix(sample.sparse), sparse_basis), sample.dense])
    means = reduced.mean(axis=0)
    variances, axes = compute_principal_components(reduced - means)
    count = min(_MAX_COMPONENTS, np.count_nonzero(variances > max(1e-6 * variances.max(initial=0), 1e-9)))
    stds = np.sqrt(variances[:count] / len(sample))
    axes = (axes[:, :count] / np.sqrt(stds * stds.sum() / max(count, 1))).astype(np.float32)
    return np.vstack([sparse_basis @ axes[: sparse_basis.shape[1]], axes[sparse_basis.shape[1] :]]), means @ axes


def _list_numeric_names(encoder: FeatureEncoder) -> list[str]:
    prefix, header = f"{encoder.node_type}." * bool(encoder.node_type), encoder.header or range(encoder.column_count)
    return [f"{prefix}{header[index]}" for index in encoder.numeric_columns]
