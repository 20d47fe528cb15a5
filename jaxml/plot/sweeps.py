"""A sweep's curves, and its last losses over two settings."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator

from jaxml.plot import canvas
from jaxml.plot.canvas import BLUE, COLOURS, GREEN, MARKERS, MOST_CURVES, ORANGE, PINK, RED, SKY
from jaxml.results.sweep import PLAIN_DESCENT, Sweep

STYLES = {
    "converged": (GREEN, "-"),
    "slow": (BLUE, "--"),
    "stalled": (SKY, (0, (1, 1, 4, 1))),
    "separated": (PINK, "--"),
    "oscillating": (ORANGE, "-."),
    "diverged": (RED, ":"),
}


def sweep(result: Sweep, *, ax: Any = None) -> Axes:
    """J against the step for each setting, labelled with how it ended. The best is black.

    With seeds, a line is their mean and a band their range. Held-out losses are thin lines.
    """
    ax, seeds, is_best = canvas.axes(ax), result.seeds, result.is_best
    firsts = seeds * np.argsort(result.rates[::seeds], kind="stable")
    is_few, named = len(firsts) <= MOST_CURVES, set()
    for rank, first in enumerate(firsts):
        runs = slice(first, first + seeds)
        status = max(reversed(STYLES), key=list(result.statuses[runs]).count)  # the worst of a tie
        colour, style = STYLES[status]
        label = f"{_setting(result, first)}: {result.status_of(runs)}"
        look = {"color": colour, "linestyle": style, "linewidth": 1.3}
        if is_few:
            marks = {"marker": MARKERS[rank % 7], "markersize": 4, "markevery": (rank / 80, 0.2)}
            look |= marks | {"color": COLOURS[rank % 6]}
        if is_best[first]:
            label += ", best"
            look |= {"color": "black", "linewidth": 2.5, "zorder": 3}
        elif not is_few:  # one line in the legend for each status
            rates = np.unique(result.rates[result.statuses == status])
            span = f"{rates[0]:.2g} to {rates[-1]:.2g}" if len(rates) > 1 else f"{rates[0]:.2g}"
            label = "" if status in named else f"α = {span}: {status}"
            named.add(status)
        costs = np.clip(result.costs[runs], -1e100, 1e100)
        ax.plot(result.steps, costs.mean(0), label=label, **look)
        is_detailed = is_few or is_best[first]
        if seeds > 1 and is_detailed:
            low, high = costs.min(0), costs.max(0)
            ax.fill_between(result.steps, low, high, color=look["color"], alpha=0.15, linewidth=0)
        if result.held_out is not None and is_detailed:
            held_out = np.clip(result.held_out[runs], -1e100, 1e100).mean(0)
            ax.plot(result.steps, held_out, color=look["color"], linewidth=0.7)
    if result.held_out is not None:
        ax.plot([], [], color="grey", linewidth=0.7, label="thin lines: held-out loss")
    if seeds > 1:
        ax.fill_between([], [], color="grey", alpha=0.3, label=f"bands: range of {seeds} seeds")
    _frame_costs(ax, result)
    how = (
        "Gradient descent"
        if result.optimizer == PLAIN_DESCENT
        else f"Descent with {result.optimizer}"
    )
    canvas.label(ax, "step", "cost J(θ)", f"{how} at each learning rate α")
    return canvas.legend(ax, **canvas.BESIDE)


def heatmap(result: Sweep, x: str, y: str, *, ax: Any = None) -> Axes:
    """The last held-out loss, or else the last J, over two of a sweep's settings.

    Each cell is a mean over seeds, at the best values of any other settings.
    """
    if x == y or not {x, y} <= set(result.settings):
        names = ", ".join(map(repr, result.settings))
        raise ValueError(f"x and y must be two of the settings {names}, not {x!r} and {y!r}")
    final = (result.costs if result.held_out is None else result.held_out)[:, -1]
    final = np.where((result.statuses == "diverged") | ~np.isfinite(final), np.inf, final)
    if "seed" not in (x, y):
        final = final.reshape(-1, result.seeds).mean(1).repeat(result.seeds)
    xs, columns = np.unique(result.settings[x], return_inverse=True)
    ys, rows = np.unique(result.settings[y], return_inverse=True)
    cells = np.full((len(ys), len(xs)), np.inf)
    np.minimum.at(cells, (rows, columns), final)

    ax, shown = canvas.axes(ax), np.ma.masked_invalid(cells)
    is_wide = shown.count() > 0 and 0 < 5 * shown.min() < shown.max()
    scale = "log" if is_wide else "linear"
    image = ax.imshow(shown, cmap="viridis_r", norm=scale, origin="lower", aspect="auto")
    what = "cost J(θ)" if result.held_out is None else "held-out loss"
    bar = ax.figure.colorbar(image, ax=ax, label=f"last {what}")
    if is_wide and shown.max() < 100 * shown.min():
        bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.formatter = lambda value, _: canvas.short(value)
        bar.minorticks_off()
    for axis, values in (ax.xaxis, xs), (ax.yaxis, ys):
        stride = -(-len(values) // MOST_CURVES)
        axis.set_ticks(range(0, len(values), stride), map(canvas.short, values[::stride]))
    if len(xs) <= 10 and len(ys) <= MOST_CURVES:
        for (row, column), value in np.ndenumerate(cells):
            is_dark = np.isfinite(value) and image.norm(value) > 0.5
            text = canvas.short(value) if np.isfinite(value) else "diverged"
            look = {"color": "white" if is_dark else "black", "fontsize": "small"}
            ax.text(column, row, text, ha="center", va="center", **look)
    title = f"The last {what} with {result.optimizer}"
    if result.best is not None and "seed" not in (x, y):
        best = result.is_best.argmax()
        corner = columns[best] - 0.5, rows[best] - 0.5
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=RED, linewidth=2.5, clip_on=False))
        title += "; the best is framed"
    others = [name for name in result.settings if name not in (x, y, "seed")]
    if varied := [name for name in others if np.ptp(result.settings[name]) > 0]:
        title += f"\neach cell at its best {', '.join(varied)}"
    canvas.label(ax, x, y, title)
    return ax


def _setting(result: Sweep, run: int) -> str:
    """A run's rate and grid values, for a legend."""
    grid = [name for name in result.settings if name not in ("rate", "seed")]
    values = [f"{name} = {canvas.short(result.settings[name][run])}" for name in grid]
    return ", ".join([f"α = {canvas.short(result.rates[run])}", *values])


def _frame_costs(ax: Axes, result: Sweep) -> None:
    """Show the way down from the start, and let runs that blow up leave the picture."""
    curves = [result.costs] if result.held_out is None else [result.costs, result.held_out]
    start = max(losses[:, 0].max() for losses in curves)
    is_kept = result.statuses != "diverged"
    low = min(np.nanmin(losses[is_kept], initial=start) for losses in curves)
    if low > 0 and start > 5 * low:
        ax.set(yscale="log", ylim=(max(low, 1e-12 * start) / 1.3, 4 * start))
        if start < 100 * low:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set_major_formatter(lambda value, _: canvas.short(value))
            ax.minorticks_off()
    elif np.isfinite(start):
        drop = (start - low) or abs(start) or 1
        ax.set_ylim(low - 0.05 * drop, start + 0.5 * drop)
