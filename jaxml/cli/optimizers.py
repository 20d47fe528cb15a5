"""`jaxml sweep --optimizer, --batch-size and --seeds`: what they pass on, and what they report."""

from argparse import Namespace
from typing import Any

from jaxml.results.sweep import Sweep

MOMENTUM = 0.9


def sweep_arguments(options: Namespace) -> dict[str, Any]:
    """The keyword arguments of `jaxml.sweep` for these options."""
    if options.batch_size is not None and options.batch_size < 1:
        raise ValueError(f"--batch-size must be at least 1, not {options.batch_size}")
    if options.seeds < 1:
        raise ValueError(f"--seeds must be at least 1, not {options.seeds}")
    if options.seeds > 1 and options.batch_size is None:
        raise ValueError("--seeds needs --batch-size: without mini-batches every seed runs alike")
    optimizers = {"sgd": None, "momentum": momentum, "adam": adam}
    return {
        "optimizer": optimizers[options.optimizer],
        "batch_size": options.batch_size,
        "seeds": options.seeds,
    }


def sweep_report(options: Namespace, result: Sweep) -> dict[str, Any]:
    """The JSON keys that they add. `seeds`, like `rates`, has a value for each run."""
    return {
        "optimizer": options.optimizer,
        "batch_size": options.batch_size,
        "seeds": result.settings["seed"],
    }


def momentum(rate: float) -> Any:
    import optax  # only here, since plain descent should not wait for it

    return optax.sgd(rate, momentum=MOMENTUM)


def adam(rate: float) -> Any:
    import optax

    return optax.adam(rate)
