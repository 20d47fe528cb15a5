"""`jaxml predict`: a saved model's predictions as CSV. It does not load JAX."""

import sys
from argparse import Namespace

import numpy as np

from jaxml.cli import loading, outputs
from jaxml.files import reading, writing
from jaxml.results.model import Model
from jaxml.results.storage import load


def run(options: Namespace) -> None:
    model = load(options.saved)
    rows = reading.read_for_model(
        options.file,
        model.features.columns if isinstance(model, Model) else model.columns,
        keep=options.keep,
        unseen=options.unseen,
        drop_missing=options.drop_missing,
        hints=loading.hints(options),
    )
    results = {"prediction": model.predict(rows.X, unseen=options.unseen)}
    if isinstance(model, Model) and model.classes:
        results["probability"] = model.probability(rows.X, unseen=options.unseen)
        results["probability_of"] = np.full(len(rows), model.classes[1])
    if options.drop_missing:
        results["row"] = np.flatnonzero(rows.kept) + 1
    columns = outputs.with_copied(rows.copied, results)
    for note in rows.notes:
        print(note, file=sys.stderr)
    sys.stdout.writelines(writing.as_csv(columns))
