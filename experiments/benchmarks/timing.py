"""The seconds and the memory that a call takes, and how a ratio is printed."""

import sys
import time
from pathlib import Path

import numpy as np


def timed(call):
    time.sleep(0.15)  # lets the last call's BLAS threads stop spinning
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def first_call(call):
    """Seconds, the answer, and the most memory in use beyond the input (on Linux)."""
    if sys.platform != "linux":
        return *timed(call), float("nan")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _megabytes("VmRSS")
    return *timed(call), _megabytes("VmHWM") - before


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1e3


def interleaved(samplers, rounds, budget):
    """The median of each sampler's seconds. They take turns, so that all meet the same machine.

    A peer sits out the remaining rounds once it has used `budget` seconds.
    """
    times = {label: [] for label in samplers}
    for _ in range(rounds):
        for label, sample in samplers.items():
            if sum(times[label]) < budget or (label == "jaxml" and len(times[label]) < 3):
                times[label] += sample()
    return {label: float(np.median(seconds)) for label, seconds in times.items()}


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def comparison(medians, targets):
    """Three cells: the fastest peer, its time over jaxml's, and the targets."""
    peer = min(medians.keys() - {"jaxml"}, key=medians.get, default=None)
    wanted = " / ".join(f"{target:g}×" for target in targets)
    if peer is None:
        return ["none", "", wanted]
    ratio = medians[peer] / medians["jaxml"]
    missed = " missed" if targets and ratio < targets[0] else ""
    return [f"{peer}, {duration(medians[peer])}", f"**{ratio:.3g}×**", wanted + missed]
