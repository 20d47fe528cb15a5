"""From X and y to a cost: `linear`, `logistic` and `custom`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxml import costs, devices, losses, scaling
from jaxml.columns import frames, indexes, inputs
from jaxml.columns.features import Features, Map
from jaxml.columns.products import Interactions
from jaxml.objective import Objective, checked_lam
from jaxml.runtime.threads import sum_of_blocks


def linear(
    X: Any,
    y: Any,
    *,
    lam: Any = 0.0,
    weights: Any = None,
    degree: int = 1,
    scale: str | None = None,
    intercept: bool = True,
    reference: Mapping[Any, Any] | None = None,
    interactions: Interactions | None = None,
    mesh: Mesh | None = None,
) -> Objective:
    """The cost of linear regression: h = θᵀx, and the loss of a row is (h − y)² / 2.

    X is (m, n), (m,) or a data frame. `lam` is λ: one number, or one for each term. `weights`
    count rows. `degree` adds all products of the columns up to that degree, and `scale`
    ("range" or "std") then centres and divides each term. `mesh` spreads the rows over devices.
    `reference` maps a text column to its level with no term; `interactions` lists the pairs of
    columns whose products are terms.
    """
    options = lam, weights, degree, scale, intercept, mesh, reference, interactions
    return _build(losses.SQUARED, X, y, *options)


def logistic(
    X: Any,
    y: Any,
    *,
    lam: Any = 0.0,
    weights: Any = None,
    degree: int = 1,
    scale: str | None = None,
    intercept: bool = True,
    positive: Any = None,
    reference: Mapping[Any, Any] | None = None,
    interactions: Interactions | None = None,
    mesh: Mesh | None = None,
) -> Objective:
    """The cost of logistic regression: h = 1 / (1 + e⁻ᶻ), with −y log h − (1 − y) log(1 − h).

    y holds any two labels. Class 1 is `positive`, by default the one that sorts last.
    The other options are those of `linear`.
    """
    options = lam, weights, degree, scale, intercept, mesh, reference, interactions
    return _build(losses.LOG, X, y, *options, positive)


def custom(
    loss: costs.RowLoss,
    X: Any,
    y: Any,
    *,
    derivative: Callable[..., Any] | None = None,
    hypothesis: Callable[..., Any] | None = None,
    lam: Any = 0.0,
    weights: Any = None,
    degree: int = 1,
    scale: str | None = None,
    intercept: bool = True,
    reference: Mapping[Any, Any] | None = None,
    interactions: Interactions | None = None,
    mesh: Mesh | None = None,
) -> Objective:
    """The cost of your own loss(z, y): jax.numpy code that gives one number per row.

    `derivative(z, y)` is d loss / dz by hand, for the cross-check, and `hypothesis(z)` is what
    `predict` returns. The other options are those of `linear`.
    """
    with devices.together(devices.row_mesh(mesh)):
        own = losses.users(loss, derivative, hypothesis)
    return _build(own, X, y, lam, weights, degree, scale, intercept, mesh, reference, interactions)


def alone(J: Objective, rows: np.ndarray) -> Objective:
    """J on some of its rows, centred and scaled afresh as if there were no others."""
    features, first = J.features, int(J.features.intercept)
    X = J.terms[rows, first : first + len(features.centre)] * features.spread
    X += features.centre * first
    options = J.lam, J.weights[rows], features.degree, J.scale, features.intercept
    return _build(J.loss, X, J.y[rows], *options, mesh=None, classes=J.classes, like=features)


def _build(
    loss: losses.Loss,
    X: Any,
    y: Any,
    lam: Any,
    weights: Any,
    degree: int,
    scale: str | None,
    intercept: bool,
    mesh: Mesh | None,
    reference: Mapping[Any, Any] | None = None,
    interactions: Interactions | None = None,
    positive: Any = None,
    classes: tuple[Any, Any] | None = None,
    like: Features | None = None,
) -> Objective:
    mesh = devices.row_mesh(mesh)
    where = devices.home(X, mesh)
    with devices.together(mesh):
        degree, scale = (
            inputs.whole("degree", degree),
            inputs.choice("scale", scale, scaling.SCALES),
        )
        intercept = bool(inputs.choice("intercept", intercept, (True, False)))
        X = inputs.matrix(X) if isinstance(X, list | tuple | jax.Array) else X  # convert only once
        rows = inputs.row_count(X)
        orders = indexes.require_same_order(X=X, y=y, weights=weights)
        w = inputs.weights(weights, rows)
        present = w > 0
        y = (inputs.labels if loss.separable else inputs.vector)("y", y, rows)
        columns = frames.describe(X, w, find_binary=degree > 1)
        y, w = (y, w) if present.all() else (y[present], w[present])
    settings = {"degree": degree, "scale": scale, "intercept": intercept, "positive": positive}
    settings |= {"reference": reference, "interactions": interactions}
    devices.agree(settings | {"the model": loss.kind}, mesh)
    columns = frames.merge(devices.gather(columns, mesh)).with_reference(reference)
    if loss.separable and classes is None:
        classes = inputs.classes(sum(devices.gather(inputs.some_labels(y), mesh), []), positive)
        y = y == classes[1]
    with devices.together(mesh):
        values, index = columns.encode(X, present), np.flatnonzero(present)
        sample = inputs.sample(values, index, 255, columns.encoded)
    sample = np.concatenate(devices.gather(sample, mesh))
    with np.errstate(all="ignore"):  # a NaN or an overflow is found and named below
        if like is None:
            features = Features.learn(sample, columns, degree, intercept, interactions)
        else:
            features = like.relearn(sample)
        lam, count = checked_lam(lam, features, mesh), devices.padded_count(len(index), mesh)
        with devices.together(mesh):
            terms, squares = _expand(features, values, index, w, count)
        to_basis, to_raw = features.from_raw(), features.to_raw()
    if not all(np.isfinite(part).all() for part in (*to_basis, *to_raw)):
        raise ValueError(f"degree={degree} makes the terms of X overflow; lower it or rescale X")

    padded_y, padded_w = devices.aligned_zeros(2, count)
    padded_y[: len(y)], padded_y[len(y) :], padded_w[: len(y)] = y, y[0], w
    mass, scales = sum(devices.gather(w.sum(), mesh)), np.ones(terms.shape[1])
    to_theta = to_raw
    if scale is not None:
        mean, scales = scaling.statistics(terms[: len(y)], w, scale, mesh, to_basis.mix)
        shift = mean * (np.arange(len(mean)) > 0) * intercept
        to_basis = Map(to_basis.mix / scales, 0 * shift)
        to_basis = Map(to_basis.mix, -to_basis.transposed(shift))
        to_theta = Map((to_raw.mix.T * scales).T, shift)
    for array in terms, padded_y, padded_w:
        array.flags.writeable = False
    norms = np.sqrt(sum(devices.gather(squares, mesh)) / mass)
    arrays = terms, padded_y, padded_w, present, mass, norms, features.noise(), lam
    static = loss, scale, classes, where, orders
    return Objective(*arrays, features, scales, to_basis, to_theta, *static)


def _expand(
    features: Features, values: np.ndarray, index: np.ndarray, w: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The basis at the rows `index`, padded to `count`, and Σ w x² for each of its columns."""
    size = len(features.terms)
    if 8 * count * size > _memory():
        raise ValueError(
            f"degree={features.degree} gives {size:,} terms for each of {len(index):,} rows:"
            f" {8e-9 * count * size:,.0f} GB, which does not fit in memory"
        )
    terms = devices.aligned_zeros(count, size)

    def fill(block: slice) -> np.ndarray:
        rows = features.expand(
            values[block if len(index) == len(values) else index[block]], terms[block]
        )
        return w[block] @ np.square(rows)

    squares = sum_of_blocks(fill, len(index), size)
    if not np.isfinite(squares).all():
        inputs.finite("X", values, features.columns.encoded)
        name = features.names[np.argmin(np.isfinite(squares))]
        raise ValueError(f"the term {name} overflows; lower degree, or look for a stray value in X")
    return terms, squares


def _memory() -> int:
    """The machine's memory in bytes. Windows does not say, but refuses what it cannot give."""
    if not hasattr(os, "sysconf"):
        return 2**62
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
