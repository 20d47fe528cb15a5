"""`jaxml sweep`: gradient descent at many learning rates."""

from argparse import Namespace

import jaxml
from jaxml.cli import loading, outputs, regression
from jaxml.cli.flags import as_flags
from jaxml.cli.optimizers import sweep_arguments, sweep_report


def run(options: Namespace) -> None:
    outputs.prepare(options, ["sweep.png"])
    rows = loading.read(options)
    cost = regression.build(options, rows, default_scale="range")
    rates = None if options.rates is None else [rate for some in options.rates for rate in some]
    result = jaxml.sweep(cost.J, rates, steps=options.steps, **sweep_arguments(options))
    if options.out:
        rows.notes.append(
            outputs.picture(options.out, "sweep.png", lambda ax: jaxml.plot.sweep(result, ax=ax))
        )
    facts = {
        "rates": result.rates,
        "statuses": result.statuses,
        "best_rate": result.best_rate,
        "stable_rate": result.stable_rate,
        "costs": result.costs[:, -1],
    }
    facts |= sweep_report(options, result)
    summary = f"{cost.title}\n{as_flags(str(result))}"
    outputs.report(options, summary, facts | cost.facts, rows.notes)
