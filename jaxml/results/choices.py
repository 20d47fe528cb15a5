"""Between a classifier's labels, the numbers of its classes, and its z."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxml import formulas
from jaxml.columns import inputs
from jaxml.columns.inputs import Data

Label = Any  # a class may be text, a number, a boolean or a date


def class_numbers(classes: Sequence[Label], y: Data, rows: int) -> np.ndarray:
    """The place of each label of y among the classes."""
    labels = inputs.labels("y", y, rows)
    numbers = np.full(rows, -1)
    for number, label in enumerate(classes):
        numbers[labels == label] = number
    if unknown := inputs.some_labels(labels[numbers < 0]):
        known = inputs.quoted(classes)
        raise ValueError(f"y holds {unknown[0]!r}, not one of the classes ({known})")
    return numbers


def log_odds(z: np.ndarray) -> np.ndarray:
    """Of each class against the rest: (m, classes). These still rank rows whose probabilities
    have all rounded to 1."""
    if z.ndim == 1:
        return np.column_stack([-z, z])
    is_top = np.arange(z.shape[1]) == z.argmax(1)[:, None]
    below_top = z - z.max(1, keepdims=True)
    powers = np.where(is_top, 0, np.exp(below_top))
    of_others = below_top - np.log1p(powers.sum(1, keepdims=True) - powers)
    of_top = -np.logaddexp.reduce(np.where(is_top, -np.inf, below_top), axis=1, keepdims=True)
    return np.where(is_top, of_top, of_others)


def probabilities(z: np.ndarray) -> np.ndarray:
    """Each class's probability, (m, classes), from a logistic z, (m,), or a softmax's."""
    if z.ndim == 1:
        return np.column_stack([formulas.sigmoid(-z), formulas.sigmoid(z)])
    return formulas.softmax(z.T).T


def choose(z: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """The number of each row's class: the likeliest, or 1 where P(class 1) ≥ `threshold`."""
    if threshold is not None:
        return np.where(probabilities(z)[:, 1] >= threshold, 1, 0)
    return z.argmax(1) if z.ndim == 2 else np.where(z >= 0, 1, 0)


def check_threshold(threshold: Any, classes: Sequence[Label] | None) -> None:
    if threshold is None:
        return
    if classes is None or len(classes) != 2:
        has = "none" if classes is None else len(classes)
        raise ValueError(f"threshold needs two classes, but this model has {has}")
    value = inputs.numbers("threshold", threshold)
    if isinstance(threshold, str) or value.ndim or not 0 <= value <= 1:
        raise ValueError(f"threshold must be a probability from 0 to 1, not {threshold!r}")
