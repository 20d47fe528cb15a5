"""The one copy of X that k-means works on: checked, scaled, and without the absent rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxml.columns import inputs, sparse
from jaxml.columns.sparse import Values
from jaxml.rows import per_row, scaling
from jaxml.rows.block import Block, larger
from jaxml.rows.rows import Rows
from jaxml.runtime import devices, hosts, plan, threads
from jaxml.runtime.arrays import aligned_zeros
from jaxml.runtime.devices import Place

LARGEST = 1e290  # squared distance, leaving room to add them up
SMALLEST = 1 / LARGEST


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Rows whose x is (X − centre) / spread, and whose y is ‖x − origin‖²."""

    rows: Rows
    count: int  # the rows of all hosts
    centre: np.ndarray
    spread: np.ndarray
    origin: np.ndarray  # a point in the midst of x, about which dot products lose few digits

    def scaled_init(self, init: np.ndarray) -> np.ndarray:
        start = (init - self.centre) / self.spread
        if not np.square(start - self.origin).sum(1).max() < LARGEST:
            raise ValueError("init lies so far from X that its distances overflow")
        return start


def prepare(
    values: Values, w: np.ndarray, names: Sequence[str], scale: str | None, place: Place
) -> Table:
    """The table for this host's values and weights.

    It is made on the host, so that a device, the hand check and `predict` all see the same digits.
    """
    present = np.flatnonzero(w)
    with hosts.together(place):
        _require_room(values, len(present))
        sample = sparse.written_out(inputs.sample(values, present, plan.CLUSTERING_SAMPLE, names))
    sample = np.sort(np.vstack(hosts.gather(sample, place)), 0)
    middle = sample[len(sample) // 2]

    rows = _copied(values, w, present, place)
    on_host, x = rows.on_host(), rows.x[: rows.length]
    centre = np.where(_is_far_from_zero(on_host, sample, middle), middle, 0)
    if centre.any():
        x -= centre
    spread = np.ones(rows.terms)
    if scale is not None:
        spread = scaling.statistics(on_host, scale)[1][0]
        x /= spread

    origin = (middle - centre) / spread
    typical = np.median(np.square((sample - middle) / spread), 0).sum()
    if origin @ origin <= typical:  # zero is as good, and saves a subtraction in every pass
        origin = np.zeros(rows.terms)
    rows.y[: rows.length] = per_row.compute(on_host, _squared_lengths, None, origin)[0]
    with hosts.together(place):
        if not (rows.y.max() < LARGEST and spread.max() < LARGEST):
            inputs.finite("X", values, names)
            raise ValueError("X holds numbers so large that their squares overflow; rescale it")
    count = sum(hosts.gather(rows.length, place))
    return Table(rows=rows, count=count, centre=centre, spread=spread, origin=origin)


def _require_room(values: Values, rows: int) -> None:
    terms = sparse.shape_of(values)[1]
    if sparse.is_sparse(values) and not plan.can_write_out(rows, terms):
        raise ValueError(
            f"k-means writes out every column, and a column for each level: {rows:,} rows of"
            f" {terms:,} would take {8e-9 * rows * terms:,.1f} GB. Leave out text with many levels,"
            " or first reduce the columns, as a truncated SVD does"
        )


def _copied(values: Values, w: np.ndarray, present: np.ndarray, place: Place) -> Rows:
    """The rows at `present` in float64, with y still to be filled in."""
    length, (count, terms) = len(present), sparse.shape_of(values)
    padded = devices.padded_rows(length, place)
    x, weights = aligned_zeros(padded, terms), aligned_zeros(padded)

    def copy(part: slice) -> None:
        x[part] = sparse.written_out(values[part if length == count else present[part]])

    threads.in_blocks(copy, length, terms)
    # A power of two changes no digit, and keeps huge or tiny weights from overflowing.
    _, exponent = np.frexp(max(hosts.gather(w.max(), place)))
    weights[:length] = np.ldexp(w[present], -exponent).clip(SMALLEST)
    return Rows(x=x, y=aligned_zeros(padded), w=weights, length=length, place=place)


def _is_far_from_zero(rows: Rows, sample: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """The columns from which `middle` can be subtracted exactly. Elsewhere that costs digits."""
    is_far = np.ptp(sample, axis=0) < abs(middle) / 2
    if is_far.any():  # the sample may have missed rows near zero
        is_far &= rows.reduce(_reach, middle, combine=larger) < abs(middle) / 2
    return is_far


def _reach(block: Block, middle: np.ndarray) -> np.ndarray:
    return abs(block.x - middle).max(0)


def _squared_lengths(block: Block, _: None, origin: np.ndarray) -> np.ndarray:
    offsets = block.x - origin if origin.any() else block.x
    return np.einsum("ij,ij->i", offsets, offsets)[None]
