"""How a run can end. The guide says what each status means and what to do about it."""

CONVERGED = "converged"
SLOW = "slow"
STALLED = "stalled"
OSCILLATING = "oscillating"
DIVERGED = "diverged"
SEPARATED = "separated"
