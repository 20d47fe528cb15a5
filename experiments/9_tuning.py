"""Differentiating through a fit: does one λ per feature, tuned by gradient, beat a single λ?"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import output
from sklearn.datasets import load_diabetes

import jaxml
from jaxml.plot import BLUE, ORANGE, RED

out = output.folder(__doc__)
SPLITS, STEPS, NOISE = 10, 40, 20
GRID, adam = np.logspace(-1, 4, 41), optax.adam(0.2)

data, random = load_diabetes(), np.random.default_rng(0)
real = data.data / data.data.std(0)
noisy = np.c_[real, random.normal(size=(len(real), NOISE))]


@jax.jit
@jax.value_and_grad
def loss(log_lams, train, held):
    """The loss on `held` of the exact fit to `train`, and its gradient with respect to log λ."""
    return held(jaxml.minimizer(train.replace(lam=jnp.exp(log_lams))))


@jax.enable_x64(True)
def tune(train, validation, test):
    """log λ for each feature, and the validation and test loss along the grid and the descent."""

    def scores(log_lams):
        return [float(loss(log_lams, train, held)[0]) for held in (validation, test)]

    grid = np.array([scores(jnp.full(train.size - 1, np.log(lam))) for lam in GRID])
    log_lams = jnp.full(train.size - 1, np.log(GRID[grid[:, 0].argmin()]), float)
    state, descent = adam.init(log_lams), [scores(log_lams)]
    for _ in range(STEPS):
        change, state = adam.update(loss(log_lams, train, validation)[1], state)
        log_lams += change
        descent.append(scores(log_lams))
    return np.array(log_lams), grid, np.array(descent)


# Tuning so many numbers flatters the validation rows, so a third part of the data is the judge.
splits = [random.permutation(len(real))[:441].reshape(3, -1) for _ in range(SPLITS)]
single, tuned = {}, {}
print(f"Mean loss over {SPLITS} splits: the best single λ → one λ per feature")
for name, X in ("real features", real), (f"with {NOISE} noise columns", noisy):
    runs = [tune(*(jaxml.linear(X[rows], data.target[rows]) for rows in split)) for split in splits]
    log_lams, grids, descents = map(np.array, zip(*runs, strict=True))
    single[name], tuned[name] = descents[:, 0].T, descents[:, -1].T
    for part, before, after in zip(["validation", "test"], single[name], tuned[name], strict=True):
        print(
            f"  {name:22} {part:10} {before.mean():.0f} → {after.mean():.0f},"
            f" lower in {np.sum(after < before)} of {SPLITS}"
        )
lams = np.exp(np.median(log_lams, axis=0))
real_lam, noise_lam = np.median(lams[:-NOISE]), np.median(lams[-NOISE:])
print(f"The median λ is {real_lam:.0f} for the real features and {noise_lam:.0f} for the noise.")

with output.panels(out / "9_tuning.png", 3) as (left, middle, right):
    for ax, x, curves in (left, GRID, grids), (middle, range(STEPS + 1), descents):
        ax.plot(x, curves.mean(0)[:, 0], "--", color=BLUE, label="validation rows (tuned on)")
        ax.plot(x, curves.mean(0)[:, 1], color=RED, label="test rows")
        ax.set_ylabel(f"mean loss over {SPLITS} splits")
        ax.legend(loc="upper left")
    left.set(title="A grid over a single λ", xlabel="λ", xscale="log")
    middle.set(title="One λ per feature, by gradient", xlabel="step from the best single λ")
    middle.sharey(left)
    right.semilogy(data.feature_names, lams[:-NOISE], "o", color=BLUE)
    right.semilogy(["noise"] * NOISE, lams[-NOISE:], "^", color=ORANGE)
    right.set(title="The tuned λs", xlabel="column", ylabel=f"median λ over {SPLITS} splits")
    right.figure.suptitle(f"Ridge regression on the diabetes data, with {NOISE} noise columns")
