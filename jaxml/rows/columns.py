"""One description of X's columns, from those of every host."""

from dataclasses import asdict
from typing import Any

from jaxml.columns import frames
from jaxml.runtime import hosts
from jaxml.runtime.devices import Place


def gathered_columns(columns: frames.Columns, place: Place) -> frames.Columns:
    """The columns as all hosts' rows together show them. Every host must call this."""
    if not hosts.several(place):
        return frames.merge([columns])
    records = hosts.gather(asdict(columns), place)
    return frames.merge([frames.Columns(**_with_tuples(record)) for record in records])


def _with_tuples(value: Any) -> Any:
    """JSON has only lists, and `Columns` must be hashable."""
    if isinstance(value, dict):
        return {name: _with_tuples(item) for name, item in value.items()}
    if isinstance(value, list):
        return tuple(_with_tuples(item) for item in value)
    return value
