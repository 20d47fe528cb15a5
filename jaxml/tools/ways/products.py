"""With a Hessian that is too large to write out."""

import numpy as np

from jaxml.checks import by_hand, by_products
from jaxml.columns.features import by_class
from jaxml.objective.batch import Batch
from jaxml.results.statuses import CONVERGED, DIVERGED, SLOW
from jaxml.runtime import plan, threads
from jaxml.solvers import matrix_free, quick
from jaxml.solvers.products import Common
from jaxml.tools.ways import dense
from jaxml.tools.ways.outcomes import Ending, Trail

# Steps, and the most of its residual that each solve leaves. Sound fits end in the first round.
ROUNDS = ((16, 0.1), (16, 1e-4), (60, 1e-8))


def solve(batch: Batch, start: np.ndarray, trail: Trail) -> Ending:
    """Rounds of ever more exact steps. If two fail and the rows are few, it goes the dense way."""
    large, beta = batch.on(batch.rows.for_products()), start
    common, ending = Common.of(large), None
    with threads.one_blas_thread():
        for number, (steps, accuracy) in enumerate(ROUNDS):
            tolerance = quick.tolerances(batch).exact if number == 0 else 1e-22
            state = matrix_free.run(
                large,
                beta,
                common,
                steps=steps,
                tolerance=tolerance,
                accuracy=accuracy,
                on_move=trail.note_state,
            )
            if not np.isfinite(state.cost):
                return Ending(beta=start, status=DIVERGED, by_hand=by_hand.evaluate(batch, start))
            beta = np.where(state.metric > 0, state.answer, 0)
            verdict = by_products.certify(large, beta, common)
            ending = Ending(beta=beta, status=SLOW, by_hand=verdict.by_hand, was_quick=True)
            if verdict.is_minimum:
                free = None if verdict.unfound is None else by_class(verdict.unfound, batch.terms).T
                return ending._replace(status=CONVERGED, free=free, is_free_a_sample=True)
            hints = [state.step, beta, *([] if verdict.unfound is None else [verdict.unfound])]
            directions = matrix_free.candidates(large, [hint.ravel() for hint in hints])
            if found := dense.separated(large, ending, directions):
                return found
            if plan.can_factorise(batch.rows.length, batch.size) and number > 0:
                return dense.go_on(batch, start, trail, took_shortcut=True)
    assert ending is not None
    return ending
