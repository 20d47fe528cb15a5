"""Ways to force each of the solver's paths on data far too small to take it."""

from contextlib import contextmanager

import numpy as np
import pytest

from jaxml.runtime import devices, plan
from jaxml.solvers import quick


def third(rows, terms):
    return max(rows // 3, 1)


def nonsense(batch, start, on_move=None):
    return np.full_like(start, np.nan)


PATHS = {
    "exact": [(plan, "worth_compressing", lambda *_, **__: False)],
    "compressed": [(plan, "worth_compressing", lambda *_, **__: True)],
    "sampled": [
        (plan, "solver_sample", third),
        (plan, "second_sample", lambda rows, *_: rows // 2),
        (plan, "certificate_sample", third),
    ],
    "compiled blocks": [
        (plan, "solver_sample", third),
        (plan, "worth_compiling", lambda *_: True),
    ],
    "threads": [(plan, "block_rows", lambda *_: 16), (plan, "worth_copying", lambda *_: False)],
    "careful": [(quick, "propose", nonsense), (quick, "exactly", nonsense)],
    "in the span of the rows": [(plan, "is_wide", lambda *_: True)],
    "working set": [
        (plan, "worth_a_working_set", lambda *_: True),
        (plan, "working_set", lambda in_use: in_use + 1),
    ],
    "by products": [(plan, "worth_products", lambda *_: True)],
    "products first": [
        (plan, "worth_trying_products", lambda *_: True),
        (plan, "worth_a_ridge_bound", lambda *_: True),
    ],
    "in turn": [(plan, "worth_taking_turns", lambda *_: True)],
    "device": [(devices, "is_host", lambda _: False)],
}


@contextmanager
def forced(path):
    with pytest.MonkeyPatch.context() as patch:
        for module, name, replacement in PATHS[path]:
            patch.setattr(module, name, replacement)
        yield
