"""Every tool cross-checks its result against the hand formula."""

import numpy as np
import pytest
from answers import sample

import jaxml

TOOLS = {
    "fit": jaxml.fit,
    "sweep": lambda J: jaxml.sweep(J, [0.1], steps=5),
    "descend": lambda J: jaxml.descend(J, 0.1, steps=5),
    "cross_validate": lambda J: jaxml.cross_validate(J, [1.0]),
    "learning_curve": lambda J: jaxml.learning_curve(J, [50]),
    "select_features": jaxml.select_features,
    "fit_groups": lambda J: jaxml.fit_groups(J, np.arange(200) % 2),
    "bootstrap": lambda J: jaxml.bootstrap(J, 3),
}


def squared(z, y):
    return (z - y) ** 2 / 2


@pytest.mark.parametrize("tool", TOOLS)
def test_every_result_is_cross_checked(tool):
    def run(derivative):
        return TOOLS[tool](jaxml.custom(squared, *sample("linear"), derivative=derivative))

    assert run(lambda z, y: z - y).check.status == "passed"
    assert run(None).check is None
    for mistake in (lambda z, y: y - z), (lambda z, y: 1.001 * (z - y)):  # both vanish at the end
        with pytest.raises(jaxml.GradientError):
            run(mistake)


@pytest.mark.parametrize("tool", ["sweep", "cross_validate"])
def test_the_cross_check_vouches_for_compressed_rows(tool, monkeypatch):
    from jaxml import factors

    honest = factors.triangle
    monkeypatch.setattr(factors, "triangle", lambda *a: honest(*a) * [1, 1, 1, 1, 1.001])
    with pytest.raises(jaxml.GradientError):
        TOOLS[tool](jaxml.linear(*sample("linear")))
