"""The words and features that distinguish clusters of nodes."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import rel_entr

from nrl_fast.attributes.encoder import AttributeEncoder
from nrl_fast.attributes.text import are_stop_words
from nrl_fast.data import arrow
from nrl_fast.data.network import Network, select_feature_rows
from nrl_fast.io.networks.read import read_network
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.partitioned import gather
from nrl_fast.tasks.function_words import are_grammatical_fragments, remove_function_words

MAX_TERMS = 8  # per cluster
MIN_MEAN_SHIFT = 0.3  # of a numeric term: standard deviations between its mean in the cluster and in all nodes
MAX_SPELLING_TEXTS = 30  # texts that are scanned for a word's most frequent spelling


def build_attribute_network(ids: list[str], text: Mapping[str, str] | None, features: Any) -> Network | None:
    """Return an edgeless network of `ids` with their attributes, or None if `text` and `features` are both None.

    `features` is a `Network`, or any input that `fit` accepts as features.
    """
    if text is None and features is None:
        return None
    texts: Any = None if text is None else [text.get(node) for node in ids]
    adjacency = sp.csr_array((len(ids), len(ids)))
    if features is None:
        return Network(ids, adjacency, texts)
    source = features if isinstance(features, Network) else read_network(None, features=features)
    rows = _find_rows(ids, source)
    if source.features is None or (rows < 0).all():
        raise InputError(f"The features ({source.ids[:3]}...) and the vectors ({ids[:3]}...) share no id.")
    selected_features = source._map_features(lambda values: select_feature_rows(values, rows))
    return Network(ids, adjacency, texts, selected_features, kind_names=source.kind_names, features_are_optional=True)


def describe_edges(ids: list[str], network: Network) -> dict[str, np.ndarray]:
    """Return the mean edge values and the role features of `ids` by display name, on the scale of their ranks."""
    from nrl_fast.attributes.graph_features import compute_graph_features, format_statistic_name
    from nrl_fast.attributes.statistics import StatisticsEncoder

    rows = _find_rows(ids, network)
    if (rows < 0).all():
        raise InputError(f"The edges ({network.ids[:3]}...) and the vectors ({ids[:3]}...) share no id.")
    columns = {
        format_statistic_name(name, network.weight_name): np.where(rows < 0, np.nan, values[rows])
        for name, values in compute_graph_features(network).items()
        if not name.endswith(("(min)", "(max)", "(deviation)", "edges"))  # they would repeat the means and degrees
    }
    encoder = StatisticsEncoder.fit(columns)
    return dict(zip(encoder.names, encoder.encode(columns).T, strict=False)) if encoder.names else {}


def _find_rows(ids: list[str], network: Network) -> np.ndarray:
    """Return the row of each id in `network`, or -1."""
    row_of = dict(zip(network.ids, range(len(network.ids)), strict=True))
    return np.array([row_of.get(node, -1) for node in ids])


def find_discriminative_terms(
    network: Network | None, clusters: np.ndarray, cluster_count: int, edge_columns: Mapping[str, np.ndarray] = {}
) -> list[list[str]]:
    """Return for each cluster up to MAX_TERMS terms, by descending Kullback-Leibler divergence from all nodes.

    `clusters[i]` is the cluster of node i. A word or category that occurs in a fraction p of the cluster and q of all
    nodes scores p log(p / q) - p + q if p > q. A numeric feature is modelled as normal: a mean shift of z standard
    deviations scores z^2 / 2, and is named "high" or "low". So are the `edge_columns` of `describe_edges`. Function
    words are excluded.
    """
    if network is None:
        network = Network(range(len(clusters)), sp.csr_array((len(clusters),) * 2))
    encoder, encoded = AttributeEncoder.fit(network)
    attributes = gather(encoded)
    presence, membership = attributes.sparse.sign(), encode_one_hot(clusters, cluster_count).T.tocsr()
    feature_texts = [
        text
        for feature_encoder in encoder.features
        for text in feature_encoder.get_text_columns(network.features_by_node_type[feature_encoder.node_type])
    ]
    texts = [network.text] * (network.text is not None) + feature_texts
    text = arrow.join_texts(texts) if texts else None
    if text is not None and (content := remove_function_words(text, clusters)) is not text:
        text, word_count = content, len(encoder.words)
        words = encoder.transform(Network(network.ids, network.adjacency, content)).sparse[:, :word_count]
        presence = sp.hstack([words.sign(), presence[:, word_count:]], format="csr")
    overall_frequencies = np.asarray(presence.sum(axis=0)) / len(clusters)
    dense, column_names = np.column_stack([attributes.dense, *edge_columns.values()]), [*encoder.names, *edge_columns]
    z_scores = (dense - dense.mean(axis=0)) / np.maximum(dense.std(axis=0), 1e-9)
    # Exclude phrases, which repeat their words, and the derived "(middling)" column of each numeric feature.
    is_eligible = np.array(
        [column.origin is not None and not column.name.endswith(" (middling)") for column in encoder.columns]
        + [True] * len(edge_columns),
        bool,
    )
    is_eligible[: len(encoder.words)] &= ~(are_stop_words(encoder.words) | are_grammatical_fragments(encoder.words))

    def rank_terms(rows: np.ndarray) -> list[str]:
        node_counts, shifts = presence[rows].sum(axis=0), z_scores[rows].sum(axis=0) / max(len(rows), 1)
        frequencies = node_counts / max(len(rows), 1)
        # The full Bernoulli divergence would favour frequent words that are only slightly more frequent here.
        divergences = rel_entr(frequencies, overall_frequencies) - frequencies + overall_frequencies
        sparse_scores = np.where(node_counts >= min(2, len(rows)), divergences, 0) * (frequencies > overall_frequencies)
        scores = np.append(sparse_scores, shifts**2 / 2 * (np.abs(shifts) >= MIN_MEAN_SHIFT)) * is_eligible
        names = []
        for column in np.argsort(-scores, kind="stable")[: min(MAX_TERMS, np.count_nonzero(scores > 1e-6))]:
            name = column_names[column]
            name = f"feature {name}" if name.isdecimal() else name
            if column < len(encoder.words):
                rows_with_word = rows[presence[rows][:, [column]].nonzero()[0][:MAX_SPELLING_TEXTS]]
                name = _select_spelling(encoder.forms[column].split(), text, rows_with_word)
            elif column >= len(frequencies):
                name = f"{'high' if shifts[column - len(frequencies)] > 0 else 'low'} {name}"
            names.append(name)
        return names

    return [rank_terms(rows) for rows in np.split(membership.indices, membership.indptr[1:-1])]


def _select_spelling(forms: list[str], text: arrow.Values, rows: np.ndarray) -> str:
    """Return the most frequent case-sensitive spelling of the lower-case `forms` in these `rows` of `text`."""
    texts = arrow.take(text, rows).drop_null().to_pylist()
    pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, forms))})\b", re.IGNORECASE)
    spellings = Counter(match[0] for text in texts for match in islice(pattern.finditer(text), 3))
    return spellings.most_common(1)[0][0] if spellings else min(forms, key=len)
