"""Hybrid text search: lexical matching finds names and rare terms, and the vectors add nodes on the same topic."""

import re
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from nrl_fast.attributes.text import are_stop_words, count_words
from nrl_fast.data import arrow
from nrl_fast.data.embedding import Embedding, Neighbour, NodeTypeFilter
from nrl_fast.linalg.indicators import encode_one_hot
from nrl_fast.linalg.rows import compute_inverse_norms, compute_row_dots, normalize_rows_inplace
from nrl_fast.linalg.selection import select_top_k
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import check_integer
from nrl_fast.runtime.progress import log
from nrl_fast.runtime.threads import open_thread_pool
from nrl_fast.tasks.labels import as_text
from nrl_fast.tasks.search import require_matching_model

if TYPE_CHECKING:
    from nrl_fast.models.base import Model

LEXICAL_WEIGHT = 0.7  # in the score; the cosine has the remaining 0.3
NORM_EXPONENT = 0.25  # 1 would give TF-IDF's cosine, where a short text with one query word beats a long one with all
EXACT_MATCH_WEIGHT = 0.25  # fraction of the lexical score that needs the unstemmed words: "Williams", not "William"
RERANK_COUNT = 200  # top matches whose texts are scanned for the unstemmed words
FEEDBACK_COUNT = 10  # top matches whose vectors form the query vector
FEEDBACK_EXPONENT = 4  # on their scores, to downweight partial matches

type StemCounts = tuple[sp.csr_array, list[str]]  # a (nodes, stems) matrix, and the stem of each column


class TextSearch:
    """An inverted index of the nodes' words, for repeated queries.

    It covers the words of `text`, the terms that `model` stores for each node, and the words of ids that are names.

    Parameters
    ----------
    embedding : Embedding
        The nodes to search.
    model : Model, optional
        The fitted model that produced `embedding`. It also embeds queries that match no node fully.
    text : mapping, pandas Series or Network, optional
        The text of each id.
    n_jobs : int or None
        The number of threads that build the index; -1 uses all cores.
    """

    def __init__(
        self, embedding: Embedding, model: Model | None = None, text: Any = None, n_jobs: int | None = -1
    ) -> None:
        if model is not None:
            require_matching_model(embedding, model)
        self.embedding, self.model, text = embedding, model, as_text(text, embedding)
        self.text = text
        with open_thread_pool(n_jobs):
            sources = [_count_stems(_extract_names(embedding))]
            sources += [] if text is None else [_count_stems([text.get(node, "") for node in embedding.ids])]
            sources += [] if model is None else _count_model_stems(model, embedding)
        vocabulary = dict.fromkeys(stem for _, stems in sources for stem in stems)
        self.column_by_stem = {stem: column for column, stem in enumerate(vocabulary)}
        matrices = [counts @ encode_one_hot(self._get_columns(stems), len(vocabulary)) for counts, stems in sources]
        self.presence = sum(matrices[1:], matrices[0]).sign().tocsc()  # (nodes, stems)
        document_frequencies = np.append(np.diff(self.presence.indptr), 0)  # column -1 is for unknown stems
        self.squared_idf = (1 + np.log((1 + len(embedding)) / (1 + document_frequencies))) ** 2
        self.squared_text_norms = self.presence @ self.squared_idf[:-1]
        self.inverse_vector_norms = compute_inverse_norms(compute_row_dots(embedding.vectors, embedding.vectors))

    def find(self, query: str, k: int = 10, only: NodeTypeFilter = None) -> list[Neighbour]:
        """Return the `k` nodes with the highest score for `query`.

        The score is 0.7 * lexical score (from 0 to 1) + 0.3 * cosine with the query vector.

        Parameters
        ----------
        query : str
            Free text.
        k : int
            The maximum number of results.
        only : str or sequence of str, optional
            The node types to list. By default, all.

        Returns
        -------
        list of Neighbour
            In descending order of score.

        Raises
        ------
        InputError
            If no node has a word of `query` and no model can embed it.
        """
        k, candidate_rows = check_integer("k", k, 1), np.flatnonzero(self.embedding.of_kind(only))
        lexical_scores = self._compute_lexical_scores(query)
        query_vector = self._compute_query_vector(query, lexical_scores)
        cosines = self.embedding.vectors @ query_vector * self.inverse_vector_norms
        scores = LEXICAL_WEIGHT * lexical_scores + (1 - LEXICAL_WEIGHT) * cosines
        top_rows = candidate_rows[select_top_k(scores[candidate_rows], k)]
        return [Neighbour(self.embedding.ids[row], float(scores[row])) for row in top_rows]

    def _get_columns(self, stems: list[str]) -> np.ndarray:
        """Return the column of each stem, or -1 if it is not in the index."""
        return np.array([self.column_by_stem.get(stem, -1) for stem in stems], np.intp)

    def _compute_lexical_scores(self, query: str) -> np.ndarray:
        """Return each node's coverage: the fraction of the query's stems that it has, weighted by squared IDF.

        Coverage is divided by the node's IDF norm to the power NORM_EXPONENT, and loses up to EXACT_MATCH_WEIGHT for
        words that match only after stemming. The scores are then rescaled so that their maximum is that of coverage.
        """
        stems = _count_stems([query])[1]
        columns = self._get_columns(stems)
        # Drop unknown stop words, which would get the highest IDF only because a model does not store them.
        columns = columns[(columns >= 0) | ~are_stop_words(stems)]
        known_columns, total_weight = columns[columns >= 0], self.squared_idf[columns].sum() or 1
        coverage = self.presence[:, known_columns] @ self.squared_idf[known_columns] / total_weight
        scores = coverage * compute_inverse_norms(self.squared_text_norms) ** NORM_EXPONENT
        if self.text and (tokens := _tokenize_text(query)):
            exact_fractions = np.zeros(len(scores))
            for row in select_top_k(scores, RERANK_COUNT):
                node = self.embedding.ids[row]
                exact_fractions[row] = len(tokens & _tokenize_text(f"{node} {self.text.get(node, '')}")) / len(tokens)
            scores *= 1 - EXACT_MATCH_WEIGHT * (1 - exact_fractions)
        return scores * (coverage.max() / (scores.max() or 1))

    def _compute_query_vector(self, query: str, lexical_scores: np.ndarray) -> np.ndarray:
        """Return a unit vector of shape (dimension,), by pseudo-relevance feedback (Rocchio, 1971).

        It is s * (weighted centroid of the top matches) + (1 - s) * (the model's embedding of `query`), where s is the
        highest lexical score and both vectors are L2-normalised.
        """
        top_rows, top_score = select_top_k(lexical_scores, FEEDBACK_COUNT), lexical_scores.max()
        feedback_weights = (lexical_scores[top_rows] / (top_score or 1)) ** FEEDBACK_EXPONENT
        centroid = feedback_weights @ normalize_rows_inplace(self.embedding.vectors[top_rows])
        query_vector = top_score * normalize_rows_inplace(centroid[None])
        if self.model is not None and top_score < 0.999 and self.model.can_embed_texts([query])[0]:
            query_vector += (1 - top_score) * normalize_rows_inplace(self.model.embed_texts([query]))
        if not lexical_scores.any() and not query_vector.any():
            hint = (
                ""
                if self.text
                else f" To search their texts, give {get_flag('text')}{f' or {get_flag("model")}' * (not self.model)}."
            )
            raise InputError(f"No node has a word of {query!r}.{hint}")
        if not lexical_scores.any():
            log.info("No node has a word of %r, so the results are ranked by vector similarity only.", query)
        return normalize_rows_inplace(query_vector)[0].astype(np.float32)


def _tokenize_text(text: str) -> set[str]:
    """Return the distinct case-folded words of `text`, unstemmed."""
    return set(re.findall(r"[^\W_]+", text.casefold()))


def _count_stems(texts: list[str]) -> StemCounts:
    return count_words(arrow.from_strings(texts), [])[:2]


def _extract_names(embedding: Embedding) -> list[str]:
    """Return each id without its node type prefix, or "" for a code, which is a single token with a digit."""
    pairs = zip(embedding.ids, embedding.node_type_codes.tolist(), strict=True)
    names = [node.partition(":")[2] if type_code >= 0 else node for node, type_code in pairs]
    code_mask = arrow.match_regex(arrow.from_strings(names), r"^[^\s_]*\d[^\s_]*$")
    return ["" if is_code else name for name, is_code in zip(names, code_mask.tolist(), strict=True)]


def _count_model_stems(model: Model, embedding: Embedding) -> list[StemCounts]:
    """Return the stems of the words, and of categories such as `director=Ang Lee`, that `model` stores per node.

    The rows are those of `embedding`, and are empty for nodes that `model` was not trained on.
    """
    node_terms, encoder = model.get_node_terms(), model.get_attribute_encoder()
    if node_terms is None:
        return []
    shape = len(model.ids_) + 1, len(encoder.columns) + node_terms.dense_columns  # the last row is for unknown nodes
    indptr = np.append(node_terms.starts, node_terms.starts[-1])
    presence = sp.csr_array((np.ones(len(node_terms.words), np.float32), node_terms.words, indptr), shape)
    model_rows = (
        np.arange(len(embedding)) if embedding.ids == model.ids_ else model.to_embedding().find_rows(embedding.ids)
    )
    presence = presence[model_rows]
    is_unigram = [" " not in word for word in encoder.words]
    category_columns = [index for index, column in enumerate(encoder.columns) if column.group.endswith("categories")]
    counts, stems = _count_stems([encoder.names[index].partition("=")[2] for index in category_columns] or [""])
    words = presence[:, np.flatnonzero(is_unigram)], list(compress(encoder.words, is_unigram))
    return [words, (presence[:, category_columns] @ counts, stems)] if category_columns else [words]
