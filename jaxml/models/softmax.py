"""Softmax regression: a z for each class, hₖ = exp(zₖ) / Σ exp(z), and the loss −log h_y."""

from jaxml import costs, formulas
from jaxml.models.family import Family, Loss

SOFTMAX = Family(
    name="softmax",
    loss=Loss(function=costs.softmax_loss, is_finite=True),
    hand_loss=formulas.softmax_loss,
    hand_slope=formulas.softmax_error,
    has_classes=True,
    has_z_for_each_class=True,
    implies_variance=True,
    is_convex=True,
    most_curvature=0.5,
)
