"""What to change after a descent that did not converge."""

import numpy as np

from jaxml.results.statuses import CONVERGED, DIVERGED, OSCILLATING, SEPARATED, STALLED
from jaxml.solvers.curvature import CurvatureBound
from jaxml.solvers.runs import History
from jaxml.tools.descent_setup import Descents
from jaxml.tools.descent_verdict import Verdict

NO_START = "J is not finite at the starting point. Check it, or pass another init."
BAD_GRADIENT = (
    "the gradient is NaN or infinite at a point where J is finite, and the rate is not the cause."
    " Look for a sqrt, norm or power at zero, or a NaN in the unused branch of a where."
)


def note(descents: Descents, history: History, verdict: Verdict, run: int | None) -> str:
    """For a summary: what holds back this run, or all of them if there is none to speak of."""
    if not np.isfinite(history.costs[:, 0]).any():
        return NO_START
    status = DIVERGED if run is None else verdict.statuses[run]
    faults, count = np.count_nonzero(history.has_bad_gradient), len(verdict.statuses)
    if faults == 0:
        return _cure(descents, status)
    fault = f"In {faults} of {count} runs {BAD_GRADIENT}"
    return fault if run is None else f"{_cure(descents, status)}\n{fault}".strip()


def why_diverged(descents: Descents, history: History, rate: float) -> str:
    """The message of `descend`'s error."""
    if not np.isfinite(history.costs[0, 0]):
        return f"diverged: {NO_START}"
    if history.has_bad_gradient[0]:
        return f"diverged: {BAD_GRADIENT}"
    cure = "Use a lower rate"
    if descents.stable_rate and descents.timetable.batch_size is None:
        cure += f" (below {descents.stable_rate:.3g} is stable)"
    if descents.J is not None and descents.J.scale is None:
        cure += ', or scale="range"'
    return f"diverged: J blew up at rate {rate:.3g}. {cure}."


def _cure(descents: Descents, status: str) -> str:
    timetable = descents.timetable
    if status == CONVERGED:
        return ""
    if status == SEPARATED and descents.J is not None and descents.J.family.has_counts:
        return "Some rows with no counts are set apart, so J has no minimum. Set lam above zero."
    if status == SEPARATED:
        return "The classes are separated, so J has no minimum. Set lam above zero."
    if status == STALLED:
        return (
            "J has stopped changing, but not at a minimum, so a higher rate will not help.\n"
            "Look at init, at any weight decay, and at a schedule that ends at zero."
        )
    if status == OSCILLATING and timetable.batch_size is not None:
        return "Mini-batches keep J jittering above its minimum: lower the rate or enlarge them."
    if descents.J is not None and descents.J.has_l1 and descents.problem.optimizer is not None:
        return (
            "An optimiser follows the lasso's subgradient, and so jitters about its zeros.\n"
            "Leave it out for the proximal step, or use fit."
        )
    if conditioning := _conditioning(descents.bound, timetable.steps):
        return conditioning
    if status in (OSCILLATING, DIVERGED):
        return "Use a lower rate."
    if descents.J is None:
        return "Take more steps."
    if descents.J.family.has_counts:
        return (
            "Take more steps, or use fit for the minimum. A first step down eᶻ can overshoot far,\n"
            "so try lower rates too, or an init whose intercept is the log of the mean rate."
        )
    return "Take more steps, or use fit for the minimum."


def _conditioning(bound: CurvatureBound | None, steps: int) -> str | None:
    """The advice if no rate could have converged in that many steps."""
    if bound is None or len(bound.curvatures) < 2:
        return None
    least, most = bound.curvatures[[0, -1]]
    condition = most / max(least, 1e-15 * most)
    # Even at the best rate, descent needs about six times the condition number in steps.
    if 6 * condition < steps or condition < 20:
        return None
    about = "over 1e15" if condition > 9e14 else f"{condition:.2g}"
    cause = f"Conditioning makes descent slow at any rate: the condition number is {about}."
    scale = bound.J.scale
    if scale is None:
        return f'{cause} Pass scale="range" or scale="std".'
    other = "" if scale == "std" else 'try scale="std", '
    return f"{cause} With scale={scale!r} already set, {other}take more steps or use fit."
