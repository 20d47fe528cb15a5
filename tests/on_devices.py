"""Run by test_devices.py in processes of its own: spread rows must give one device's answer."""

import sys

import jax
import numpy as np
import pytest
from answers import MODELS, cost, sample
from numpy.testing import assert_allclose

import jaxml


def same(spread, single):
    for ours, theirs in zip(spread, single, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def core(model, X, y, w, mesh, new):
    J = cost(model, X, y, weights=w, degree=2, scale="range", mesh=mesh)  # dummies² are collinear
    sweep = jaxml.sweep(J.replace(lam=2.0), steps=20)
    assert jaxml.check_gradient(J)
    descent = jaxml.descend(J, 0.5, steps=20)
    return jaxml.fit(J).decision(new), sweep.rates, sweep.costs, descent.path


def four_devices():
    mesh, second = jax.make_mesh((2, 2), ("a", "b")), jax.devices()[1]
    for model in MODELS:
        X, y = sample(model, 10_007, 2)
        X, w = np.c_[X, X[:, 0] > 1], np.arange(len(y)) % 3
        same(core(model, X, y, w, mesh, X), core(model, X, y, w, None, X))

    def studies(mesh):
        J, tiny = (
            jaxml.logistic(X, y, scale="std", mesh=mesh),
            jaxml.linear(X[:3, 0], y[:3], mesh=mesh),
        )
        yield jaxml.cross_validate(J, [0.1, 10]).held_out
        yield jaxml.cross_validate(jaxml.linear(X, y, mesh=mesh), [1], folds="loo").held_out
        yield jaxml.descend(J, 0.5, steps=9, batch_size=50).costs
        yield jaxml.standard_errors(J)
        yield jaxml.fit(tiny).theta  # fewer rows than devices
        yield jaxml.kmeans(X, 4, restarts=2, mesh=mesh).centroids

    same(studies(mesh), studies(None))

    placed, place = [], jaxml.devices.place
    jaxml.devices.place = lambda *args, **more: placed.append(place(*args, **more)) or placed[-1]
    assert "4 × cpu" in str(jaxml.fit(jaxml.logistic(X, y, mesh=mesh)))
    assert "4 × cpu" in str(jaxml.kmeans(X, 2, init=X[:2], mesh=mesh))
    assert len(placed) >= 6
    for array in placed:
        shares = [len(shard.data) for shard in array.addressable_shards]
        assert len(shares) == 4 and len(y) / 4 <= min(shares) == max(shares) < len(y) / 3

    placed.clear()
    with jax.default_device(second):
        jaxml.fit(jaxml.logistic(X, y))
        jaxml.kmeans(X, 2, init=X[:2])
    jaxml.fit(jaxml.logistic(jax.device_put(X, second), y))
    assert len(placed) >= 9 and all(array.devices() == {second} for array in placed)


def two_processes(address, process):
    options = {"cluster_detection_method": "deactivate", "initialization_timeout": 120}
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address, **options)
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    mine = slice(700) if process == 0 else slice(700, None)
    for model in MODELS:
        X, y = sample(model, 3001, 2)
        order = np.argsort(y, kind="stable")  # so that process 0 holds one class only
        X, y, w = X[order], y[order], np.arange(len(y)) % 3
        kind = np.where(np.arange(len(y)) < 1000, "a", np.resize(["b", "a", "a", "b"], len(y)))
        kind[5:9] = "b" if model == "logistic" else "a"  # and, for one model, one level only
        kind[1500:1600] = "a"
        frame = {"u": X[:, 0], "v": X[:, 1], "kind": kind}
        part = {name: column[mine] for name, column in frame.items()}
        answers = core(model, part, y[mine], w[mine], mesh, frame)
        same(answers, core(model, frame, y, w, None, frame))
        print(*(answer.tobytes().hex()[-64:] for answer in answers))
    spread = jaxml.kmeans(X[mine], 3, init=X[:3], scale="std", mesh=mesh)
    whole = jaxml.kmeans(X, 3, init=X[:3], scale="std")
    same([spread.centroids, spread.labels], [whole.centroids, whole.labels[mine]])
    print(jaxml.kmeans(X[mine], 3, restarts=2, mesh=mesh).centroids.tobytes().hex())

    X, y = X[mine], y[mine]
    J, spoilt = jaxml.logistic(X, y, mesh=mesh), X * (np.nan if process else 1)
    for message, call in {
        "process 1: X holds NaN": lambda: jaxml.linear(spoilt, y, mesh=mesh),
        "1: X holds NaN": lambda: jaxml.kmeans(spoilt, 2, mesh=mesh),
        "process 1: y has": lambda: jaxml.linear(X, y[process:], mesh=mesh),
        "process 1: lam must": lambda: jaxml.linear(X, y, lam=-process, mesh=mesh),
        "more than two": lambda: jaxml.logistic(X, y + process, mesh=mesh),
        "same columns": lambda: jaxml.linear(X[:, process:], y, mesh=mesh),
        "lam must be the same": lambda: jaxml.fit(J.replace(lam=process)),
        "steps must be the same": lambda: jaxml.sweep(J, steps=5 + process),
        "process 0: rates must": lambda: jaxml.sweep(J, [process]),
        "process 0: rate must": lambda: jaxml.descend(J, [1, 2][process:]),
        "several processes": lambda: jaxml.cross_validate(J),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(jaxml.FitError, match="separated"):
        jaxml.fit(jaxml.logistic(X, X[:, 0] > 0, mesh=mesh))

    def derivative(z, y):
        return z - y + process  # wrong in one process only

    with pytest.raises(jaxml.GradientError):
        jaxml.fit(
            jaxml.custom(lambda z, y: (z - y) ** 2 / 2, X, y, derivative=derivative, mesh=mesh)
        )


if __name__ == "__main__":
    two_processes(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else four_devices()
