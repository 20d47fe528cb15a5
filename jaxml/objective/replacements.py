"""Checking what `J.replace` is given. A traced value can only have its shape checked."""

from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import ArrayLike

from jaxml.columns import inputs
from jaxml.columns.features import Features
from jaxml.objective import levels
from jaxml.runtime.arrays import Array, aligned_zeros


def checked_lam(lam: Any, features: Features) -> Array:
    count = len(features.terms) - (1 if features.intercept else 0)
    if isinstance(lam, list | tuple) and any(isinstance(one, Tracer) for one in lam):
        lam = jnp.array(lam)
    if isinstance(lam, Tracer):
        lam = jnp.asarray(lam, float)
    else:
        lam = inputs.finite("lam", inputs.numbers("lam", lam).astype(float))
        if (lam < 0).any():
            raise ValueError(f"lam must not be negative, not {lam.min():g}")
    if lam.shape not in ((), (count,)):
        raise ValueError(
            f"lam must be one number, or one for each of the {count} terms (the intercept has"
            f" none), not shape {lam.shape}"
        )
    if lam.ndim == 0 and (isinstance(lam, Tracer) or lam > 0):
        levels.require_room(features)
    return cast(Array, lam)


def padded_weights(weights: Any, present: Array, padded: int) -> Array:
    """New weights for the caller's rows, as the cost's own padded rows need them."""
    if isinstance(weights, Tracer) or isinstance(present, Tracer):
        w = _traced("weights", weights, present)
        is_sound = jnp.where(present, w >= 0, w == 0).all()
        return cast(Array, jnp.where(is_sound, _traced_padding(w, present, padded, 0), jnp.nan))
    w = inputs.weights(weights, len(present))
    if w[~present].any():
        raise ValueError(
            f"row {np.argmax((w > 0) & ~present)} had weight zero when J was built, so J does not"
            " hold it; build J with all its rows, and give zeros to replace"
        )
    return pad(w[present], padded, 0.0)


def padded_y(y: Any, classes: tuple[Any, Any] | None, present: Array, padded: int) -> Array:
    """New targets likewise. A classifier takes its labels, or traced numbers from 0 to 1."""
    if isinstance(y, Tracer) or isinstance(present, Tracer):
        if classes is not None and not isinstance(y, Tracer):
            y = _encoded(inputs.labels("y", y, len(present)), classes)
        return _traced_padding(_traced("y", y, present), present, padded, 1)
    if classes is None:
        values = inputs.vector("y", y, len(present))[present]
    else:
        values = _encoded(inputs.labels("y", y, len(present))[present], classes)
    return pad(values, padded, values[0])


def pad(values: ArrayLike, padded: int, filler: float) -> np.ndarray:
    """A read-only float64 copy with `filler` after the values."""
    out, count = aligned_zeros(padded), np.size(values)
    out[:count], out[count:] = values, filler
    out.flags.writeable = False
    return out


def _encoded(labels: np.ndarray, classes: tuple[Any, Any]) -> np.ndarray:
    if unknown := [label for label in inputs.some_labels(labels) if label not in classes]:
        raise ValueError(f"y holds {unknown[0]!r}, not one of J's classes {classes}")
    return labels == classes[1]


def _traced(name: str, values: Any, present: Array) -> Array:
    return inputs.per_row(name, cast(Array, jnp.asarray(values, float)), len(present))


def _traced_padding(values: Array, present: Array, padded: int, filler: float) -> Array:
    (index,) = jnp.nonzero(present, size=padded, fill_value=len(present))
    return cast(Array, jnp.append(values, filler)[index])
