"""One function for each picture. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxml.columns import indexes, inputs
from jaxml.columns.frames import Columns
from jaxml.columns.inputs import Data
from jaxml.objective.objective import Objective
from jaxml.objective.plain import flat_point, plain_function
from jaxml.objective.traced import TracedCost
from jaxml.objective.traced import values as values_at
from jaxml.results.clusters import Clustering
from jaxml.results.fit import Fit
from jaxml.results.model import Model
from jaxml.results.studies import LearningCurve, Validation
from jaxml.results.sweep import PLAIN_DESCENT, Sweep
from jaxml.runtime.precision import precise
from jaxml.tools.fit import fit as exact_fit

# Okabe and Ito's colours. Line styles and markers repeat what a colour says.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
BLUE, ORANGE, GREEN, PINK, SKY, RED = COLOURS
STYLES = {
    "converged": (GREEN, "-"),
    "slow": (BLUE, "--"),
    "stalled": (SKY, (0, (1, 1, 4, 1))),
    "separated": (PINK, "--"),
    "oscillating": (ORANGE, "-."),
    "diverged": (RED, ":"),
}
MARKERS = "o^sDvPX"
MOST_POINTS, MOST_CURVES = 3000, 14


def sweep(result: Sweep, *, ax: Any = None) -> Axes:
    """J against the step for each setting, labelled with how it ended. The best is black.

    With seeds, a line is their mean and a band their range. Held-out losses are thin lines.
    """
    ax, seeds, is_best = _axes(ax), result.seeds, result.is_best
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
    _label(ax, "step", "cost J(θ)", f"{how} at each learning rate α")
    return _legend(ax, loc="upper left", bbox_to_anchor=(1, 1))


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

    ax, shown = _axes(ax), np.ma.masked_invalid(cells)
    is_wide = shown.count() > 0 and 0 < 5 * shown.min() < shown.max()
    scale = "log" if is_wide else "linear"
    image = ax.imshow(shown, cmap="viridis_r", norm=scale, origin="lower", aspect="auto")
    what = "cost J(θ)" if result.held_out is None else "held-out loss"
    bar = ax.figure.colorbar(image, ax=ax, label=f"last {what}")
    if is_wide and shown.max() < 100 * shown.min():
        bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.formatter = lambda value, _: _short(value)
        bar.minorticks_off()
    for axis, values in (ax.xaxis, xs), (ax.yaxis, ys):
        stride = -(-len(values) // MOST_CURVES)
        axis.set_ticks(range(0, len(values), stride), map(_short, values[::stride]))
    if len(xs) <= 10 and len(ys) <= MOST_CURVES:
        for (row, column), value in np.ndenumerate(cells):
            is_dark = np.isfinite(value) and image.norm(value) > 0.5
            text = _short(value) if np.isfinite(value) else "diverged"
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
    _label(ax, x, y, title)
    return ax


def _setting(result: Sweep, run: int) -> str:
    """A run's rate and grid values, for a legend."""
    grid = [name for name in result.settings if name not in ("rate", "seed")]
    values = [f"{name} = {_short(result.settings[name][run])}" for name in grid]
    return ", ".join([f"α = {_short(result.rates[run])}", *values])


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
            ax.yaxis.set_major_formatter(lambda value, _: _short(value))
            ax.minorticks_off()
    elif np.isfinite(start):
        drop = (start - low) or abs(start) or 1
        ax.set_ylim(low - 0.05 * drop, start + 0.5 * drop)


def cost(
    J: Any,
    run: Fit | None = None,
    *,
    parameters: Sequence[int] | int | None = None,
    around: Any = None,
    surface: bool = False,
    ax: Any = None,
) -> Axes:
    """J as a curve over one entry of θ, or as contours or a surface over two, with a run's path.

    `parameters` are flat indices, by default the first two. The other entries stay at `around`:
    by default where the run ended, or with no run at the minimum.
    """
    if around is None:
        around = (run if run and run.status != "diverged" else exact_fit(J)).theta
    with precise():
        if isinstance(J, Objective):
            target, centre = TracedCost.of(J), flat_point(around, "around", J.size)[0]
            names = J.names
        else:
            target, centre = plain_function(J, around, "around")
            names = target.layout.names
    shown = np.arange(min(len(centre), 2)) if parameters is None else np.atleast_1d(parameters)
    if not 0 < len(set(shown) & set(range(len(centre)))) == len(shown) <= 2:
        raise ValueError(f"parameters must be one or two of the indices 0 to {len(centre) - 1}")
    if surface and len(shown) == 1:
        raise ValueError("a surface needs two parameters")
    path = np.array([0 * centre, centre])
    if run is not None:
        path = np.hstack(
            [np.reshape(leaf, (len(run.costs), -1)) for leaf in jax.tree.leaves(run.path)]
        )
        path = path[run.costs <= run.costs[0] + 1e3 * abs(run.costs[0])]  # cuts a blow-up short
        later = np.geomspace(1, len(path), 300).round().astype(int) - 1  # they crowd together
        path = path[np.union1d(later, range(min(len(path), 200)))]
    reach = abs(path - centre).max(0)[shown]
    reach = 1.25 * np.where(reach > 0, reach, 1)
    grid = np.meshgrid(*np.linspace(centre[shown] - reach, centre[shown] + reach, 81).T)

    def slice_at(coordinates: Sequence[np.ndarray]) -> np.ndarray:
        points = np.tile(centre, (coordinates[0].size, 1))
        points[:, shown] = np.column_stack([c.ravel() for c in coordinates])
        with precise():
            return values_at(target, points).reshape(coordinates[0].shape)

    ax, heights, steps = _axes(ax, "3d" if surface else None), slice_at(grid), [*path.T[shown]]
    labels = [n if n.startswith("theta") else f"θ for {n}" for n in np.array(names)[shown]]
    scale = J.scale if isinstance(J, Objective) else None
    if scale is not None:
        labels = [f"{label} (scaled)" for label in labels]
    if len(shown) == 1:
        ax.plot(grid[0], heights, color=BLUE, label="J(θ)")
        steps.append(slice_at(steps))
    elif surface:
        ax.plot_surface(*grid, heights, cmap="viridis", alpha=0.5, linewidth=0)
        ax.set_zlabel("cost J(θ)")
        ax.set_box_aspect(None, zoom=0.88)
        steps.append(slice_at(steps))
    else:
        levels = np.unique(np.nanquantile(heights, np.linspace(0.05, 0.95, 9) ** 2))
        lines = ax.contour(*grid, heights, levels, colors=BLUE, linewidths=0.8)
        if reach.max() < 4 * reach.min():  # so that a long valley looks long, and a bowl round
            ax.set_aspect("equal", "datalim")
        ax.clabel(lines, levels[2::2], fmt=_short, fontsize="small")
    if run is not None:
        ax.plot(*steps, ".-", color=RED, linewidth=1, zorder=3, label="descent path")
        ax.plot(*(s[:1] for s in steps), "s", color="black", zorder=4, label="start")
        ax.plot(*(s[-1:] for s in steps), "*", color="black", markersize=11, zorder=4, label="end")
    title = "The cost J(θ)" if len(shown) == 1 or surface else "Contours of the cost J(θ)"
    if scale is not None:
        title += f"\nθ is for terms scaled by {scale}, so it differs from the coefficients"
    _label(ax, labels[0], [*labels, "cost J(θ)"][1], title)
    return _legend(ax)


def fit(result: Fit | Model, X: Data, y: Data, *, ax: Axes | None = None) -> Axes:
    """The fitted curve over the data. With several columns, y is drawn against h or z."""
    model = _model_of(result)
    indexes.require_same_order(X=X, y=y)
    columns = model.features.columns
    if len(columns.encoded) == 1:  # it is drawn, even if the model has dropped it
        columns = replace(columns, unused=())
    values = _encoded(columns, X)
    y_label = str(getattr(y, "name", None) or "y")
    if model.classes is not None:
        y = inputs.labels("y", y, len(values)) == model.classes[1]
        y_label = f"probability of {model.classes[1]}"
    y = inputs.vector("y", y, len(values))
    shown = _rows_to_show(len(values))
    if values.shape[1] == 1:
        x, x_label = values[shown, 0], columns.encoded[0]
        grid = np.linspace(values.min(), values.max(), 300)
        curve = model.h(model.z(grid[:, None]))
    else:
        x = model.z(values[shown])
        x_label = "prediction" if model.kind == "linear" else "z = θᵀx"
        grid = np.linspace(x.min(), x.max(), 300)
        curve = model.h(grid)
    ax = _axes(ax)
    ax.scatter(x, y[shown], s=14, color=BLUE, alpha=0.6, linewidths=0, label="data")
    ax.plot(grid, curve, color=RED, linewidth=2, label="model")
    _label(ax, x_label, y_label, "The fitted model over the data")
    return _legend(ax)


def boundary(
    result: Fit | Model,
    X: Data,
    y: Data,
    *,
    columns: Sequence[int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """A classifier's boundary h = 0.5 over two columns. Any others are held at their means."""
    model = _model_of(result)
    if model.classes is None:
        raise ValueError("a decision boundary needs a classifier; use plot.fit")
    indexes.require_same_order(X=X, y=y)
    every_column = replace(model.features.columns, unused=())  # a dropped one may be drawn
    values, names = _encoded(every_column, X), every_column.encoded
    if len(columns) != 2 or len(set(columns) & set(range(len(names)))) != 2:
        raise ValueError(f"a boundary needs two of X's {len(names)} columns; for one, use plot.fit")
    plane = values[:, list(columns)].astype(float)
    margin = 0.05 * np.ptp(plane, axis=0) + 1e-12
    grid = np.meshgrid(*np.linspace(plane.min(0) - margin, plane.max(0) + margin, 200).T)
    points = np.tile(values.mean(0, dtype=float), (grid[0].size, 1))
    points[:, list(columns)] = np.column_stack([axis.ravel() for axis in grid])
    z = model.z(points).reshape(grid[0].shape)

    ax = _axes(ax)
    ax.contourf(*grid, np.tanh(z), [-2, 0, 2], colors=[BLUE, ORANGE], alpha=0.12)
    ax.contour(*grid, z, [0], colors="black", linewidths=1.8)
    shown = _rows_to_show(len(values))
    labels = inputs.labels("y", y, len(values))[shown]
    for c, label in enumerate(model.classes):
        name = f"class {c}" if label == c else f"class {c}: {label}"
        members = plane[shown][labels == label]
        ax.scatter(*members.T, s=16, color=COLOURS[c], marker=MARKERS[c], label=name)
    ax.add_line(Line2D([], [], color="black", label="h = 0.5"))
    others = ", other columns at their means" if len(names) > 2 else ""
    _label(ax, names[columns[0]], names[columns[1]], f"Decision boundary{others}")
    return _legend(ax)


def validation(result: Validation, *, ax: Axes | None = None) -> Axes:
    """Training and held-out loss against λ."""
    ax = _losses(_axes(ax), result.lams, result)
    ax.axvline(result.best_lam, color="black", ls=":", label=f"best λ = {result.best_lam:.3g}")
    if result.lams.all():
        ax.set_xscale("log")
    elif result.lams.any():
        ax.set_xscale("symlog", linthresh=result.lams[result.lams > 0].min())
    _label(ax, "penalty λ", "mean loss", "Cross-validation")
    return _legend(ax)


def learning_curve(result: LearningCurve, *, ax: Axes | None = None) -> Axes:
    """Training and held-out loss against the number of training rows."""
    ax = _losses(_axes(ax), result.sizes, result)
    _label(ax, "training rows", "mean loss", "Learning curve")
    return _legend(ax)


def clusters(result: Clustering, X: Data, *, ax: Axes | None = None) -> Axes:
    """Rows by cluster, with numbered centroids. More than two columns become two principal axes."""
    model = result.model
    values = _encoded(model.columns, X)
    values = values[_rows_to_show(len(values))]
    labels = model.label(values)
    centroids, names = model.centroids, list(model.names)
    if len(names) == 1:
        values = np.column_stack([values, labels])
        centroids = np.column_stack([centroids, range(len(centroids))])
        names.append("cluster")
    elif len(names) > 2:  # in the scaled units, which are those that k-means saw
        scaled = (values - model.centre) / model.spread
        mean = scaled.mean(0)
        _, sizes, axes = np.linalg.svd(scaled - mean, full_matrices=False)
        values = (scaled - mean) @ axes[:2].T
        centroids = (model.points - mean) @ axes[:2].T
        shares = sizes**2 / np.sum(sizes**2) if sizes.any() else sizes
        names = [f"principal axis {i + 1} ({shares[i]:.0%} of the variance)" for i in range(2)]
    ax = _axes(ax)
    ring = {"boxstyle": "circle", "facecolor": "white", "pad": 0.2}
    for k, (across, up) in enumerate(centroids):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        label = f"cluster {k}" if len(centroids) <= MOST_CURVES else ""
        ax.scatter(*values[labels == k].T, s=14, color=colour, marker=marker, label=label)
        ax.text(across, up, str(k), ha="center", va="center", weight="bold", bbox=ring)
    _label(ax, names[0], names[1], f"k-means with k = {len(centroids)}; circles are centroids")
    return _legend(ax)


def elbow(
    ks: Sequence[int], costs: Sequence[float], chosen: int, *, ax: Axes | None = None
) -> Axes:
    """The k-means cost against k."""
    ax = _axes(ax)
    ax.plot(ks, costs, "o-", color=BLUE, label="lowest cost found")
    ax.axvline(chosen, color="black", linestyle=":", label=f"chosen k = {chosen}")
    ax.set_yscale("log" if 0 < 20 * min(costs) < max(costs) else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _label(ax, "number of clusters k", "cost J(μ)", "Choosing k")
    return _legend(ax)


def _axes(ax: Axes | None, projection: str | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, since it looks for a display

        return pyplot.figure(figsize=(7.5, 4.5), layout="constrained").add_subplot(
            projection=projection
        )
    if projection and ax.name != projection:
        raise ValueError('a surface needs axes made with projection="3d"')
    return ax


def _model_of(result: Fit | Model) -> Model:
    model = result.model if isinstance(result, Fit) else result
    if not isinstance(model, Model):
        raise ValueError("this picture needs the fit of a linear, logistic or custom cost")
    return model


def _encoded(columns: Columns, X: Data) -> np.ndarray:
    return inputs.finite("X", columns.encode(X), columns.encoded)


def _short(value: Any) -> str:
    """Three digits, and 4000 rather than 4e+03."""
    return f"{float(f'{value:.3g}'):g}"


def _rows_to_show(rows: int) -> np.ndarray:
    """As many rows as a scatter plot can show."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, MOST_POINTS), replace=False))


def _losses(ax: Axes, x: np.ndarray, result: Validation | LearningCurve) -> Axes:
    order = np.argsort(x)
    ax.plot(x[order], result.train[order], "o--", color=BLUE, markersize=4, label="training rows")
    ax.plot(x[order], result.held_out[order], "s-", color=RED, markersize=4, label="held-out rows")
    held = result.held_out[np.isfinite(result.held_out)]
    if len(held) and 0 < 20 * held.min() < held.max():
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], held.min() / 1e3))
    return ax


def _label(ax: Axes, x: str, y: str, title: str) -> None:
    # Names come from users' files, where a $ is a dollar and not the start of a formula.
    for setter, text in (ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title):
        setter(text, parse_math=False, usetex=False)


def _legend(ax: Axes, **place: Any) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(fontsize="small", **place).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax
