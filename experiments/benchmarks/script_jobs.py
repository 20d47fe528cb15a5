"""The whole scripts, jaxml's and its peers'. Each finds its input loaded, and sets `answer`."""

from dataclasses import dataclass

FIT = "import jaxml\nanswer = jaxml.fit(jaxml.{}(X, y, lam={})).coefficients"
LASSO = """import jaxml
l1s = 0.8 * len(y) * alphas
answer = jaxml.cross_validate(jaxml.linear(X, y), l1s, folds=fold, penalty="l1").held_out"""
INFER = """import jaxml
found = jaxml.infer(jaxml.{}(X, y))
answer = [found.coefficients, found.standard_errors, found.lower, found.upper, found.p_values]"""
ESTIMATOR = """import pandas
from jaxml.estimators import LogisticRegression
answer = LogisticRegression(lam=1).fit(pandas.DataFrame(X), y).coef_"""
VALIDATION = """import jaxml
answer = jaxml.cross_validate(jaxml.logistic(X, y), lams, folds=fold).held_out"""
KMEANS = "import jaxml\nanswer = jaxml.kmeans(X + 4 * fold[:, None], 5).cost"
SWEEP = "import jaxml\nanswer = jaxml.sweep(jaxml.logistic(X, y), rates, steps=100).costs"
COMMAND = """import contextlib, io, json, sys
from jaxml.cli.main import main
with contextlib.redirect_stdout(io.StringIO()) as printed:
    main(["fit", sys.argv[1] + "/table.csv", "--target", "y", "--json"])
print(json.dumps(list(json.loads(printed.getvalue())["coefficients"].values())))"""

SCIKIT_FIT = """from sklearn.linear_model import {0}
model = {0}({1}).fit(X, y)
answer = np.append(model.intercept_, model.coef_)"""
NEWTON = "solver='newton-cholesky', tol=tol"
SCIKIT_LOGISTIC = SCIKIT_FIT.format("LogisticRegression", NEWTON)
SCIKIT_POISSON = SCIKIT_FIT.format("PoissonRegressor", f"alpha=1 / len(y), {NEWTON}")
SCIKIT_SOFTMAX = f"""from sklearn.linear_model import LogisticRegression
model = LogisticRegression({NEWTON}).fit(X, y)
answer = np.c_[model.intercept_ - model.intercept_.mean(), model.coef_]"""
SCIKIT_ESTIMATOR = f"""import pandas
from sklearn.linear_model import LogisticRegression
answer = LogisticRegression({NEWTON}).fit(pandas.DataFrame(X), y).coef_"""
SCIKIT_LASSO = """from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit
model = LassoCV(alphas=alphas, cv=PredefinedSplit(fold), tol=tol, max_iter=100_000).fit(X, y)
answer = model.mse_path_.mean(1) / 2"""
# Only the model is imported, which is quicker than statsmodels.api.
STATSMODELS = """from statsmodels.{} import {} as Model
found = Model(y, np.c_[np.ones(len(y)), X]).fit({})
answer = [found.params, found.bse, *found.conf_int().T, found.pvalues]"""
OLS = STATSMODELS.format("regression.linear_model", "OLS", "")
LOGIT = STATSMODELS.format("discrete.discrete_model", "Logit", "disp=0, tol=tol")
SCIKIT_VALIDATION = """from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit
options = dict(cv=PredefinedSplit(fold), scoring="neg_log_loss", solver="newton-cholesky", tol=tol)
scores = LogisticRegressionCV(Cs=1 / lams, **options).fit(X, y).scores_
answer = -(scores[1] if isinstance(scores, dict) else scores).reshape(5, -1).mean(0)"""
SCIKIT_KMEANS = """from sklearn.cluster import KMeans
answer = KMeans(5, n_init=10, random_state=0).fit(X + 4 * fold[:, None]).inertia_ / len(X)"""
OPTAX_SWEEP = """import jax, jax.numpy as jnp, optax
jax.config.update("jax_enable_x64", True)
def run(rate, X, y):
    def J(theta):
        return optax.sigmoid_binary_cross_entropy(theta[0] + X @ theta[1:], y).mean()
    def step(carry, _):
        value, gradient = jax.value_and_grad(J)(carry[0])
        change, state = optax.sgd(rate).update(gradient, carry[1])
        return (optax.apply_updates(carry[0], change), state), value
    start = jnp.zeros(X.shape[1] + 1)
    return jax.lax.scan(step, (start, optax.sgd(rate).init(start)), length=101)[1]
answer = np.asarray(jax.jit(jax.vmap(run, (0, None, None)))(rates, X, y))"""
NUMPY_SWEEP = """A, thetas, costs = np.c_[np.ones(len(y)), X], np.zeros((64, X.shape[1] + 1)), []
for _ in range(101):
    z = thetas @ A.T
    e = np.exp(z)
    costs.append((np.log1p(e).sum(1) - z @ y) / len(y))
    thetas -= rates[:, None] / len(y) * ((e / (1 + e) - y) @ A)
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
    model: str  # which decides what y is
    shape: tuple
    tool: str
    ours: str
    peers: dict
    targets: tuple = (1.2, 2)  # the ratio that must be reached, and the goal
    agreement: float = 1e-6
    reads_a_file: bool = False


# fmt: off
JOBS = {
    "linear fit, 500 × 10": Script("linear", (500, 10), "fit", FIT.format("linear", 0), {"LinearRegression": SCIKIT_FIT.format("LinearRegression", "")}),
    "logistic fit, 500 × 10": Script("logistic", (500, 10), "fit", FIT.format("logistic", 1), {"newton-cholesky": SCIKIT_LOGISTIC}),
    "logistic, 5 folds × 20 λ, 500 × 10": Script("logistic", (500, 10), "cross_validate", VALIDATION, {"LogisticRegressionCV": SCIKIT_VALIDATION}),
    "k-means, 1,500 × 6": Script("linear", (1500, 6), "kmeans", KMEANS, {"KMeans": SCIKIT_KMEANS}, agreement=1e-3),
    "logistic sweep, 500 × 10, 64 rates, 100 steps": Script("logistic", (500, 10), "sweep", SWEEP, {"optax": OPTAX_SWEEP}, (0.9, 1.2), 1e-9),
    "softmax fit, 500 × 10, 10 classes": Script("softmax", (500, 10), "fit", FIT.format("softmax", 1), {"newton-cholesky": SCIKIT_SOFTMAX}, (1,)),
    "Poisson fit, 500 × 10": Script("poisson", (500, 10), "fit", FIT.format("poisson", 1), {"PoissonRegressor": SCIKIT_POISSON}, (1,)),
    "lasso, 5 folds × 100 values, 500 × 10": Script("linear", (500, 10), "cross_validate", LASSO, {"LassoCV": SCIKIT_LASSO}, (1,)),
    "linear infer, 1,000 × 10": Script("linear", (1000, 10), "infer", INFER.format("linear"), {"statsmodels": OLS}, (1,)),
    "logistic infer, 1,000 × 10": Script("logistic", (1000, 10), "infer", INFER.format("logistic"), {"statsmodels": LOGIT}, (1,)),
    "logistic estimator, 500 × 10, pandas": Script("logistic", (500, 10), "fit", ESTIMATOR, {"newton-cholesky": SCIKIT_ESTIMATOR}, ()),
    "linear fit, 500,000 × 100": Script("linear", (500_000, 100), "fit", FIT.format("linear", 1), {"Ridge": SCIKIT_FIT.format("Ridge", "")}),
    "logistic fit, 500,000 × 100": Script("logistic", (500_000, 100), "fit", FIT.format("logistic", 1), {"newton-cholesky": SCIKIT_LOGISTIC}, (1.8, 3)),
    "logistic, 5 folds × 20 λ, 100,000 × 50": Script("logistic", (100_000, 50), "cross_validate", VALIDATION, {"LogisticRegressionCV": SCIKIT_VALIDATION}, (3, 6)),
    "logistic sweep, 50,000 × 50, 64 rates, 100 steps": Script("logistic", (50_000, 50), "sweep", SWEEP, {"optax": OPTAX_SWEEP, "NumPy": NUMPY_SWEEP}, (1.8, 3), 1e-9),
    "linear infer, 1,000,000 × 10": Script("linear", (1_000_000, 10), "infer", INFER.format("linear"), {"statsmodels": OLS}, (1,)),
    "logistic infer, 1,000,000 × 10": Script("logistic", (1_000_000, 10), "infer", INFER.format("logistic"), {"statsmodels": LOGIT}, (1,)),
    "the command, 100 × 3": Script("linear", (100, 3), "cross_validate", COMMAND, {"pandas + scikit-learn": PANDAS_REPORT}, reads_a_file=True),
    "the command, 1,000,000 × 10": Script("linear", (1_000_000, 10), "cross_validate", COMMAND, {"pandas + scikit-learn": PANDAS_REPORT}, reads_a_file=True),
}
# fmt: on
