"""One fit's Hessian, known only by its products with vectors: each is one pass over the rows."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jaxml.columns.features import by_class
from jaxml.models.family import Loss
from jaxml.objective.batch import Batch
from jaxml.rows import per_row
from jaxml.rows.block import Block
from jaxml.runtime import plan
from jaxml.runtime.arrays import scattered
from jaxml.solvers import conjugate


class Common(NamedTuple):
    """The terms that most rows hold. They may be close to collinear, which would slow conjugate
    gradients down; rare ones seldom meet."""

    terms: np.ndarray
    cosines: np.ndarray  # between their columns, in a sample of the rows

    @classmethod
    def of(cls, batch: Batch) -> "Common":
        """The cosines only steer, so float32 will do, at twice the speed."""
        rows, terms = batch.rows, np.arange(batch.terms)
        sample = rows.sample(plan.common_sample(rows.length, rows.terms, rows.is_sparse))
        if rows.is_sparse:
            terms = sample.common_terms(plan.MOST_COMMON)
            sample = sample.keeping(terms)
        gram = sample.reduce(_rough_gram) if len(terms) else np.zeros((0, 0), np.float32)
        norms = np.sqrt(np.diag(gram)).clip(1e-30)
        gram /= norms
        gram /= norms[:, None]
        return cls(terms=terms, cosines=gram)


class Whitening(NamedTuple):
    """β = S·L⁻ᵀu for each class, where LLᵀ is about S·H·S, so that H is near the identity in u."""

    scale: np.ndarray  # S, a diagonal: zero for a term with no curvature
    common: np.ndarray
    factor: np.ndarray  # L among the common terms; elsewhere it is the identity

    def to_beta(self, u: np.ndarray) -> np.ndarray:
        return (self._solved(by_class(u, len(self.scale)), "T") * self.scale).reshape(u.shape)

    def transposed(self, gradient: np.ndarray) -> np.ndarray:
        each = by_class(gradient, len(self.scale)) * self.scale
        return self._solved(each, "N").reshape(gradient.shape)

    def lengths(self) -> np.ndarray:
        """The most that each entry of β moves when u moves by 1."""
        lengths = self.scale.copy()
        lengths[self.common] *= np.linalg.norm(np.linalg.inv(self.factor), axis=0)
        return lengths

    def _solved(self, each: np.ndarray, trans: Literal["N", "T"]) -> np.ndarray:
        """With classes, a shift of them all is left out, since it changes no loss."""
        from scipy.linalg import solve_triangular

        each = each.reshape(-1, len(self.scale))
        each = each - each.mean(0) if len(each) > 1 else each.copy()
        own = each[:, self.common].T
        each[:, self.common] = solve_triangular(self.factor, own, trans, True, check_finite=False).T  # pyright: ignore[reportArgumentType]
        return each


@dataclass(frozen=True, kw_only=True)
class Products:
    """H at β. Vectors have a batch's leading axes, (1, 1, size)."""

    batch: Batch
    beta: np.ndarray
    common: Common
    accuracy: float = 0.1  # the most that `solve` leaves of its residual

    def times(self, v: np.ndarray) -> np.ndarray:
        batch, penalty = self.batch, self.batch.penalty
        if batch.columns == 1:
            sums = per_row.total(batch.rows, _product, self._curvatures, v)
        else:  # their square for each row would be too much to keep
            arguments = batch.family.loss, self.beta, v
            sums = batch.rows.reduce(_product_of_classes, *arguments, fits=2 * batch.columns)
        of_penalty = penalty.to_beta(penalty.slope(v)) if penalty.has_ridge else 0
        return sums / batch.mass + of_penalty

    @cached_property
    def diagonal(self) -> np.ndarray:
        """With classes, about their mean, for each of them."""
        return np.tile(self._of_rows + self._of_penalty, (1, 1, self.batch.columns))

    def whitening(self, added: np.ndarray | float = 0.0) -> Whitening:
        """For H with `added` along the diagonal of each class."""
        of_rows, terms = self._of_rows, self.common.terms
        diagonal = of_rows + self._of_penalty + added
        scale = np.where(diagonal > 0, diagonal**-0.5, 0)
        shares = np.sqrt(of_rows[terms]) * scale[terms]
        unit = np.outer(shares, shares)
        unit *= self.common.cosines
        return Whitening(scale=scale, common=terms, factor=_factor(unit))

    @cached_property
    def undamped(self) -> Whitening:
        return self.whitening()

    def solve(self, gradient: np.ndarray, added: np.ndarray, cost: float) -> np.ndarray:
        """(H + diag(added))⁻¹ gradient, more exactly the less is left to gain beside the `cost`."""
        white = self.whitening(added[0, 0, : self.batch.terms]) if added.any() else self.undamped

        def times(u: np.ndarray) -> np.ndarray:
            v = white.to_beta(u)
            return white.transposed(self.times(v) + added * v)

        b = white.transposed(gradient)
        length = float(np.linalg.norm(b))
        part = min(self.accuracy, max((length**2 / (abs(cost) or 1)) ** 0.25, 1e-3))
        found = conjugate.solve(times, b, part * length, plan.MOST_PRODUCTS)
        return white.to_beta(found.x if found.lengths else b)  # a first direction may bend down

    @cached_property
    def _curvatures(self) -> np.ndarray:
        """Each row's w·loss″, (1, rows)."""
        batch = self.batch
        arguments = batch.family.loss, self.beta
        return per_row.compute(batch.rows, _curvatures, None, *arguments, fits=2 * batch.columns)

    @cached_property
    def _of_rows(self) -> np.ndarray:
        sums = per_row.total(self.batch.rows, _diagonal, self._curvatures)
        return sums.ravel() / self.batch.mass.item()

    @cached_property
    def _of_penalty(self) -> np.ndarray:
        return self.batch.penalty.about_diagonal()


def _rough_gram(block: Block) -> np.ndarray:
    x, w = block.matrix.astype(np.float32), block.w.ravel()
    if not (w == 1).all():
        x *= np.sqrt(w)[:, None]
    return x.T @ x


def _factor(cosines: np.ndarray) -> np.ndarray:
    """Cholesky's L, with as little added to a unit diagonal as outweighs the cosines' rounding."""
    from scipy.linalg import cholesky

    for margin in 1e-6, 1e-4, 1e-2:
        np.fill_diagonal(cosines, 1 + margin)
        with suppress(np.linalg.LinAlgError):
            factor = cholesky(cosines.T, lower=True, check_finite=False)
            if np.isfinite(np.diag(factor)).all():
                return factor
    return np.eye(len(cosines))


def _curvatures(block: Block, _: None, loss: Loss, beta: np.ndarray) -> np.ndarray:
    """With classes it is only for scaling, so that along one mixed move will do for their mean."""
    z = block.z(beta)
    if loss.columns == 1:
        return (block.w * loss.derivatives(z, block.y, block.w).curvature).reshape(1, -1)
    moves = np.broadcast_to(scattered(loss.columns)[:, None, None, None], z.shape)
    along = (moves * loss.curvature_times(z, block.y, moves)).sum(0) / (moves**2).sum(0)
    return (block.w * along).reshape(1, -1)


def _product(block: Block, curvatures: np.ndarray, v: np.ndarray) -> np.ndarray:
    return block.sum_of_rows(curvatures * block.times(v))


def _product_of_classes(block: Block, loss: Loss, beta: np.ndarray, v: np.ndarray) -> np.ndarray:
    return block.sum_of_rows(block.w * loss.curvature_times(block.z(beta), block.y, block.times(v)))


def _diagonal(block: Block, curvatures: np.ndarray) -> np.ndarray:
    return block.squared().sum_of_rows(abs(curvatures)[None])
