"""The scatter plot as one self-contained HTML file, rendered by Plotly with WebGL."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from nrl_fast.tasks.legend import MAX_ANNOTATED_NODES, LegendGroup, format_for_display, format_legend_entry

MAX_TEXT_LENGTH = 300  # characters of each hover text, which bounds the file size
MAX_LINE_LENGTH = 60
PLOTLY_SYMBOLS = {
    "o": "circle",
    "^": "triangle-up",
    "s": "square",
    "D": "diamond",
    "v": "triangle-down",
    "X": "x",
    "P": "cross",
}


def render_page(
    points: np.ndarray,
    rows: np.ndarray,
    groups: list[LegendGroup],
    columns: Mapping[str, Sequence[str]],
    regions: Sequence[tuple[str, np.ndarray]],
    title: str,
) -> bytes:
    """Return the HTML of a plot in which `points[i]`, of shape (2,), is row `rows[i]` of the embedding.

    `columns` has a value for each point under "id", and optionally under "text", "label" and "community".
    `regions` are the annotations, each a name and the indices of its points.
    """
    from plotly.io.json import to_json_plotly
    from plotly.offline import get_plotlyjs

    marker_size = float(np.clip(400 / len(points) ** 0.5, 4, 12))
    show_ids = len(points) <= MAX_ANNOTATED_NODES
    traces = []
    for rank, group in enumerate(groups):
        point_indices = np.flatnonzero(np.isin(rows, group.rows)).tolist()
        x, y = points[point_indices].astype(np.float64).round(3).T.tolist()
        traces.append(
            {
                "type": "scattergl",
                "mode": "markers+text" if show_ids else "markers",
                "x": x,
                "y": y,
                "name": _escape_markup(format_legend_entry(group, len(point_indices))),
                "legendrank": rank,
                "showlegend": bool(group.name),
                "marker": {
                    "color": group.colour,
                    "symbol": PLOTLY_SYMBOLS[group.marker],
                    "size": marker_size,
                    "opacity": 0.8,
                },
                "text": [_escape_markup(format_for_display(columns["id"][point], set())) for point in point_indices]
                if show_ids
                else None,
                "textposition": "top center",
                "hoverinfo": "text",
                "hovertext": [
                    _format_hover_text({name: column[point] for name, column in columns.items()})
                    for point in point_indices
                ],
            }
        )
    draw_order = sorted(range(len(groups)), key=lambda index: (groups[index].is_label, -len(groups[index].rows)))
    layout = {
        "xaxis": {"visible": False},
        "yaxis": {"visible": False, "scaleanchor": "x"},
        "dragmode": "pan",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left"},
        "margin": {"l": 8, "r": 8, "t": 30, "b": 8},
        "legend": {"itemsizing": "constant"},
        "annotations": [_build_annotation(name, points[members]) for name, members in regions if len(members)],
    }
    figure = to_json_plotly({"data": [traces[index] for index in draw_order], "layout": layout}, engine="json")
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    substitutions = {
        "title": html.escape(format_for_display(title, set(), 200)),
        "plotly": get_plotlyjs(),
        "figure": figure,
    }
    return template.substitute(substitutions).encode()


def _escape_markup(text: str) -> str:
    """Escape <, > and &, as Plotly parses HTML tags in every string. It does not decode the entities of quotes."""
    return html.escape(text, quote=False)


def _format_hover_text(fields: Mapping[str, str]) -> str:
    """Return the hover markup of one node. The search script in page.html parses this format."""
    lines = [f"<b>{_escape_markup(format_for_display(fields['id'], set(), MAX_TEXT_LENGTH))}</b>"]
    text = format_for_display(fields.get("text", "")[: 4 * MAX_TEXT_LENGTH], set(), 4 * MAX_TEXT_LENGTH)
    text = text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…"
    lines += map(
        _escape_markup,
        textwrap.wrap(text, MAX_LINE_LENGTH, break_on_hyphens=False) if len(text) > MAX_LINE_LENGTH else [text],
    )
    for name in ("label", "community"):
        if fields.get(name):
            lines.append(f"<i>{name}: {_escape_markup(format_for_display(fields[name], set(), MAX_LINE_LENGTH))}</i>")
    return "<br>".join(filter(None, lines))


def _build_annotation(name: str, points: np.ndarray) -> dict[str, Any]:
    """Return a Plotly annotation at the medoid of at most 300 `points`, by the square root of the distance.

    The centroid of a scattered community may lie in empty space.
    """
    sample = points[:: 1 + len(points) // 300]
    x, y = sample[np.sqrt(np.linalg.norm(sample[:, None] - sample, axis=2)).sum(axis=1).argmin()].tolist()
    text = _escape_markup(format_for_display(name, set()))
    return {"x": x, "y": y, "text": text, "showarrow": False, "yshift": -14, "bgcolor": "rgba(255,255,255,0.8)"}
