"""The README's plot of accuracy against time on one real network, from the table that real.py writes.

python benchmarks/plot_real.py results/real.md -o docs/aminer.png
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from scatter import OUR_COLOUR, PEER_COLOUR

from nrl_fast.benchmarking.suites import charts
from nrl_fast.evaluation.tables import EMPTY_CELL


class Measurement(NamedTuple):
    command: str  # nrl-fast's commands are in backticks
    seconds: float
    accuracy: float


def read_measurements(markdown: str, network: str) -> list[Measurement]:
    """Return the rows for `network` that have an accuracy, from the tables in `markdown` with real.py's six columns."""
    rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in markdown.splitlines())
    return [
        Measurement(row[1], float(row[2].replace(",", "")), float(row[5]))
        for row in rows
        if len(row) == 6 and row[0] == network and row[5] != EMPTY_CELL
    ]


def plot_measurements(measurements: list[Measurement], network: str, path: Path) -> None:
    figure, (axes,) = charts.create_panels([f"Node classification on {network}"], width=4.8, height=3.6)
    for command, seconds, accuracy in measurements:
        is_ours = command.startswith("`")
        label, colour = (f"nrl-fast {command.strip('`')}", OUR_COLOUR) if is_ours else (command, PEER_COLOUR)
        axes.plot(seconds, accuracy, "o", color=colour, markersize=9)
        axes.annotate(label, (seconds, accuracy), (0, 9), textcoords="offset points", ha="center", color=colour)
    axes.margins(y=0.25)
    axes.set_xlim(0, 1.2 * max(measurement.seconds for measurement in measurements))
    axes.set(xlabel="Seconds from files to vectors", ylabel="Accuracy (%) from 10% of the labels")
    charts.save_figure(figure, path, "Accuracy against time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="the Markdown output of real.py")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the PNG or SVG file to write")
    parser.add_argument("--network", default="aminer", help="default: aminer")
    options = parser.parse_args()
    measurements = read_measurements(options.table.read_text(encoding="utf-8"), options.network)
    if not measurements:
        sys.exit(f"{options.table} has no row with an accuracy for the network {options.network!r}.")
    plot_measurements(measurements, options.network, options.output)
