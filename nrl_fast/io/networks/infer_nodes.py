"""Infers the `NodeSchema` of a table from the reading options, its header and its values."""

from collections.abc import Collection
from dataclasses import replace

from nrl_fast.data import arrow, names
from nrl_fast.io.networks.schema import NodeSchema
from nrl_fast.io.options import ReadOptions
from nrl_fast.io.tables.numbers import compute_numeric_fraction, is_numeric_column, sample_numbers
from nrl_fast.io.tables.table import Table
from nrl_fast.runtime.errors import InputError


def infer_node_schema(
    table: Table,
    options: ReadOptions,
    known_ids: arrow.Values | None = None,
    *,
    text: bool = False,
    features: bool = False,
    optional: bool = False,
    link_schema: NodeSchema | None = None,
    excluded_features: Collection[int] = (),
) -> NodeSchema:
    """Return the schema of `table`, with text and feature columns if `text` and `features` are set.

    Label columns, the links of `link_schema` and `excluded_features` are text or features only if an option names them.
    Unless `optional` is set, finding none of the requested columns raises `InputError`. `known_ids` are the ids in the
    edges.
    """
    link_schema = link_schema or NodeSchema()
    has_no_ids = features and not text and has_implicit_ids(table, options, known_ids)
    id_index = None if has_no_ids else find_id_column(table, options)
    reserved = {*table.find_named_columns(names.LABEL), *link_schema.find_roles(table)["links"]}
    candidates = [index for index in list_non_id_columns(table, id_index) if index not in reserved]
    text_indices = _find_text_columns(table, options, candidates, features or optional) if text else []
    feature_indices = [
        table.resolve_column(column, "feature_columns") for column in options.feature_columns if features
    ]
    if features and not feature_indices:
        feature_indices = sorted(set(candidates).difference(text_indices, excluded_features))
    if (text or features) and not optional and not text_indices + feature_indices:
        role = "text" if text else "feature"
        raise InputError(f"{table.name} has no {role} column beside its ids. Name one with --{role}-column.")
    categorical = [
        table.resolve_column(column, "category_columns")
        for column in (options.category_columns if feature_indices else ())
        # An edge feature's position denotes another column here, and its name may be absent.
        if not options.is_edge_feature(column)
        or (not str(column).isdecimal() and table.find_column(column) is not None)
    ]
    if feature_indices and not options.feature_columns and feature_indices[-1] not in categorical:
        _check_no_label_column(table, feature_indices)
    return replace(
        link_schema,
        id_column=None if id_index is None else table.get_column_key(id_index),
        text_columns=tuple(map(table.get_column_key, text_indices)),
        feature_columns=tuple(map(table.get_column_key, feature_indices)),
        category_columns=tuple(map(table.get_column_key, categorical)),
        decimal=options.decimal,
    )


def find_id_column(table: Table, options: ReadOptions) -> int:
    """Return the index of `id_column`, else of a column named id or node, else the first that is not pandas' index."""
    named = table.find_named_columns(names.ID)
    if options.id_column is not None:
        # `id_column` applies to all files, so a file with an obvious id column need not have it.
        has_obvious_ids = named or not table.header or len(table.columns) == 1 or table.id_column_index is not None
        if table.find_column(options.id_column) is not None or not has_obvious_ids:
            return table.resolve_column(options.id_column, "id_column")
    if table.id_column_index is not None:
        return table.id_column_index
    if table.header and names.has_id_suffix(table.header[0]):
        return 0
    if named:
        return named[0]
    if table.has_index() and names.is_node_id_name(table.header[1]):  # type: ignore[index]
        return int(arrow.match_regex(table.get_strings(0)[:1000], r"^\d+$").all())
    return 0


def has_implicit_ids(table: Table, options: ReadOptions, known_ids: arrow.Values | None = None) -> bool:
    """Return whether row i is node i, as in OGB's files: there is only one column, or the first cannot contain ids."""
    if options.ids or (options.ids is None and _has_leading_ids(table, options, known_ids)):
        return False
    if table.has_blank_rows:
        raise InputError(f"{table.name} has no ids, so its rows count the nodes, but some are empty. Write NA in them.")
    return True


def _has_leading_ids(table: Table, options: ReadOptions, known_ids: arrow.Values | None) -> bool:
    is_named = table.find_named_columns(names.ID) or names.is_node_id_name(table.get_column_name(0))
    if is_named or options.id_column is not None or table.id_column_index is not None or table.has_index():
        return True
    first_values = sample_numbers(table, 0)
    if len(table.columns) == 1 or (len(first_values) > 4 and set(first_values) <= {0, 1}):
        return False
    if not (first_values % 1).any():
        return True
    # A fraction may be an id, as arXiv's 704.0001 is.
    if known_ids is None:
        return bool(table.header) or len(table.columns) == 2
    return bool(arrow.find_members(known_ids, [cell for cell in table.sample_cells(0) if "." in cell]))


def list_non_id_columns(table: Table, id_index: int | None) -> list[int]:
    return [index for index in table.available_columns if index != id_index]


def _find_text_columns(table: Table, options: ReadOptions, candidates: list[int], with_features: bool) -> list[int]:
    """Return `text_columns`, else the columns with conventional text names, else all `candidates` that have words."""
    if options.text_columns:
        return [table.resolve_column(column, "text_columns") for column in options.text_columns]
    named = sorted(set(table.find_named_columns(names.TEXT)).intersection(candidates))
    captions = (
        [] if named else [index for index in table.find_named_columns({"label"}) if _has_node_names(table, index)]
    )
    if captions or (len(candidates) == 1 and not with_features):
        return captions or candidates
    if named or with_features:
        return [index for index in named if table.is_blank(index) or _has_words(table, index)]
    return [index for index in candidates if _has_words(table, index)]


def _has_words(table: Table, index: int) -> bool:
    """Return whether a column is neither numbers, nor named as an identifier, nor mostly URLs or email addresses."""
    cells = arrow.set_null_if_empty(table.get_strings(index)).drop_null()[:1000]
    if compute_numeric_fraction(cells) == 1 or names.is_identifier_name(table.get_column_name(index)):
        return False
    return arrow.match_regex(cells, r"^(\w+://|www\.|[\w.+-]+@)\S+$").mean() < 0.5


def _has_node_names(table: Table, index: int) -> bool:
    """Return whether a "label" column contains node names, as in Gephi: non-numeric and over 90% distinct."""
    cells = [cell for cell in table.sample_cells(index) if cell]
    return len(cells) > 2 and len(set(cells)) > 0.9 * len(cells) and not is_numeric_column(table, index)


def _check_no_label_column(table: Table, indices: list[int]) -> None:
    """Raise `InputError` if the last column of a headerless table may be the label, as in many data sets.

    That is a column of strings, or of at most 50 integer codes, whose type no other column has.
    """
    *others, last = indices
    if table.header or len(others) < 3 or last != table.column_indices[-1]:
        return

    def classify_column(index: int) -> str:
        values = sample_numbers(table, index)
        if not len(values):
            return "strings"
        return "fractions" if (values % 1).any() else "flags" if set(values) <= {0, 1} else "counts"

    last_type, other_types = classify_column(last), set(map(classify_column, others[:200]))
    is_code = last_type != "fractions" and len(others) >= 8 and other_types <= {"fractions", "flags"}
    is_class = last_type == "strings" or (is_code and len(set(table.sample_cells(last))) <= 50)
    if is_class and last_type not in other_types:
        interpretations = {
            "it is the class": {"drop_columns": last + 1},
            "it is a feature": {"category_columns": last + 1},
        }
        raise table.make_ambiguity_error(
            "the last column is unlike the others. It may be the class, which training must not see.", interpretations
        )
