"""The memory that each tool takes, and how its time grows with ten times the rows."""

from functools import partial

import jax
import numpy as np

import jaxml
from benchmarks import data
from benchmarks.timing import first_call, timed

HEADER = "| job | peak MB | time for ten times the rows |\n|---|--:|--:|"
GROWTH = 13
RUNS_FOR = 3  # seconds, after which a slow job is not run again


def dense(model, scale):
    """200,000 × 50 for each unit of scale, and the count of numbers in its terms."""
    X, y = data.for_model(model, 200_000 * scale, 50)
    return X, y, len(X) * 51


def levels(form, scale):
    """100,000 rows of ten numbers and 10,000 levels for each unit, and the numbers stored."""
    X, y = data.with_levels(100_000 * scale, 10, [10_000 * scale])
    return form(X), y, len(X) * 12


LINEAR, LOGISTIC = partial(dense, "linear"), partial(dense, "logistic")
FRAME, SPARSE = partial(levels, lambda frame: frame), partial(levels, data.one_hot)
JOBS = {}


def add(name, make, call):
    JOBS[name] = make, call


def groups(X, y):
    group = np.maximum(np.arange(len(y)) // 500, len(y) // 1000)
    return jaxml.fit_groups(jaxml.linear(X, y), group)


def lasso_validation(X, y):
    l1s = 0.8 * len(y) * data.l1_grid(X, y, 100)
    return jaxml.cross_validate(jaxml.linear(X, y), l1s, penalty="l1")


def lasso_path(X, y):
    return jaxml.penalty_path(jaxml.logistic(X, y), len(y) * data.l1_grid(X, y, 20), penalty="l1")


def logistic_sweep(X, y, count=64, **options):
    return jaxml.sweep(jaxml.logistic(X, y, **options), np.geomspace(1e-3, 1, count), steps=5)


def logistic_validation(X, y, count=20):
    return jaxml.cross_validate(jaxml.logistic(X, y), np.geomspace(1, 1e4, count))


def clustered(X, y):
    return jaxml.infer(jaxml.logistic(X, y), clusters=np.arange(len(y)) // 20)


def fit_and_predict(X, y):
    return jaxml.fit(jaxml.logistic(X, y, lam=1)).probability(X)


add("linear fit", LINEAR, lambda X, y: jaxml.fit(jaxml.linear(X, y, scale="std")))
add("logistic fit", LOGISTIC, lambda X, y: jaxml.fit(jaxml.logistic(X, y)))
add("softmax fit", partial(dense, "softmax"), lambda X, y: jaxml.fit(jaxml.softmax(X, y, lam=1)))
add("Poisson fit", partial(dense, "poisson"), lambda X, y: jaxml.fit(jaxml.poisson(X, y)))
add("linear sweep", LINEAR, lambda X, y: jaxml.sweep(jaxml.linear(X, y)))
add("logistic sweep", LOGISTIC, logistic_sweep)
add("linear, 5 folds", LINEAR, lambda X, y: jaxml.cross_validate(jaxml.linear(X, y, scale="std")))
add("logistic, 5 folds", LOGISTIC, logistic_validation)
add("lasso, 5 folds", LINEAR, lasso_validation)
add("logistic lasso path", LOGISTIC, lasso_path)
add("leave-one-out", LINEAR, lambda X, y: jaxml.cross_validate(jaxml.linear(X, y), folds="loo"))
add("learning curve", LINEAR, lambda X, y: jaxml.learning_curve(jaxml.linear(X, y)))
add("groups", LINEAR, groups)
add("bootstrap", LOGISTIC, lambda X, y: jaxml.bootstrap(jaxml.logistic(X, y), 8))
add("infer, HC3", LINEAR, lambda X, y: jaxml.infer(jaxml.linear(X, y), errors="HC3"))
add("infer, clustered", LOGISTIC, clustered)
add("k-means", LINEAR, lambda X, y: jaxml.kmeans(X, 10, steps=5))
add("100,000 levels, fit and predict", FRAME, fit_and_predict)
add("100,000 levels, as a sparse matrix", SPARSE, fit_and_predict)
add("100,000 levels, sweep", FRAME, partial(logistic_sweep, count=16, lam=1))
add("100,000 levels, 5 folds", FRAME, partial(logistic_validation, count=3))


def cells(name, **_):
    make, call = JOBS[name]
    seconds = []
    for scale in 1, 10:
        X, y, numbers = make(scale)
        memory, runs = first_call(partial(call, X, y))[2], []
        while len(runs) < 3 and sum(runs) < RUNS_FOR:
            runs.append(timed(partial(call, X, y))[0])
        seconds.append(np.median(runs))
    allowed, growth = 1.25 * 8e-6 * numbers + 500, seconds[1] / seconds[0]
    return [
        f"{memory:.0f} of {allowed:.0f}{', missed' if memory > allowed else ''}",
        f"{growth:.1f}× of {GROWTH}×{', missed' if growth > GROWTH else ''}",
    ]


def compilations():
    counts = [0]

    def listen(event, duration, **_):
        counts[-1] += event == "/jax/core/compile/backend_compile_duration"

    jax.monitoring.register_event_duration_secs_listener(listen)
    for rows in np.linspace(500, 1000, 30).astype(int):
        jaxml.fit(jaxml.logistic(*data.for_model("logistic", rows, 5)))
        counts.append(counts[-1])
    return f"30 fits of 500 to 1,000 rows compile {counts[-1]} programs; the first, {counts[0]}."
