"""The pictures draw the right numbers, and treat users' text as text."""

import io

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from answers import sample
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import jaxml
from jaxml import plot


@pytest.fixture(autouse=True)
def every_figure_renders():
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO())
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_sweep_curves_are_labelled_by_status():
    J = jaxml.linear(*sample("linear"))
    sweep, (_, given) = jaxml.sweep(J, [0.001, 0.5, 1e9]), plt.subplots()
    assert plot.sweep(sweep, ax=given) is given
    assert legend(given) == ["α = 0.001: slow", "α = 0.5: converged, best", "α = 1e+09: diverged"]
    assert_allclose(given.lines[0].get_ydata(), sweep.costs[0])
    assert given.get_ylim()[1] < 10 * sweep.costs[0, 0]
    assert len(legend(plot.sweep(jaxml.sweep(J, np.geomspace(1e-3, 9, 64))))) == 4


def test_the_cost_as_a_curve_contours_and_a_surface():
    X, y = sample("linear", n=1)
    J = jaxml.linear(X, y)
    run = jaxml.descend(J, 0.1, steps=30)
    slopes, heights = plot.cost(J, run, parameters=1).lines[0].get_data()
    assert_allclose(heights, np.mean((run.theta[0] + slopes * X - y[:, None]) ** 2, 0) / 2)
    assert_allclose(plot.cost(J, run).lines[0].get_xydata(), run.path)
    assert plot.cost(J, run, surface=True).name == "3d" and plot.cost(J).collections

    def bowl(p):
        return jnp.sum((p["w"] - 1) ** 2)

    ax = plot.cost(bowl, jaxml.descend(bowl, 0.1, init={"w": np.zeros(2)}))
    assert ax.get_xlabel() == "theta['w'][0]"
    with pytest.raises(ValueError, match="indices 0 to 1"):
        plot.cost(J, parameters=[0, 2])


def test_the_fitted_curve_and_the_boundary():
    X, y = sample("linear", n=1)
    x, curve = plot.fit(jaxml.fit(jaxml.linear(X, y, degree=3)), X, y).lines[0].get_data()
    assert_allclose(curve, np.polyval(np.polyfit(X[:, 0], y, 3), x), atol=1e-9)
    X, _ = sample("linear", n=2)
    frame, label = {r"$\bad$": X[:, 0], "_b": X[:, 1]}, np.where((X**2).sum(1) < 2, "$^$", "out")
    fit = jaxml.fit(jaxml.logistic(frame, label, degree=2, lam=1.0))
    ax = plot.boundary(fit, frame, label)
    edge = ax.collections[1].get_paths()[0].vertices
    assert len(edge) > 50 and ax.get_xlabel() == r"$\bad$" and "class 0: $^$" in legend(ax)
    assert_allclose(fit.probability(edge), 0.5, atol=1e-3)
    assert plot.fit(fit, frame, label).get_ylabel() == "probability of out"


def test_studies_and_clusters():
    J, X = jaxml.linear(*sample("linear")), load_iris().data
    validation, curve = jaxml.cross_validate(J, [0, 1, 100]), jaxml.learning_curve(J, [20, 50])
    assert_allclose(plot.validation(validation).lines[1].get_ydata(), validation.held_out)
    assert_allclose(plot.learning_curve(curve).lines[0].get_ydata(), curve.train)
    clustering = jaxml.kmeans(X, 3)
    ax = plot.clusters(clustering, X)
    assert "92% of the variance" in ax.get_xlabel()
    assert [len(points.get_offsets()) for points in ax.collections] == list(clustering.sizes)
    assert plot.clusters(jaxml.kmeans(X[:, 0], 2), X[:, 0]).get_ylabel() == "cluster"
