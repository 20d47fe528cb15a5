"""Batch descent, mini-batches, momentum and Adam: how far does each get in ten passes?"""

import numpy as np
import optax
import output
from sklearn.datasets import load_breast_cancer

import jaxml
from jaxml.plot import COLOURS

out = output.folder(__doc__)
PASSES, BATCH, SEEDS, LAM = 10, 32, 5, 1.0
RATES = [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]

X, y = load_breast_cancer(return_X_y=True)
X = (X - X.mean(0)) / X.std(0)
J = jaxml.logistic(X, y, lam=LAM)
lowest, m = jaxml.fit(J).cost, len(y)


def momentum(rate):
    return optax.sgd(rate, momentum=0.9)


# The update loop by hand: mini-batches in a new order for each pass, and momentum.
A, theta, velocity = np.c_[np.ones(m), X], np.zeros(J.size), np.zeros(J.size)
random, steps = np.random.default_rng(0), PASSES * m // BATCH
order = np.concatenate([random.permutation(m) for _ in range(PASSES)])
for rows in order[: steps * BATCH].reshape(steps, BATCH):
    h = 1 / (1 + np.exp(-A[rows] @ theta))
    gradient = A[rows].T @ (h - y[rows]) / BATCH + LAM / m * np.r_[0, theta[1:]]
    velocity = 0.9 * velocity + gradient
    theta = theta - 0.1 * velocity

# The same in jaxml, where jax.grad supplies the gradient.
run = jaxml.descend(J, 0.1, steps=steps, batch_size=BATCH, optimizer=momentum, seed=0)
difference = abs(run.theta - theta).max()
print(f"After {steps} steps, the loop by hand and jaxml's differ by {difference:.1g} in θ.")

# Each way gets the same passes over the rows, and its own best rate.
in_batches = {"steps": steps, "batch_size": BATCH, "seeds": SEEDS}
sweeps = {
    "batch": jaxml.sweep(J, RATES, steps=PASSES),
    "mini-batch": jaxml.sweep(J, RATES, **in_batches),
    "mini-batch, momentum": jaxml.sweep(J, RATES, optimizer=momentum, **in_batches),
    "mini-batch, Adam": jaxml.sweep(J, RATES, optimizer=optax.adam, **in_batches),
}
left = {}
for name, sweep in sweeps.items():
    left[name] = sweep.costs[sweep.is_best, -1].mean() - lowest
    print(f"{name:21} best α = {sweep.best_rate:<6.2g} J − lowest J = {left[name]:.2g}")

with output.panels(out / "10_optimizers.png", 2, width=5.2) as (by_pass, by_rate):
    for (name, sweep), colour, marker in zip(sweeps.items(), COLOURS, "o^sD", strict=False):
        passes, gaps = PASSES * sweep.steps / sweep.steps[-1], sweep.costs[sweep.is_best] - lowest
        look = {"color": colour, "marker": marker, "markersize": 5}
        by_pass.plot(passes, gaps.mean(0), markevery=0.15, **look)
        by_pass.fill_between(passes, gaps.min(0), gaps.max(0), color=colour, alpha=0.15, lw=0)
        ends = sweep.costs[:, -1].reshape(len(RATES), -1).mean(1) - lowest
        by_rate.plot(RATES, ends, label=name, **look)
    by_pass.set(xlabel="passes over the rows", ylabel="J − lowest J", yscale="log")
    by_pass.set_title(f"Each at its best rate (bands: {SEEDS} seeds)")
    by_rate.set(xlabel="learning rate α", ylabel="J − lowest J", xscale="log", yscale="log")
    by_rate.set_title(f"After {PASSES} passes (breast cancer)")
    by_rate.figure.legend(loc="outside lower center", ncols=4)
