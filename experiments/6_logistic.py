"""Logistic regression: is h a probability, is 0.5 a good threshold, and can a boundary bend?"""

import numpy as np
import output
from sklearn.datasets import load_breast_cancer, load_iris

import jaxml
from jaxml.plot import BLUE

out = output.folder(__doc__)
random = np.random.default_rng(0)


def held_out_h(X, y, **options):
    """h for each row, from a fit in which its fold has weight zero."""
    folds, h = random.permutation(len(y)) % 5, np.zeros(len(y))
    for k in range(5):
        fit = jaxml.fit(jaxml.logistic(X, y, weights=folds != k, **options))
        h[folds == k] = fit.probability(X)[folds == k]
    return h


cancer = load_breast_cancer()
radius, diagnosis = cancer.data[:, 0], cancer.target_names[cancer.target]
sigmoid = jaxml.fit(jaxml.logistic(radius, diagnosis, positive="malignant"))
midpoint = -sigmoid.coefficients[0] / sigmoid.coefficients[1]
print(f"The sigmoid for P(malignant) crosses 0.5 at a mean nucleus radius of {midpoint:.2f}.")

malignant = diagnosis == "malignant"
h = held_out_h(radius, malignant)
bins = np.digitize(h, [0.2, 0.4, 0.6, 0.8])
counts = np.bincount(bins)
said, seen = np.bincount(bins, h) / counts, np.bincount(bins, malignant) / counts
miss = np.average(abs(said - seen), weights=counts)
print(f"In {len(counts)} bins, held-out h misses the malignant share by {miss:.3f} on average.")

thresholds = np.arange(1, 20) / 20
errors = np.mean((h >= thresholds[:, None]) != malignant, axis=1)
at_half = errors[thresholds == 0.5].item()
print(
    f"The threshold 0.5 gets {at_half:.1%} of rows wrong; the best in hindsight,"
    f" {thresholds[errors.argmin()]}, gets {errors.min():.1%}."
)

# Versicolor lies between the other two species, so no straight line can cut it out.
iris = load_iris()
petals, versicolor = iris.data[:, 2:], iris.target == 1
degrees, accuracy = {"Straight": 1, "Curved": 2}, {}
for shape, degree in degrees.items():
    guesses = held_out_h(petals, versicolor, degree=degree) >= 0.5
    accuracy[shape] = np.mean(guesses == versicolor)
    print(f"{shape} boundary around Iris versicolor: held-out accuracy {accuracy[shape]:.1%}.")

with output.panels(out / "6_probability.png", 3) as (curve, calibration, threshold):
    jaxml.plot.fit(sigmoid, radius, diagnosis, ax=curve)
    curve.plot(midpoint, 0.5, "D", color="black", label="h = 0.5")
    curve.set(title="The sigmoid (breast cancer)", xlabel="mean nucleus radius")
    curve.legend(loc="center right")
    calibration.plot([0, 1], [0, 1], ":", color="black", label="perfect")
    noise = 2 * np.sqrt(seen * (1 - seen) / counts)
    calibration.errorbar(said, seen, noise, fmt="o", color=BLUE, label="bins, ± 2 standard errors")
    calibration.set(title="Calibration", xlabel="mean held-out h", ylabel="share that is malignant")
    calibration.legend(loc="upper left")
    threshold.plot(thresholds, 100 * errors, "o-", color=BLUE, markersize=4)
    threshold.plot(0.5, 100 * at_half, "D", color="black", label="h = 0.5")
    threshold.set(title="The threshold", xlabel="threshold on h", ylabel="held-out rows wrong (%)")
    threshold.legend(loc="upper right")

with output.panels(out / "6_boundaries.png", 2) as axes:
    species = np.where(versicolor, "versicolor", "other irises")
    for ax, (shape, degree) in zip(axes, degrees.items(), strict=True):
        fit = jaxml.fit(jaxml.logistic(petals, species, degree=degree))
        jaxml.plot.boundary(fit, petals, species, ax=ax)
        ax.set(xlabel="petal length (cm)", ylabel="petal width (cm)")
        ax.set_title(f"{shape} (degree {degree}): held-out accuracy {accuracy[shape]:.0%}")
