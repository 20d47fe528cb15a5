"""Time jaxml beside its peers, and print the tables in docs/performance.md.

    python experiments/benchmark.py              # every job for a CPU: as a script, then warm
    python experiments/benchmark.py --scripts    # only the whole scripts
    python experiments/benchmark.py sweep fit    # the jobs whose names hold one of these words
    python experiments/benchmark.py --gpu        # the large jobs, for a machine with a GPU
    python experiments/benchmark.py --limits     # memory, growth and recompilation

Each job runs in a fresh process, so that its first call pays for compilation.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from inspect import signature
from itertools import count
from pathlib import Path

import benchmark_jobs as jobs
import benchmark_scripts as scripts
import jax
import numpy as np

import jaxml

TOLERANCES = [10.0**-k for k in range(3, 13)]


def timed(call):
    time.sleep(0.15)  # lets the last call's BLAS threads stop spinning
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def repeated(call):
    """The seconds of each call in a loop of about a quarter of a second, or of one long call."""
    seconds = [timed(call)[0]]
    while sum(seconds) < 0.25:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1e3


def first_call(call):
    """Seconds, the answer, and the most memory in use beyond the input (on Linux)."""
    if sys.platform != "linux":
        return *timed(call), float("nan")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    return *timed(call), megabytes("VmHWM") - before


def matched(peer, ours, job, patience):
    """The peer at the loosest tolerance at which it agrees with jaxml; None if it never does,
    or if it has already taken longer than `patience` at a looser one."""
    tunable = "tol" in signature(peer).parameters
    for call in [lambda tol=tol: peer(tol=tol) for tol in TOLERANCES] if tunable else [peer]:
        seconds, answer = timed(call)
        if job.gap(ours, answer) <= job.agreement:
            return call, seconds
        if seconds > patience:
            break
    return None


def measure(name):
    job = jobs.JOBS[name].build()
    for tool in jaxml.__all__:  # imports are not part of a call
        getattr(jaxml, tool)
    jax.devices()
    first, answer, memory = first_call(job.ours)
    peers, patience = {}, float("inf")
    for label, peer in job.peers.items():
        if found := matched(peer, answer, job, patience):
            peers[label], patience = found, min(patience, 2 * found[1] + 1)
    if job.peers and not peers:
        raise SystemExit(f"no peer agrees with jaxml to {job.agreement:g}")
    calls = {label: call for label, (call, seconds) in peers.items() if seconds < patience}
    calls["jaxml"], started = job.ours, time.perf_counter()
    times = {label: [] for label in calls}
    for rounds in count():
        if rounds >= 3 and time.perf_counter() > started + 3:
            break
        for label, call in calls.items():  # interleaved, so that all meet the same machine
            times[label] += repeated(call)
    medians = {label: float(np.median(seconds)) for label, seconds in times.items()}
    warm, peer = medians.pop("jaxml"), min(medians, key=medians.get, default=None)
    return dict(first=first, warm=warm, memory=memory, peer=peer, theirs=medians.get(peer))


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def row(name):
    done = subprocess.run([sys.executable, __file__, "--one", name], capture_output=True, text=True)
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or ["killed"])[-1]
        return f"| {name} | failed: {reason} |"
    found, entry = json.loads(done.stdout.splitlines()[-1]), jobs.JOBS[name]
    memory = f"{found['memory']:.0f}"
    cells = [name, duration(found["first"]), duration(found["warm"]), memory]
    if found["peer"] is None:
        return f"| {' | '.join(cells)} | none | | |"
    ratio = found["theirs"] / found["warm"]
    target = " / ".join(f"{t:g}×" for t in entry.targets)
    missed = " missed" if entry.targets and ratio < entry.targets[0] else ""
    cells += [f"{found['peer']}, {duration(found['theirs'])}", f"**{ratio:.3g}×**", target + missed]
    return f"| {' | '.join(cells)} |"


def limits(name):
    """One job at 200,000 and 2,000,000 rows of 50 columns: its peak memory and its growth."""
    call, seconds = jobs.LARGE[name], []
    for rows in 200_000, 2_000_000:
        X, y, labels = jobs.synthetic(rows, 50)
        memory = first_call(lambda X=X, y=y, labels=labels: call(X, y, labels))[2]
        runs = [timed(lambda X=X, y=y, labels=labels: call(X, y, labels))[0] for _ in range(3)]
        seconds.append(np.median(runs))
    allowed = 1.25 * 8e-6 * len(X) * 51 + 500
    return f"| {name} | {memory:.0f} of {allowed:.0f} | {seconds[1] / seconds[0]:.1f}× of 13× |"


def compilations():
    counts = [0]

    def listen(event, duration, **_):
        counts[-1] += event == "/jax/core/compile/backend_compile_duration"

    jax.monitoring.register_event_duration_secs_listener(listen)
    for rows in np.linspace(500, 1000, 30).astype(int):
        X, _, labels = jobs.synthetic(rows, 5)
        jaxml.fit(jaxml.logistic(X, labels))
        counts.append(counts[-1])
    return f"30 fits of 500 to 1,000 rows compile {counts[-1]} programs; the first, {counts[0]}."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="run only jobs whose names hold one of these")
    parser.add_argument("--scripts", action="store_true", help="time only the whole scripts")
    parser.add_argument("--warm", action="store_true", help="time only the warm calls")
    parser.add_argument("--gpu", action="store_true", help="run the large jobs for a GPU")
    parser.add_argument("--limits", action="store_true", help="memory, growth and recompilation")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return print(limits(args.one) if args.limits else json.dumps(measure(args.one)))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the jobs' processes need the GPU too
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores"
    print(f"{machine}; Python {platform.python_version()}, {versions}\n")
    names = jobs.LARGE if args.limits else [n for n, e in jobs.JOBS.items() if e.gpu == args.gpu]
    names = [name for name in names if not args.words or any(w in name for w in args.words)]
    if args.limits:
        print("| job | peak MB at 2,000,000 × 50 | time for ten times the rows |\n|---|--:|--:|")
        for name in names:
            subprocess.run([sys.executable, __file__, "--limits", "--one", name], check=True)
        return print(f"\n{compilations()}")
    if not (args.warm or args.gpu):
        scripts.print_table(args.words)
    if args.scripts:
        return None
    print("| job | first call | warm | peak MB | fastest peer | ratio | must / goal |")
    print("|---|--:|--:|--:|---|--:|---|")
    for name in names:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
