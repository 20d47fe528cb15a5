"""`jaxml sweep --optimizer, --batch-size and --seeds` give what the library gives."""

import json

import optax
import pandas as pd
import pytest
from answers import sample
from numpy.testing import assert_allclose

import jaxml
from jaxml.cli.main import main

OPTIMIZERS = {"sgd": None, "momentum": lambda a: optax.sgd(a, momentum=0.9), "adam": optax.adam}


@pytest.fixture
def command(tmp_path):
    X, y = sample("linear")
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    return ["sweep", str(tmp_path / "rows.csv"), "--target", "y", "--rates", "0.01,0.1"]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_options_reach_the_sweep(name, command, capsys):
    options = ["--optimizer", name, "--batch-size", "20", "--seeds", "2", "--steps", "30"]
    assert main([*command, *options, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    J = jaxml.linear(*sample("linear"), scale="range")
    same = jaxml.sweep(J, [0.01, 0.1], steps=30, optimizer=OPTIMIZERS[name], batch_size=20, seeds=2)
    assert_allclose(report["costs"], same.costs[:, -1], rtol=1e-9)
    assert (report["optimizer"], report["batch_size"], report["seeds"]) == (name, 20, [0, 1, 0, 1])


@pytest.mark.parametrize("options", [["--seeds", "3"], ["--batch-size", "0"]])
def test_senseless_options_are_refused(options, command, capsys):
    assert main([*command, *options]) == 2
    assert "--batch-size" in capsys.readouterr().err
