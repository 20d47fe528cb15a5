"""Where a classifier predicts each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxml.columns import indexes, inputs
from jaxml.columns.inputs import Data
from jaxml.plot import canvas
from jaxml.plot.canvas import BLUE, COLOURS, MARKERS, ORANGE
from jaxml.plot.subjects import encoded, model_of
from jaxml.results.fit import Fit
from jaxml.results.model import Model


def boundary(
    result: Fit | Model,
    X: Data,
    y: Data,
    *,
    columns: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """A classifier's boundary h = 0.5 over two columns. Any others are held at their means."""
    model = model_of(result)
    if model.classes is None:
        raise ValueError("a decision boundary needs a classifier; use plot.fit")
    indexes.require_same_order(X=X, y=y)
    every_column = replace(model.features.columns, unused=())  # a dropped one may be drawn
    values, names = encoded(every_column, X), every_column.encoded
    if len(columns) != 2 or len(set(columns) & set(range(len(names)))) != 2:
        raise ValueError(f"a boundary needs two of X's {len(names)} columns; for one, use plot.fit")
    plane = values[:, list(columns)].astype(float)
    margin = 0.05 * np.ptp(plane, axis=0) + 1e-12
    grid = np.meshgrid(*np.linspace(plane.min(0) - margin, plane.max(0) + margin, 200).T)
    points = np.tile(values.mean(0, dtype=float), (grid[0].size, 1))
    points[:, list(columns)] = np.column_stack([axis.ravel() for axis in grid])
    z = model.z(points).reshape(grid[0].shape)

    ax = canvas.axes(ax)
    ax.contourf(*grid, np.tanh(z), [-2, 0, 2], colors=[BLUE, ORANGE], alpha=0.12)
    ax.contour(*grid, z, [0], colors="black", linewidths=1.8)
    shown = canvas.rows_to_show(len(values))
    labels = inputs.labels("y", y, len(values))[shown]
    for c, label in enumerate(model.classes):
        name = f"class {c}" if label == c else f"class {c}: {label}"
        members = plane[shown][labels == label]
        ax.scatter(*members.T, s=16, color=COLOURS[c], marker=MARKERS[c], label=name)
    ax.add_line(Line2D([], [], color="black", label="h = 0.5"))
    others = ", other columns at their means" if len(names) > 2 else ""
    canvas.label(ax, names[columns[0]], names[columns[1]], f"Decision boundary{others}")
    return canvas.legend(ax)
