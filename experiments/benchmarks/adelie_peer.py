"""adelie as a peer. It needs NumPy 1, so it runs this file in a Python of its own.

That process loads the arrays once, and then answers each tolerance that it is sent.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

VARIABLE = "ADELIE_PYTHON"


def peer(job, **arrays):
    """{"adelie": a function of `tol` that does the job}, or nothing if there is no such Python."""
    if VARIABLE not in os.environ:
        return {}

    @cache
    def server():
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "arrays.npz"), **arrays)
            command = [os.environ[VARIABLE], __file__, job, path]
            started = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            started.stdout.readline()  # it has loaded them
        atexit.register(started.communicate)
        return started

    def call(tol):
        print(tol, file=server().stdin, flush=True)
        return np.array(json.loads(server().stdout.readline()))

    return {"adelie": call}


def _path(X, glm, alphas, tol):
    """The coefficients at each alpha, intercept first. adelie's tolerances are on squares."""
    import adelie

    options = dict(tol=tol**2, irls_tol=tol**2, early_exit=False, progress_bar=False)
    found = adelie.grpnet(np.asfortranarray(X), glm, lmda_path=alphas, **options)
    return np.column_stack([found.intercepts, found.betas.toarray()])


def logistic_path(X, y, alphas, tol):
    from adelie import glm

    return _path(X, glm.binomial(y), alphas, tol)


def lasso_validation(X, y, alphas, fold, tol):
    from adelie import glm

    losses = []
    for k in np.unique(fold):
        path = _path(X[fold != k], glm.gaussian(y[fold != k]), alphas, tol)
        errors = X[fold == k] @ path[:, 1:].T + path[:, 0] - y[fold == k, None]
        losses.append(np.mean(errors**2, 0) / 2)
    return np.mean(losses, 0)


def _serve(name, path):
    import adelie  # noqa: F401  (its import is no part of a job)

    job = {"logistic_path": logistic_path, "lasso_validation": lasso_validation}[name]
    arrays = dict(np.load(path))
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(job(**arrays, tol=float(line)).tolist()), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
