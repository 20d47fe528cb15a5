"""Overfitting: do dropping terms, λ and the lasso cure it, and what does λ do to a step?"""

import numpy as np
import output
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import jaxml
from jaxml.plot import BLUE, RED

out = output.folder(__doc__)
ROWS, DEGREE, HUGE, SPLITS = 40, 8, 1e9, 20

data = load_diabetes(scaled=False)
bmi = data.data[:, 2] - data.data[:, 2].mean()  # centred, or its powers would all look alike


def trial(seed):
    """Five fits to a few rows, with the cures chosen from those rows alone."""
    x, x_test, y, y_test = train_test_split(bmi, data.target, train_size=ROWS, random_state=seed)
    # Any polynomial runs wild beyond its data. That is another fault, so those rows are left out.
    within = (x.min() <= x_test) & (x_test <= x.max())
    J = jaxml.linear(x, y, degree=DEGREE, scale="std")
    fits = {
        f"All {DEGREE} powers, λ = 0": jaxml.fit(J),
        "Terms dropped": jaxml.select_features(J).fit,
        "λ cross-validated": jaxml.cross_validate(J).fit,
        "Lasso, cross-validated": jaxml.cross_validate(J, penalty="l1").fit,
        f"Huge λ = {HUGE:.0e}": jaxml.fit(J.replace(lam=HUGE)),
    }
    parts = (x, y), (x_test[within], y_test[within])
    return J, fits, parts, [[fit.score(*part) for fit in fits.values()] for part in parts]


# One split of so few rows can say anything, so the finding rests on many.
trials = [trial(seed) for seed in range(SPLITS)]
J, fits, ((x, y), (x_test, y_test)), scores = trials[0]
train, test = np.stack([scores for *_, scores in trials], axis=-1)
wins = np.sum(test > test[0], axis=1)
print(f"Median R² of {SPLITS} splits  training    test  beats λ = 0 on test rows")
for name, seen, unseen, won in zip(fits, train, test, wins, strict=True):
    print(f"{name:22} {np.median(seen):z9.2f} {np.median(unseen):z7.2f}  {won:2} times")
lassos = [fits["Lasso, cross-validated"] for _, fits, *_ in trials]
kept = np.median([np.count_nonzero(lasso.coefficients[1:]) for lasso in lassos])
print(f"In the median split, the lasso keeps {kept:g} of the {DEGREE} powers.")

grid = np.linspace(x.min(), x.max(), 300)
curves = [fit.predict(grid) for fit in fits.values()]
off_level = abs(curves[-1] - y.mean()).max()
print(f"With the huge λ, h stays within {off_level:.1e} of the mean of y, {y.mean():.1f}.")

# One step by autodiff beside the textbook rule, from a θ ≠ 0 so that the shrinkage shows.
alpha, lam, theta = 0.1, 10.0, np.random.default_rng(0).normal(0, 30, J.size)
powers = x[:, None] ** np.arange(1, DEGREE + 1)
terms = np.c_[np.ones(ROWS), (powers - powers.mean(0)) / powers.std(0)]
shrink = np.where(np.arange(J.size) == 0, 1, 1 - alpha * lam / ROWS)
by_hand = theta * shrink - alpha / ROWS * (terms @ theta - y) @ terms
by_autodiff = jaxml.descend(J.replace(lam=lam), alpha, steps=1, init=theta).theta
step_gap = abs(by_autodiff - by_hand).max()
print(f"The autodiff step is within {step_gap:.1e} of θ(1 − αλ/m) − (α/m) Σ (h − y) x.")

with output.panels(out / "5_overfitting.png", len(fits), width=2.9) as axes:
    for ax, name, curve, seen, unseen in zip(axes, fits, curves, *scores, strict=True):
        ax.plot(x_test, y_test, ".", color="silver", markersize=4, label="test rows")
        ax.plot(x, y, "o", color=BLUE, markersize=5, label="training rows")
        ax.plot(grid, curve, color=RED, linewidth=2, label="model")
        ax.set(title=f"{name}\nR²: training {seen:z.2f}, test {unseen:z.2f}")
        ax.set(xlabel="BMI − its mean", ylim=(0, 400))
    axes[0].set_ylabel("diabetes progression")
    ax.figure.suptitle(f"The first of {SPLITS} splits")
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
