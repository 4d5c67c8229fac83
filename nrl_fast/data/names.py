"""Conventional column names, and the strings that denote a missing value."""

import re


def _to_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# (source names, target names), by priority: if `source` and `target` are present, `start` and `end` are times.
ENDPOINT_PAIRS = (
    (_to_word_set("source src"), _to_word_set("target tgt dst dest destination")),
    (
        _to_word_set("subject head citing follower sender child"),
        _to_word_set("object tail cited followee followed receiver parent"),
    ),
    (
        _to_word_set("source src from start origin sender"),
        _to_word_set("target tgt dst dest destination to end recipient"),
    ),
)
ENDPOINT = frozenset().union(
    *(endpoint_names for pair in ENDPOINT_PAIRS for endpoint_names in pair),
    _to_word_set("left right friend neighbor neighbour"),
)
WEIGHT = _to_word_set(
    "weight weights edgeweight w value count score rating strength frequency freq amount similarity plays"
)
RATING = _to_word_set("rating ratings stars score")  # weights of which the last for a pair counts
EVENT = (  # a pattern for the names of counts and flags, where 0 means that no event occurred
    r"(click|view|visit|play|purchase|order|watch|listen|download|install|open|count|label|amount)(e?d|e?s)?"
    r"|bought|converted|conversions?|freq|frequency|quantity|qty|y|class"
)
# Words that may qualify a name in `WEIGHT`, as in `combined_score`.
WEIGHT_QUALIFIER = _to_word_set("edge link combined total overall confidence interaction play cosine jaccard")
DISTANCE = _to_word_set("distance dist length cost pvalue pval qvalue padj fdr")
RELATION = _to_word_set("relation relationship rel predicate type edgetype kind")
ID = _to_word_set("id ids node nodes vertex identifier")
ROW_KEY = _to_word_set("edge link row id index key number no unnamed")
IDENTIFIER = _to_word_set("isbn issn doi asin uuid guid url uri href")  # unique per node, so useless as features
TEXT = _to_word_set("text texts title abstract description content body summary bio keywords")
LABEL = _to_word_set("label labels class")
GROUP = _to_word_set("category group topic community cluster type y")  # common for labels and for features
USER = _to_word_set("user customer visitor author person member actor student patient reviewer uid")
ITEM = _to_word_set(
    "item product paper movie film book song track artist tag business company doc document page asin sku"
)
ENTITY = USER | ITEM | _to_word_set("name key protein gene pid u v")
TIME = _to_word_set("time timestamp ts date datetime year day month created createdat unixtime")
CLASS_CODE = _to_word_set("class classes category code id cluster community group topic type zip postcode")
MEASUREMENT = _to_word_set(
    "age year years price cost amount income salary revenue sales duration days hours minutes seconds length height "
    "weight size distance temperature count total quantity score percent views citations"
)
CONVENTIONAL = ENDPOINT | WEIGHT | RELATION | ID | TEXT | LABEL | GROUP | ENTITY | TIME

_MARKERS = r"|NA|N/A|n/a|NaN|nan|null|NULL|#N/A|<NA>|NaT|\\N"  # what programs write for a missing value
MISSING = rf"^({_MARKERS})$"
# In a column of labels, also the other markers that pandas.read_csv knows, and the errors of spreadsheets.
MISSING_LABEL = (
    rf"^({_MARKERS}|na|None|N/a|Null|NAN|-nan|-NaN|[nN]\.[aA]\.?|#NA|#N/A N/A|-?1\.#(IND|QNAN)"
    r"|#(VALUE|REF|DIV/0|NULL)!)$"
)
# In a string column, "none" and "unknown" are categories. In a numeric or date column they are missing values.
MISSING_NUMBER = rf"(?i)^({_MARKERS}|none|nil|missing|unknown|\?|-+|–|—|\.)$"


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, without digits: `fromUser_2` gives from and user."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _strip_type_annotation(name)[:100]).casefold())


def normalize_name(name: str) -> str:
    """Strip case, punctuation and a final number or 'id': `FromNodeId`, `node_1`, `User ID` give from, node, user."""
    letters = re.sub(r"[\W_]+", "", _strip_type_annotation(name)[:100].casefold())
    return re.sub(r"(?<=..)(node|nodeid|id)?\d*$|(?<=node)[ab]$", "", letters, count=1)


def _strip_type_annotation(name: str) -> str:
    """Strip Neo4j's and RecBole's types: `:START_ID(Cook)` gives `:START_ID`, and `weight:float` gives `weight`."""
    return re.sub(r"(?<=ID)\(.*\)$|:(int|long|float|double|string|token|token_seq|float_seq)$", "", name)


def is_unnamed(name: str) -> bool:
    """Return whether `name` is one that pandas or a spreadsheet gives to a column of row numbers."""
    return bool(re.fullmatch(r"|#|unnamed: \d+|__index_level_0__", name.casefold()))


def has_id_suffix(name: str) -> bool:
    return bool(re.search(r"[\W_](?i:id)$|[a-z]I[dD]$", _strip_type_annotation(name)[-4:]))


def is_row_key_name(name: str) -> bool:
    """Return whether `name` denotes a row key, as `id`, `orderID`, `row_index` and `key` do."""
    return has_id_suffix(f"_{name}") or bool(re.search(r"(\b|_)(index|key)$", name))


def is_identifier_name(name: str) -> bool:
    """Return whether the last word of `name` is 'id' or is in `IDENTIFIER`, such as `doi`."""
    return has_id_suffix(name) or not IDENTIFIER.isdisjoint(split_words(name)[-1:])


def rank_weight_name(name: str) -> int:
    """Return 3 for `weight`, 2 for the rest of `WEIGHT`, 1 for a compound such as `combined_score`, and else 0."""
    words, stem = set(split_words(name)), normalize_name(name)
    is_compound = bool(words & WEIGHT) and words <= WEIGHT | WEIGHT_QUALIFIER
    return 0 if has_id_suffix(name) else 3 if stem == "weight" else 2 if stem in WEIGHT else int(is_compound)


def mentions_id(name: str) -> bool:
    """Return whether `name` is one of node ids, or has 'id' elsewhere, as `orderid` and `Gene ID A` do."""
    return is_node_id_name(name) or any(
        re.fullmatch(r"id|\w{3,}(?<!pa|al)(?<!b)id", word) for word in split_words(name)
    )


def is_node_id_name(name: str) -> bool:
    """Return whether `name` denotes node ids, as `node`, `user` and `paper_id` do."""
    return normalize_name(name) in ID | ENTITY or has_id_suffix(name)
