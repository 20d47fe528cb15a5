"""Three classes: does one softmax do better than a logistic fit for each class against the rest?"""

import numpy as np
import output
from sklearn.datasets import load_iris

import jaxml

out = output.folder(__doc__)
LAM, FOLDS = 0.1, 5  # without λ there is no minimum, since a line splits setosa from the rest

iris = load_iris()
petals, names = iris.data[:, 2:], iris.target_names
species = names[iris.target]

try:
    jaxml.fit(jaxml.softmax(petals, species))
except jaxml.FitError as error:
    without_penalty = error.status
    print(f"Without a penalty, the softmax is {without_penalty}.")


def softmax_h(X, weights=None):
    """h for each row of X and each class, from one cost."""
    return jaxml.fit(jaxml.softmax(petals, species, lam=LAM, weights=weights)).probability(X)


def against_the_rest_h(X, weights=None):
    """The same from three costs, which know nothing of each other."""
    costs = [jaxml.logistic(petals, species == name, lam=LAM, weights=weights) for name in names]
    return np.column_stack([jaxml.fit(J).probability(X) for J in costs])


ways = {"One softmax": softmax_h, "Each against the rest": against_the_rest_h}
folds = np.random.default_rng(0).permutation(len(species)) % FOLDS
accuracy, log_loss, totals = {}, {}, {}
for way, h_of in ways.items():
    h = np.zeros((len(species), len(names)))
    for k in range(FOLDS):
        h[folds == k] = h_of(petals[folds == k], weights=folds != k)
    totals[way] = h.sum(1)
    accuracy[way] = np.mean(h.argmax(1) == iris.target)
    # Dividing by the total is the usual way to make probabilities of separate fits.
    log_loss[way] = -np.log(h[np.arange(len(h)), iris.target] / totals[way]).mean()
    print(
        f"{way}: held-out accuracy {accuracy[way]:.1%}, log loss {log_loss[way]:.3f};"
        f" a row's h add up to between {totals[way].min():.2f} and {totals[way].max():.2f}."
    )

with output.panels(out / "12_classes.png", 3, width=4.4) as (regions, *curves):
    jaxml.plot.boundary(
        jaxml.fit(jaxml.softmax(petals, species, lam=LAM)), petals, species, ax=regions
    )
    regions.set(title="The softmax's regions", xlabel="petal length (cm)")
    regions.set_ylabel("petal width (cm)")
    length = np.linspace(1, 7, 300)
    line = np.c_[length, jaxml.fit(jaxml.linear(*petals.T)).predict(length)]
    for ax, (way, h_of) in zip(curves, ways.items(), strict=True):
        h = h_of(line)
        for name, own, colour in zip(names, h.T, jaxml.plot.COLOURS, strict=False):
            ax.plot(length, own, color=colour, linewidth=2, label=name)
        ax.plot(length, h.sum(1), ":", color="black", label="their sum")
        ax.set(title=f"{way}: held-out log loss {log_loss[way]:.2f}", ylim=(-0.03, 1.7))
        ax.set(xlabel="petal length (cm), at its usual width", ylabel="h")
        ax.legend(loc="upper left", ncols=2)
