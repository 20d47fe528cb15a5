"""Learning from experience: does held-out loss fall as the training rows grow?"""

import output
from sklearn.datasets import load_breast_cancer, load_diabetes

import jaxml

out = output.folder(__doc__)

# A little λ keeps the fits to the fewest rows unique, and the classes from separating.
costs = {
    "Regression (diabetes)": jaxml.linear(*load_diabetes(return_X_y=True), lam=1, scale="std"),
    "Classifier (breast cancer)": jaxml.logistic(
        *load_breast_cancer(return_X_y=True), lam=1, scale="std"
    ),
}
sizes = [10, 20, 40, 80, 160, 320]
curves = {name: jaxml.learning_curve(J, sizes, seed=0) for name, J in costs.items()}

for name, curve in curves.items():
    few, many = curve.held_out[[0, -1]]
    gaps = curve.held_out - curve.train
    print(
        f"{name}, from {sizes[0]} to {sizes[-1]} rows:\n  held-out loss"
        f" {'falls' if many < few else 'rises'} from {few:.4g} to {many:.4g},"
        f" and its gap to the training loss goes from {gaps[0]:.4g} to {gaps[-1]:.4g}."
    )

with output.panels(out / "1_experience.png", 2) as axes:
    losses = "mean of (h − y)² / 2", "mean log-loss"
    for ax, (name, curve), loss in zip(axes, curves.items(), losses, strict=True):
        jaxml.plot.learning_curve(curve, ax=ax).set(title=name, ylabel=loss)
