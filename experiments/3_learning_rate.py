"""The learning rate: which is too small, right or too large, and is the edge at 2/L?"""

import numpy as np
import output
from sklearn.datasets import load_diabetes

import jaxml
from jaxml.plot import BLUE, GREEN, ORANGE

out = output.folder(__doc__)

X, y = load_diabetes(return_X_y=True)
J = jaxml.linear(X[:, [2, 3, 8]], y, scale="std")  # BMI, blood pressure and triglycerides

sweep = jaxml.sweep(J, [0.003, 0.01, 0.03, 0.1, 0.6, 1.2], steps=60)
print(sweep)

# The statuses make use of 2/L, so the edge is observed from the costs alone.
STEPS = 2000
fine = jaxml.sweep(J, np.arange(1, 1501) / 1000, steps=STEPS)
growth = np.fmin(fine.costs / fine.costs[:, :1], 1e6)  # fmin also caps a run that ended in NaN
fell = growth[:, -1] < 1
last_good, first_bad = fine.rates[fell].max(), fine.rates[~fell].min()
inside = last_good <= fine.stable_rate <= first_bad
print(
    f"\nOf {len(fine.rates):,} rates, J falls up to α = {last_good:.3f} and grows from"
    f" α = {first_bad:.3f}.\nThe computed 2/L = {fine.stable_rate:.4f} lies"
    f" {'between' if inside else 'outside'} the two."
)

with output.panels(out / "3_sweep.png", width=7.5) as ax:
    jaxml.plot.sweep(sweep, ax=ax)

with output.panels(out / "3_edge.png", width=7.5) as ax:
    for step, colour, style in (3, GREEN, "-."), (20, ORANGE, "--"), (STEPS, BLUE, "-"):
        ax.semilogy(fine.rates, growth[:, step], style, color=colour, label=f"after {step:,} steps")
    edge = f"computed 2/L = {fine.stable_rate:.4f}"
    ax.axvline(fine.stable_rate, color="black", linestyle=":", linewidth=2.5, label=edge)
    ax.set(title="The edge of divergence (diabetes)", xlim=(0, 1.5), ylim=(0.07, 100))
    ax.set(xlabel="learning rate α", ylabel="J / J at the start")
    ax.legend(loc="upper left")
