"""Feature scaling: what does it do to the contours, the condition number and the steps needed?"""

import jax
import numpy as np
import output
from sklearn.datasets import load_diabetes

import jaxml
from jaxml.plot import BLUE, COLOURS, RED

out = output.folder(__doc__)
STEPS, ENOUGH = 300_000, 1e-10

# One column and the intercept, so that the contours show the whole of J and not a slice.
data = load_diabetes(scaled=False)
X, y = {"BMI": data.data[:, 2]}, data.target

costs, runs, left, conditions, needed = {}, {}, {}, {}, {}
for scale in None, "range", "std":
    J = costs[scale] = jaxml.linear(X, y, scale=scale)
    with jax.enable_x64(True):
        curvatures = np.linalg.eigvalsh(jax.jit(jax.hessian(J))(np.zeros(J.size)))
    conditions[scale] = curvatures[-1] / curvatures[0]
    run = runs[scale] = jaxml.descend(J, 1 / curvatures[-1], steps=STEPS)  # each its own α = 1/L
    left[scale] = (run.costs - jaxml.fit(J).cost) / run.costs[0]
    needed[scale] = int(np.sum(left[scale] > ENOUGH))
    intercept, slope = run.coefficients
    print(
        f"scale={scale!r:8} condition number {conditions[scale]:6,.0f}, steps {needed[scale]:7,}"
        f" ({run.status}): h = {intercept:.1f} + {slope:.2f}·BMI"
    )
fastest, slowest = min(needed, key=needed.get), max(needed, key=needed.get)
print(f"scale={fastest!r} needs the fewest steps, and scale={slowest!r} the most.")

with output.panels(out / "4_contours.png", 3, width=4.4) as axes:
    for ax, (scale, J) in zip(axes, costs.items(), strict=True):
        # Both axes get the same units: stretching one would hide the shape that scaling changes.
        run, reach = runs[scale], 1.2 * abs(runs[scale].theta).max()
        grid = np.meshgrid(*np.linspace(run.theta - reach, run.theta + reach, 201).T)
        heights = jax.jit(jax.vmap(jax.vmap(J)))(np.stack(grid, axis=-1))
        levels = np.quantile(heights, np.linspace(0.1, 0.9, 7) ** 2)
        ax.contour(*grid, heights, levels, colors=BLUE, linewidths=0.8)
        ax.plot(*run.path.T, color=RED, linewidth=2, label="descent path")
        ax.plot(*run.path[0], "s", color="black", label="start")
        ax.plot(*run.theta, "*", color="black", markersize=11, label="minimum")
        ax.set(xlabel="θ₀ (intercept)", ylabel="θ₁ (slope for BMI)", aspect="equal")
        ax.set_title(f"Contours of J, scale={scale!r}\ncondition number {conditions[scale]:,.0f}")
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)

with output.panels(out / "4_steps.png", width=7.5) as ax:
    for (scale, gap), colour, style in zip(left.items(), COLOURS, ["-", "--", "-."], strict=False):
        label = f"scale={scale!r}: {needed[scale]:,}"
        ax.plot(np.maximum(gap, 1e-14), style, color=colour, linewidth=2, label=label)
    ax.axhline(ENOUGH, color="black", linestyle=":", label="converged below this")
    ax.set(xscale="symlog", xlim=(0, STEPS), yscale="log", ylim=(1e-12, 2), xlabel="step")
    ax.set(title="Descent at α = 1/L (diabetes)", ylabel="(J − lowest J) / J at the start")
    ax.legend(title="steps to converge", loc="upper left", bbox_to_anchor=(1, 1))
