"""An x that is mostly zeros, such as the levels of a text column, with the products that a block
asks of an array. On the host SciPy takes them, and in a compiled program a gather and a scatter.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxml.runtime import plan
from jaxml.runtime.arrays import Array, aligned_zeros

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Sparse:
    """Row i holds values[k] in columns[k], for k from starts[i] up to starts[i + 1]."""

    values: Array
    columns: Array
    starts: Array
    row_of: Array | None = None  # each entry's row, which a compiled product needs
    width: int = field(metadata={"static": True})
    longest: int = field(metadata={"static": True})  # no row has more entries

    ndim = 2

    @classmethod
    def of(cls, matrix: "csr_array") -> "Sparse":
        return cls(
            values=matrix.data,
            columns=matrix.indices,
            starts=matrix.indptr,
            width=matrix.shape[1],  # pyright: ignore[reportOptionalSubscript]
            longest=int(np.diff(matrix.indptr).max(initial=0)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @property
    def size(self) -> int:
        """The numbers that are stored."""
        return len(self.values)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __abs__(self) -> "Sparse":
        return replace(self, values=abs(self.values))

    def __pow__(self, power: int) -> "Sparse":
        return replace(self, values=self.values**power)

    def __matmul__(self, matrix: Array) -> Array:
        return self.times(matrix.T).T

    def times(self, vectors: Array) -> Array:
        """vᵀx for each row: (…, terms) to (…, rows)."""
        if self._is_on_host(vectors):
            return _applied(self._scipy(), vectors)

        entries = self.values, self.columns, self._row_of()

        def add(sums: jax.Array, start: Any, length: int) -> jax.Array:
            values, columns, rows = (lax.dynamic_slice_in_dim(a, start, length) for a in entries)
            products = values * jnp.asarray(vectors)[..., columns]
            return sums.at[..., rows].add(products, indices_are_sorted=True)

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def add_stretch(number: jax.Array, sums: jax.Array) -> jax.Array:
            return add(sums, number * plan.SPARSE_STRETCH, plan.SPARSE_STRETCH)

        # In stretches that autodiff reads again, or each run would hold a number for every entry.
        stretches, left = divmod(self.size, plan.SPARSE_STRETCH)
        shape, dtype = (*vectors.shape[:-1], self.shape[0]), jnp.result_type(vectors, self.values)
        sums = add(jnp.zeros(shape, dtype), self.size - left, left)
        return lax.fori_loop(0, stretches, add_stretch, sums) if stretches else sums  # pyright: ignore[reportReturnType]

    def sum_of_rows(self, factors: np.ndarray) -> np.ndarray:
        """Σ factor·x: (…, rows) to (…, terms)."""
        return _applied(self._scipy(transposed=True), factors)

    def gram(self, factors: np.ndarray) -> np.ndarray:
        """Σ factor·xxᵀ, written out."""
        weighted = replace(self, values=self.values * factors[self._row_of()])
        return (weighted._scipy(transposed=True).tocsr() @ self._scipy()).toarray()

    def extremes(self, is_present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's lowest and highest value in the marked rows."""
        counts = is_present[self._row_of()]
        columns, values = self.columns[counts], self.values[counts]
        has_zeros = np.bincount(columns, minlength=self.width) < is_present.sum()
        lowest, highest = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
        np.minimum.at(lowest, columns, values)
        np.maximum.at(highest, columns, values)
        return lowest, highest

    def rows(self, index: slice | Array) -> "Sparse":
        if isinstance(index, slice):  # a view
            starts = self.starts[index.start : index.stop + 1]
            own = slice(starts[0], starts[-1])
            values, columns = self.values[own], self.columns[own]
            return replace(self, values=values, columns=columns, starts=starts - starts[0])
        if self._is_on_host(index):
            return Sparse.of(self._scipy()[index])
        # A program needs fixed shapes, so each row is filled up with zeros.
        places = self.starts[index][:, None] + np.arange(self.longest)
        is_own = places < self.starts[index + 1][:, None]
        return replace(
            self,
            values=jnp.where(is_own, self.values[places], 0).ravel(),
            columns=self.columns[places].ravel(),
            starts=np.arange(len(index) + 1) * self.longest,
            row_of=None,
        )

    def keeping(self, columns: np.ndarray) -> "Sparse":
        return Sparse.of(self._scipy()[:, columns])

    def written_out(self) -> np.ndarray:
        return self._scipy().toarray()

    def for_programs(self) -> "Sparse":
        row_of = aligned_zeros(self.size, dtype=np.int32)
        row_of[:] = self._row_of()
        return replace(self, row_of=row_of)

    def _is_on_host(self, other: object) -> bool:
        return isinstance(other, np.ndarray) and isinstance(self.values, np.ndarray)

    def _row_of(self) -> Array:
        if self.row_of is not None:
            return self.row_of
        rows = np.arange(self.shape[0], dtype=np.int32)
        if isinstance(self.starts, np.ndarray):
            return np.repeat(rows, np.diff(self.starts))
        return jnp.repeat(rows, jnp.diff(self.starts), total_repeat_length=self.size)  # pyright: ignore[reportReturnType]

    def _scipy(self, transposed: bool = False) -> Any:
        # SciPy's constructors would copy a block that is a view of much larger arrays.
        matrix = copy(_empty(self.shape, transposed))
        matrix.data, matrix.indices, matrix.indptr = self.values, self.columns, self.starts
        return matrix


@lru_cache(8)
def _empty(shape: tuple[int, int], transposed: bool) -> Any:
    from scipy.sparse import csc_array, csr_array

    return csc_array(shape[::-1]) if transposed else csr_array(shape)


def _applied(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    each = vectors.reshape(-1, vectors.shape[-1])
    products = matrix @ each[0] if len(each) == 1 else (matrix @ each.T).T
    return products.reshape(*vectors.shape[:-1], matrix.shape[0])
