"""Models as JSON files. docs/files.md describes the format."""

import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from jaxml.columns.features import Features
from jaxml.columns.frames import KINDS, Columns
from jaxml.results.clusters import Centroids
from jaxml.results.model import Model

FORMAT, VERSION = "jaxml model", 1


def save(model: Model | Centroids, path: str | os.PathLike[str]) -> None:
    """Write the model. A failure leaves whatever was at `path` as it was."""
    text = json.dumps(_record(model), indent=1, allow_nan=False) + "\n"
    target = Path(os.path.realpath(path))  # through a link, not over it
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {os.fspath(path)}: it is not an ordinary file")
    # Not mkstemp, whose files only their owner can read.
    draft = target.with_name(f".jaxml-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "x", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if draft.exists():
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Model | Centroids:
    """The model or centroids that `save` wrote, predicting exactly as they did."""
    name = os.fspath(path)
    try:
        record = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged or not a jaxml model: not JSON ({error})") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f'{name} is not a jaxml model: it lacks "format": "{FORMAT}"')
    if type(version := record.get("version")) is int and version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than the version {VERSION} that this"
            " jaxml reads; upgrade jaxml"
        )
    try:
        _require(type(version) is int and version == VERSION, "version")
        return _model(record)
    except ValueError as error:
        raise ValueError(f"{name} is damaged: {error}") from None


def _record(model: Model | Centroids) -> dict[str, Any]:
    if isinstance(model, Centroids):
        kind, basis = "kmeans", model
        fields = {"centroids": model.centroids.tolist(), "points": model.points.tolist()}
    elif model.kind in ("linear", "logistic"):
        kind, basis = model.kind, model.features
        fields = {
            "coefficients": _coefficients(model),
            "classes": model.classes and list(map(_label, model.classes)),
            "degree": int(basis.degree),
            "intercept": bool(basis.intercept),
            "beta": model.beta.tolist(),
        }
    else:
        raise ValueError(
            "a model with a custom loss cannot be saved, since its functions are not JSON;"
            " keep its coefficients instead"
        )
    columns = basis.columns
    described: list[dict[str, Any]] = [{"name": name} for name in columns.names]
    for column, holds, levels in zip(described, columns.kinds, columns.levels, strict=False):
        column |= {"kind": holds, "levels": levels} if levels else {"kind": holds}
    scaling = {"centre": basis.centre.tolist(), "spread": basis.spread.tolist()}
    heading = {"format": FORMAT, "version": VERSION, "kind": kind}
    return heading | fields | scaling | {"columns": described}


def _coefficients(model: Model) -> dict[str, float | None]:
    with np.errstate(all="ignore"):  # raw powers can overflow where the basis does not
        values = model.coefficients.tolist()
    return {n: v if np.isfinite(v) else None for n, v in zip(model.names, values, strict=True)}


def _label(label: Any) -> Any:
    plain = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    if not isinstance(plain, str | int | float):
        raise ValueError(
            f"the class {label!r} cannot be saved; fit on labels that are text, numbers or booleans"
        )
    return plain


def _model(record: dict[str, Any]) -> Model | Centroids:
    kind, columns = record.get("kind"), _columns(record.get("columns"))
    _require(kind in ("linear", "logistic", "kmeans"), "kind")
    width = len(columns.encoded)
    centre, spread = _numbers(record, "centre", width), _numbers(record, "spread", width)
    _require((spread > 0).all(), "spread")
    if kind == "kmeans":
        return Centroids(columns, centre, spread, _numbers(record, "points", width, ndim=2))
    degree, intercept, classes = map(record.get, ("degree", "intercept", "classes"))
    _require(type(degree) is int and degree >= 1, "degree")
    _require(type(intercept) is bool, "intercept")
    _require(_two_labels(classes) if kind == "logistic" else classes is None, "classes")
    Features.learn(centre[None], columns, record["degree"], True)  # which holds the size limits
    features = Features(columns, record["degree"], record["intercept"], centre, spread)
    beta = _numbers(record, "beta", len(features.terms))
    return Model(record["kind"], features, beta, classes and tuple(classes))


def _columns(entries: Any) -> Columns:
    _require(_list_of(entries, dict), "columns")
    names, kinds = (tuple(entry.get(key) for entry in entries) for key in ("name", "kind"))
    _require(_list_of(list(names), str) and len(set(names)) == len(names), "name of a column")
    if all(kind is None for kind in kinds):
        return Columns(names)
    levels = [entry.get("levels", []) for entry in entries]
    for name, kind, own in zip(names, kinds, levels, strict=True):
        _require(kind in list(KINDS), f"kind of the column {name!r}")
        sound = _list_of(own, str) and len(set(own)) == len(own) if kind == "text" else own == []
        _require(sound, f"list of levels of the column {name!r}")
    return Columns(names, kinds, tuple(map(tuple, levels)))


def _numbers(record: dict[str, Any], field: str, width: int, ndim: int = 1) -> np.ndarray:
    rows: Any = record.get(field) if ndim == 2 else [record.get(field)]
    _require(_list_of(rows, list) and all(_list_of(row, int, float) for row in rows), field)
    if any(len(row) != width for row in rows):
        raise ValueError(f"its {field} should have {width} numbers" + " in each row" * (ndim == 2))
    largest = float(np.finfo(float).max)  # JSON's integers have no limit
    _require(all(abs(value) <= largest for row in rows for value in row), field)
    return np.array(record[field], float)


def _two_labels(classes: Any) -> bool:
    if not _list_of(classes, str, int, float, bool) or len(classes) != 2:
        return False
    same_sort = isinstance(classes[0], str) == isinstance(classes[1], str)
    return same_sort and classes[0] != classes[1] and all(label == label for label in classes)


def _list_of(value: Any, *types: type) -> bool:
    return isinstance(value, list) and bool(value) and set(map(type, value)) <= set(types)


def _require(sound: Any, field: str) -> None:
    if not sound:
        raise ValueError(f"its {field} is missing or not valid")
