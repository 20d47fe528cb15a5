"""One model from rows that no process holds in full.

On one machine, with two processes:

    python experiments/distributed.py --process 0 &
    python experiments/distributed.py --process 1

On several, give each the same --coordinator (process 0's address and a free port) and --processes.
"""

import argparse

import jax
import numpy as np

import jaxml

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--coordinator", default="127.0.0.1:29500")
parser.add_argument("--processes", type=int, default=2)
parser.add_argument("--process", type=int, required=True)
args = parser.parse_args()

jax.distributed.initialize(
    args.coordinator,
    args.processes,
    args.process,
    coordinator_bind_address=args.coordinator,  # by default it listens on every interface
    cluster_detection_method="deactivate",  # detection would ask cloud metadata servers
    initialization_timeout=120,
)
mesh = jax.make_mesh((jax.device_count(),), ("rows",))

# Each process has rows of its own, in a number of its own. Real ones would come from its disk.
random = np.random.default_rng(args.process)
X = random.normal(size=(20_000 + 7_000 * args.process, 3))
y = X @ [1.0, -2.0, 0.0] + 0.5 + random.logistic(size=len(X)) > 0

J = jaxml.logistic(X, y, scale="std", mesh=mesh)
print(jaxml.sweep(J, [0.1, 1, 10, 100], steps=100))
print(jaxml.fit(J))
print(jaxml.kmeans(X, 2, restarts=2, steps=20, mesh=mesh))
