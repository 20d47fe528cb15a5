"""Encoded rows that are mostly zeros, held as compressed sparse rows.

Importing SciPy takes longer than a small fit, so it waits until something is sparse.
"""

import sys
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from typing_extensions import TypeIs

Values: TypeAlias = "np.ndarray | csr_array"  # encoded rows


def is_sparse(x: object) -> "TypeIs[csr_array]":
    """Whether x is one of SciPy's sparse arrays or matrices. Past `inputs.matrix`, it is CSR."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(x)


def written_out(values: Values) -> np.ndarray:
    return values.toarray() if is_sparse(values) else values


def centred(values: "csr_array", centre: np.ndarray) -> "csr_array":
    """values − centre, which is as sparse if only columns with few zeros have a centre."""
    from scipy.sparse import csr_array

    if not centre.any():
        return values
    ones = csr_array(np.ones((values.shape[0], 1)))
    return values - ones @ csr_array(centre[None])
