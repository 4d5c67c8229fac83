"""Maps the Python name of an option to its command-line flag, for the commands and for the library's messages."""

_IRREGULAR_FLAGS = {
    "category_columns": "category-column",
    "drop_columns": "drop-column",
    "edge_feature_columns": "edge-feature-column",
    "feature_columns": "feature-column",
    "keep_labels": "keep-label",
    "links": "link",
    "missing_labels": "missing-label",
    "n_components": "dim",
    "n_jobs": "threads",
    "n_walks": "walks",
    "random_state": "seed",
    "relation_weights": "relation-weight",
    "text_columns": "text-column",
    "weighted": "weights",
}


def get_flag(name: str, enabled: bool = True) -> str:
    """Return the flag of the option `name`, or its negation unless `enabled`.

    >>> get_flag("id_column"), get_flag("n_jobs"), get_flag("weighted", False), get_flag("k")
    ('--id-column', '--threads', '--no-weights', '-k')
    """
    prefix = "--no-" if not enabled else "-" if name == "k" else "--"
    return prefix + _IRREGULAR_FLAGS.get(name, name.replace("_", "-"))
