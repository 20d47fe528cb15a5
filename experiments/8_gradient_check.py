"""Gradient verification: how often does each checker catch a classic mistake, or cry wolf?"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import output
from jax.test_util import check_grads
from sklearn.datasets import load_breast_cancer, load_digits

import jaxml
from jaxml.plot import COLOURS

out = output.folder(__doc__)
TRIALS, LAM = 40, 1.0

X, y = load_breast_cancer(return_X_y=True)
X, m = X[:, :10], len(y)
entries = np.arange(1 + X.shape[1])

# Each takes the right gradient g at θ, and an entry j to spoil.
MISTAKES = {
    "θ₀ penalised": lambda g, theta, j: g + (entries == 0) * LAM / m * theta,
    "missing 1/m": lambda g, theta, j: g * m,
    "flipped sign": lambda g, theta, j: -g,
    "one entry off by 0.1%": lambda g, theta, j: g * (1 + 0.001 * (entries == j)),
    "none (false alarms)": lambda g, theta, j: g,
}


def check_gradient_rejects(J, gradient, theta):
    return jaxml.check_gradient(J, lambda _: gradient, theta).status == "failed"


@jax.enable_x64(True)
def check_grads_rejects(J, gradient, theta, **options):
    """In float64, with the gradient carried by a custom_vjp, which has only the reverse mode."""
    f = jax.custom_vjp(lambda theta: cost(J, theta))
    f.defvjp(lambda theta: (cost(J, theta), None), lambda _, scale: (scale * gradient,))
    try:
        check_grads(f, (theta,), order=1, modes=["rev"], **options)
    except AssertionError:
        return True
    return False


cost = jax.jit(lambda J, theta: J(theta))
CHECKERS = {
    "check_gradient": check_gradient_rejects,
    "check_grads": check_grads_rejects,  # with its default step and tolerances
    "check_grads, eps=1e-7": partial(check_grads_rejects, eps=1e-7),  # a step suited to big columns
}
random, rejected = np.random.default_rng(0), {}
for units, columns in ("Standardised", (X - X.mean(0)) / X.std(0)), ("Unscaled", X):
    J = jaxml.logistic(columns, y, lam=LAM)
    sizes = np.r_[1, np.sqrt(np.mean(columns**2, axis=0))]
    counts = rejected[units] = np.zeros((len(MISTAKES), len(CHECKERS)), int)
    # check_grads draws its one direction from a fixed seed, so only θ and j differ between trials.
    for _ in range(TRIALS):
        theta = random.normal(size=J.size) / sizes / np.sqrt(J.size)  # keeps z of ordinary size
        right, j = J.formula(theta), random.integers(J.size)
        for row, mistake in zip(counts, MISTAKES.values(), strict=True):
            row += [rejects(J, mistake(right, theta, j), theta) for rejects in CHECKERS.values()]

    print(f"{units} columns, rejected of {TRIALS}".ljust(38), *CHECKERS, sep="  ")
    for mistake, row in zip(MISTAKES, counts, strict=True):
        cells = (f"{count:{len(name)}}" for count, name in zip(row, CHECKERS, strict=True))
        print(f"  {mistake:36}", *cells, sep="  ")

for name, counts in zip(CHECKERS, sum(rejected.values()).T, strict=True):
    print(
        f"{name}: rejects {counts[:-1].sum()} of {2 * TRIALS * len(counts[:-1])} wrong gradients"
        f" and {counts[-1]} of {2 * TRIALS} right ones."
    )

# Networks in float32, as they would be trained. Each is a function of its weights and 16 digits.
digits = load_digits()
images, labels = jnp.asarray(digits.data[:16] / 16, jnp.float32), digits.target[:16]
rows = images.reshape(16, 8, 8)


def dense(w):
    hidden = jax.nn.relu(images @ w)
    return hidden * jax.random.bernoulli(jax.random.key(0), 0.8, hidden.shape) / 0.8


def convolutional(w):
    maps = jnp.tanh(jax.lax.conv(rows[:, None], w, (1, 1), "VALID"))
    return maps.reshape(16, -1, 3, 2, 3, 2).max((3, 5)).reshape(16, -1)


def recurrent(w):
    def step(state, row):
        return jnp.tanh(jnp.concatenate([state, row], 1) @ w), None

    return jax.lax.scan(step, jnp.zeros((16, 24), jnp.float32), rows.swapaxes(0, 1))[0]


def attention(w):
    queries, keys, values = (rows @ w).reshape(16, 8, 3, 2, 8).transpose(2, 0, 1, 3, 4)
    return jax.nn.standardize(jax.nn.dot_product_attention(queries, keys, values).reshape(16, -1))


NETWORKS = {  # the features, the shape of their weights, and how many there are
    "ReLU and dropout": (dense, (64, 512), 512),
    "convolution and pooling": (convolutional, (16, 1, 3, 3), 144),
    "recurrence": (recurrent, (32, 24), 24),
    "attention": (attention, (8, 48), 128),
}
# Each gives factors for the gradient of the first weights, from a mark on its median entry.
FAULTS = {
    "none": lambda mark: np.ones_like(mark),
    "no gradient": lambda mark: np.zeros_like(mark),
    "the layer off by 0.1%": lambda mark: np.full_like(mark, 1.001),
    "one entry off by 1%": lambda mark: 1 + 0.01 * mark,
}
planted = jax.custom_vjp(lambda w, factors: w)
planted.defvjp(lambda w, factors: (w, factors), lambda factors, g: (factors * g, None))


@partial(jax.jit, static_argnames="features")
def network_loss(theta, features, factors):
    scores = features(planted(theta[0], factors)) @ theta[1]
    return -jax.nn.log_softmax(scores)[jnp.arange(16), labels].mean()


def check_grads_status(loss, theta):
    try:
        check_grads(loss, (theta,), order=1, modes=["rev"])
    except AssertionError:
        return "failed"
    return "passed"


OUTCOMES = {
    ("right", "passed"): "passed",
    ("right", "failed"): "false alarm",
    ("wrong", "passed"): "missed",
    ("wrong", "failed"): "caught",
}
outcomes, located = {}, 0
print(f"{'Network':25}{'fault':23}{'check_gradient':16}check_grads")
for network, (features, shape, width) in NETWORKS.items():
    theta = [np.float32(random.normal(size=s) / np.sqrt(s[0])) for s in (shape, (width, 10))]
    slopes = abs(np.ravel(jax.grad(network_loss)(theta, features, np.ones_like(theta[0]))[0]))
    j = np.argsort(slopes)[-np.count_nonzero(slopes) // 2]
    mark = np.float32(np.arange(len(slopes)) == j).reshape(shape)
    for name, fault in FAULTS.items():
        loss = partial(network_loss, features=features, factors=fault(mark))
        truth = "right" if name == "none" else "wrong"
        check = jaxml.check_gradient(loss, theta=theta)
        statuses = check.status, check_grads_status(loss, theta)
        ours, theirs = (OUTCOMES.get((truth, status), status) for status in statuses)
        outcomes[network, name] = ours, theirs
        if name == "one entry off by 1%" and check.wrong.tolist() == [j]:
            located += 1
        print(f"  {network:23}  {name:21}  {ours:14}  {theirs}")

for name, found in zip(CHECKERS, zip(*outcomes.values(), strict=True), strict=False):
    counts = (f"{word} {found.count(word)}" for word in ("caught", "missed", "false alarm"))
    print(f"{name} on networks:", ", ".join(counts))
print(f"check_gradient names the one wrong entry in {located} of {len(NETWORKS)} networks.")

with output.panels(out / "8_gradient_check.png", 2) as axes:
    for ax, (units, counts) in zip(axes, rejected.items(), strict=True):
        for i, (name, hatch) in enumerate(zip(CHECKERS, ["", "//", ".."], strict=True)):
            places = np.arange(len(MISTAKES)) + 0.28 * (i - 1)
            label = ("jax.test_util." if i else "jaxml.") + name
            bars = ax.barh(places, counts[:, i], 0.26, color=COLOURS[i], hatch=hatch, label=label)
            ax.bar_label(bars, padding=3, fontsize="small")
        ax.set(title=f"{units} columns", xlabel=f"gradients rejected in {TRIALS} trials")
        ax.set(xlim=(0, 1.1 * TRIALS), yticks=range(len(MISTAKES)), yticklabels=list(MISTAKES))
        ax.set_ylabel("mistake in the gradient")
        ax.invert_yaxis()
        ax.label_outer()
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
