"""Overfitting: how held-out loss changes with λ, with the number of rows, and with the terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxml import batches, devices, factors, newton, solving
from jaxml.columns import inputs
from jaxml.columns.features import times
from jaxml.fitting import ADVICE, fit, fit_terms
from jaxml.gradcheck import cross_check, cross_check_batch
from jaxml.leave_one_out import leave_one_out
from jaxml.objective import Objective
from jaxml.problem import Problem
from jaxml.results.errors import FitError
from jaxml.results.statuses import SEPARATED
from jaxml.results.studies import LearningCurve, Selection, Validation
from jaxml.runtime import progress

SHORTLIST = 32  # terms tried in a round of elimination; the others lost in earlier rounds


@devices.precise()
def cross_validate(J: Objective, lams: Any = None, *, folds: Any = 5, seed: int = 0) -> Validation:
    """The mean held-out loss for each λ, and the fit to all rows at the best one.

    `folds` is a count, a label for each row, or "loo": the closed form for a linear model, which
    keeps the scaling of all rows. Otherwise each fold learns its own scaling.
    """
    J = batches.studied(J, "cross_validate")
    lams = _default_lams(J) if lams is None else inputs.grid("lams", lams, zero=True)
    if isinstance(folds, str) and folds == "loo" and J.loss.quadratic:
        train, held_out, codes = leave_one_out(J, lams)
    else:
        train, held_out, codes = _by_folds(J, lams, batches.fold_rows(J, folds, seed))
    statuses = _worst(codes)
    if not np.isfinite(held_out).any():
        raise _none_fitted("every λ", statuses[lams.argmax()])
    best, notes = float(lams[np.nanargmin(held_out)]), []
    if len(set(lams)) > 1 and best in (lams.min(), lams.max()):
        side = "larger" if best == lams.max() else "smaller"
        way = f"a {side} one may be better still" if best else "no penalty helps"
        notes.append(f"The best λ is at the edge of the grid: {way}.")
    if failed := np.isnan(held_out).sum():
        notes.append(f"{failed} of the values failed in some fold and were passed over.")
    chosen = fit(J.replace(lam=best))
    return Validation(chosen, lams, train, held_out, statuses, best, "\n".join(notes))


def _by_folds(J: Objective, lams: np.ndarray, rows: list[np.ndarray]) -> tuple[Any, Any, Any]:
    """For each λ: the pooled training loss and held-out loss, and each fold's solver code."""
    penalties, train, held_out, codes = np.outer(lams, J.replace(lam=1).penalties), 0, 0, []

    def weights(fold: int) -> np.ndarray:
        return J.weights - batches.weights_on(J, [rows[fold]])[0]

    for training, held in batches.splits(J, rows):
        training = replace(training, lam=training.lam * penalties)
        found, loss = _scored(training, held)
        if not codes:
            cross_check_batch(J, training, found, weights)
        penalty = np.sum(training.lam * times(training.outer, found.x) ** 2, (0, 2)) / 2
        train += np.where(np.isnan(loss).any(0), np.nan, training.mass @ found.cost - penalty)
        held_out += held.mass @ loss
        codes.append(found.status)
    return train / (J.mass * (len(rows) - 1)), held_out / J.mass, np.concatenate(codes)


def _default_lams(J: Objective) -> np.ndarray:
    """From a λ that no term feels to one that flattens them all, in the terms' own units."""
    basis = J.rows()[0][:: -(-len(J.rows()[1]) // 4096)]
    terms = times(J.to_basis.mix.T, basis - J.features.intercept * basis.mean(0))
    spreads = np.sqrt(np.mean(terms**2, 0))
    spreads = spreads[spreads > 1e-12 * times(abs(J.to_basis.mix).T, J.norms)]
    spreads = spreads if len(spreads) else np.ones(1)
    # The loss's curvature turns a term's variance into the λ that halves its coefficient.
    curvature = J.loss.most_curvature or _typical_curvature(J)
    low, high = np.log10(curvature * J.mass * np.array([spreads.min(), spreads.max()]) ** 2)
    low, high = np.floor(low - max(7, np.log10(J.mass) + 2)), np.ceil(high + np.log10(J.size) + 1)
    return np.logspace(low, high, min(int(high - low) * 3 + 1, 61))


def _typical_curvature(J: Objective) -> float:
    """The mean d² loss / dz² of a user's loss, at its fit with no penalty."""
    problem = Problem.of(J.replace(lam=0))
    beta = solving.solve(problem)[0].x
    curvature = float(problem.row_derivatives(J.terms @ beta, J.y, J.weights)[1].sum())
    return curvature if 1e-12 < curvature < np.inf else 1.0


def _scored(training: Problem, held: Problem, start: Any = None) -> tuple[solving.Solution, Any]:
    """Each fit, and its mean held-out loss: NaN where it failed."""
    found = solving.solve_batch(training, start)
    return found, np.where(
        found.status == newton.CONVERGED, batches.mean_loss(held, found.x), np.nan
    )


def _worst(codes: np.ndarray) -> Any:
    """One status for each column of folds: converged only if all did."""
    return newton.STATUSES[codes.max(0)]


def _none_fitted(what: str, status: str) -> FitError:
    reason = ADVICE.get(status, "The held-out loss is not finite.")
    return FitError(f"{status}: {what} failed in some fold. {reason}", status)


@devices.precise()
def learning_curve(
    J: Objective, sizes: Any = None, *, folds: Any = 5, seed: int = 0
) -> LearningCurve:
    """The mean training and held-out loss when each fold trains on only `sizes` rows."""
    J = batches.studied(J, "learning_curve")
    held, count = batches.fold_rows(J, folds, seed), len(J.rows()[1])
    most, random = count - max(map(len, held)), np.random.default_rng([seed, 1])
    if sizes is None:
        least = max(min(J.size * (5 if J.classes else 2) + 4, most // 4), min(most, 2))
        sizes = np.unique(np.geomspace(least, most, 8).round())
    sizes = inputs.grid("sizes", sizes, zero=False)
    if (sizes != sizes.round()).any() or sizes.max() > most:
        raise ValueError(
            f"sizes must be whole numbers of rows, at most the {most} a fold trains on"
        )
    sizes, subsets = sizes.astype(int), []
    for rows in held:
        order = batches.shuffled(J, np.delete(np.arange(count), rows), random)
        # Spread each class evenly along the order, so that every prefix is stratified.
        totals = np.bincount(J.y[order].astype(int)) if J.classes else [len(order)]
        order = order[np.argsort(np.hstack([np.arange(n) / n for n in totals]), kind="stable")]
        subsets += [order[:size] for size in sizes]
    betas, train = np.zeros((len(subsets), J.size)), np.zeros(len(subsets))
    codes, check = np.zeros(len(subsets), int), None
    for some, batch in batches.subsets(J, subsets):
        found, loss = _scored(batch, batch)
        betas[some], train[some], codes[some] = found.x[:, 0], loss[:, 0], found.status[:, 0]
        check = check or batches.check_subsets(J, subsets, some, batch, found)
    total, by_fold = 0, betas.reshape(len(held), 1, len(sizes), J.size)
    for rows, x in zip(held, by_fold, strict=True):
        batch = batches.weighted(J, batches.weights_on(J, [rows]))
        total += batches.mean_loss(batch, x)[0] * batch.mass
    train, statuses = train.reshape(len(held), -1).mean(0), _worst(codes.reshape(len(held), -1))
    held_out = np.where(np.isnan(train), np.nan, total / J.mass)
    check = check or cross_check(J, np.zeros(J.size), np.zeros(J.size))
    return LearningCurve(
        sizes, train, held_out, statuses, check, J.classes, devices.describe(J.where)
    )


@devices.precise()
def select_features(J: Objective, *, folds: Any = 5, seed: int = 0) -> Selection:
    """Drop terms one at a time by held-out loss, and keep the smallest set that is within one
    standard error of the best. The fit takes all of X, with zeros for the dropped terms."""
    J = batches.studied(J, "select_features")
    rows, first = batches.fold_rows(J, folds, seed), int(J.features.intercept)
    shares = np.array([J.weights[fold].sum() for fold in rows]) / J.mass
    # Compressed folds are small, and worth keeping; others are cheap to make again.
    small = len(rows) * len(J.weights) <= batches.MOST_WEIGHTS
    kept_splits = list(batches.splits(J, rows)) if small else None

    def losses(J: Objective, candidates: np.ndarray) -> tuple[np.ndarray, ...]:
        splits = kept_splits or batches.splits(J, rows)
        parts = [_without(J, *split, candidates) for split in splits]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    ridged = J.replace(lam=J.lam + 0.1 * times(abs(J.to_basis.mix).T, J.norms)[first:] ** 2)
    kept, dropped, scores = np.ones(J.size, bool), [], np.full(J.size, -np.inf)
    history = [losses(J, kept[None])[0][:, 0]]
    with progress.bar(J.size - 1, "terms") as bar:
        while kept.sum() > 1:
            terms = first + np.flatnonzero(kept[first:])
            if dropped:
                terms = np.sort(terms[np.argsort(scores[terms], kind="stable")[:SHORTLIST]])
            candidates = kept & (np.arange(J.size) != terms[:, None])
            loss, codes = losses(J, candidates)
            # Where no single drop cures a separation, rank the terms under a slight penalty.
            ranking = loss if np.isfinite(shares @ loss).any() else losses(ridged, candidates)[0]
            scores[terms] = np.nan_to_num(shares @ ranking, nan=np.inf, posinf=np.inf)
            if np.isinf(scores[terms]).all():
                raise _none_fitted(f"every set of {kept.sum() - 1 - first} terms", _worst(codes)[0])
            best = np.argmin(scores[terms])
            kept[terms[best]] = False
            dropped.append(terms[best])
            history.append(loss[:, best])
            bar.update()
    held_out = shares @ np.array(history).T
    if np.isnan(held_out).all():
        raise _none_fitted("every set of terms", SEPARATED)
    best = np.nanargmin(held_out)
    error = np.std(history[best], ddof=1) / np.sqrt(len(rows)) + 1e-20 * np.nanmax(abs(held_out))
    last = np.max(np.flatnonzero(held_out <= held_out[best] + error), initial=0)
    kept = ~np.isin(np.arange(J.size), dropped[:last])
    order = np.array(dropped, int) - first
    return Selection(
        fit_terms(J, kept), np.flatnonzero(kept[first:]), order, held_out, J.names[first:]
    )


def _without(
    J: Objective, training: Problem, held: Problem, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out losses and status codes, folds × candidates, with only the marked terms in use."""
    training = replace(training, lam=training.lam * J.penalties)
    if J.features.degree > 1:  # a term is then a mixture of the basis, and needs a span
        spans = (factors.term_span(J, kept) for kept in candidates)
        parts = [_scored(training.within(span), held.within(span)) for span in spans]
        return np.hstack([loss for _, loss in parts]), np.hstack([f.status for f, _ in parts])
    # An overwhelming penalty drops a term, and lets all candidates share passes over the rows.
    filled = np.resize(candidates, (8 * -(-len(candidates) // 8), J.size))  # few shapes
    lam = np.where(filled, training.lam, 1e30 * J.mass * (J.norms / training.outer) ** 2)
    found, loss = _scored(replace(training, lam=lam), held)
    return loss[:, : len(candidates)], found.status[:, : len(candidates)]
