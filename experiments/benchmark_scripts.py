"""Whole scripts: a fresh process imports its library, loads the arrays and does the job once."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmark_jobs import relative, synthetic

ROUNDS = 7
TOLERANCES = [10.0**-k for k in range(3, 11)]

LOAD = """
import json, sys, numpy as np
X, y, labels = (np.load(f"{sys.argv[1]}/{name}.npy") for name in ("X", "y", "labels"))
tol, fold = float(sys.argv[2]), np.arange(len(y)) % 5
lams, rates = np.geomspace(1e4, 1e-2, 20), np.geomspace(1e-4, 0.09, 64)
"""
PRINT = "\nprint(json.dumps(np.ravel(answer).tolist()))"
# Put before one more run of jaxml's script, to say where its time goes.
PROFILE = """
import atexit, json, sys, time
start = time.perf_counter()
import jax, jaxml
jaxml.{tool}
imported, spans = time.perf_counter(), []
def note(event, begin, end, **_):
    if event.startswith("/jax/core/compile"):
        spans.append((begin, end))
jax.monitoring.register_event_time_span_listener(note)
def report():
    compiling, reached = 0, 0
    for begin, end in sorted(spans):  # they nest, and overlap on threads
        compiling, reached = compiling + max(end - max(begin, reached), 0), max(reached, end)
    rest = time.perf_counter() - imported - compiling
    print(json.dumps([imported - start, compiling, rest]), file=sys.stderr)
atexit.register(report)
"""

LINEAR = "import jaxml\nanswer = jaxml.fit(jaxml.linear(X, y, lam={lam})).coefficients"
LOGISTIC = "import jaxml\nanswer = jaxml.fit(jaxml.logistic(X, labels, lam=1)).coefficients"
VALIDATION = """import jaxml
answer = jaxml.cross_validate(jaxml.logistic(X, labels), lams, folds=fold).held_out"""
KMEANS = "import jaxml\nanswer = jaxml.kmeans(X + 4 * fold[:, None], 5).cost"
SWEEP = "import jaxml\nanswer = jaxml.sweep(jaxml.logistic(X, labels), rates, steps=100).costs"
COMMAND = """import contextlib, io, json, sys
from jaxml.cli.main import main
with contextlib.redirect_stdout(io.StringIO()) as printed:
    main(["fit", sys.argv[1] + "/table.csv", "--target", "y", "--json"])
print(json.dumps(list(json.loads(printed.getvalue())["coefficients"].values())))"""

SCIKIT_FIT = """from sklearn.linear_model import {name}
model = {name}({options}).fit(X, {target})
answer = np.append(model.intercept_, model.coef_)"""
SCIKIT_LOGISTIC = SCIKIT_FIT.format(
    name="LogisticRegression", options="solver='newton-cholesky', tol=tol", target="labels"
)
SCIKIT_VALIDATION = """from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit
options = dict(cv=PredefinedSplit(fold), scoring="neg_log_loss", solver="newton-cholesky", tol=tol)
scores = LogisticRegressionCV(Cs=1 / lams, **options).fit(X, labels).scores_
answer = -(scores[1] if isinstance(scores, dict) else scores).reshape(5, -1).mean(0)"""
SCIKIT_KMEANS = """from sklearn.cluster import KMeans
answer = KMeans(5, n_init=10, random_state=0).fit(X + 4 * fold[:, None]).inertia_ / len(X)"""
OPTAX_SWEEP = """import jax, jax.numpy as jnp, optax
jax.config.update("jax_enable_x64", True)
def run(rate, X, labels):
    def J(theta):
        return optax.sigmoid_binary_cross_entropy(theta[0] + X @ theta[1:], labels).mean()
    def step(carry, _):
        value, gradient = jax.value_and_grad(J)(carry[0])
        change, state = optax.sgd(rate).update(gradient, carry[1])
        return (optax.apply_updates(carry[0], change), state), value
    start = jnp.zeros(X.shape[1] + 1)
    return jax.lax.scan(step, (start, optax.sgd(rate).init(start)), length=101)[1]
answer = np.asarray(jax.jit(jax.vmap(run, (0, None, None)))(rates, X, labels))"""
NUMPY_SWEEP = """A, thetas, costs = np.c_[np.ones(len(y)), X], np.zeros((64, X.shape[1] + 1)), []
for _ in range(101):
    z = thetas @ A.T
    e = np.exp(z)
    costs.append((np.log1p(e).sum(1) - z @ labels) / len(y))
    thetas -= rates[:, None] / len(y) * ((e / (1 + e) - labels) @ A)
answer = np.transpose(costs)"""
PANDAS_REPORT = """import json, sys, numpy as np, pandas
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
X = pandas.read_csv(sys.argv[1] + "/table.csv")
y = X.pop("y")
model, A = LinearRegression().fit(X, y), np.c_[np.ones(len(y)), X]
variance = ((model.predict(X) - y) ** 2).sum() / (len(y) - A.shape[1])
errors = np.sqrt(variance * np.linalg.inv(A.T @ A).diagonal())
print(errors, cross_val_score(LinearRegression(), X, y).mean(), file=sys.stderr)
print(json.dumps([model.intercept_, *model.coef_]))"""


@dataclass
class Script:
    shape: tuple
    tool: str
    ours: str
    peers: dict
    targets: tuple = (1.2, 2)  # the ratio that must be reached, and the goal
    agreement: float = 1e-6
    reads_a_file: bool = False


# fmt: off
SCRIPTS = {
    "linear fit, 500 × 10": Script((500, 10), "fit", LINEAR.format(lam=0), {"LinearRegression": SCIKIT_FIT.format(name="LinearRegression", options="", target="y")}),
    "logistic fit, 500 × 10": Script((500, 10), "fit", LOGISTIC, {"newton-cholesky": SCIKIT_LOGISTIC}),
    "logistic, 5 folds × 20 λ, 500 × 10": Script((500, 10), "cross_validate", VALIDATION, {"LogisticRegressionCV": SCIKIT_VALIDATION}),
    "k-means, 1,500 × 6": Script((1500, 6), "kmeans", KMEANS, {"KMeans": SCIKIT_KMEANS}, agreement=1e-3),
    "logistic sweep, 500 × 10, 64 rates, 100 steps": Script((500, 10), "sweep", SWEEP, {"optax": OPTAX_SWEEP}, (0.9, 1.2), 1e-9),
    "linear fit, 500,000 × 100": Script((500_000, 100), "fit", LINEAR.format(lam=1), {"Ridge": SCIKIT_FIT.format(name="Ridge", options="", target="y")}),
    "logistic fit, 500,000 × 100": Script((500_000, 100), "fit", LOGISTIC, {"newton-cholesky": SCIKIT_LOGISTIC}, (1.8, 3)),
    "logistic, 5 folds × 20 λ, 100,000 × 50": Script((100_000, 50), "cross_validate", VALIDATION, {"LogisticRegressionCV": SCIKIT_VALIDATION}, (3, 6)),
    "logistic sweep, 50,000 × 50, 64 rates, 100 steps": Script((50_000, 50), "sweep", SWEEP, {"optax": OPTAX_SWEEP, "NumPy": NUMPY_SWEEP}, (1.8, 3), 1e-9),
    "the command, 100 × 3": Script((100, 3), "cross_validate", COMMAND, {"pandas + scikit-learn": PANDAS_REPORT}, reads_a_file=True),
    "the command, 1,000,000 × 10": Script((1_000_000, 10), "cross_validate", COMMAND, {"pandas + scikit-learn": PANDAS_REPORT}, reads_a_file=True),
}
# fmt: on


def run(code, folder, tol=0.0):
    """The seconds that a process takes, its answer, and what it wrote to standard error."""
    start = time.perf_counter()
    command = [sys.executable, "-W", "ignore", "-c", code, folder, str(tol)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, np.array(json.loads(done.stdout)), done.stderr


def save_input(script, folder):
    X, y, labels = synthetic(*script.shape)
    if script.reads_a_file:
        header = ",".join([*(f"x{j}" for j in range(X.shape[1])), "y"])
        np.savetxt(Path(folder, "table.csv"), np.c_[X, y], "%.6f", ",", header=header, comments="")
    else:
        for name, array in ("X", X), ("y", y), ("labels", labels):
            np.save(Path(folder, f"{name}.npy"), array)


def loosest_tolerance(code, folder, answer, agreement):
    for tol in TOLERANCES if "=tol" in code else [0.0]:
        if relative(answer, run(code, folder, tol)[1]) <= agreement:
            return tol
    raise SystemExit(f"a peer does not agree with jaxml to {agreement:g}")


def row(name, script):
    codes = {"jaxml": script.ours, **script.peers}
    if not script.reads_a_file:
        codes = {label: LOAD + code + PRINT for label, code in codes.items()}
    with tempfile.TemporaryDirectory() as folder:
        save_input(script, folder)
        answer = run(codes["jaxml"], folder)[1]
        tols = {
            p: loosest_tolerance(codes[p], folder, answer, script.agreement) for p in script.peers
        }
        times = {label: [] for label in codes}
        for _ in range(ROUNDS):
            for label, code in codes.items():  # interleaved, so that all meet the same machine
                times[label].append(run(code, folder, tols.get(label, 0.0))[0])
        profile = run(PROFILE.format(tool=script.tool) + codes["jaxml"], folder)[2]
    medians = {label: np.median(seconds) for label, seconds in times.items()}
    ours, peer = medians.pop("jaxml"), min(medians, key=medians.get)
    ratio, (must, goal) = medians[peer] / ours, script.targets
    parts = " + ".join(f"{seconds:.2f}" for seconds in json.loads(profile.splitlines()[-1]))
    target = f"{must:g}× / {goal:g}×{' missed' if ratio < must else ''}"
    return f"| {name} | {ours:.2f} s | {parts} | {peer}, {medians[peer]:.2f} s | **{ratio:.2f}×** | {target} |"


def print_table(words):
    print("| job | whole script | import + compile + work | fastest peer | ratio | must / goal |")
    print("|---|--:|--:|---|--:|---|")
    for name, script in SCRIPTS.items():
        if not words or any(word in name for word in words):
            print(row(name, script), flush=True)
    print()
