"""Rows are paired by position, so pandas objects that order the same rows differently are refused.

A cost keeps a `RowOrder`, not the index, to check the groups and folds that come later.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from jaxml.columns.inputs import Data

if TYPE_CHECKING:
    from pandas import Index, Series


class RowOrder(NamedTuple):
    """Two digests of a pandas index."""

    owner: str  # the argument that had the index
    labels: int  # the same for the same labels in any order
    order: int


def require_same_order(
    earlier: tuple[RowOrder, ...] = (), /, **arguments: Data
) -> tuple[RowOrder, ...]:
    """Refuse arguments whose indexes hold the same labels in another order.

    Returns the orders seen, `earlier` included, for a later call: () if nothing has an index.

        orders = require_same_order(X=X, y=y, weights=weights)
        require_same_order(orders, groups=groups)
    """
    seen = {order.labels: order for order in earlier}
    for owner, index in _indexes(arguments):
        new = _digest(owner, index)
        old = seen.setdefault(new.labels, new)
        if old.order != new.order:
            raise ValueError(
                f"the index of {new.owner} holds the same labels as that of {old.owner} in another"
                " order, and rows are paired by position. Put both in one order with .loc or"
                " .sort_index(), or pass .to_numpy() if the positions are right"
            )
    return tuple(seen.values())


def _indexes(arguments: Mapping[str, Data]) -> Iterator[tuple[str, "Index"]]:
    pandas = sys.modules.get("pandas")  # if it is not loaded, nothing has an index
    if pandas is None:
        return
    previous = None
    for name, value in arguments.items():
        parts = value.items() if isinstance(value, Mapping) else [(None, value)]
        for label, part in parts:
            if not isinstance(part, (pandas.Series, pandas.DataFrame)):
                continue
            index = cast("Series", part).index
            if previous is None or not index.equals(previous):
                yield (name if label is None else f"{name}'s column {label!r}"), index
            previous = index


def _digest(owner: str, index: "Index") -> RowOrder:
    import pandas

    # Equal labels must hash alike, whatever their width or resolution.
    if isinstance(index, pandas.DatetimeIndex):
        index = index.as_unit("us")
    elif index.dtype.kind in "iuf":
        index = index.astype(float)
    hashes = np.asarray(pandas.util.hash_pandas_object(index), np.uint64)  # pyright: ignore
    places = np.arange(1, len(hashes) + 1, dtype=np.uint64)
    return RowOrder(owner=owner, labels=int(hashes.sum()), order=int(hashes @ places))
