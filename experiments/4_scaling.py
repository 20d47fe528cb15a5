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

hessians, runs, left, conditions, needed = {}, {}, {}, {}, {}
for scale in None, "range", "std":
    J = jaxml.linear(X, y, scale=scale)
    with jax.enable_x64(True):
        hessians[scale] = np.asarray(jax.jit(jax.hessian(J))(np.zeros(J.size)))
    curvatures = np.linalg.eigvalsh(hessians[scale])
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


def draw_contours(ax, scale, reach):
    """J is quadratic, so its contours are ellipses along the Hessian's eigenvectors."""
    curvatures, directions = np.linalg.eigh(hessians[scale])
    angles = np.linspace(0, 2 * np.pi, 2001)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    longest = circle * np.sqrt(curvatures[0] / curvatures) @ directions.T
    for share in np.linspace(0.2, 1, 5):
        ax.plot(*(runs[scale].theta + share * reach * longest).T, color=BLUE, linewidth=0.8)


with output.panels(out / "4_contours.png", 3, width=4.4) as axes:
    for ax, scale in zip(axes, runs, strict=True):
        run = runs[scale]
        draw_contours(ax, scale, 1.15 * np.linalg.norm(run.theta))
        ax.plot(*run.path.T, color=RED, linewidth=1.2, label="descent path")
        ax.plot(*run.path[0], "s", color="black", label="start")
        ax.plot(*run.theta, "*", color="black", markersize=11, label="minimum")
        ax.set(xlabel="θ₀ (intercept)", ylabel="θ₁ (slope for BMI)", box_aspect=1)
        title = f"Contours of J, scale={scale!r}\ncondition number {conditions[scale]:,.0f}"
        if scale is None:  # in equal units this valley is thinner than a line
            (across,), (up,) = np.diff(ax.get_xlim()), np.diff(ax.get_ylim())
            title += f", θ₁ axis stretched {across / up:.0f}×"
        else:  # equal units show the true shape
            ax.set_aspect("equal", "datalim")
        ax.set_title(title, fontsize="medium")
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)

with output.panels(out / "4_steps.png", width=7.5) as ax:
    for (scale, gap), colour, style in zip(left.items(), COLOURS, ["-", "--", "-."], strict=False):
        label = f"scale={scale!r}: {needed[scale]:,}"
        ax.plot(np.maximum(gap, 1e-14), style, color=colour, linewidth=2, label=label)
    ax.axhline(ENOUGH, color="black", linestyle=":", label="converged below this")
    ax.set(xscale="symlog", xlim=(0, STEPS), yscale="log", ylim=(1e-12, 2), xlabel="step")
    ax.set(title="Descent at α = 1/L (diabetes)", ylabel="(J − lowest J) / J at the start")
    ax.legend(title="steps to converge", loc="upper left", bbox_to_anchor=(1, 1))
