"""Many fits of one model: one for each group, or for each bootstrap draw."""

from typing import Any

import numpy as np

from jaxml import batches, building, devices, newton, solving
from jaxml.columns import inputs
from jaxml.gradcheck import cross_check, cross_check_batch
from jaxml.objective import Objective
from jaxml.problem import Problem
from jaxml.results.studies import Fits
from jaxml.runtime import progress

MOST_COEFFICIENTS = 2**28


@devices.precise()
def fit_groups(J: Objective, groups: Any) -> Fits:
    """One fit for each label in `groups`, as if its rows were all the data."""
    J = batches.studied(J, "fit_groups")
    labels, group = batches.row_labels(J, "groups", groups)
    rows, to_raw, check = batches.by_label(group), J.features.to_raw(), None
    start = None
    coefficients, (codes, ranks) = np.zeros((len(rows), J.size)), np.zeros((2, len(rows)), int)
    with progress.bar(len(rows), "groups") as bar:
        for some, batch in batches.subsets(J, rows):
            found = solving.solve_batch(batch, start, careful=False)
            coefficients[some] = to_raw(found.x[:, 0])
            codes[some], ranks[some] = found.status[:, 0], found.rank[:, 0]
            check = check or batches.check_subsets(J, rows, some, batch, found)
            good = found.x[found.status == newton.CONVERGED]
            if start is None and J.loss.separable and len(good) > 20:
                start = np.median(good, 0)  # where groups are alike, this saves two steps in seven
            bar.update(len(good))
        # A group may be hard only because it lies far from the others' centre.
        for i in np.flatnonzero(codes != newton.CONVERGED):
            own = building.alone(J, rows[i])
            beta, _, codes[i], ranks[i] = solving.solve(Problem.of(own))[0]
            coefficients[i] = own.features.to_raw()(beta)
            if check is None and codes[i] == newton.CONVERGED:
                check = cross_check(own, beta, own.to_theta(beta))
            bar.update()
    return _fits(J, coefficients, codes, ranks, labels, check)


@devices.precise()
def bootstrap(J: Objective, draws: int = 1000, *, seed: int = 0) -> Fits:
    """Fits to `draws` resamples of Σw rows, drawn with replacement. J's scaling stays as it is."""
    J, draws = batches.studied(J, "bootstrap"), inputs.whole("draws", draws)
    if draws * J.size > MOST_COEFFICIENTS:
        raise ValueError(f"draws={draws:,} would give more than {MOST_COEFFICIENTS:,} coefficients")
    random, counts = np.random.default_rng(inputs.whole("seed", seed, 0)), J.rows()[2]
    inputs.counts("bootstrap", counts)
    if J.mass > 2**53:
        raise ValueError(f"weights add up to {J.mass:g} rows, too many for bootstrap to draw")

    def draw() -> np.ndarray:
        if J.mass > 8 * len(counts):
            return random.multinomial(round(J.mass), counts / J.mass)
        return np.bincount(random.choice(repeated, len(repeated)), minlength=len(counts))

    repeated = np.repeat(np.arange(len(counts)), counts.astype(int) * (J.mass <= 8 * len(counts)))
    whole = solving.solve(Problem.of(J))[0]
    start = whole.x if whole.status == newton.CONVERGED else None
    step, parts, check = int(np.clip(batches.MOST_WEIGHTS // 2 // len(J.weights), 1, 50)), [], None
    with progress.bar(draws, "draws") as bar:
        for done in range(0, draws, step):
            w = np.zeros((min(step, draws), len(J.weights)))
            w[:, : len(counts)] = [draw() for _ in w]
            batch = batches.weighted(J, w, J.penalties)
            parts.append(found := solving.solve_batch(batch, start))
            check = check or cross_check_batch(J, batch, found, w.__getitem__)
            bar.update(min(step, draws - done))
    betas, _, codes, ranks = (np.concatenate(part)[:draws, 0] for part in zip(*parts, strict=True))
    return _fits(J, J.features.to_raw()(betas), codes, ranks, None, check)


def _fits(J: Objective, coefficients: Any, codes: Any, ranks: Any, groups: Any, check: Any) -> Fits:
    good = codes == newton.CONVERGED
    coefficients[~good], loose = np.nan, np.sum(good & (ranks < J.size))
    note = f"In {loose} of them the coefficients are not unique." if loose else ""
    check = check or cross_check(J, np.zeros(J.size), np.zeros(J.size))  # if every fit failed
    device = devices.describe(J.where)
    fields = coefficients, newton.STATUSES[codes], groups, J.names, check, J.classes, device, note
    return Fits(*fields, references=J.features.columns.references)
