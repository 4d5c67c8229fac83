"""The scatter plot of accuracy against training time, for nrl-fast and its peers."""

from pathlib import Path

from contenders import RunnerCall
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox

from nrl_fast.benchmarking.result_cache import Record
from nrl_fast.benchmarking.suites import charts

OUR_COLOUR, PEER_COLOUR = "#c2410c", "#475569"
# Percentage points shown below the best accuracy. Lower scores are clamped, so that they do not compress the y axis.
ACCURACY_RANGE = 14
OFFSETS = [(x, y) for y in (0, 9, -9, 18, -18, 27, -27, 36, -36) for x in (7, -7)]  # of a label from its point


def plot_accuracy_against_time(records: dict[RunnerCall, Record], title: str, path: Path) -> str:
    """Save the plot to `path` and return its Markdown image link, or "" if no record has an accuracy."""
    scored = {contender: record for contender, record in records.items() if "accuracy_10" in record}
    if not scored:
        return ""
    figure, (axes,) = charts.create_panels([title], width=7.4, height=4.8)
    min_accuracy = max(record["accuracy_10"] for record in scored.values()) - ACCURACY_RANGE
    point_labels = []
    for contender, record in scored.items():
        score, colour = record["accuracy_10"], OUR_COLOUR if contender.is_ours else PEER_COLOUR
        point = (record["seconds"], max(score, min_accuracy))
        fill = colour if contender.uses_attributes else "white"
        axes.plot(*point, "v" if score < min_accuracy else "o", color=colour, markerfacecolor=fill, markersize=7)
        point_labels.append((contender.label + (f" ({score:.0f}%)" if score < min_accuracy else ""), point, colour))
    for owner, colour in (("nrl-fast", OUR_COLOUR), ("Other", PEER_COLOUR)):
        for inputs, fill in (("edges and text", colour), ("edges alone", "white")):
            axes.plot([], [], "o", color=colour, markerfacecolor=fill, label=f"{owner}, {inputs}")
    charts.set_log_scale(axes, "x")
    axes.set(xlabel="Seconds to train (log scale)", ylabel="Accuracy (%), trained on 10% of the labels")
    axes.margins(x=0.24, y=0.16)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    _add_point_labels(axes, point_labels)
    return charts.save_figure(figure, path, "Accuracy against time")


def _add_point_labels(axes: Axes, point_labels: list[tuple[str, tuple[float, float], str]]) -> None:
    """Annotate each point at the first of `OFFSETS` where the label is inside `axes` and overlaps nothing."""
    FigureCanvasAgg(axes.figure).draw()
    axes.figure.set_layout_engine("none")
    occupied_boxes = [Bbox([axes.transData.transform(point)] * 2).padded(5) for _, point, _ in point_labels]
    for label, point, colour in point_labels:
        for offset in [*OFFSETS, OFFSETS[0]]:
            style = {"color": colour, "fontsize": 9, "ha": "left" if offset[0] > 0 else "right", "va": "center"}
            text = axes.annotate(label, point, offset, textcoords="offset points", **style)
            box = text.get_window_extent()
            text.remove()
            if not box.count_overlaps(occupied_boxes) and axes.bbox.count_contains(box.corners()) == 4:
                break
        arrow_style = {"arrowstyle": "-", "color": "0.7", "relpos": (offset[0] < 0, 0.5), "shrinkA": 0, "shrinkB": 4}
        axes.annotate(
            label, point, offset, textcoords="offset points", arrowprops=arrow_style if offset[1] else None, **style
        )
        occupied_boxes.append(box.padded(1))
