"""`jaxml demo`: a tour of the library on seeded example data."""

from argparse import Namespace

import numpy as np

import jaxml
from jaxml import plot
from jaxml.cli import outputs

PICTURES = ("sweep", "descent", "regression", "boundary", "clusters")


def run(options: Namespace) -> None:
    outputs.prepare(options, [f"{name}.png" for name in PICTURES])

    def picture(name: str, draw: outputs.Drawing) -> None:
        print(outputs.picture(options.out, f"{name}.png", draw))

    random = np.random.default_rng(0)
    area = random.uniform(30, 150, 120)
    flats, price = {"area": area}, 50 + 3 * area + random.normal(0, 30, 120)
    J = jaxml.linear(flats, price, scale="range")

    print("1. Is the gradient right? jax.grad, the hand formula and finite differences agree.")
    print(jaxml.check_gradient(J))

    print("\n2. Which learning rate? Small ones crawl, and large ones blow up.")
    sweep = jaxml.sweep(J)
    print(sweep)
    picture("sweep", lambda ax: plot.sweep(sweep, ax=ax))
    descent = jaxml.descend(J, sweep.best_rate, steps=200)
    picture("descent", lambda ax: plot.cost(J, descent, ax=ax))

    print("\n3. A regression. The data was made as price = 50 + 3·area, plus noise.")
    line = jaxml.infer(J)
    print(f"{line}\nR² = {line.fit.score(flats, price):.3f}")
    picture("regression", lambda ax: plot.fit(line, flats, price, ax=ax).set_ylabel("price"))

    print("\n4. A curved classifier. Parts pass inside a circle, which terms of degree 2 can draw.")
    a, b = random.normal(size=(2, 300))
    parts = {"width": a, "height": b}
    verdict = np.where(a**2 + b**2 + random.normal(0, 0.4, 300) < 1.5, "pass", "fail")
    classifier = jaxml.fit(jaxml.logistic(parts, verdict, degree=2, lam=0.1))
    print(classifier)
    print(classifier.evaluate(parts, verdict))
    picture("boundary", lambda ax: plot.boundary(classifier, parts, verdict, ax=ax))

    print("\n5. No labels. k-means finds the three clouds, made at (0, 0), (5, 1) and (2, 5).")
    points = np.repeat([[0, 0], [5, 1], [2, 5]], 100, axis=0) + random.normal(size=(300, 2))
    clustering = jaxml.kmeans(points, 3)
    print(clustering)
    picture("clusters", lambda ax: plot.clusters(clustering, points, ax=ax))
