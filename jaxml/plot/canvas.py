"""What every picture shares: its axes, its colours, and text that stays text."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

# Okabe and Ito's colours. Line styles and markers repeat what a colour says.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
BLUE, ORANGE, GREEN, PINK, SKY, RED = COLOURS
MARKERS = "o^sDvPX"
MOST_POINTS, MOST_CURVES = 3000, 14


def axes(ax: Axes | None, projection: str | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, since it looks for a display

        return pyplot.figure(figsize=(7.5, 4.5), layout="constrained").add_subplot(
            projection=projection
        )
    if projection and ax.name != projection:
        raise ValueError('a surface needs axes made with projection="3d"')
    return ax


def label(ax: Axes, x: str, y: str, title: str) -> None:
    # Names come from users' files, where a $ is a dollar and not the start of a formula.
    for setter, text in (ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title):
        setter(text, parse_math=False, usetex=False)


def legend(ax: Axes, **place: Any) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(fontsize="small", **place).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax


def short(value: Any) -> str:
    """Three digits, and 4000 rather than 4e+03."""
    return f"{float(f'{value:.3g}'):g}"


def rows_to_show(rows: int) -> np.ndarray:
    """As many rows as a scatter plot can show."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, MOST_POINTS), replace=False))
