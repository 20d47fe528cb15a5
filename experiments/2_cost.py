"""The cost function: what does J look like, and do steps shrink at a fixed learning rate?"""

import numpy as np
import output
from sklearn.datasets import load_diabetes

import jaxml
from jaxml.plot import BLUE

out = output.folder(__doc__)
RATE, STEPS = 0.25, 50

data = load_diabetes(scaled=False)
J = jaxml.linear({"BMI": data.data[:, 2]}, data.target, scale="std")
best = jaxml.fit(J)

# BMI is centred, so a θ₀ that starts at its best value stays there and θ₁ moves alone.
alone = jaxml.descend(J, RATE, steps=STEPS, init=[best.theta[0], 0])
both = jaxml.descend(J, RATE, steps=STEPS, init=[50, -50])
lengths = np.linalg.norm(np.diff(both.path, axis=0), axis=1)
shrinking = np.sum(lengths[1:] < lengths[:-1])

print(f"The minimum is J = {best.cost:.2f}, at θ₀ = {best.theta[0]:.2f}, θ₁ = {best.theta[1]:.2f}.")
for name, run in ("θ₁ alone", alone), ("θ₀ and θ₁", both):
    print(f"Descent over {name}: J goes from {run.costs[0]:.2f} to {run.cost:.2f} ({run.status}).")
print(
    f"With α fixed at {RATE}, {shrinking} of {STEPS - 1} steps are shorter than the one before:"
    f" the first is {lengths[0]:.3g} long and the last {lengths[-1]:.2g}."
)

with output.panels(out / "2_cost.png", 3) as (curve, contours, steps):
    jaxml.plot.cost(J, alone, parameters=1, ax=curve)
    curve.set(title="J over θ₁ alone (diabetes)", xlabel="θ₁ (slope for BMI)")
    jaxml.plot.cost(J, both, ax=contours)
    contours.set(title="Contours of J", xlabel="θ₀ (intercept)", ylabel="θ₁ (slope for BMI)")
    contours.set_aspect("equal")
    contours.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    steps.semilogy(np.arange(1, STEPS + 1), lengths, ".-", color=BLUE)
    steps.set(title=f"Step lengths with α fixed at {RATE}", xlabel="step", ylabel="α ‖∇J(θ)‖")
