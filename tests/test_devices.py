"""Several devices and several processes, all on this machine's CPU."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from answers import sample

import jaxml
from jaxml import devices

SCRIPT = Path(__file__).with_name("on_devices.py")
EXAMPLE = Path(__file__).parents[1] / "experiments" / "distributed.py"


def run_all(commands, count):
    """Run the commands at once, each with `count` devices, and give what each printed."""
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={count}", "JAX_PLATFORMS": "cpu"}
    options = dict(env=os.environ | flags, stdout=subprocess.PIPE, encoding="utf-8")
    running = [subprocess.Popen([sys.executable, *command], **options) for command in commands]
    try:
        printed = [process.communicate(timeout=400)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * len(running)
    return [[line for line in text.splitlines() if "Gloo" not in line] for text in printed]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_four_devices_give_the_answer_of_one_and_hold_a_share_each():
    run_all([[SCRIPT]], 4)


def test_two_processes_agree_on_results_and_on_errors():
    address = free_address()
    first, second = run_all([[SCRIPT, address, process] for process in "01"], 2)
    assert first == second and len(first) == 3


def test_the_distributed_example():
    arguments = [EXAMPLE, "--coordinator", free_address(), "--process"]
    first, second = run_all([[*arguments, process] for process in "01"], 1)
    slopes = [float(line.split()[1]) for line in first if line.split()[0] in ("x1", "x2", "x3")]
    assert first == second and np.allclose(slopes, [1, -2, 0], atol=0.05)


def test_an_accelerators_block_sizes_give_the_same_answers(monkeypatch):
    def answers():
        J = jaxml.logistic(*sample("logistic", 40_000, 30))
        return np.r_[
            jaxml.fit(J).theta, jaxml.sweep(J, np.geomspace(0.01, 1, 9), steps=3).costs[:, -1]
        ]

    on_cpu = answers()
    monkeypatch.setattr(devices, "block_size", lambda _: devices.ACCELERATOR_BLOCK)
    monkeypatch.setattr(devices, "lanes", lambda _: 1)
    np.testing.assert_allclose(answers(), on_cpu, rtol=1e-9)


def test_a_callers_low_precision_costs_no_digits():
    J = jaxml.logistic(*sample("logistic"))
    with jax.default_matmul_precision("tensorfloat32"):
        fit, program = jaxml.fit(J), str(jax.make_jaxpr(J)(np.zeros(4)))
    assert abs(J.formula(fit.theta)).max() < 1e-15 and jax.devices()[0].device_kind in str(fit)
    assert program.count("dot_general") == program.count("precision=(Precision.HIGHEST")


def test_rows_are_sent_to_the_device_once():
    J = jaxml.logistic(*sample("logistic", 20_000))
    with devices.precise():
        assert J.placed()[0] is J.replace(lam=3.0).placed()[0]
