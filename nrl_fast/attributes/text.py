"""Tokenisation, stemming and word counts."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import scipy.sparse as sp
import Stemmer

from nrl_fast.attributes.phrases import count_phrases, decode_phrases, encode_phrases, find_phrases
from nrl_fast.data import arrow
from nrl_fast.runtime.threads import parallel_map_slices, run_all_jobs

_BLOCK_BYTES, _TOKENS_PER_JOB = 2 << 20, 1 << 16
_LOWERCASE_OR_SPACE = np.array(
    [ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(128)], np.uint8
)
_PREFIX_TOKEN_COUNT = 24  # phrases are searched in this many leading tokens: a whole title; long texts need none
_FUNCTION_WORDS = """
    an the this that these those some any each all both other such no not
    about across after against among as at before between by during for from in into of off on onto out over
    per through to toward towards under up upon via with within without
    and or but if than then so also while whether
    he she it we you they him her them his its our your their my who whom whose which what when where why how
    am is are was were be been has have had do does did can could may might must shall should will would there
"""

# Scripts that do not separate words by spaces (or, in Korean, words from their particles).
_UNSEGMENTED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_CHARACTER = rf"[[{_UNSEGMENTED_SCRIPTS}]&&\p{{L}}]\p{{M}}*+"
_STEMMERS = {"Arabic": "arabic", "Devanagari": "hindi", "Cyrillic": "russian", "Greek": "greek", "Tamil": "tamil"}


@cache
def _compile_pattern(source: str) -> regex.Pattern:
    return regex.compile(source, regex.VERSION1)


class _TokenBlock(NamedTuple):
    """A row block of texts split at whitespace: text i has the tokens `distinct[codes[starts[i] : starts[i + 1]]]`."""

    distinct: pa.Array
    codes: np.ndarray
    starts: np.ndarray


class WordCounts(NamedTuple):
    counts: sp.csr_array  # shape (texts, len(words))
    words: list[str]  # stems, then two-stem phrases
    stem_by_form: dict[str, str]  # for each surface form in the texts

    @property
    def shape(self) -> tuple[int, int]:
        return self.counts.shape


def count_words(
    text: arrow.Values, phrases: list[str] | None = None, stem_aliases: Mapping[str, str] | None = None
) -> WordCounts:
    """Count the stems and phrases of each text. A stem that is a key of `stem_aliases` is counted as its value.

    If `phrases` is None, they are detected in `text`. Only the first `_PREFIX_TOKEN_COUNT` tokens of a text are
    searched for phrases. Arrow splits the texts at whitespace and deduplicates the tokens, so each distinct token is
    split into words only once.
    """
    blocks = dict(enumerate(run_all_jobs(_split_whitespace, _split_row_blocks(text))))
    tokens = pa.concat_arrays([block.distinct for block in blocks.values()]).dictionary_encode()
    token_words, words, stem_by_form = _map_tokens_to_words(tokens.dictionary, stem_aliases or {})
    token_rows = np.split(arrow.to_numpy(tokens.indices), np.cumsum([len(block.distinct) for block in blocks.values()]))

    is_informative = ~are_stop_words(words)

    def extract_prefixes(index: int) -> sp.csr_array:
        return _extract_prefix_words(blocks[index], token_words[token_rows[index]], is_informative)

    prefixes = dict(enumerate(run_all_jobs(extract_prefixes, range(len(blocks)))))
    pairs = find_phrases(list(prefixes.values())) if phrases is None else encode_phrases(phrases, words)

    def count_block(index: int) -> sp.csr_array:
        block = blocks.pop(index)  # frees the row block after it is counted
        counts = _build_count_matrix(block.codes, block.starts, len(block.distinct)) @ token_words[token_rows[index]]
        counts.sort_indices()
        return sp.hstack([counts, count_phrases(prefixes.pop(index), pairs)], format="csr") if len(pairs) else counts

    counts = sp.vstack(run_all_jobs(count_block, range(len(blocks))), format="csr")
    return WordCounts(counts, words + decode_phrases(pairs, words), stem_by_form)


def are_stop_words(words: list[str]) -> np.ndarray:
    """Return a mask of the English function words, and of single characters other than Han, Hangul and emoji."""
    is_single_character = np.fromiter(map(len, words), np.int64, len(words)) == 1
    word_character = r"[\p{Han}\p{Hangul}\p{Emoji_Presentation}]"
    is_single_character[is_single_character] = [
        word.isascii() or not _compile_pattern(word_character).match(word)
        for word in compress(words, is_single_character)
    ]
    return is_single_character | np.fromiter(
        map(set(stem_words(_FUNCTION_WORDS.split())).__contains__, words), bool, len(words)
    )


def is_free_text(column: arrow.Values) -> bool:
    """Return whether `column` is free text, from its first 500 non-null cells.

    They must average at least 3 words, and have more than min(50, half their number) distinct values.
    """
    cells = column.drop_null()[:500].to_pylist()
    if len(set(cells)) <= min(len(cells) // 2, 50):
        return False
    word = _compile_pattern(rf"(?:{_CHARACTER}){{2}}|(?<!\S)[\p{{L}}--[{_UNSEGMENTED_SCRIPTS}]]")
    return sum(len(word.findall(cell[:200])) for cell in cells) >= 3 * len(cells)


def _split_row_blocks(text: arrow.Values) -> list[arrow.Values]:
    """Split `text` into row blocks of about `_BLOCK_BYTES`, which bounds the memory of temporary arrays."""
    block_indices = np.cumsum(arrow.get_byte_lengths(text) + 8) // _BLOCK_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(block_indices)) + 1), len(text)]
    return [text[start:end] for start, end in pairwise(bounds)]


def _split_whitespace(text: arrow.Values) -> _TokenBlock:
    tokens = pc.ascii_split_whitespace(arrow.combine_chunks(text.cast(arrow.STRING)))
    encoded = tokens.values.dictionary_encode()
    return _TokenBlock(encoded.dictionary, arrow.to_numpy(encoded.indices), arrow.to_numpy(tokens.offsets))


def _build_count_matrix(codes: np.ndarray, starts: np.ndarray, column_count: int) -> sp.csr_array:
    """Return a CSR matrix of ones, with `indices` = `codes` and `indptr` = `starts`. Duplicates are not summed."""
    csr_arrays = np.ones(len(codes), np.float32), codes.astype(np.int32), starts.astype(np.int32)
    return sp.csr_array(csr_arrays, shape=(len(starts) - 1, column_count))


def _extract_prefix_words(block: _TokenBlock, token_words: sp.csr_array, is_informative: np.ndarray) -> sp.csr_array:
    """Return a row per text whose `indices` list the `is_informative` words of its leading tokens, in order."""
    token_counts = np.minimum(np.diff(block.starts), _PREFIX_TOKEN_COUNT)
    starts = np.append(0, np.cumsum(token_counts))
    words = token_words[block.codes[np.arange(starts[-1]) + np.repeat(block.starts[:-1] - starts[:-1], token_counts)]]
    is_retained = is_informative[words.indices]
    return _build_count_matrix(
        words.indices[is_retained], np.append(0, np.cumsum(is_retained))[words.indptr[starts]], len(is_informative)
    )


def _map_tokens_to_words(
    tokens: pa.Array, stem_aliases: Mapping[str, str]
) -> tuple[sp.csr_array, list[str], dict[str, str]]:
    """Return the count matrix (tokens, stems), the stems, and the stem of each surface form."""
    is_ascii = arrow.to_numpy(pc.string_is_ascii(tokens))
    ascii_indices, other_indices = np.flatnonzero(is_ascii), np.flatnonzero(~is_ascii)
    form_lists = parallel_map_slices(
        lambda rows: _tokenize_ascii(arrow.take(tokens, ascii_indices[rows])), len(ascii_indices), _TOKENS_PER_JOB
    )
    form_lists += [_tokenize_unicode(block) for block in _split_row_blocks(arrow.take(tokens, other_indices))]
    lists = arrow.take(pa.concat_arrays(form_lists), np.argsort(np.append(ascii_indices, other_indices), kind="stable"))
    encoded = lists.flatten().dictionary_encode()
    forms = arrow.to_lines(encoded.dictionary)
    stems = stem_words(forms)
    if stem_aliases:
        stems = [stem_aliases.get(stem, stem) for stem in stems]
    encoded_stems = arrow.from_lines(stems).dictionary_encode()
    columns = arrow.to_numpy(encoded_stems.indices)[arrow.to_numpy(encoded.indices)]
    counts = _build_count_matrix(columns, arrow.to_numpy(lists.offsets), len(encoded_stems.dictionary))
    return counts, arrow.to_lines(encoded_stems.dictionary), dict(zip(forms, stems, strict=True))


def _tokenize_ascii(tokens: pa.Array) -> pa.Array:
    """Return for each of `tokens` the list of its runs of letters and digits, in lower case."""
    data, offsets = arrow.to_raw_bytes(tokens)
    forms = pc.ascii_split_whitespace(arrow.from_raw_bytes(_LOWERCASE_OR_SPACE.take(data), offsets))
    return _group_words(forms.values, arrow.get_byte_lengths(forms.values) > 0, arrow.to_numpy(forms.offsets))


def _tokenize_unicode(tokens: pa.Array) -> pa.Array:
    """Return the list of words of each of `tokens`, in any script."""
    forms = arrow.from_strings(_tokenize("\n".join([*tokens.to_pylist(), ""])))
    is_word = ~arrow.to_numpy(pc.equal(forms, arrow.make_scalar("\n")))
    return _group_words(forms, is_word, np.append(0, np.flatnonzero(~is_word) + 1))


def _group_words(forms: pa.Array, is_word: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return the lists of `forms` that start at `offsets`, without the items where `is_word` is False."""
    word_offsets = np.append(0, np.cumsum(is_word))[offsets]
    return pa.LargeListArray.from_arrays(arrow.from_numpy(word_offsets), forms.filter(arrow.from_numpy(is_word)))


def _tokenize(text: str) -> list[str]:
    """Return the words and newlines of `text`. An unsegmented script yields character unigrams and bigrams."""
    if not text:  # compiling the patterns takes longer than encoding a small network
        return []
    # Soft hyphens, joiners, and the vowel points that Arabic and Hebrew writers may leave out.
    ignorable = r"[\p{Cf}--\u200b]|[\u0640\u064b-\u0652\u0670\ufe0f]|[\p{Hebrew}&&\p{M}]"
    text = _compile_pattern(ignorable).sub("", unicodedata.normalize("NFKC", text).casefold())
    word = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSEGMENTED_SCRIPTS}]]+|\p{{Emoji_Presentation}}|\n"
    matches = _compile_pattern(rf"(?=((?:{_CHARACTER}){{2}})?)({word}|{_CHARACTER})").findall(text)
    return [form for pair_and_single in matches for form in pair_and_single if form]


def get_stemmer_version() -> str:
    return Stemmer.version()


def stem_words(forms: list[str]) -> list[str]:
    """Stem each form with the Snowball stemmer of its script's main language: English for the Latin script."""
    stems = Stemmer.Stemmer("english", 0).stemWords(forms)
    is_ascii = "".join(forms).isascii()
    non_ascii_forms = [] if is_ascii else [(index, form) for index, form in enumerate(forms) if not form.isascii()]
    for script, language in _STEMMERS.items() if non_ascii_forms else ():
        stemmer, in_script = Stemmer.Stemmer(language, 0), _compile_pattern(rf"\p{{{script}}}").match
        for index, form in non_ascii_forms:
            if in_script(form):
                stems[index] = stemmer.stemWord(form) or form
    return stems
