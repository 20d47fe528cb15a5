"""What each command does: read a file, call the library, and report."""

import atexit
import gc
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.cli.optimizers import sweep_arguments, sweep_report
from jaxml.columns import inputs
from jaxml.columns.frames import quoted
from jaxml.files import tables
from jaxml.files.sheets import count
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.model import Model
from jaxml.results.printing import footer, table

MOST_CLUSTERS = 12  # tried when no k is given


def demo(options: Namespace) -> None:
    _start_jax()
    from jaxml.cli.demo import run

    options.out.mkdir(parents=True, exist_ok=True)
    run(lambda name, draw: print(f"Picture: {_picture(options.out, name, draw)}"))


def sweep(options: Namespace) -> None:
    rows = _read(options)
    J = _cost(options, rows, options.lam, "range")
    rates = options.rates and sum(options.rates, [])
    result = jaxml.sweep(J, rates, steps=options.steps, **sweep_arguments(options))
    _draw(options, rows, sweep=lambda ax: jaxml.plot.sweep(result, ax=ax))
    names = "rates", "statuses", "best_rate", "stable_rate"
    report = {name: getattr(result, name) for name in names} | {"costs": result.costs[:, -1]}
    report |= sweep_report(options, result)
    _report(options, rows, f"{_title(J, rows)}\n{as_flags(str(result))}", report | _about(J, rows))


def fit(options: Namespace) -> None:
    rows, auto = _read(options), options.lam == "auto"
    J = _cost(options, rows, 0 if auto else options.lam, "range" if auto else None)
    result, study, folds = None, None, max(min(5, len(rows)), 2)
    with suppress(*[] if auto else [FitError]):  # a fit may exist though a fold's does not
        if auto or len(rows) > 1:
            lams = None if auto else [J.lam]
            study = jaxml.cross_validate(J, lams, folds=folds, seed=options.seed)
            J, result = J.replace(lam=study.best_lam), study.fit
    result = result or jaxml.fit(J)
    from jaxml.tools.standard_errors import errors_of

    errors, held_out = errors_of(J, result), np.nanmin(study.held_out) if study else np.nan
    if options.save:
        result.save(options.save)
        rows.notes.append(f"Saved the model as {options.save}.")
    pictures: dict[str, Any] = {"fit": lambda ax: _fit_picture(result, rows, ax)}
    if study and auto:
        pictures["validation"] = lambda ax: jaxml.plot.validation(study, ax=ax)
    _draw(options, rows, **pictures)

    lines = [f"{_title(J, rows)}: {result.status}, J = {result.cost:.6g}"]
    cells = zip(result.names, result.coefficients, errors, strict=True)
    lines.append(table(["term", "coefficient", "standard error"], cells, J.size))
    if study and auto:
        lines += [f"Cross-validation chose λ = {study.best_lam:.6g}.", study.note]
    if J.lam:
        lines.append("With a penalty, standard errors measure spread, not the bias from shrinkage.")
    if study is None:
        lines.append("No held-out score: without some of the rows there is no fit.")
    elif J.classes or not np.var(rows.y):
        lines.append(f"Held-out mean loss ({folds} folds): {held_out:.4g}")
    else:
        lines.append(f"Held-out R² ({folds} folds): {1 - 2 * held_out / np.var(rows.y):.4g}")
    report = {
        "coefficients": dict(zip(result.names, result.coefficients, strict=True)),
        "standard_errors": dict(zip(result.names, errors, strict=True)),
        "cost": result.cost,
        "status": result.status,
        "held_out": held_out,
        "unique": not result.note,
    }
    summary = "\n".join(filter(None, [*lines, result.note, footer(result)]))
    _report(options, rows, summary, report | _about(J, rows))


def _fit_picture(result: Fit, rows: tables.Table, ax: Any) -> None:
    assert result.model is not None
    if result.classes and len(result.model.features.centre) == 2:
        jaxml.plot.boundary(result, rows.X, rows.y, ax=ax)
    else:
        jaxml.plot.fit(result, rows.X, rows.y, ax=ax)
        if not result.classes:
            ax.set_ylabel(rows.target, parse_math=False)


def cluster(options: Namespace) -> None:
    rows, scale = _read(options), None if options.scale == "none" else options.scale
    runs, pictures, most = [], {}, min(MOST_CLUSTERS, len(rows) // 2 + 1)
    for k in range(1, most + 1) if options.k is None else [options.k]:
        try:
            runs.append(jaxml.kmeans(rows.X, k, scale=scale, seed=options.seed))
        except ValueError:
            if not runs:  # once one k has run, only too few distinct rows can stop another
                raise
            break
    result, costs = runs[0], [run.cost for run in runs]
    if options.k is None:
        logs = np.log(np.maximum(costs, 1e-20 * costs[0] or 1))
        below = np.linspace(logs[0], logs[-1], len(logs)) - logs
        exact = costs[-1] <= 1e-20 * costs[0]
        result = runs[-1 if exact else int(np.argmax(below))]
        rule = "the elbow, where log J lies furthest below the line from the first k to the last"
        rule = "which leaves every row on a centroid" if exact else rule
        rows.notes.append(f"Tried k = 1 to {len(runs)} and took k = {len(result.sizes)}: {rule}.")
        ks = range(1, len(runs) + 1)
        pictures["elbow"] = lambda ax: jaxml.plot.elbow(ks, costs, len(result.sizes), ax=ax)
    if options.save:
        result.save(options.save)
        rows.notes.append(f"Saved the centroids as {options.save}.")
    _draw(options, rows, clusters=lambda ax: jaxml.plot.clusters(result, rows.X, ax=ax), **pictures)
    if options.out:
        with open(_not_input(options, options.out / "labels.csv"), "w", encoding="utf-8") as file:
            tables.write_csv({"row": np.flatnonzero(rows.kept) + 1, "cluster": result.labels}, file)
        rows.notes.append(f"Labels: {file.name}")
    report = {name: getattr(result, name) for name in ("centroids", "sizes", "cost", "status")}
    about = {"k": len(result.sizes), "columns": result.names, "rows": len(rows), "scale": scale}
    _report(options, rows, str(result), about | report)


def predict(options: Namespace) -> None:
    model = jaxml.load(options.saved)
    columns = model.features.columns if isinstance(model, Model) else model.columns
    rows = tables.read(options.file, columns=columns, **_reading(options))
    out = {"prediction": model.predict(rows.X)}
    if isinstance(model, Model) and model.classes:
        out["probability"] = model.probability(rows.X)
        out["probability_of"] = np.full(len(rows), model.classes[1])
    if options.drop_missing:
        out["row"] = np.flatnonzero(rows.kept) + 1
    for note in rows.notes:
        print(note, file=sys.stderr)
    tables.write_csv(out, sys.stdout)


def as_flags(message: str) -> str:
    """The library's advice in the command's spelling."""
    advice = r"""(?<![^\s(])(scale|degree|positive)=['"]?([^\s'",]+)['"]?"""  # not a quoted cell
    message = re.sub(advice, r"--\1 \2", message)
    return message.replace("Set lam above zero", "Set --lam above zero")


def _start_jax() -> None:
    """Import JAX, and keep its compiled programs in the user's cache for the next run."""
    gc.disable()  # a run is short, and imports and tracing would set off many vain collections
    atexit.register(gc.freeze)  # and so would leaving
    import jax

    with suppress(OSError, RuntimeError):  # with no home to write in, compile each time
        if not jax.config.values["jax_compilation_cache_dir"]:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxml"
            cache.mkdir(0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    import jaxml.tools.fit  # noqa: F401

    jax.devices()


def _reading(options: Namespace) -> dict[str, Any]:
    names = "target", "features", "text", "drop_missing", "decimal", "dates", "encoding"
    return {name: getattr(options, name) for name in names if name in options}


def _read(options: Namespace) -> tables.Table:
    if options.out:  # fail before the work, not after
        options.out.mkdir(parents=True, exist_ok=True)
    if getattr(options, "save", None):
        _not_input(options, Path(options.save))
    import duckdb  # noqa: F401 (first, as two threads that import the same modules can collide)

    with ThreadPoolExecutor(1) as pool:  # JAX loads while DuckDB parses
        loading = pool.submit(_start_jax)
        rows = tables.read(options.file, **_reading(options))
        loading.result()
    return rows


def _not_input(options: Namespace, path: Path) -> Path:
    if path.exists() and path.samefile(options.file):
        raise ValueError(f"writing {path} would overwrite the input file")
    return path


def _cost(options: Namespace, rows: tables.Table, lam: float, scale: str | None) -> Any:
    assert rows.y is not None
    if options.scale is not None:
        scale = None if options.scale == "none" else options.scale
    elif scale is not None:
        rows.notes.append(f"The terms are scaled by their {scale}; --scale none turns that off.")
    labels = inputs.some_labels(rows.y)
    settings = {"lam": lam, "degree": options.degree, "scale": scale}
    classes = len(labels) == 2 or rows.y.dtype.kind in "Ub" or options.positive is not None
    if options.model == "linear" or not (options.model or classes):
        if options.positive is not None:
            raise ValueError("--positive names a class, so it needs --model logistic")
        if rows.y.dtype.kind == "U":
            raise ValueError(f"--model linear needs numbers, but {rows.target!r} holds text")
        return jaxml.linear(rows.X, rows.y, **settings)
    if len(labels) > 2:
        raise ValueError(
            f"{rows.target!r} has more than two classes ({quoted(labels, 5)});"
            " logistic regression needs two"
        )
    positive = options.positive
    if positive is not None and rows.y.dtype.kind in "if":
        with suppress(ValueError):  # the file may say 1.0 where the class is 1
            positive = next((v for v in labels if v == float(positive)), positive)
    elif positive is not None:
        spelt = {str(v).casefold(): v for v in labels} | {str(v): v for v in labels}
        positive = spelt.get(positive, spelt.get(positive.strip().casefold(), positive))
    return jaxml.logistic(rows.X, rows.y, positive=positive, **settings)


def _title(J: Any, rows: tables.Table) -> str:
    return f"{J.family.name.title()} regression of {rows.target} on {count(len(rows), 'row')}"


def _about(J: Any, rows: tables.Table) -> dict[str, Any]:
    about = {"rows": len(rows), "model": J.family.name, "lam": J.lam, "scale": J.scale}
    return about | ({"positive": J.classes[1]} if J.classes else {})


def _picture(folder: Path, name: str, draw: Callable[[Any], Any]) -> Path:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    draw(figure.add_subplot())
    figure.savefig(folder / f"{name}.png", dpi=110)
    return folder / f"{name}.png"


def _draw(options: Namespace, rows: tables.Table, **pictures: Callable[[Any], Any]) -> None:
    for name, draw in pictures.items() if options.out else ():
        rows.notes.append(f"Picture: {_picture(options.out, name, draw)}")


def _report(options: Namespace, rows: tables.Table, summary: str, report: dict[str, Any]) -> None:
    if options.json:
        print(json.dumps(_plain(report), allow_nan=False))
    else:
        print(summary)
    for note in rows.notes:
        print(note, file=sys.stderr if options.json else sys.stdout)


def _plain(value: Any) -> Any:
    """A report in JSON's own types, with null for NaN and infinity."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
