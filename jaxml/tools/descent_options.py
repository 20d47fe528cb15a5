"""Checking the options of `sweep` and `descend`: the optimiser, its grid, and the schedule."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxml.columns import inputs
from jaxml.objective.parameters import Starts, Tree, take
from jaxml.results.sweep import PLAIN_DESCENT
from jaxml.runtime import plan, tracing
from jaxml.runtime.arrays import Array
from jaxml.runtime.tracing import Traced
from jaxml.solvers import descent

Optimizer: TypeAlias = Callable[..., Any]  # (rate, **options) → an optax optimiser
Schedule: TypeAlias = Callable[[Any], Any]  # step → a factor on the rate

NOT_A_FUNCTION = (
    "optimizer must be a function of the rate, such as optax.adam or"
    " lambda rate: optax.sgd(rate, momentum=0.9), not a built optimiser"
)


def checked_grid(grid: Mapping[str, ArrayLike] | None) -> dict[str, np.ndarray]:
    if grid is None:
        return {}
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise ValueError('grid must map names to values, as in {"momentum": [0, 0.9]}')
    checked = {}
    for name, given in grid.items():
        label = f"grid[{name!r}]"
        if name in ("rate", "seed"):
            raise ValueError(f"{label} has an argument of its own: pass {name}s=")
        values = np.atleast_1d(inputs.numbers(label, given))
        if values.ndim != 1 or len(values) == 0 or values.dtype == bool:
            raise ValueError(f"{label} must be a flat list of numbers that is not empty")
        checked[name] = inputs.finite(label, values.astype(float))
    return checked


def checked_optimizer(
    optimizer: Optimizer | None, options: dict[str, float], starts: Starts
) -> Traced | None:
    """The optimiser, known by what it computes. Plain descent is None, and needs no optax."""
    if optimizer is None and not options:
        return None
    import optax

    build: Optimizer = optax.sgd if optimizer is None else optimizer
    if build is optax.sgd and not options:
        return None
    _require_builds(build, options)

    def first_step(rate: Array, options: dict[str, Array], theta: Tree) -> Tree:
        def value(theta: Tree) -> Array:
            return jax.tree.leaves(theta)[0].sum()

        built = build(rate, **options)  # pyright: ignore[reportArgumentType]
        state = descent.State(theta=theta, memory=built.init(theta), gradient=theta)
        return descent.update(built, state, value(theta), theta, value)

    rate, traced_options = jax.tree.map(starts.dtype.type, (0.1, options))
    arguments = rate, traced_options, take(starts.theta, 0)
    try:
        traced = tracing.trace("optimizer", first_step, *arguments, x64=starts.x64)[0]
    except ValueError as error:
        if not isinstance(error.__cause__, jax.errors.JAXTypeError):
            raise
        raise ValueError(
            f"optimizer needs {' or '.join(['the rate', *options])} as a Python number, but all"
            " runs share one program, in which it is traced. For a rate that changes, pass a"
            " schedule that peaks at 1, such as"
            " schedule=optax.warmup_cosine_decay_schedule(0, 1, warmup, steps)"
        ) from error
    return replace(traced, function=build)


def _require_builds(build: Optimizer, options: dict[str, float]) -> None:
    if not callable(build):
        raise ValueError(NOT_A_FUNCTION)
    try:
        built = build(0.1, **options)
    except TypeError as error:
        given = ", ".join(["rate", *(f"{name}=…" for name in options)])
        raise ValueError(
            f"optimizer({given}) fails: {error}. It takes the rate, and each name in grid as a"
            " keyword"
        ) from error
    if not hasattr(built, "update"):
        raise ValueError(NOT_A_FUNCTION)


def optimizer_name(optimizer: Traced | None) -> str:
    """For titles. A lambda has no name of its own, so it takes those of optax that it uses."""
    if optimizer is None:
        return PLAIN_DESCENT
    function = getattr(optimizer.function, "func", optimizer.function)  # inside a partial
    name = getattr(function, "__name__", "<lambda>")
    if name != "<lambda>":
        return name
    import optax

    used = getattr(getattr(function, "__code__", None), "co_names", ())
    parts = [name for name in used if name != "chain" and callable(getattr(optax, name, None))]
    return " + ".join(parts) or "a custom optimiser"


def checked_schedule(schedule: Schedule | None) -> Traced | None:
    if schedule is None:
        return None
    if not callable(schedule):
        raise ValueError("schedule must be a function from the step to a factor on the rate")
    traced, factor = tracing.trace("schedule", schedule, np.int64(0))
    if getattr(factor, "shape", None) != ():
        raise ValueError(f"schedule must return one number, not {factor}")
    return traced


def require_room(steps: int, every: int, numbers: int) -> None:
    """Refuse a result too large to hold, if each recorded step keeps that many numbers."""
    records = -(-steps // every) + 1
    if records * numbers <= plan.MOST_RECORDED:
        return
    most_records = plan.MOST_RECORDED // numbers
    cure = "use fewer runs"
    if most_records > 1:
        cure = f"record fewer of them with every={-(-steps // (most_records - 1))} or more"
    raise ValueError(
        f"steps={steps:,} would record more than {plan.MOST_RECORDED:,} numbers; {cure}"
    )
