"""`jaxml fit`: the exact minimum, with standard errors and a held-out score."""

from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np

import jaxml
from jaxml.cli import loading, outputs, regression
from jaxml.columns import inputs
from jaxml.files.reading import Table
from jaxml.results.errors import FitError
from jaxml.results.fit import Fit
from jaxml.results.printing import footer, lines, reference_line, table
from jaxml.results.studies import Validation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FOLDS = 5
PENALISED_ERRORS = "With a penalty, standard errors measure spread, not the bias from shrinkage."


def run(options: Namespace) -> None:
    auto = options.lam == "auto"
    outputs.prepare(options, ["fit.png", "validation.png"] if auto else ["fit.png"])
    rows = loading.read(options)
    lam = 0.0 if auto else options.lam
    J, title, about = regression.build(options, rows, lam, "range" if auto else None)
    folds = max(min(FOLDS, len(rows)), 2)
    if auto:
        study = jaxml.cross_validate(J, folds=folds, seed=options.seed)
        lam = study.best_lam
        J = J.replace(lam=lam)
    else:
        study = _held_out(J, lam, folds, options.seed) if len(rows) > 1 else None
    result = study.fit if study else jaxml.fit(J)
    errors = _standard_errors(J, result)
    held_out = float(np.nanmin(study.held_out)) if study else np.nan
    _write_files(options, rows, result, study if auto else None)

    terms = zip(result.names, result.coefficients, errors, strict=True)
    summary = lines(
        f"{title}: {result.status}, J = {result.cost:.6g}",
        table(["term", "coefficient", "standard error"], terms, most=len(errors)),
        reference_line(result.references),
        lines(f"Cross-validation chose λ = {lam:.6g}.", study.note) if auto and study else "",
        PENALISED_ERRORS if lam else "",
        _score_line(result, rows, held_out, folds),
        result.note,
        footer(result),
    )
    facts = {
        "coefficients": dict(zip(result.names, result.coefficients, strict=True)),
        "standard_errors": dict(zip(result.names, errors, strict=True)),
        "cost": result.cost,
        "status": result.status,
        "held_out": held_out,
        "unique": not result.note,
    }
    outputs.report(options, summary, facts | about | {"lam": lam}, rows.notes)


def _held_out(J: "jaxml.Objective", lam: float, folds: int, seed: int) -> Validation | None:
    try:
        return jaxml.cross_validate(J, [lam], folds=folds, seed=seed)
    except FitError:  # a fit may exist though a fold's does not
        return None


def _standard_errors(J: "jaxml.Objective", result: Fit) -> np.ndarray:
    from jaxml.tools.standard_errors import errors_of  # which does not fit again

    return errors_of(J, result)


def _score_line(result: Fit, rows: Table, held_out: float, folds: int) -> str:
    if np.isnan(held_out):
        return "No held-out score: without some of the rows there is no fit."
    if result.classes is None and (variance := inputs.vector("y", rows.y).var()) > 0:
        return f"Held-out R² ({folds} folds): {1 - 2 * held_out / variance:.4g}"
    return f"Held-out mean loss ({folds} folds): {held_out:.4g}"


def _write_files(options: Namespace, rows: Table, result: Fit, search: Validation | None) -> None:
    if options.save is not None:
        result.save(options.save)
        rows.notes.append(f"Saved the model as {options.save}.")
    if not options.out:
        return
    drawings: dict[str, outputs.Drawing] = {"fit.png": lambda ax: _draw_fit(result, rows, ax)}
    if search:
        drawings["validation.png"] = lambda ax: jaxml.plot.validation(search, ax=ax)
    rows.notes.extend(outputs.picture(options.out, name, draw) for name, draw in drawings.items())


def _draw_fit(result: Fit, rows: Table, ax: "Axes") -> None:
    assert result.model is not None
    if result.classes and len(result.model.features.centre) == 2:
        jaxml.plot.boundary(result, rows.X, rows.y, ax=ax)
        return
    jaxml.plot.fit(result, rows.X, rows.y, ax=ax)
    if not result.classes:
        ax.set_ylabel(str(rows.target), parse_math=False)
