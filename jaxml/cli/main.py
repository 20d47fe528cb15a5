"""The jaxml command: its options, and how it ends. Nothing heavy is imported until one runs."""

import argparse
import csv
import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="jaxml", description="Regression and k-means in JAX, with every gradient checked."
    )
    add = root.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser
    demo = add("demo", help="run every kind of tool on example data, and draw the pictures")
    sweep = add("sweep", help="run gradient descent at many learning rates")
    fit = add("fit", help="find the exact minimum, with standard errors and a held-out score")
    cluster = add("cluster", help="group the rows by k-means")
    predict = add("predict", help="print a saved model's predictions as CSV")

    demo.add_argument(
        "--out",
        type=Path,
        default=Path("jaxml-demo"),
        metavar="DIR",
        help="the folder for the pictures (default: jaxml-demo)",
    )
    predict.add_argument("saved", metavar="MODEL.json", help="a model from --save")
    for command in sweep, fit:
        option = command.add_argument
        option("--target", required=True, metavar="COLUMN", help="the column to predict")
        option("--model", choices=["linear", "logistic"], help="default: logistic for two targets")
        option("--positive", metavar="LABEL", help="class 1 (default: the label that sorts last)")
        option("--degree", type=int, default=1, metavar="N", help="add terms up to this degree")
    sweep.add_argument("--lam", type=float, default=0.0, metavar="NUMBER", help="the penalty")
    sweep.add_argument("--rates", type=_numbers, nargs="+", metavar="RATE", help="the rates to try")
    sweep.add_argument("--steps", type=int, default=200, metavar="N", help="default: 200")
    sweep.add_argument(
        "--optimizer", choices=["sgd", "momentum", "adam"], default="sgd", help="default: sgd"
    )
    sweep.add_argument("--batch-size", type=int, metavar="N", help="rows a step (default: all)")
    sweep.add_argument("--seeds", type=int, default=1, metavar="N", help="runs for each rate")
    fit.add_argument("--lam", type=_lam, default=0.0, metavar="NUMBER|auto", help="the penalty")
    cluster.add_argument("--k", type=int, metavar="N", help="how many clusters (default: choose)")
    for command in fit, cluster:
        command.add_argument("--save", metavar="MODEL.json", help="save the model for predict")
        command.add_argument("--seed", type=int, default=0, metavar="N", help="for folds or starts")
    for command in sweep, fit, cluster:
        option = command.add_argument
        names = partial(option, type=_names, action="extend", metavar="A,B")
        names("--features", help="the columns to use (default: all)")
        names("--text", default=[], help="columns that are categories")
        option("--scale", choices=["none", "range", "std"], help="how to scale the terms")
        option("--out", type=Path, metavar="DIR", help="write the pictures to this folder")
        option("--json", action="store_true", help="print one JSON object and nothing else")
    for command in sweep, fit, cluster, predict:
        command.add_argument("file", metavar="FILE", help="a CSV, TSV or Parquet file")
        option = command.add_argument_group("reading the file").add_argument
        option("--drop-missing", action="store_true", help="leave out incomplete rows")
        option("--decimal", choices=[".", ","], metavar=".|,", help="the decimal mark")
        option("--dates", choices=["dmy", "mdy", "ymd"], help="the order of a date's parts")
        option("--encoding", metavar="NAME", help="the text encoding, such as cp1252")
    return root


def _names(text: str) -> list[str]:
    """A list, in which a name that holds a comma is quoted as in CSV."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name for row in rows for name in row if name.strip()]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in _names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _lam(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor auto") from None


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Exit codes: 2 for bad input, 1 for a failed fit."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # summaries hold θ and λ, which cp1252 lacks
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    options = parser().parse_args(arguments)
    from jaxml.cli import commands
    from jaxml.results.errors import FitError, GradientError

    try:
        getattr(commands, options.command)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, MemoryError, FitError, GradientError) as error:
        print(f"jaxml: {commands.as_flags(str(error) or 'out of memory')}", file=sys.stderr)
        return 1 if isinstance(error, FitError | GradientError) else 2
    return 0
