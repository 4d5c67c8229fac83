"""The scatter plot as PNG or SVG, rendered by matplotlib."""

import io
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from nrl_fast.runtime.progress import log
from nrl_fast.tasks.legend import COLOURS, LegendGroup, format_for_display, format_legend_entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FONT = "DejaVu Sans"  # bundled with matplotlib


def render_image(
    points: np.ndarray, rows: np.ndarray, groups: list[LegendGroup], annotations: list[str], title: str, format: str
) -> bytes:
    """Return the image of a plot in which `points[i]`, of shape (2,), is row `rows[i]` of the embedding.

    `annotations` has a string for each point, or is empty. `format` is "png" or "svg".
    """
    import matplotlib

    families, missing_glyphs = select_fonts([title, *annotations, *(group.name for group in groups)])
    if format == "svg":
        missing_glyphs = set()  # SVG stores text, which the viewer renders with its own fonts
    elif missing_glyphs:
        log.warning(
            "No installed font has glyphs for %s, so they are escaped. Write .svg, or install Noto fonts.",
            "".join(sorted(missing_glyphs)[:5]),
        )
    rc_params: dict[Any, Any] = {
        "font.family": [*families, "sans-serif"],
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "nrl-fast",  # with the date omitted, this makes the output deterministic
    }
    buffer = io.BytesIO()
    with matplotlib.rc_context(rc_params), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = _draw_figure(points, rows, groups, annotations, title, missing_glyphs)
        figure.savefig(buffer, format=format, dpi=150, bbox_inches="tight", metadata={"Date": None})
    return buffer.getvalue()


def _draw_figure(
    points: np.ndarray,
    rows: np.ndarray,
    groups: list[LegendGroup],
    annotations: list[str],
    title: str,
    missing_glyphs: set[str],
) -> Figure:
    from matplotlib.figure import Figure  # not pyplot, which changes global state and needs a display

    figure = Figure(figsize=(8, 8))
    axes = figure.subplots()
    axes.set(xticks=[], yticks=[], title=format_for_display(title, missing_glyphs, 80))
    axes.margins(0.12 if annotations else 0.03)
    marker_size = float(np.clip(30_000 / len(points), 4, 60))
    handles = []
    for group in groups:
        x, y = points[np.isin(rows, group.rows)].T
        # Smaller groups are drawn above larger ones, and the grey groups below all.
        z_order = 2 - len(x) / len(points) if group.colour in COLOURS else 0.5 + group.is_label / 4
        handles.append(axes.scatter(x, y, marker_size, group.colour, marker=group.marker, linewidths=0, zorder=z_order))
    for name, point in zip(annotations, points, strict=False):
        axes.annotate(
            format_for_display(name, missing_glyphs), point, xytext=(5, 4), textcoords="offset points", fontsize=8
        )
    if any(group.is_label for group in groups):
        entries = [format_legend_entry(group, int(np.isin(rows, group.rows).sum()), missing_glyphs) for group in groups]
        marker_scale = (70 / marker_size) ** 0.5
        axes.legend(handles, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=marker_scale)
    return figure


def select_fonts(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Return installed font families that together cover `texts`, and the characters that no font has."""
    from matplotlib import font_manager, ft2font

    def find_missing_glyphs(characters: set[str], font: ft2font.FT2Font) -> set[str]:
        return {character for character in characters if not font.get_char_index(ord(character))}

    families = [FONT]
    missing = find_missing_glyphs(
        set(filter(str.isprintable, "".join(texts))), ft2font.FT2Font(font_manager.findfont(FONT))
    )
    # Scan the system, because matplotlib's cached font list omits fonts that were installed later.
    for file in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(OSError, RuntimeError):  # a font that matplotlib cannot use, such as a bitmap font
            font = ft2font.FT2Font(file)
            if (still_missing := find_missing_glyphs(missing, font)) != missing and not re.search(
                "Bold|Italic", font.style_name
            ):
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing = still_missing
    return families, missing
