"""Encodes a network's text and features, and concatenates them into `Attributes`."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes import distributed
from nrl_fast.attributes.counts import TfidfWeighting, select_informative_columns
from nrl_fast.attributes.features import FeatureEncoder, select_node_type
from nrl_fast.attributes.matrix import Attributes, Column
from nrl_fast.attributes.numeric import sample_evenly
from nrl_fast.attributes.pretrained import Pretrained
from nrl_fast.attributes.sentences import SentenceVectors
from nrl_fast.attributes.shared_columns import MAX_SEPARATE_TYPES, assign_shared_columns
from nrl_fast.attributes.text import WordCounts, are_stop_words, count_words, get_stemmer_version, stem_words
from nrl_fast.data import arrow
from nrl_fast.data.network import Features, Network
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.limits import MAX_ENTRIES
from nrl_fast.runtime.partitioned import RowPartitionedMatrix, persist
from nrl_fast.runtime.progress import log

_SENTENCE_SAMPLE_SIZE = 2000  # texts from which a distributed network's mean sentence embedding is estimated


@dataclass(frozen=True)
class AttributeEncoder:
    """The vocabulary, weights and scales fitted on one network. `transform` encodes new nodes in the same columns."""

    words: list[str]  # stems and two-word phrases: the first sparse columns
    weighting: TfidfWeighting
    features: list[FeatureEncoder]  # one for each node type that has features
    sentences: SentenceVectors | None  # the last dense columns
    forms: list[str]  # for each word, its surface forms in the training text, joined by spaces
    stemmer: str  # the version of PyStemmer that produced `words`
    shares_columns: bool = False  # whether node types share dense columns; see `shared_columns`

    @cached_property
    def columns(self) -> list[Column]:
        """The metadata of each column of `Attributes`: words, sparse features, dense features, sentence embedding."""
        columns = [Column(word, "words", None if " " in word else word) for word in self.words]
        columns += chain.from_iterable(each.list_columns(self.shares_columns)[0] for each in self.features)
        return columns + self._dense_layout[0] + (self.sentences.list_columns() if self.sentences else [])

    @cached_property
    def _dense_layout(self) -> tuple[list[Column], list[np.ndarray]]:
        """The dense feature columns, and for each encoder in `features` the indices of its columns among them."""
        columns_by_type = [each.list_columns(self.shares_columns)[1] for each in self.features]
        if self.shares_columns:
            return assign_shared_columns(columns_by_type)
        bounds = np.cumsum([0, *map(len, columns_by_type)])
        return list(chain(*columns_by_type)), [np.arange(start, stop) for start, stop in pairwise(bounds)]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @classmethod
    def fit(
        cls, network: Network, pretrained: Pretrained | None = None, verbose: bool = False, may_share: bool = False
    ) -> tuple[Self, RowPartitionedMatrix[Attributes]]:
        """Return the encoder fitted on `network`, and the attributes of its nodes, of shape (nodes, len(columns)).

        `pretrained` appends its sentence embedding of the text. With `may_share`, more than `MAX_SEPARATE_TYPES` node
        types share their dense columns. The attributes are distributed if the network's text or features are.
        """
        if distributed.list_distributed_columns(network):
            return cls._fit_distributed(network, pretrained, verbose, may_share)
        tables, features = network.features_by_node_type, _fit_features(network)
        text = _collect_text(network, features, tables)
        counts, words, stem_by_form = _count_text(text, len(network.ids))
        weighting = TfidfWeighting.fit(counts, are_stop_words(words))
        counts = weighting.transform_inplace(
            counts if len(weighting.selected_columns) == len(words) else counts[:, weighting.selected_columns]
        )
        sentences, sentence_vectors = (
            (None, None) if pretrained is None else SentenceVectors.fit(pretrained, text, verbose)
        )
        encoder = cls._build(words, stem_by_form, weighting, features, sentences, may_share)
        arrow.release_memory()
        return encoder, encoder._assemble_attributes(counts, network, tables, sentence_vectors)

    @classmethod
    def _build(
        cls,
        words: list[str],
        stem_by_form: dict[str, str],
        weighting: TfidfWeighting,
        features: list[FeatureEncoder],
        sentences: SentenceVectors | None,
        may_share: bool,
    ) -> Self:
        forms: dict[str, list[str]] = {words[column]: [] for column in weighting.selected_columns.tolist()}
        for form, stem in stem_by_form.items():
            forms.get(stem, []).append(form)
        joined_forms = list(map(" ".join, forms.values()))
        shares_columns = may_share and len(features) > MAX_SEPARATE_TYPES
        return cls(list(forms), weighting, features, sentences, joined_forms, get_stemmer_version(), shares_columns)

    @classmethod
    def _fit_distributed(
        cls, network: Network, pretrained: Pretrained | None, verbose: bool, may_share: bool
    ) -> tuple[Self, RowPartitionedMatrix[Attributes]]:
        """Count words in all row blocks. Fit phrases, feature scales and the mean sentence embedding on a sample."""
        sample = distributed.sample_network(network, pretrained is not None)
        if len(sample.ids) == len(network.ids):
            encoder, attributes = cls.fit(sample, pretrained, verbose, may_share)
            return encoder, persist(distributed.list_distributed_columns(network)[0].cluster.scatter(attributes))
        features = _fit_features(sample, network)
        text = _collect_text(sample, features, sample.features_by_node_type)
        phrases = [word for word in _count_text(text, len(sample.ids)).words if " " in word]
        sample_text = (
            None
            if text is None
            else arrow.take(text.drop_null(), sample_evenly(len(text) - text.null_count, _SENTENCE_SAMPLE_SIZE))
        )
        sentences = None if pretrained is None else SentenceVectors.fit(pretrained, sample_text, verbose)[0]

        def count_block(block: Network) -> WordCounts:
            return _count_text(_collect_text(block, features, block.features_by_node_type), len(block.ids), phrases)

        word_counts = persist(distributed.map_network_blocks(count_block, network))
        words, frequency, stem_by_form = distributed.merge_word_counts(word_counts)
        weighting = TfidfWeighting.from_frequencies(
            frequency, select_informative_columns(frequency, are_stop_words(words)), len(network.ids)
        )
        encoder = cls._build(words, stem_by_form, weighting, features, sentences, may_share)
        compact_encoder = replace(encoder, forms=[])  # every Dask task unpickles it
        encoded = distributed.map_network_blocks(
            lambda block, counts: compact_encoder._encode(block, block.features_by_node_type, counts),
            network,
            word_counts,
        )
        return encoder, persist(encoded)

    def transform(self, network: Network, verbose: bool = False) -> Attributes:
        """Encode the nodes of `network` in the fitted columns. The text, the features or some columns may be absent."""
        input_features = network.features_by_node_type
        tables = {
            each.node_type: each.align(input_features[each.node_type])
            for each in self.features
            if each.node_type in input_features
        }
        for node_type in input_features.keys() - tables:
            log.info(f"Ignored the features{f' of {node_type}' * bool(node_type)}: the model was trained without any.")
        if network.text is not None and not self.words and not self.sentences:
            log.info("Ignored the text: the model was trained without any.")
        text, phrases = _collect_text(network, self.features, tables), [word for word in self.words if " " in word]
        return self._encode(network, tables, _count_text(text, len(network.ids), phrases, self._stem_aliases), verbose)

    def _encode(
        self, network: Network, tables: dict[str, Features], word_counts: WordCounts, verbose: bool = False
    ) -> Attributes:
        columns = np.array([self._column_by_word.get(word, -1) for word in word_counts.words], np.int32)
        words = self.weighting.transform_inplace(word_counts.counts @ encode_one_hot(columns, len(self.words)))
        sentence_vectors = None
        if self.sentences:
            sentence_vectors = self.sentences.encode(
                _collect_text(network, self.features, tables), len(network.ids), verbose
            )
        return self._assemble_attributes(words, network, tables, sentence_vectors)

    @cached_property
    def _column_by_word(self) -> dict[str, int]:
        return {word: column for column, word in enumerate(self.words)}

    @cached_property
    def _stem_aliases(self) -> dict[str, str]:
        """A map from the installed stemmer's stems of `forms` to `words`. Empty if that version produced `words`."""
        if self.stemmer == get_stemmer_version():
            return {}
        word_by_form = {
            form: word for word, forms in zip(self.words, self.forms, strict=True) for form in forms.split()
        }
        return dict(zip(stem_words(list(word_by_form)), word_by_form.values(), strict=True))

    def _assemble_attributes(
        self, words: sp.csr_array, network: Network, tables: dict[str, Features], sentence_vectors: np.ndarray | None
    ) -> Attributes:
        """Concatenate the weighted `words`, the encoded feature `tables` and `sentence_vectors`, a row per node."""
        node_count, (dense_columns, dense_indices) = words.shape[0], self._dense_layout
        sparse_matrices, dense = [], np.zeros((node_count, len(dense_columns)), np.float32)
        for encoder, indices in zip(self.features, dense_indices, strict=True):
            if encoder.node_type not in tables:
                sparse_matrices.append((0, sp.csr_array((0, len(encoder.list_columns()[0])), dtype=np.float32)))
                continue
            rows, type_sparse, type_dense = encoder.encode(tables[encoder.node_type], network)
            sparse_matrices.append((rows.start, type_sparse))
            if len(self.features) == 1 and type_dense.shape == dense.shape:
                dense = type_dense
            else:
                dense[rows, indices] += type_dense
        sparse = _stack_columns([(0, words), *sparse_matrices], node_count)
        if sentence_vectors is not None:
            dense = np.hstack([dense, sentence_vectors]) if dense.size else sentence_vectors
        if sparse.nnz > MAX_ENTRIES:
            raise InputError(f"The attributes have {sparse.nnz:,} sparse entries; the limit is {MAX_ENTRIES:,}.")
        sparse.eliminate_zeros()
        sparse.sort_indices()
        sparse.indices, sparse.indptr = (
            array.astype(np.int32, copy=False) for array in (sparse.indices, sparse.indptr)
        )
        return Attributes(sparse, dense)


def _stack_columns(matrices: list[tuple[int, sp.csr_array]], row_count: int) -> sp.csr_array:
    """Concatenate (first row, matrix) pairs horizontally. A single matrix with `row_count` rows is not copied."""
    matrices = [(start, matrix) for start, matrix in matrices if matrix.shape[1]] or matrices[:1]
    if all(matrix.shape[0] == row_count for _, matrix in matrices):
        return matrices[0][1] if len(matrices) == 1 else sp.hstack([matrix for _, matrix in matrices], format="csr")
    entries = sp.block_diag([matrix for _, matrix in matrices], format="coo")
    rows = np.concatenate([np.arange(start, start + matrix.shape[0], dtype=np.int32) for start, matrix in matrices])
    return sp.csr_array((entries.data, (rows[entries.row], entries.col)), (row_count, entries.shape[1]))


def _fit_features(network: Network, population: Network | None = None) -> list[FeatureEncoder]:
    """Fit an encoder for each node type. `population` is the network of which `network` is a sample, if it is one."""
    features = []
    for node_type, table in network.features_by_node_type.items():
        row_count = None
        if population is not None:
            row_count = int(population.of_kind(node_type).sum()) if node_type else len(population.ids)
        features.append(FeatureEncoder.fit(select_node_type(table, network, node_type)[1], node_type, row_count))
    if (
        features
        and not network.features_are_optional
        and not any(any(encoder.list_columns()) or encoder.text_columns for encoder in features)
    ):
        raise InputError(
            "No feature is usable: each column is constant or has a different value for every node. "
            f"Give names and titles as {get_flag('text')}, or omit {get_flag('features')}."
        )
    return features


def _collect_text(network: Network, encoders: list[FeatureEncoder], tables: dict[str, Features]) -> arrow.Values | None:
    """Return each node's text concatenated with its free-text feature columns, or None if there is neither."""
    texts = [] if network.text is None else [network.text]
    texts += [
        text for each in encoders if each.node_type in tables for text in each.get_text_columns(tables[each.node_type])
    ]
    return arrow.join_texts(texts) if texts else None


def _count_text(
    text: arrow.Values | None,
    row_count: int,
    phrases: list[str] | None = None,
    stem_aliases: dict[str, str] | None = None,
) -> WordCounts:
    if text is None:
        return WordCounts(sp.csr_array((row_count, 0), dtype=np.float32), [], {})
    return count_words(text, phrases, stem_aliases)
