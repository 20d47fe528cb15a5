"""Why a fit has no minimum, or no single one, in words that say what to do."""

import numpy as np

from jaxml.columns.frames import quoted
from jaxml.objective.coordinates import moved_terms
from jaxml.objective.objective import Objective
from jaxml.results.statuses import DIVERGED, SEPARATED
from jaxml.tools.minima import Ending

NOT_FINITE = (
    "J or its derivatives are not finite at the starting point. Check the loss and y, or pass"
    " another init."
)
NO_MINIMUM = (
    "No minimum was reached: J falls without end, has a kink, or is flat here without being"
    " lowest. Pass another init, make J smooth, or use descend."
)
BEYOND_ROUNDING = (
    "The minimum lies beyond float64's digits: a few rows are so much larger or heavier than the"
    " rest that those are lost in rounding. Look for stray values in X, or lower degree."
)


def why(J: Objective, ending: Ending) -> str:
    """The cause of an ending that is not convergence."""
    if ending.status == DIVERGED:
        return NOT_FINITE
    if ending.status != SEPARATED or ending.separating is None:
        return BEYOND_ROUNDING if J.family.is_convex else NO_MINIMUM
    terms = _separating_terms(J, ending.separating)
    if not terms and J.family.has_classes:
        return (
            "No minimum exists: the rows hold only one class, so J keeps falling as the intercept"
            " grows. No penalty helps; only rows of the other class do."
        )
    if not terms:
        return "No minimum exists: every row's loss falls for ever as the intercept moves."
    what = "the classes are separated, wholly or in part, by"
    if not J.family.has_classes:
        what = "some rows' loss falls for ever along"
    return (
        f"No minimum exists: {what} {quoted(terms, 5)}, so J keeps falling as θ grows."
        " Set lam above zero there, or drop the column that gives the answer away."
    )


def not_unique(ending: Ending, size: int) -> str:
    """The note on a minimum that leaves some directions open; otherwise empty."""
    open_directions = ending.untold + (0 if ending.free is None else ending.free.shape[1])
    if not open_directions:
        return ""
    return (
        f"The coefficients are not unique: the data fix only {size - open_directions} of {size}"
        " (constant or collinear terms, or too few rows).\n"
        "These are the smallest over centred, standardised terms."
    )


def unidentified(J: Objective, ending: Ending) -> np.ndarray:
    """Which raw coefficients could be anything at this minimum."""
    if ending.untold:  # fewer rows than unpenalised terms
        return J.penalties == 0
    if ending.free is None:
        return np.zeros(J.size, bool)
    return moved_terms(J.features, ending.free)


def _separating_terms(J: Objective, direction: np.ndarray) -> list[str]:
    """Their names, the one that moves z most first."""
    coordinates, first = J.coordinates, int(J.features.intercept)
    moved = moved_terms(J.features, direction[:, None])
    shares = abs(coordinates.to_theta(direction)) * coordinates.term_sizes()
    return [J.names[j] for j in np.argsort(-shares, kind="stable") if moved[j] and j >= first]
