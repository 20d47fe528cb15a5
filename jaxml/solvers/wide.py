"""With far more terms than rows, the minimum lies in a few directions that the rows give."""

from typing import NamedTuple

import numpy as np

from jaxml.objective.batch import Batch
from jaxml.rows.rows import Rows


class Dual(NamedTuple):
    """A plain ridge over as many terms as it has rows.

    With the terms scaled to λ = 1 as A, the minimum is Aᵀα for some α. If AAᵀ = LLᵀ, then u = Lᵀα
    gives z = Lu and has the same length. That squares A's condition number, which `row_span` does
    not, but takes a tenth of the time.
    """

    batch: Batch  # over u, with the intercept first
    scaled: np.ndarray  # A
    scales: np.ndarray

    @classmethod
    def of(cls, batch: Batch) -> "Dual | None":
        """None if the cost is of another kind, or its rows depend on one another."""
        if not batch.is_plain_ridge or batch.penalty.evening is not None:
            return None
        rows, first, penalty = batch.rows.on_host(), int(batch.intercept), batch.penalty
        block = rows.block()
        present = slice(None) if block.w.all() else block.w.ravel() > 0
        scales = 1 / (np.sqrt(penalty.lam[0, 0, first:]) * penalty.to_theta[first:])
        scaled = block.matrix[present, first:] * scales
        try:
            factor = np.linalg.cholesky(scaled @ scaled.T)
        except np.linalg.LinAlgError:
            return None
        x = np.hstack([np.ones((len(factor), first)), factor])
        y, w, offset = (None if part is None else part.ravel()[present] for part in block[1:])
        is_slope = np.arange(x.shape[1]) >= first
        small = batch._replace(
            rows=Rows.on_host_only(x, y, w, offset),  # pyright: ignore[reportArgumentType]
            penalty=penalty._replace(
                lam=1.0 * is_slope[None, None], to_theta=np.ones(len(is_slope))
            ),
            noise=np.zeros(len(is_slope)),
            compressed=None,
        )
        return cls(batch=small, scaled=scaled, scales=scales)

    def to_beta(self, u: np.ndarray) -> np.ndarray:
        """(…, entries of u) to (…, terms)."""
        first, each = int(self.batch.intercept), u.reshape(-1, u.shape[-1])
        alpha = np.linalg.solve(self.batch.rows.x[:, first:].T, each[:, first:].T).T
        beta = np.hstack([each[:, :first], alpha @ self.scaled * self.scales])
        return beta.reshape(*u.shape[:-1], -1)


def row_span(batch: Batch) -> np.ndarray:
    """For one fit, directions of β as columns, of which the first is the intercept's.

    The others are the rows themselves: divided by λ where there is a penalty, and by the
    variance where there is none. The latter picks the smallest standardised θ.
    """
    first, block = int(batch.intercept), batch.rows.block()
    w = block.w.ravel()
    x = block.matrix[w > 0, first:]
    w = w[w > 0] / w.sum()
    lam = batch.penalty.lam[0, 0, first:]

    terms = _undo_to_theta(batch, x.T, transposed=True)  # a row for each entry of θ
    centred = terms - (terms @ w)[:, None] if batch.intercept else terms
    spreads = np.sqrt(centred**2 @ w)
    varies = spreads > 1e-14 * abs(terms).max(1)
    divisors = np.where(lam > 0, np.sqrt(lam), spreads)
    spans = [np.zeros((len(lam), 0))]
    for is_penalised in True, False:
        (entries,) = np.nonzero(varies & ((lam > 0) == is_penalised))
        if len(entries):
            spans.append(_span_of(centred, spreads, divisors, entries, is_penalised))
    span = _undo_to_theta(batch, np.hstack(spans), transposed=False)
    span = np.pad(span, ((first, 0), (first, 0)))
    span[:first, :first] = 1
    return span


def _span_of(
    centred: np.ndarray,
    spreads: np.ndarray,
    divisors: np.ndarray,
    entries: np.ndarray,
    is_penalised: bool,
) -> np.ndarray:
    """The directions among these entries of θ."""
    # Householder QR is accurate in every row if the largest rows come first.
    entries = entries[np.argsort(-spreads[entries] / divisors[entries], kind="stable")]
    spreads, divisors = spreads[entries, None], divisors[entries, None]
    directions = centred[entries] / spreads
    if not is_penalised:  # then a direction that is only rounding must go
        directions, sizes, _ = np.linalg.svd(directions, full_matrices=False)
        directions = directions[:, sizes > 1e-12 * sizes[0]]
    directions = np.linalg.qr(directions * (spreads / divisors))[0]
    span = np.zeros((len(centred), directions.shape[1]))
    span[entries] = directions / divisors
    return span


def _undo_to_theta(batch: Batch, columns: np.ndarray, *, transposed: bool) -> np.ndarray:
    """(UT)⁻¹ or its transpose times the columns, where UT takes β to the θ that λ acts on."""
    first, penalty = int(batch.intercept), batch.penalty

    def undo_evening(columns: np.ndarray) -> np.ndarray:
        if penalty.evening is None:
            return columns
        inverse = penalty.evening.inverse()
        padded = np.pad(columns.T, ((0, 0), (first, 0)))[None]
        return (inverse.transposed() if transposed else inverse)(padded)[0, :, first:].T

    def undo_triangle(columns: np.ndarray) -> np.ndarray:
        if penalty.to_theta.ndim == 1:
            return columns / penalty.to_theta[first:, None]
        from scipy.linalg import solve_triangular

        return solve_triangular(penalty.to_theta[first:, first:], columns, int(transposed))

    if transposed:
        return undo_evening(undo_triangle(columns))
    return undo_triangle(undo_evening(columns))
