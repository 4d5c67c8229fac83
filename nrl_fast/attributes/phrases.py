"""Detects collocations: bigrams such as "neural network", which are more specific than their words in short texts."""

import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from nrl_fast.runtime.threads import run_all_jobs

_MIN_PAIR_COUNT = 3
_MIN_LIFT = 2


def find_phrases(blocks: Sequence[sp.csr_array]) -> np.ndarray:
    """Return the sorted keys of the bigrams whose count is at least 2.5 + 2 * (expected count if independent).

    The `indices` of each row of a row block list one text's words in order, with repeats.
    A bigram's key is `first * word_count + second`.
    """
    word_count = blocks[0].shape[1]
    word_counts, lock = np.zeros((2, word_count), np.int64), threading.Lock()  # per word, in first and second position

    def count_and_sort_pairs(block: sp.csr_array) -> np.ndarray:
        _, first, second = _list_bigrams(block)
        block_counts = np.bincount(first, minlength=word_count), np.bincount(second, minlength=word_count)
        with lock:
            np.add(word_counts, block_counts, out=word_counts)
        return np.sort(first * word_count + second)

    pairs = run_all_jobs(count_and_sort_pairs, blocks)
    total = sum(map(len, pairs))

    def find_collocations(key_range: tuple[int, int]) -> np.ndarray:
        keys = np.concatenate([block[slice(*block.searchsorted(key_range))] for block in pairs])
        distinct, observed = np.unique(keys, return_counts=True)
        distinct, observed = distinct[observed >= _MIN_PAIR_COUNT], observed[observed >= _MIN_PAIR_COUNT]
        first, second = np.divmod(distinct, max(word_count, 1))
        expected = word_counts[0, first] * word_counts[1, second] / max(total, 1)
        return distinct[observed >= _MIN_PAIR_COUNT - 0.5 + _MIN_LIFT * expected]

    boundaries = np.searchsorted(np.cumsum(word_counts[0]), np.arange(1, len(blocks)) * total // len(blocks))
    return np.concatenate(
        run_all_jobs(
            find_collocations, list(pairwise([0, *(boundaries * word_count).tolist(), word_count * word_count]))
        )
    )


def encode_phrases(phrases: Sequence[str], words: list[str]) -> np.ndarray:
    """Return the sorted bigram keys of the `phrases` whose two words are both in `words`."""
    index_by_word = {word: index for index, word in enumerate(words)}
    word_pairs = (phrase.split(" ") for phrase in phrases)
    keys = [
        index_by_word[a] * len(words) + index_by_word[b]
        for a, b in word_pairs
        if a in index_by_word and b in index_by_word
    ]
    return np.sort(np.array(keys, np.int64))


def decode_phrases(pairs: np.ndarray, words: list[str]) -> list[str]:
    return [f"{words[pair // len(words)]} {words[pair % len(words)]}" for pair in pairs.tolist()]


def count_phrases(block: sp.csr_array, phrases: np.ndarray) -> sp.csr_array:
    """Return the counts (texts, len(phrases)) of the sorted bigram keys `phrases` in `block`."""
    rows, first, second = _list_bigrams(block)
    pairs = first * block.shape[1] + second
    indices = np.searchsorted(phrases, pairs).astype(np.int32)
    is_phrase = np.append(phrases, -1)[indices] == pairs
    entries = np.ones(np.count_nonzero(is_phrase), np.float32), (rows[is_phrase], indices[is_phrase])
    return sp.csr_array(entries, (block.shape[0], len(phrases)))


def _list_bigrams(block: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the first word and the second word of each pair of consecutive words in a text."""
    rows = np.repeat(np.arange(block.shape[0], dtype=np.int32), np.diff(block.indptr))
    within_text = np.flatnonzero(rows[:-1] == rows[1:])
    return rows[within_text], block.indices[within_text].astype(np.int64), block.indices[within_text + 1]
