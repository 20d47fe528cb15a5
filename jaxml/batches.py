"""Folds, groups and draws as batches for the solver. Each is J with other row weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxml import devices, factors, scaling
from jaxml.columns import indexes, inputs
from jaxml.gradcheck import cross_check_batch
from jaxml.objective import Objective, concrete
from jaxml.problem import Problem, batched
from jaxml.results.gradient_check import GradientCheck

MOST_WEIGHTS = 2**24  # numbers in the weights of one batch
MOST_STACKED = 2**20  # numbers in the rows of one batch of subsets


def studied(J: Any, tool: str) -> Objective:
    J = concrete(J, tool)
    devices.one_host(tool, J.mesh)
    return J


def row_labels(J: Objective, name: str, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of the rows that count, and each such row's index among them."""
    indexes.require_same_order(J.row_orders, **{name: labels})
    return inputs.distinct(name, inputs.labels(name, labels, len(J.present))[J.present])


def shuffled(J: Objective, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The rows in a random order, with each class in a run of its own."""
    rows = random.permutation(rows)
    return np.concatenate([rows[J.y[rows] == c] for c in (0, 1)]) if J.classes else rows


def fold_rows(J: Objective, folds: Any, seed: Any) -> list[np.ndarray]:
    """The rows of each fold. Drawn folds are shuffled, and stratified for classes."""
    count, seed = len(J.rows()[1]), inputs.whole("seed", seed, 0)
    if isinstance(folds, str):
        raise ValueError(
            f'folds must be a count, a label for each row, or "loo" (in cross_validate, for a'
            f" linear model), not {folds!r}"
        )
    if isinstance(folds, list | tuple) or np.ndim(folds):
        names, fold = row_labels(J, "folds", folds)
        if len(names) < 2:
            raise ValueError("folds must hold at least two different labels")
        return by_label(fold)
    if inputs.whole("folds", folds, 2) > count:
        raise ValueError(f"folds={folds} is more than the {count} rows")
    order = shuffled(J, np.arange(count), np.random.default_rng(seed))
    return [np.sort(order[k::folds]) for k in range(folds)]


def by_label(labels: np.ndarray) -> list[np.ndarray]:
    """The rows that hold 0, those that hold 1, and so on."""
    order, ends = np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels)).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def weights_on(J: Objective, subsets: Sequence[np.ndarray]) -> np.ndarray:
    """For each subset of the rows, J's weights there and zero elsewhere."""
    w = np.zeros((len(subsets), len(J.weights)))
    for row, subset in zip(w, subsets, strict=True):
        row[subset] = J.weights[subset]
    return w


def weighted(J: Objective, w: np.ndarray, lam: Any = 0.0) -> Problem:
    """A batch that shares J's rows, with a set of weights for each row of w."""
    placed = devices.place(w, J.where, axis=1) if J.where else w
    return _sized(replace(Problem.of(J), weights=placed), w.sum(1), lam)


def own_rows(J: Objective, rows: Any, mass: Any, lam: Any = 0.0) -> Problem:
    """A batch whose sets bring their own terms, targets and weights."""
    return _sized(Problem.of(J, rows), np.asarray(mass, float), lam)


def _sized(batch: Problem, mass: np.ndarray, lam: Any) -> Problem:
    return replace(batch, mass=mass, lam=lam * np.ones((len(mass), 1, batch.size)))


def rescaling(J: Objective, terms: np.ndarray, w: np.ndarray) -> np.ndarray:
    """What λ is multiplied by when each set learns its own scaling: that is all it changes."""
    if J.scale is None:
        return np.ones((len(w), 1, J.size))
    mix = J.to_basis.mix * J.scales
    return (scaling.statistics(terms, w, J.scale, None, mix)[1] / J.scales)[:, None] ** 2


def splits(J: Objective, folds: list[np.ndarray]) -> Iterator[tuple[Problem, Problem]]:
    """The training and held-out problems of a few folds at a time.

    The training problems' `lam` is what their own scaling multiplies λ by.
    """
    compress = J.loss.quadratic and len(folds) <= 32 and len(J.rows()[1]) > 4 * J.size
    parts = [factors.triangle(J, rows) for rows in folds] if compress else []
    step = max(MOST_WEIGHTS // (2 * len(J.weights)), 1)
    for first in range(0, len(folds), step):
        held = weights_on(J, folds[first : first + step])
        train = J.weights - held
        factor, ks = rescaling(J, J.terms, train), range(first, first + len(held))
        if compress:
            others = np.array([factors.stacked(parts[:k] + parts[k + 1 :]) for k in ks])
            yield (
                own_rows(J, factors.as_rows(others), train.sum(1), factor),
                own_rows(J, factors.as_rows(np.array(parts[first : first + step])), held.sum(1)),
            )
        else:
            yield weighted(J, train, factor), weighted(J, held)


def subsets(J: Objective, rows: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Problem]]:
    """Batches of J on subsets of its rows, with the positions in `rows` that each one covers.

    Subsets of like size go together, so that a huge one does not pad the others.
    """
    sizes = np.array([len(subset) for subset in rows])
    lengths = 4 ** np.ceil(np.log2(np.maximum(sizes, 64)) / 2).astype(int)
    if J.loss.quadratic:  # long subsets all compress to one size
        lengths[(sizes > 1024) & (sizes > 4 * J.size)] = J.size + 1
    for length in np.unique(lengths):
        members = np.flatnonzero(lengths == length)
        most = min(len(members), max(MOST_STACKED // (length * J.size), 1))
        count = 2 ** (int(most).bit_length() - 1)  # few shapes; the last batch overlaps instead
        for first in range(0, len(members), count):
            some = members[min(first, len(members) - count) :][:count]
            yield some, _subsets(J, [rows[i] for i in some], length)


def check_subsets(
    J: Objective, rows: Sequence[np.ndarray], some: np.ndarray, batch: Problem, found: Any
) -> GradientCheck | None:
    """The cross-check of what was `found` for a batch from `subsets`."""
    return cross_check_batch(J, batch, found, lambda i: weights_on(J, [rows[some[i]]])[0])


def _subsets(J: Objective, rows: list[np.ndarray], length: int) -> Problem:
    sizes, rescale = np.array([len(subset) for subset in rows]), J.scale and J.penalties.any()
    compress = sizes.max() > length
    too_large_to_copy = 2 * length > len(J.terms) and length * J.size > MOST_STACKED
    if compress or too_large_to_copy:
        lam = J.penalties * (np.vstack([_rescaling_of(J, s) for s in rows]) if rescale else 1)
        if not compress:
            return weighted(J, weights_on(J, rows), lam)
        triangles = np.array([factors.triangle(J, subset) for subset in rows])
        return own_rows(J, factors.as_rows(triangles), [J.weights[s].sum() for s in rows], lam)
    used = np.arange(length) < sizes[:, None]
    index = np.repeat([[subset[0]] for subset in rows], length, 1)
    index[used] = np.concatenate(rows)
    terms, w = J.terms.take(index, 0), J.weights[index] * used
    lam = J.penalties * (rescaling(J, terms, w) if rescale else 1)
    return own_rows(J, (terms, J.y[index], w), w.sum(1), lam)


def _rescaling_of(J: Objective, rows: np.ndarray) -> np.ndarray:
    if 4 * len(rows) > len(J.terms):  # too large to copy
        return rescaling(J, J.terms, weights_on(J, [rows]))
    return rescaling(J, J.terms[rows], J.weights[None, rows])


def mean_loss(batch: Problem, x: np.ndarray) -> np.ndarray:
    """J without its penalty, at each set's and variant's x."""
    parts = replace(batch, lam=np.zeros((*x.shape[:2], len(batch.outer)))).split()
    return np.sum(devices.side_by_side(lambda part: _values(part, x), parts), 0)


_values = jax.jit(batched(Problem.value))
