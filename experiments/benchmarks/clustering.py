"""k-means, beside scikit-learn's."""

from functools import partial

import numpy as np
from sklearn import cluster

import jaxml
from benchmarks.data import synthetic
from benchmarks.job import Job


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
