"""Removes function words from the texts that describe communities, by the language of each text.

A word is a function word only in its own language: "die" and "war" stay in an English text, and "mar" in a Spanish one.
"""

import tomllib
import unicodedata
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nrl_fast.attributes.text import are_stop_words, stem_words
from nrl_fast.data import arrow
from nrl_fast.linalg.indicators import encode_one_hot

ENGLISH = 0  # its index among the languages, which wins ties
LEADING_WORDS = 3  # of each list: any one of them is evidence of the language, whereas others need a second word
MIN_SECOND_WORD_FRACTION = 0.05  # of the occurrences of a language's most frequent word in a community
LOG_ODDS_PER_WORD = 2.5  # that a text is in a language, for each distinct word of that language's list
HOMOGRAPH_WEIGHT = 1.25  # for English, so that a text with only homographs is English unless the prior says otherwise
EM_ITERATIONS = 5

# Scripts without spaces are indexed as characters and pairs of them, and the script alone identifies the language.
_KANA_PARTICLES = "のをはがにでともへ"
_KANA_INFLECTIONS = "あいうえかきくけこさしすせそただっつてなばべまみめよらりるれろわん"
_GRAMMATICAL_FRAGMENT = "|".join(
    [
        r"^[是在和与與或有不为為这這那个個被将將从從对對于於及之其以也都就而我你他她它们們无無未没沒该該此时時中]$",
        r"^[的了].?$|^[^目]的$|^.了$|^(一个|一個|这个|這個|没有|沒有|可以|不能|不是|无法|無法|如果|我们|我們|因为|因為|但是)$",
        rf"^\p{{Hiragana}}$|^[{_KANA_PARTICLES}{_KANA_INFLECTIONS}]{{2}}$",
        r"^(\p{Hiragana}[\p{Han}\p{Katakana}]|[\p{Han}\p{Katakana}ー]\p{Hiragana})$",
        r"^[이가은는을를의에서로으와과도고다니습합하한할지않없있수된됩입기시]{1,2}$|^\p{Hangul}[을를는]$",
        r"^(ไม่|ม่|ที่|กา|าร|ขอ|อง|ได้|ด้|ใน|แล|ละ|เป็|ป็น|มี|จะ|ให้|ห้)$",
    ]
)


class _Lexicon(NamedTuple):
    words: pa.Array
    in_language: np.ndarray  # words x languages, boolean; for English, only the homographs
    is_leading: np.ndarray  # words x languages, boolean


@cache
def _load_lexicon() -> _Lexicon:
    document = tomllib.loads(files(__package__).joinpath("function_words.toml").read_text(encoding="utf-8"))
    word_lists = [
        _normalize_text(text).split() for text in (document["english_homographs"], *document["languages"].values())
    ]
    index_of = {word: index for index, word in enumerate(sorted(set().union(*word_lists)))}
    in_language, is_leading = np.zeros((2, len(index_of), len(word_lists)), bool)
    for language, words in enumerate(word_lists):
        indices = [index_of[word] for word in words]
        in_language[indices, language] = is_leading[indices[:LEADING_WORDS], language] = True
    return _Lexicon(arrow.from_strings(list(index_of)), in_language, is_leading)


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def are_grammatical_fragments(words: list[str]) -> np.ndarray:
    """Return which `words` are particles or inflections of Chinese, Japanese, Korean or Thai."""
    return arrow.match_regex(arrow.from_strings(words), _GRAMMATICAL_FRAGMENT)


def remove_function_words(text: arrow.Values, communities: np.ndarray) -> arrow.Values:
    """Return each text without the function words of its language, or `text` itself if all are English.

    `communities[i]` is the community of text i, whose other texts give the prior for its language.
    """
    lexicon = _load_lexicon()
    tokens = pc.utf8_split_whitespace(pc.replace_substring_regex(arrow.combine_chunks(text), r"\pP+", " "))
    rows, encoded = arrow.to_numpy(pc.list_parent_indices(tokens)), tokens.flatten().dictionary_encode()
    codes, forms = arrow.to_numpy(encoded.indices), list(map(_normalize_text, encoded.dictionary.to_pylist()))
    word_of_form = arrow.to_numpy(pc.index_in(arrow.from_strings(forms), lexicon.words))
    words = word_of_form[codes]
    # Capitals mark an acronym, such as LA or UN, unless the whole text is in capitals.
    words[arrow.to_numpy(pc.utf8_is_upper(encoded.dictionary))[codes] & arrow.match_regex(text, r"\p{Ll}")[rows]] = -1
    is_english = are_stop_words(stem_words(forms)) & np.array([len(form) > 1 for form in forms], bool)
    token_rows = encode_one_hot(rows, len(text)).T.tocsr()
    word_presence = (token_rows @ encode_one_hot(words, len(lexicon.words))).sign()
    english_counts = (
        (token_rows @ encode_one_hot(np.where(is_english[codes], codes, -1), len(forms))).sign().sum(axis=1)
    )
    is_shared = lexicon.in_language[:, ENGLISH].copy()  # with English, as a function word or as a content word
    is_shared[word_of_form[is_english & (word_of_form >= 0)]] = True

    scores = word_presence @ lexicon.in_language.astype(np.float32)
    scores[:, ENGLISH] = HOMOGRAPH_WEIGHT * scores[:, ENGLISH] + english_counts
    languages = np.full(len(text), ENGLISH)
    for members in np.split(np.argsort(communities, kind="stable"), np.cumsum(np.bincount(communities))[:-1]):
        candidates = _find_candidate_languages(word_presence[members].sum(axis=0), is_shared, lexicon)
        languages[members] = candidates[_assign_languages(scores[members][:, candidates])]

    is_removed = (words >= 0) & (languages[rows] != ENGLISH) & lexicon.in_language[words, languages[rows]]
    if not is_removed.any():
        return text
    remaining_tokens = arrow.build_lists(
        arrow.set_null_where(is_removed, tokens.flatten()), arrow.get_list_sizes(tokens)
    )
    return pc.binary_join(remaining_tokens, arrow.make_scalar(" "))


def _find_candidate_languages(frequencies: np.ndarray, is_shared: np.ndarray, lexicon: _Lexicon) -> np.ndarray:
    """Return English, and the languages of which a community uses a leading word or two words that English lacks.

    A single other word is more likely a content word of another language, as "pan" is in Spanish and not in Welsh.
    """
    counts = frequencies[:, None] * lexicon.in_language
    is_used = (counts > MIN_SECOND_WORD_FRACTION * counts.max(axis=0)) & ~is_shared[:, None]
    is_candidate = (is_used.sum(axis=0) >= 2) | (is_used & lexicon.is_leading).any(axis=0)
    is_candidate[ENGLISH] = True
    return np.flatnonzero(is_candidate)


def _assign_languages(scores: np.ndarray) -> np.ndarray:
    """Return the most probable column for each row of word counts, with mixture weights that are fitted by EM."""
    likelihoods = np.exp(LOG_ODDS_PER_WORD * (scores - scores.max(axis=1, keepdims=True)), dtype=np.float64)
    posteriors = likelihoods
    for _ in range(EM_ITERATIONS):
        prior = (posteriors / posteriors.sum(axis=1, keepdims=True)).sum(axis=0) + 1e-3
        posteriors = likelihoods * prior
    return posteriors.argmax(axis=1)
