"""A t-SNE scatter plot of the vectors, as an image or an interactive HTML page."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nrl_fast.data.embedding import Embedding
from nrl_fast.io.results.output import AnyPath, check_output, write_atomically
from nrl_fast.models.estimator_mixin import to_seed
from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag
from nrl_fast.tasks.image import render_image
from nrl_fast.tasks.labels import as_labels, as_text, build_node_columns
from nrl_fast.tasks.layout import compute_layout
from nrl_fast.tasks.legend import MAX_ANNOTATED_NODES, build_legend_group, group_nodes, sample_plot_rows
from nrl_fast.tasks.page import render_page

DEFAULT_SAMPLE_SIZES = {"png": 3000, "svg": 3000, "html": 50_000}  # default of `sample` for each format
_MAX_COMMUNITIES_WITH_LONG_NAMES = 15  # with more communities, annotations of three terms overlap


@dataclass(frozen=True)
class Picture:
    """A rendered plot that a notebook displays inline.

    Attributes
    ----------
    format : {"png", "svg", "html"}
    content : bytes
        The content of a file in that format.
    """

    format: str
    content: bytes = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        return self.content if self.format == "png" else None

    def _repr_svg_(self) -> str | None:
        return self.content.decode() if self.format == "svg" else None

    def _repr_html_(self) -> str | None:
        """Return the page in an iframe, which isolates its script and styles from the notebook."""
        iframe = '<iframe sandbox="allow-scripts allow-downloads" style="width:100%;height:640px;border:0" srcdoc="{}">'
        return f"{iframe.format(html.escape(self.content.decode()))}</iframe>" if self.format == "html" else None


def get_plot_format(path: AnyPath) -> str:
    format = Path(path).suffix.lower()[1:]
    if format not in DEFAULT_SAMPLE_SIZES:
        raise InputError(f"The plot's file name must end in .html, .png or .svg, not {path}.")
    return format


def plot_embedding(
    embedding: Embedding,
    labels: Any = None,
    path: AnyPath | None = None,
    *,
    text: Any = None,
    features: Any = None,
    k: int | None = None,
    format: str | None = None,
    sample: int | None = None,
    random_state: Any = 0,
    title: str = "",
    n_jobs: int | None = -1,
) -> Picture | None:
    """Render a t-SNE scatter plot of `embedding`.

    An HTML page always shows communities. An image is coloured by community if `text`, `features` or `k` is set,
    and then does not accept `labels`.

    Parameters
    ----------
    embedding : Embedding
    labels : mapping, pandas Series or Labels, optional
        A label or a list of labels for each id, which determine the colours.
    path : str or Path, optional
        The output file.
    text, features : optional
        The attributes that name the communities, as in `Embedding.communities`.
    k : int, optional
        The number of communities. By default it is selected from the vectors.
    format : {"png", "svg", "html"}, optional
        By default the suffix of `path`, or "png" without a `path`.
    sample : int, optional
        The maximum number of nodes to draw, labelled nodes first. By default 3,000, or 50,000 for "html".
    random_state : int, RandomState, Generator or None
        The seed of the sample, the communities and t-SNE.
    title : str
        The prefix of the plot's title.
    n_jobs : int or None
        The number of threads; -1 uses all cores.

    Returns
    -------
    Picture or None
        The plot if `path` is None.
    """
    format = format or ("png" if path is None else get_plot_format(path))
    if format not in DEFAULT_SAMPLE_SIZES:
        raise InputError(f"format must be one of {', '.join(DEFAULT_SAMPLE_SIZES)}, not {format!r}.")
    if path is not None:
        check_output(path)
    sample, seed = DEFAULT_SAMPLE_SIZES[format] if sample is None else sample, to_seed(random_state)
    if sample < 1:
        raise InputError(f"sample ({get_flag('sample')}) must be at least 1, not {sample}.")
    has_community_options = any(option is not None for option in (text, features, k))
    if has_community_options and labels is not None and format != "html":
        raise InputError("A PNG or SVG plot shows labels or communities (text, features, k). For both, write .html.")
    labels, text = None if labels is None else as_labels(labels), as_text(text, embedding)
    groups = group_nodes(embedding, labels)
    if has_community_options or format == "html":
        communities = embedding.communities(k, text=text, features=features, random_state=seed or 0, n_jobs=n_jobs)
        names = [f"{group.cluster}: {group.format_name()}" for group in communities.groups]
        if labels is None:
            groups = [
                build_legend_group(index, name, np.flatnonzero(communities.assignments == index))
                for index, name in enumerate(names)
            ]

    # Spawn an independent stream, or the sample would correlate with labels that were drawn from the same seed.
    rows = sample_plot_rows(groups, sample, np.random.default_rng(seed).spawn(1)[0])
    sampled = Embedding([embedding.ids[row] for row in rows], embedding.vectors[rows])
    points = compute_layout(sampled.vectors, seed, n_jobs)
    count_text = f"{len(rows):,}" if len(rows) == len(embedding) else f"{len(rows):,} of {len(embedding):,}"
    title = f"{title}: t-SNE of {count_text} nodes" if title else f"t-SNE of {count_text} nodes"
    if format == "html":
        clusters = communities.assignments[rows]
        columns = {"id": sampled.ids, "community": [names[cluster] for cluster in clusters]}
        columns |= build_node_columns(sampled, text, labels, require_shared_ids=False)
        term_count = 3 if len(communities.groups) <= _MAX_COMMUNITIES_WITH_LONG_NAMES else 1
        regions = [
            (group.format_name(term_count), np.flatnonzero(clusters == group.cluster)) for group in communities.groups
        ]
        content = render_page(points, rows, groups, columns, regions, title)
    else:
        content = render_image(
            points, rows, groups, list(sampled.ids) if len(rows) <= MAX_ANNOTATED_NODES else [], title, format
        )
    if path is None:
        return Picture(format, content)
    with write_atomically(path) as file:
        file.write(content)
    return None
