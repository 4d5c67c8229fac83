"""Formatting of scores as JSON, and as Markdown tables that are aligned for a terminal."""

from collections.abc import Iterable, Sequence

import numpy as np

EMPTY_CELL = "–"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], left_column_count: int = 1) -> str:
    """Return a Markdown table with the first `left` columns left-aligned and the others right-aligned."""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(
        1, ["-" * (width - 1) + ("-" if index < left_column_count else ":") for index, width in enumerate(widths)]
    )
    padded = (
        [(cell.ljust if index < left_column_count else cell.rjust)(widths[index]) for index, cell in enumerate(row)]
        for row in cells
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def append_messages(table: str, messages: Sequence[str]) -> str:
    return table + "\n\n" + "\n".join(messages)


def summarize_runs(runs: Sequence[float]) -> dict[str, object]:
    """Return the mean, the standard deviation and the values of `runs`, for JSON."""
    return {"mean": float(np.mean(runs)), "std": float(np.std(runs)), "runs": [float(run) for run in runs]}


def format_mean_std(runs: Sequence[float]) -> str:
    """Return "mean ± std", or only the mean for a single run.

    A positive std below 0.05 gets enough decimals to show its first significant digit.
    """
    std = round(float(np.std(runs)), 9)
    decimals = -int(np.floor(np.log10(std))) if 0 < std < 0.05 else 1
    return f"{np.mean(runs):.1f}" + (f" ± {std:.{decimals}f}" if len(runs) > 1 else "")


def format_significant(value: float) -> str:
    """Format `value` with at least three significant digits and no exponent."""
    return f"{value:,.{max(0, 2 - int(np.floor(np.log10(value)))) if value > 0 else 0}f}"
