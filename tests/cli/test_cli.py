"""The command, run as a user runs it."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import datasets

from jaxml.cli import loading
from jaxml.cli import main as cli


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The command in this process, which is quicker: its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "start_jax", lambda: None)  # it turns off garbage collection

    def call(line):
        try:
            code = cli.main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def patients(tmp_path):
    frame = datasets.load_diabetes(as_frame=True, scaled=False).frame[
        ["bmi", "bp", "sex", "target"]
    ]
    frame = frame.assign(sex=frame.sex.map({1: "a", 2: "b"}))
    frame.to_csv(tmp_path / "patients.csv", index=False)
    worse = np.where(frame.target > 150, "worse", "better")
    frame.drop(columns="target").assign(outcome=worse).to_csv(
        tmp_path / "outcomes.csv", index=False
    )
    return frame


def test_demo_as_a_process(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "jaxml", "demo"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0 and done.stdout.count(b"Cross-check passed") == 4
    assert len(list(tmp_path.glob("jaxml-demo/*.png"))) == 5


def test_fit_save_and_predict(run, patients, tmp_path):
    peer = smf.ols("target ~ bmi + bp + sex", patients).fit()
    code, out, _ = run("fit patients.csv --target TARGET --json --save model.json --out pictures")
    report, order = json.loads(out), ["Intercept", "bmi", "bp", "sex[T.b]"]
    assert code == 0 and list(report["coefficients"]) == ["intercept", "bmi", "bp", "sex=b"]
    assert_allclose(list(report["coefficients"].values()), peer.params[order])
    assert_allclose(list(report["standard_errors"].values()), peer.bse[order])
    assert report["rows"] == 442 and report["cost"] < report["held_out"] < 1.05 * report["cost"]
    predicted = pd.read_csv(io.StringIO(run("predict model.json patients.csv")[1]))
    assert_allclose(predicted.prediction, peer.fittedvalues)
    assert (tmp_path / "pictures/fit.png").exists()


def test_a_classifier_names_its_class(run, patients, tmp_path):
    _, out, _ = run("fit outcomes.csv --target outcome --positive Better --save model.json")
    assert "Class 1 is 'better'" in out and "standard error" in out and "Held-out" in out
    peer = smf.logit("I(1 * (target <= 150)) ~ bmi + bp + sex", patients).fit(disp=0)
    predicted = pd.read_csv(io.StringIO(run("predict model.json outcomes.csv")[1]))
    assert_allclose(predicted.probability, peer.predict())
    assert (predicted.prediction == np.where(peer.predict() > 0.5, "better", "worse")).all()
    assert set(predicted.probability_of) == {"better"}
    _, out, _ = run("fit outcomes.csv --target outcome --features bmi,bp --lam auto --out .")
    assert "scaled by their range" in out and "not the bias" in out
    assert (tmp_path / "validation.png").exists()


def test_names_and_labels_as_the_file_spells_them(run, tmp_path):
    rows = "".join(f"{i},{i * i % 5},{i % 3},scale={i % 3},{i % 2}.0\n" for i in range(12))
    (tmp_path / "t.csv").write_text('"a,m",b,c,t,y\n' + rows)
    _, out, _ = run('fit t.csv --target y --positive 0.0 --features "a,m",b --features c --json')
    report = json.loads(out)
    assert list(report["coefficients"]) == ["intercept", "a,m", "b", "c"]
    assert report["positive"] == 0
    assert "'scale=0', 'scale=1'" in run("fit t.csv --target t")[2]


def test_files_are_read_without_a_data_frame_library(patients, tmp_path):
    patients.to_parquet(tmp_path / "patients.parquet")
    program = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "sklearn"]))
from jaxml.cli.main import main
lines = "fit patients.csv --target target --save m.json", "predict m.json patients.parquet"
sys.exit(max(main(line.split()) for line in lines))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_sweep(run, patients, tmp_path):
    _, out, _ = run("sweep patients.csv --target target --rates 0.001,1 1e9 --steps 900 --json")
    report = json.loads(out)
    assert report["statuses"] == ["slow", "converged", "diverged"] and report["best_rate"] == 1
    _, out, _ = run("sweep patients.csv --target target --scale none --out .")
    assert "← best" in out and "--scale range" in out and (tmp_path / "sweep.png").exists()


def test_cluster_finds_k_and_its_labels_survive_saving(run, tmp_path):
    X, truth = datasets.make_blobs(
        200, centers=[[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9]], random_state=0
    )
    pd.DataFrame(X, columns=["a", "b", "c"]).to_parquet(tmp_path / "points.parquet")
    _, out, notes = run("cluster points.parquet --json --out . --save centroids.json")
    assert json.loads(out)["k"] == 4 and "silhouette" in notes and (tmp_path / "elbow.png").exists()
    labels = pd.read_csv(tmp_path / "labels.csv").cluster
    assert len(set(zip(labels, truth, strict=True))) == 4
    predicted = pd.read_csv(io.StringIO(run("predict centroids.json points.parquet")[1]))
    assert (predicted.prediction == labels).all()


@pytest.mark.parametrize(
    "line, code, message",
    [
        ("fit missing.csv --target y", 2, "missing.csv"),
        ("fit patients.csv --target weight", 2, "'bmi'"),
        ("fit patients.csv --target target --lam -1", 2, "negative"),
        ("fit patients.csv --target target --lam much", 2, "neither a number nor auto"),
        ("fit patients.csv --target target --degree 100", 2, "--degree 100"),
        ("fit patients.csv --target target --model logistic", 2, "more than two"),
        ("fit patients.csv --target target --save patients.csv", 2, "overwrite the input"),
        ("fit patients.csv --target target --save no/such/folder.json", 2, "no/such"),
        ("fit outcomes.csv --target outcome --positive maybe", 2, "maybe"),
        ("sweep patients.csv --target target --rates 0", 2, "positive"),
        ("sweep patients.csv --target target --out patients.csv", 2, "patients.csv"),
        ("cluster patients.csv --k 0", 2, "k must be"),
        ("predict patients.csv patients.csv", 2, "patients.csv"),
        ("fit apart.csv --target y", 1, "--lam"),
    ],
)
def test_failures_name_their_cause(run, patients, tmp_path, line, code, message):
    (tmp_path / "apart.csv").write_text("x,y\n1,0\n2,0\n3,1\n4,1\n")
    exit_code, out, errors = run(line)
    assert (exit_code, out) == (code, "") and message in errors
