"""Print the accuracy table in docs/performance.md: least squares beside a 150-digit answer."""

import warnings

import mpmath
import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

import jaxml

warnings.simplefilter("ignore")
mpmath.mp.dps = 150


def digits(X, y, degree):
    """Correct digits in the worst fitted value, as a share of y's spread, for each library."""
    expand = PolynomialFeatures(degree).fit(X)
    rows = [
        [
            mpmath.fprod(mpmath.mpf(v) ** int(p) for v, p in zip(x, term, strict=True))
            for term in expand.powers_
        ]
        for x in X.tolist()
    ]
    A, terms = mpmath.matrix(rows), expand.transform(X)
    exact = np.array(
        (A * mpmath.lu_solve(A.T * A, A.T * mpmath.matrix(y.tolist()))).tolist(), float
    )
    answers = (
        jaxml.fit(jaxml.linear(X, y, degree=degree)).predict(X),
        LinearRegression().fit(terms[:, 1:], y).predict(terms[:, 1:]),
        sm.OLS(y, terms).fit().predict(),
    )
    return [
        np.clip(-np.log10(abs(a - exact[:, 0]).max() / y.std() + 1e-16), 0, 15) for a in answers
    ]


random = np.random.default_rng(0)
Z, t, noise = random.normal(size=(200, 3)), random.random((200, 1)), random.normal(0, 0.1, 200)
wave, longley = np.sin(6 * t[:, 0]) + noise, sm.datasets.longley.load_pandas()
CASES = {
    "three ordinary columns": (Z, Z.sum(1) + noise, 1),
    "Longley's economic data": (longley.exog.to_numpy(), longley.endog.to_numpy(), 1),
    "columns in units of 1e-8, 1 and 1e9": (Z * [1e-8, 1, 1e9], Z.sum(1) + noise, 1),
    "a line in a day of timestamps": (1.7e9 + 86400 * t, wave, 1),
    "a cubic in an hour of timestamps": (1.7e9 + 3600 * t, wave, 3),
    "degree 10 on the range 3 to 9": (3 + 6 * t, wave, 10),
}
print("| input | jaxml | scikit-learn | statsmodels |\n|---|--:|--:|--:|")
for name, case in CASES.items():
    print(f"| {name} |", " | ".join(f"{d:.0f}" for d in np.floor(digits(*case))), "|")
