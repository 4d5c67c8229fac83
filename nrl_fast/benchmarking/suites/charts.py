"""Plotting helpers for the suites."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from nrl_fast.io.results.output import write_atomically


def create_panels(
    titles: Sequence[str], rows: int = 1, width: float = 4.0, height: float = 3.8
) -> tuple[Figure, list[Axes]]:
    """Return a figure and one `Axes` per title, in row-major order. `width` and `height` are inches per panel."""
    columns = len(titles) // rows
    figure = Figure(figsize=(width * columns + 2.4, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel, title in zip(axes, titles, strict=True):
        panel.set(title=title, axisbelow=True)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="0.9")
    return figure, axes


def draw_grouped_bars(panel: Axes, groups: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    """Draw one bar per series in each group. A series with "published" in its label is hatched."""
    width = 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        style: dict = {"color": "white", "edgecolor": "0.3", "hatch": "////"} if "published" in label else {}
        panel.bar(np.arange(len(groups)) - 0.4 + (index + 0.5) * width, values, width, label=label, **style)
    panel.set_xticks(range(len(groups)), groups)


def set_log_scale(panel: Axes, axis_name: str) -> None:
    """Make the axis "x" or "y" logarithmic, with decimal tick labels at 1, 2, 5, 10, ..."""
    panel.set(**{f"{axis_name}scale": "log"})
    axis = getattr(panel, f"{axis_name}axis")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    panel.minorticks_off()


def save_figure(figure: Figure, path: Path, caption: str) -> str:
    """Add a shared legend if `figure` has none, write it to `path`, and return a Markdown image link."""
    entries: dict = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries and not figure.legends:
        figure.legend(entries.values(), entries, loc="outside right upper", frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:], dpi=100)
    with write_atomically(path) as file:
        file.write(buffer.getvalue())
    return f"![{caption}]({path.name})"
