"""The penalty that treats all levels of a text column alike.

The reference level has no term, so a plain penalty would pull every level toward that one. Instead
each level is penalised as if it had a term, with a coefficient γ. Many γ give the same θ, and the
smallest has ‖γ‖² = θᵀ(I + CCᵀ)⁻¹θ = ‖Uθ‖², where C says what the added terms are made of.
"""

from typing import NamedTuple

import numpy as np

from jaxml.columns import categories
from jaxml.columns.features import Features, times
from jaxml.rows import scaling
from jaxml.rows.rows import Rows
from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, namespace


class Levels(NamedTuple):
    added: np.ndarray  # (terms, added terms): the reference levels' raw terms, over the model's
    involved: np.ndarray  # the entries of θ that those are made of, the intercept aside
    roots: np.ndarray  # (sets, involved, involved): U there, upper triangular; elsewhere U is I

    @classmethod
    def of(cls, features: Features) -> "Levels | None":
        """For unscaled terms. Past the limit there is none, and `require_room` refuses one λ."""
        if len(features.terms) > plan.MOST_TERMS_WITH_LEVELS:
            return None
        added = categories.reference_terms(features)
        if added is None:
            return None
        first = int(features.intercept)
        involved = first + np.flatnonzero(added[first:].any(1))
        return cls(added=added, involved=involved, roots=_roots(added[None, involved]))

    def rescaled(self, rows: Rows, scale: str, raw_terms: np.ndarray) -> "Levels":
        """For terms, the added ones too, that each set of rows scales. `raw_terms` is over x."""
        selected = np.zeros((len(self.added), len(self.involved)))
        selected[self.involved, np.arange(len(self.involved))] = 1
        wanted = times(raw_terms, np.hstack([selected, self.added]).T).T
        own, added = np.split(scaling.statistics(rows, scale, wanted)[1], [len(self.involved)], 1)
        return self._replace(
            roots=_roots(own[..., None] * self.added[self.involved] / added[:, None])
        )

    def evened(self, theta: Array) -> Array:
        """Uθ, for one θ and the first set."""
        return self._with_involved(theta, self.roots[0] @ theta[self.involved])

    def transposed(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in Uθ as one in θ."""
        return self._with_involved(gradient, gradient[self.involved] @ self.roots[0])

    def times(self, mix: Array, ratios: np.ndarray | None) -> Array:
        """The matrices (sets, terms, terms) from β to Uθ, where θ = ratios · (mix @ β)."""
        matrices = (namespace(mix).diag(mix) if mix.ndim == 1 else mix)[None]
        if ratios is not None:
            matrices = ratios[..., None] * matrices
        evened = self.roots @ matrices[:, self.involved]
        return self._with_involved(matrices, evened, axis=1)

    def _with_involved(self, whole: Array, part: Array, axis: int = 0) -> Array:
        at = (slice(None),) * axis + (self.involved,)
        if not isinstance(whole, np.ndarray):
            return whole.at[at].set(part)
        whole = whole.copy()
        whole[at] = part
        return whole


def require_room(features: Features) -> None:
    """Refuse one λ for all terms where U would be too large to hold."""
    size = len(features.terms)
    if size > plan.MOST_TERMS_WITH_LEVELS and any(len(s) > 1 for s in features.columns.spans):
        raise ValueError(
            f"one lam treats all levels of a text column alike for up to"
            f" {plan.MOST_TERMS_WITH_LEVELS:,} terms, not {size:,}; give a lam for each term"
        )


def _roots(C: np.ndarray) -> np.ndarray:
    """The upper triangular U with UᵀU = (I + CCᵀ)⁻¹, for each set."""
    transposed = C.swapaxes(1, 2)
    inner = np.eye(C.shape[2]) + transposed @ C  # by Woodbury's identity, as C has few columns
    inverse = np.eye(C.shape[1]) - C @ np.linalg.solve(inner, transposed)
    return np.linalg.cholesky(inverse, upper=True)
