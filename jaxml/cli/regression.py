"""The cost that `fit` and `sweep` build from a file, and how they describe it."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

import jaxml
from jaxml.columns import inputs, spellings
from jaxml.columns.inputs import quoted
from jaxml.columns.series import Text, as_number
from jaxml.files.choosing import Names
from jaxml.files.reading import Table
from jaxml.results.printing import count


class Regression(NamedTuple):
    J: "jaxml.Objective"
    title: str
    facts: dict[str, object]  # for --json


def build(options: Namespace, rows: Table, lam: float, default_scale: str | None) -> Regression:
    """The cost of the model that the options ask for, or that the target suggests."""
    assert rows.y is not None
    scale = None if options.scale == "none" else options.scale or default_scale
    if options.scale is None and scale is not None:
        rows.notes.append(f"The terms are scaled by their {scale}; --scale none turns that off.")
    names = Names(list(rows.X))
    interactions = [[_feature(names, n, "--interact") for n in pair] for pair in options.interact]
    settings = {
        "lam": lam,
        "degree": options.degree,
        "scale": scale,
        "reference": _reference(options.reference, rows, names),
        "interactions": interactions or None,
    }
    labels = inputs.some_labels(rows.y)
    model = options.model or _suggested_model(options, rows, labels)
    if model == "linear":
        if options.positive is not None:
            raise ValueError("--positive names a class, so it needs --model logistic")
        if rows.y.dtype.kind == "U":
            raise ValueError(f"--model linear needs numbers, but {rows.target!r} holds text")
        J = jaxml.linear(rows.X, rows.y, **settings)
    else:
        if len(labels) > 2:
            raise ValueError(
                f"{rows.target!r} has more than two classes ({quoted(labels, 5)});"
                " logistic regression needs two"
            )
        positive = None if options.positive is None else _meant(options.positive, labels)
        J = jaxml.logistic(rows.X, rows.y, positive=positive, **settings)
    facts = {
        "rows": len(rows),
        "model": model,
        "lam": lam,
        "scale": scale,
        "references": J.features.columns.references,
    }
    if J.classes:
        facts["positive"] = J.classes[1]
    title = f"{model.title()} regression of {rows.target} on {count(len(rows), 'row')}"
    return Regression(J=J, title=title, facts=facts)


def _suggested_model(options: Namespace, rows: Table, labels: Sequence[object]) -> str:
    assert rows.y is not None
    has_classes = len(labels) == 2 or rows.y.dtype.kind in "Ub" or options.positive is not None
    return "logistic" if has_classes else "linear"


def _feature(names: Names, name: str, option: str) -> str:
    """The file's spelling of a feature that an option names."""
    if name not in names:
        raise ValueError(f"{option} names {name!r}, but the features are {quoted(names.names)}")
    return names.names[names.position(name)]


def _reference(settings: Sequence[str], rows: Table, names: Names) -> dict[str, object]:
    reference = {}
    for setting in settings:
        # A column's name and a level may both hold "=", so try each place to split.
        splits = [(setting[:i], setting[i + 1 :]) for i, c in enumerate(setting) if c == "="]
        if not splits:
            raise ValueError(f"--reference needs COLUMN=LEVEL, not {setting!r}")
        name, level = next((split for split in splits if split[0] in names), splits[0])
        name = _feature(names, name, "--reference")
        column = rows.X[name]
        if not isinstance(column, Text):
            raise ValueError(
                f"--reference needs categories; name {name!r} in --text if it has them"
            )
        in_use = [column.levels[code] for code in set(column.codes.tolist())]
        reference[name] = _meant(level, in_use)
    return reference


def _meant(typed: str, labels: Sequence[object]) -> object:
    """The label that was typed, if need be in another case, or as 1.0 for 1."""
    for label in labels:
        if str(label) == typed:
            return label
    for label in labels:
        same_word = spellings.level_key(str(label)) == spellings.level_key(typed)
        if same_word or (not isinstance(label, str) and label == as_number(typed)):
            return label
    return typed  # which the library refuses, with the labels that there are
