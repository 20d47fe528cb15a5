"""What many fits show: losses against the penalty or the rows."""

import numpy as np
from matplotlib.axes import Axes

from jaxml.plot import canvas
from jaxml.plot.canvas import BLUE, RED
from jaxml.results.studies import LearningCurve, Validation


def validation(result: Validation, *, ax: Axes | None = None) -> Axes:
    """Training and held-out loss against λ."""
    ax = _losses(canvas.axes(ax), result.lams, result)
    ax.axvline(result.best_lam, color="black", ls=":", label=f"best λ = {result.best_lam:.3g}")
    if result.lams.all():
        ax.set_xscale("log")
    elif result.lams.any():
        ax.set_xscale("symlog", linthresh=result.lams[result.lams > 0].min())
    canvas.label(ax, "penalty λ", "mean loss", "Cross-validation")
    return canvas.legend(ax)


def learning_curve(result: LearningCurve, *, ax: Axes | None = None) -> Axes:
    """Training and held-out loss against the number of training rows."""
    ax = _losses(canvas.axes(ax), result.sizes, result)
    canvas.label(ax, "training rows", "mean loss", "Learning curve")
    return canvas.legend(ax)


def _losses(ax: Axes, x: np.ndarray, result: Validation | LearningCurve) -> Axes:
    order = np.argsort(x)
    ax.plot(x[order], result.train[order], "o--", color=BLUE, markersize=4, label="training rows")
    ax.plot(x[order], result.held_out[order], "s-", color=RED, markersize=4, label="held-out rows")
    held = result.held_out[np.isfinite(result.held_out)]
    if len(held) and 0 < 20 * held.min() < held.max():
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], held.min() / 1e3))
    return ax
