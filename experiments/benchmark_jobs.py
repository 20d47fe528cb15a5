"""The jobs that benchmark.py times: jaxml's way and the peers' ways to the same answer."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import cluster, feature_selection, linear_model, model_selection, preprocessing

import jaxml

warnings.simplefilter("ignore")  # peers warn at the loose tolerances that are tried first


def relative(ours, theirs):
    return np.max(np.abs(np.asarray(theirs) - ours)) / np.max(np.abs(ours))


@dataclass
class Job:
    """A peer with a `tol` parameter is run at the loosest one that agrees with jaxml."""

    ours: Callable
    peers: dict = field(default_factory=dict)
    agreement: float = 1e-6
    gap: Callable = relative


@dataclass
class Entry:
    build: Callable
    targets: tuple  # the ratio that must be reached, and the goal
    gpu: bool


JOBS = {}


def add(name, build, *args, targets=(), gpu=False, **options):
    JOBS[name] = Entry(partial(build, *args, **options), targets, gpu)


def synthetic(m, n, correlation=0.9):
    """Columns correlated with their neighbours, a noisy target, and overlapping 0/1 labels."""
    random = np.random.default_rng(0)
    mixing = np.linalg.cholesky(correlation ** abs(np.subtract.outer(range(n), range(n))))
    X = random.normal(size=(m, n)) @ mixing.T
    z = X @ random.normal(size=n)
    z = 0.3 + 2 * z / z.std()
    return X, z + random.normal(size=m), (z + random.logistic(size=m) > 0).astype(float)


def cost(model, X, y, labels, **options):
    return getattr(jaxml, model)(X, y if model == "linear" else labels, **options)


def coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


@partial(jax.jit, static_argnums=(0, 4))
def optax_sweep(model, X, y, rates, steps):
    loss = optax.l2_loss if model == "linear" else optax.sigmoid_binary_cross_entropy

    def J(theta):
        return loss(theta[0] + X @ theta[1:], y).mean()

    def run(rate):
        def step(carry, _):
            value, gradient = jax.value_and_grad(J)(carry[0])
            change, state = optax.sgd(rate).update(gradient, carry[1])
            return (optax.apply_updates(carry[0], change), state), value

        start = jnp.zeros(X.shape[1] + 1)
        (end, _), costs = jax.lax.scan(step, (start, optax.sgd(rate).init(start)), length=steps)
        return jnp.append(costs, J(end))

    return jax.vmap(run)(rates)


def numpy_sweep(model, X, y, rates, steps):
    A, thetas, costs = np.c_[np.ones(len(y)), X], np.zeros((len(rates), X.shape[1] + 1)), []
    for _ in range(steps + 1):
        z = thetas @ A.T
        if model == "linear":
            z -= y
            costs.append(np.einsum("ij,ij->i", z, z) / (2 * len(y)))
        else:
            e = np.exp(z)
            costs.append((np.log1p(e).sum(1) - z @ y) / len(y))
            z = e / (1 + e) - y
        thetas -= rates[:, None] / len(y) * (z @ A)
    return np.transpose(costs)


def network_sweep(steps=200, width=32, rows=None):
    """A 64-width-10 network on the digits in float32, at three rates and three momenta."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    data, random = ((pixels[:rows] / 16).astype("f4"), labels[:rows]), np.random.default_rng(0)
    start = {
        "hidden": random.normal(0, 1 / 8, (64, width)).astype("f4"),
        "bias": np.zeros(width, "f4"),
        "out": random.normal(0, width**-0.5, (width, 10)).astype("f4"),
    }
    rates, momenta = np.array([0.01, 0.03, 0.1]) * 32 / width, [0.0, 0.5, 0.9]

    def loss(theta, batch):
        logits = jnp.tanh(batch[0] @ theta["hidden"] + theta["bias"]) @ theta["out"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    def run(rate, momentum, data):
        optimizer = optax.sgd(rate, momentum)

        def step(carry, _):
            value, gradient = jax.value_and_grad(loss)(carry[0], data)
            change, state = optimizer.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], change), state), value

        (end, _), costs = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)
        return jnp.append(costs, loss(end, data))

    def ours():
        grid = {"momentum": momenta}
        return jaxml.sweep(loss, rates, steps=steps, init=start, data=data, grid=grid).costs

    runs = jax.jit(jax.vmap(run, (0, 0, None)))
    settings = np.repeat(rates, 3).astype("f4"), np.tile(momenta, 3).astype("f4")
    return Job(ours, {"optax": lambda: np.asarray(runs(*settings, data))}, 1e-5)  # float32's digits


def sweep(model, m, n, count, steps, numpy=True):
    X, y, labels = synthetic(m, n)
    target, rates = y if model == "linear" else labels, np.geomspace(1e-4, 0.09, count)

    def plain_jax():
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            return np.asarray(optax_sweep(model, X, target, rates, steps))

    peers = {"optax": plain_jax, "NumPy": lambda: numpy_sweep(model, X, target, rates, steps)}
    if count == 1:
        return Job(
            lambda: jaxml.descend(cost(model, X, y, labels), rates[0], steps=steps).costs,
            peers,
            1e-9,
        )
    return Job(
        lambda: jaxml.sweep(cost(model, X, y, labels), rates, steps=steps).costs,
        peers if numpy else {"optax": plain_jax},
        1e-9,
    )


def fit(
    model,
    m,
    n,
    correlation=0.9,
    form=np.asarray,
    weighted=False,
    degree=1,
    estimator=False,
    lam=1.0,
):
    X, y, labels = synthetic(m, n, correlation)
    X, w = form(X), np.random.default_rng(1).integers(1, 5, m) * 1.0 if weighted else None

    def terms():
        if degree == 1:
            return X
        return preprocessing.PolynomialFeatures(degree, include_bias=False).fit_transform(X)

    def ridge(dtype=None):
        A = terms() if dtype is None else terms().astype(dtype)
        return coefficients(linear_model.Ridge(lam).fit(A, y, w))

    def scikit(solver, tol):
        A = terms().astype(float) if form is np.float32 else terms()  # or it has too few digits
        peer = linear_model.LogisticRegression(C=1 / lam if lam else np.inf, max_iter=1000)
        return coefficients(peer.set_params(solver=solver, tol=tol).fit(A, labels, w))

    def glum(tol):
        from glum import GeneralizedLinearRegressor

        options = dict(alpha=lam / (m if w is None else w.sum()), l1_ratio=0, gradient_tol=tol)
        return coefficients(
            GeneralizedLinearRegressor(family="binomial", **options).fit(terms(), labels, w)
        )

    def statsmodels(tol):
        from statsmodels.api import Logit

        return Logit(labels, np.c_[np.ones(m), X]).fit(disp=0, tol=tol).params

    def ours():
        if estimator:
            wrapper = getattr(jaxml.estimators, f"{model.title()}Regression")(lam=lam)
            return coefficients(wrapper.fit(X, y if model == "linear" else labels))
        return jaxml.fit(cost(model, X, y, labels, lam=lam, weights=w, degree=degree)).coefficients

    if model == "linear":
        return Job(ours, {"Ridge": partial(ridge, float if form is np.float32 else None)})
    peers = {solver: partial(scikit, solver) for solver in ("newton-cholesky", "lbfgs")}
    peers |= {"glum": glum} if find_spec("glum") else {}
    return Job(ours, peers | ({} if lam else {"statsmodels": statsmodels}))  # it has no ridge


def frame(library):
    def convert(X):
        return __import__(library).DataFrame({f"c{j}": column for j, column in enumerate(X.T)})

    return convert


def predict(m, form=np.asarray):
    X, _, labels = synthetic(max(m, 1000), 20)
    ours = jaxml.fit(jaxml.logistic(form(X[:1000]), labels[:1000], lam=1.0))
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    peer, new = peer.fit(form(X[:1000]), labels[:1000]), form(X[:m])
    return Job(
        lambda: ours.probability(new), {"scikit-learn": lambda: peer.predict_proba(new)[:, 1]}
    )


def validation(model, m, n, count, folds=5):
    X, y, labels = synthetic(m, n)
    lams, fold = np.geomspace(1e4, 1e-2, count), np.arange(m) % 5
    split = model_selection.PredefinedSplit(fold)

    def ours():
        found = jaxml.cross_validate(
            cost(model, X, y, labels), lams, folds=folds if folds == "loo" else fold
        )
        return found.held_out if model == "logistic" else found.held_out.min()

    def ridge():
        options = {} if folds == "loo" else {"cv": split, "scoring": "neg_mean_squared_error"}
        return -linear_model.RidgeCV(lams, **options).fit(X, y).best_score_ / 2

    def logistic(solver, tol):
        options = dict(cv=split, scoring="neg_log_loss", solver=solver, tol=tol, max_iter=1000)
        peer = linear_model.LogisticRegressionCV(Cs=1 / lams, **options).fit(X, labels)
        scores = peer.scores_[1] if isinstance(peer.scores_, dict) else peer.scores_
        return -scores.reshape(5, -1).mean(0)

    if model == "linear":
        return Job(ours, {"RidgeCV": ridge})
    solvers = "newton-cholesky", "lbfgs"
    return Job(ours, {f"LogisticRegressionCV ({s})": partial(logistic, s) for s in solvers})


def groups(count, m, n):
    from statsmodels.api import Logit

    X, _, labels = synthetic(count * m, n)
    group, parts = np.repeat(np.arange(count), m), np.arange(count * m).reshape(count, m)

    def statsmodels(tol):
        A = np.c_[np.ones(len(X)), X]
        return [Logit(labels[rows], A[rows]).fit(disp=0, tol=tol).params for rows in parts]

    def scikit(tol):
        peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=tol)
        return [coefficients(peer.fit(X[rows], labels[rows])) for rows in parts]

    return Job(
        lambda: jaxml.fit_groups(jaxml.logistic(X, labels), group).coefficients,
        {"statsmodels loop": statsmodels, "scikit-learn loop": scikit},
    )


def kmeans(m, n, k, steps=None, blobs=False):
    X, random = synthetic(m, n)[0], np.random.default_rng(2)
    X += blobs * 3 * random.normal(size=(k, n))[random.integers(k, size=m)]
    ours = dict(init=X[:k], steps=steps) if steps else {}
    theirs = dict(init=X[:k], max_iter=steps, n_init=1, tol=0) if steps else dict(n_init=10)

    def scikit(algorithm):
        peer = cluster.KMeans(k, algorithm=algorithm, random_state=0, **theirs)
        return peer.fit(X).inertia_ / m

    peers = {f"KMeans ({name})": partial(scikit, name) for name in ("lloyd", "elkan")}
    return Job(lambda: jaxml.kmeans(X, k, **ours).cost, peers, 1e-6 if steps else 1e-3)


def errors(m, n):
    from statsmodels.api import Logit

    X, _, labels = synthetic(m, n)
    peer = {"statsmodels": lambda: Logit(labels, np.c_[np.ones(m), X]).fit(disp=0).bse}
    return Job(lambda: jaxml.standard_errors(jaxml.logistic(X, labels)), peer)


def bootstrap(m, n, draws):
    from statsmodels.api import Logit

    X, _, labels = synthetic(m, n)

    def loop():
        A, picks = np.c_[np.ones(m), X], np.random.default_rng(1).integers(m, size=(draws, m))
        return np.std([Logit(labels[i], A[i]).fit(disp=0, tol=1e-4).params for i in picks], 0)

    def ours():
        return jaxml.bootstrap(jaxml.logistic(X, labels), draws).coefficients.std(0)

    return Job(ours, {"statsmodels loop": loop}, 0.15)  # the draws differ


def learning_curve(m, n):
    X, y, _ = synthetic(m, n)
    sizes = np.geomspace(1000, 0.8 * m, 8).round().astype(int)

    def scikit():
        options = dict(train_sizes=sizes, scoring="neg_mean_squared_error")
        return -model_selection.learning_curve(linear_model.Ridge(), X, y, **options)[2].mean(1) / 2

    def ours():
        return jaxml.learning_curve(jaxml.linear(X, y, lam=1.0), sizes).held_out

    return Job(ours, {"scikit-learn": scikit}, 0.05)  # the subsets differ


def selection(m, n):
    X, y, _ = synthetic(m, n)
    fold = np.arange(m) % 5

    def scikit():
        options = dict(direction="backward", scoring="neg_mean_squared_error")
        peer = feature_selection.SequentialFeatureSelector(
            linear_model.Ridge(), n_features_to_select=1, cv=model_selection.PredefinedSplit(fold)
        )
        return 1 + peer.set_params(**options).fit(X, y).get_support(indices=True)

    def ours():
        dropped = jaxml.select_features(jaxml.linear(X, y, lam=1.0), folds=fold).dropped
        return 1 + dropped[-1:]

    return Job(ours, {"SequentialFeatureSelector": scikit})


def gradient_check(m, n):
    X, _, labels = synthetic(m, n)
    return Job(lambda: jaxml.check_gradient(jaxml.logistic(X, labels)).autodiff)


def network_gradient_check(*widths):
    from jax.test_util import check_grads

    random = np.random.default_rng(0)
    X = jnp.asarray(random.normal(size=(32, widths[0])), jnp.float32)
    labels = jnp.asarray(random.integers(widths[-1], size=32))
    layers = [
        (
            np.float32(random.normal(size=(m, n)) / np.sqrt(m)),
            np.float32(random.normal(size=n) / 10),
        )
        for m, n in zip(widths, widths[1:], strict=False)
    ]

    def loss(layers):
        hidden = X
        for w, b in layers[:-1]:
            hidden = jax.nn.relu(hidden @ w + b)
        scores = hidden @ layers[-1][0] + layers[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

    def ours():
        jax.clear_caches()  # a check is run once, so compilation counts on both sides
        jaxml.assert_gradient(loss, theta=layers)
        return np.ones(1)

    def theirs():
        jax.clear_caches()
        check_grads(loss, (layers,), order=1, modes=["rev"], atol=np.inf)  # no false alarm ends it
        return np.ones(1)

    return Job(ours, {"check_grads": theirs})


def minimizer(m, n):
    X, _, labels = synthetic(m, n)
    slope = jax.jit(jax.grad(lambda lam, J: jaxml.minimizer(J.replace(lam=lam)).sum()))
    return Job(lambda: np.asarray(slope(np.ones(n), jaxml.logistic(X, labels))))


def transfer(m, n):
    X = synthetic(m, n)[0]

    def send():
        with jax.enable_x64(True):
            return jax.device_put(X.view()).block_until_ready().shape

    return Job(send)


# fmt: off
add("linear sweep, 50,000 × 50, 64 rates, 200 steps", sweep, "linear", 50_000, 50, 64, 200, targets=(100, 300))
add("logistic sweep, 50,000 × 50, 64 rates, 50 steps", sweep, "logistic", 50_000, 50, 64, 50, targets=(2.5, 4.5))
add("sweep of a small network, 9 settings, 200 steps", network_sweep, targets=(0.9, 1.5))
add("sweep of a network of 100,000 parameters, 128 rows", network_sweep, 200, 1344, 128, targets=(0.9, 1.5))
add("linear fit, 500,000 × 100", fit, "linear", 500_000, 100, targets=(1.3, 3))
add("logistic fit, 500,000 × 100", fit, "logistic", 500_000, 100, targets=(3, 8))
add("logistic fit, 500,000 × 100, uncorrelated", fit, "logistic", 500_000, 100, 0.0, targets=(1.5, 4))
add("logistic fit, 1,000 × 10", fit, "logistic", 1000, 10, lam=0.0)
add("logistic fit, 1,000 × 10, λ = 1", fit, "logistic", 1000, 10, targets=(1, 2))
add("logistic, 5 folds × 20 λ, 100,000 × 50", validation, "logistic", 100_000, 50, 20, targets=(8, 20))
add("linear, 5 folds × 50 λ, 100,000 × 50", validation, "linear", 100_000, 50, 50, targets=(100, 300))
add("linear, leave-one-out × 50 λ, 100,000 × 50", validation, "linear", 100_000, 50, 50, "loo", targets=(5, 25))
add("2,000 logistic fits of 200 × 8", groups, 2000, 200, 8, targets=(8, 40))
add("k-means, 200,000 × 32, k = 64, 20 steps", kmeans, 200_000, 32, 64, 20, targets=(1, 2))
add("k-means, 50,000 × 8, k = 10, 10 restarts", kmeans, 50_000, 8, 10, targets=(2, 5))
add("k-means, 50,000 × 8 in blobs, k = 10, 10 restarts", kmeans, 50_000, 8, 10, blobs=True)
add("k-means, 150 × 4, k = 3, 10 restarts", kmeans, 150, 4, 3, blobs=True)
add("linear sweep, 50 × 2, 8 rates, 200 steps", sweep, "linear", 50, 2, 8, 200)
add("logistic sweep, 100 × 3, 8 rates, 200 steps", sweep, "logistic", 100, 3, 8, 200)
add("logistic descend, 20,000 × 20, 1,000 steps", sweep, "logistic", 20_000, 20, 1, 1000)
for model in "linear", "logistic":
    add(f"{model} fit, 50 × 3", fit, model, 50, 3)
    add(f"{model} fit, 1,000,000 × 2", fit, model, 1_000_000, 2)
    add(f"{model} fit, 10,000 × 2,000", fit, model, 10_000, 2000, targets=(1, 2))
    add(f"{model} fit, 200 × 5,000", fit, model, 200, 5000, targets=(1, 2))
    add(f"{model} fit, 200,000 × 30, float32", fit, model, 200_000, 30, form=np.float32)
    add(f"{model} fit, 200,000 × 30, Fortran order", fit, model, 200_000, 30, form=np.asfortranarray)
    add(f"{model} fit, 200,000 × 30, weights", fit, model, 200_000, 30, weighted=True)
    add(f"{model} fit, 100,000 × 6, degree 3", fit, model, 100_000, 6, degree=3)
    add(f"{model} estimator, 200,000 × 30", fit, model, 200_000, 30, estimator=True)
for library in "pandas", "polars":
    add(f"logistic fit, 200,000 × 30, {library}", fit, "logistic", 200_000, 30, form=frame(library))
add("predict, 1 × 20", predict, 1)
add("predict, 1 × 20, pandas", predict, 1, frame("pandas"))
add("predict, 1,000,000 × 20", predict, 1_000_000)
add("standard errors, 100,000 × 20", errors, 100_000, 20)
add("bootstrap, 1,000 draws of 2,000 × 8", bootstrap, 2000, 8, 1000)
add("learning curve, 50,000 × 20", learning_curve, 50_000, 20)
add("select features, 5,000 × 20", selection, 5000, 20)
add("check gradient, 10,000 × 20", gradient_check, 10_000, 20)
add("check gradient, network of 85,000 parameters", network_gradient_check, 64, 256, 256, 10, targets=(0.5, 1))
add("gradient of minimizer, 10,000 × 20", minimizer, 10_000, 20)
# Plain JAX holds several arrays of rows × rates, so 1,024 rates fit a GPU only with fewer rows.
add("transfer alone, 5,000,000 × 100", transfer, 5_000_000, 100, gpu=True)
for model in "linear", "logistic":
    add(f"{model} sweep, 5,000,000 × 100, 256 rates", sweep, model, 5_000_000, 100, 256, 200, False, gpu=True)
    add(f"{model} sweep, 1,000,000 × 100, 1,024 rates", sweep, model, 1_000_000, 100, 1024, 200, False, gpu=True)
add("logistic, 5 folds × 20 λ, 1,000,000 × 100", validation, "logistic", 1_000_000, 100, 20, gpu=True)
# fmt: on

LARGE = {
    "linear fit": lambda X, y, c: jaxml.fit(jaxml.linear(X, y, scale="std")),
    "logistic fit": lambda X, y, c: jaxml.fit(jaxml.logistic(X, c)),
    "linear sweep": lambda X, y, c: jaxml.sweep(jaxml.linear(X, y)),
    "logistic sweep": lambda X, y, c: jaxml.sweep(
        jaxml.logistic(X, c), np.geomspace(1e-3, 1, 64), steps=5
    ),
    "linear cross-validation": lambda X, y, c: jaxml.cross_validate(
        jaxml.linear(X, y, scale="std")
    ),
    "logistic cross-validation": lambda X, y, c: jaxml.cross_validate(
        jaxml.logistic(X, c), np.geomspace(1, 1e4, 20)
    ),
    "leave-one-out": lambda X, y, c: jaxml.cross_validate(jaxml.linear(X, y), folds="loo"),
    "learning curve": lambda X, y, c: jaxml.learning_curve(jaxml.linear(X, y)),
    "groups": lambda X, y, c: jaxml.fit_groups(
        jaxml.linear(X, y), np.maximum(np.arange(len(y)) // 500, len(y) // 1000)
    ),
    "bootstrap": lambda X, y, c: jaxml.bootstrap(jaxml.logistic(X, c), 8),
    "standard errors": lambda X, y, c: jaxml.standard_errors(jaxml.logistic(X, c), robust=True),
    "k-means": lambda X, y, c: jaxml.kmeans(X, 10, steps=5),
}
