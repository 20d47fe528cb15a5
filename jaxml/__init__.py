"""Classical machine learning in JAX: write J(θ) once, and check what comes of it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxml import estimators, plot
    from jaxml.building import custom, linear, logistic
    from jaxml.clustering import kmeans
    from jaxml.descent import descend, sweep
    from jaxml.fitting import fit, minimizer
    from jaxml.inference import standard_errors
    from jaxml.objective import Objective
    from jaxml.resampling import bootstrap, fit_groups
    from jaxml.results.clusters import Clustering
    from jaxml.results.errors import FitError, GradientError
    from jaxml.results.fit import Fit
    from jaxml.results.gradient_check import GradientCheck
    from jaxml.results.model import Model
    from jaxml.results.storage import load
    from jaxml.results.studies import Fits, LearningCurve, Selection, Validation
    from jaxml.results.sweep import Sweep
    from jaxml.selection import cross_validate, learning_curve, select_features
    from jaxml.tools.check_gradient import assert_gradient, check_gradient

# Names load on first use, so that `jaxml --help` and `jaxml predict` do not wait for JAX.
_MODULES = {
    "building": "custom linear logistic",
    "clustering": "kmeans",
    "results.clusters": "Clustering",
    "descent": "descend sweep",
    "fitting": "fit minimizer",
    "inference": "standard_errors",
    "results.model": "Model",
    "objective": "Objective",
    "resampling": "bootstrap fit_groups",
    "results.errors": "FitError GradientError",
    "results.fit": "Fit",
    "results.gradient_check": "GradientCheck",
    "results.studies": "Fits LearningCurve Selection Validation",
    "results.sweep": "Sweep",
    "selection": "cross_validate learning_curve select_features",
    "results.storage": "load",
    "tools.check_gradient": "assert_gradient check_gradient",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in ("estimators", "plot"):
        return import_module(f"jaxml.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxml' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jaxml.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "estimators", "plot"]
