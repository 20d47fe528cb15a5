"""Which peers a job is timed beside, and at which tolerance.

Finding that out takes far longer than the timing, so `--search` keeps it in peers.json. A run
still checks each answer, and tightens a tolerance that no longer agrees.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

KEPT = Path(__file__).with_name("peers.json")
TOLERANCES = [float(f"1e-{k}") for k in range(3, 13)]
CLOSE = 2  # a peer that takes more than this many times the fastest one's time is not timed


class Match(NamedTuple):
    tol: float | None  # None for a peer that has no tolerance
    seconds: float


def relative(ours, theirs):
    return np.max(np.abs(np.asarray(theirs) - ours)) / np.max(np.abs(ours))


def contenders(name, tunable, attempt, answer, agreement, search):
    """The tolerance of each peer that agrees with `answer` and could be the fastest.

    `tunable` says for each peer whether it has a tolerance, and `attempt(peer, tol)` gives its
    seconds and its answer.
    """
    loosest = {} if search else _kept().get(name, {})
    known = [peer for peer in tunable if peer in loosest]
    matches = {}
    for peer in known or tunable:
        start = loosest.get(peer) or TOLERANCES[0]
        patience = CLOSE * min((match.seconds for match in matches.values()), default=np.inf) + 1
        for tol in [tol for tol in TOLERANCES if tol <= start] if tunable[peer] else [None]:
            seconds, theirs = attempt(peer, tol)
            gap = relative(answer, theirs)
            if search:
                print(f"{name}: {peer}, tol {tol}: {seconds:.3g} s, off {gap:.1e}", file=sys.stderr)
            if gap <= agreement:
                matches[peer] = Match(tol=tol, seconds=seconds)
                break
            if seconds > patience and tol != start:  # the first call may import or compile
                break
    if tunable and not matches:
        raise SystemExit(f"no peer agrees with jaxml to {agreement:g}")
    if not known and len(matches) > 1:  # a first call may have been slowed by imports or compiling
        for peer, match in matches.items():
            matches[peer] = match._replace(seconds=min(match.seconds, attempt(peer, match.tol)[0]))
        fastest = min(match.seconds for match in matches.values())
        matches = {peer: m for peer, m in matches.items() if m.seconds <= CLOSE * fastest + 0.05}
    found = {peer: match.tol for peer, match in matches.items()}
    if search and found:
        text = json.dumps(_kept() | {name: found}, indent=1, ensure_ascii=False, sort_keys=True)
        KEPT.write_text(text + "\n", "utf-8")
    return found


def _kept():
    return json.loads(KEPT.read_text("utf-8"))
