"""A fitted model over its data."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from jaxml.columns import indexes, inputs
from jaxml.columns.inputs import Data
from jaxml.plot import canvas
from jaxml.plot.canvas import BLUE, RED
from jaxml.plot.subjects import encoded, model_of
from jaxml.results.fit import Fit
from jaxml.results.model import Model


def fit(result: Fit | Model, X: Data, y: Data, *, ax: Axes | None = None) -> Axes:
    """The fitted curve over the data. With several columns, y is drawn against h or z."""
    model = model_of(result)
    indexes.require_same_order(X=X, y=y)
    columns = model.features.columns
    if len(columns.encoded) == 1:  # it is drawn, even if the model has dropped it
        columns = replace(columns, unused=())
    values = encoded(columns, X)
    y_label = str(getattr(y, "name", None) or "y")
    if model.classes is not None:
        y = inputs.labels("y", y, len(values)) == model.classes[1]
        y_label = f"probability of {model.classes[1]}"
    y = inputs.vector("y", y, len(values))
    shown = canvas.rows_to_show(len(values))
    if values.shape[1] == 1:
        x, x_label = values[shown, 0], columns.encoded[0]
        grid = np.linspace(values.min(), values.max(), 300)
        curve = model.h(model.z(grid[:, None]))
    else:
        x = model.z(values[shown])
        x_label = "prediction" if model.kind == "linear" else "z = θᵀx"
        grid = np.linspace(x.min(), x.max(), 300)
        curve = model.h(grid)
    ax = canvas.axes(ax)
    ax.scatter(x, y[shown], s=14, color=BLUE, alpha=0.6, linewidths=0, label="data")
    ax.plot(grid, curve, color=RED, linewidth=2, label="model")
    canvas.label(ax, x_label, y_label, "The fitted model over the data")
    return canvas.legend(ax)
