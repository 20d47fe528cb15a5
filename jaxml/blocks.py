"""Work on the host: rows a block at a time, and jobs side by side on its cores."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, current_thread
from typing import Any

import numpy as np

# A power of two, so that it divides any padded number of rows.
THREADS = 2 ** (min(os.cpu_count() or 1, 8).bit_length() - 1)
_LIMITING = Lock()


def row_blocks(rows: int, width: int) -> list[slice]:
    """Slices short enough for NumPy's temporaries to stay in the cache."""
    step = max(2**16 // width, 16)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, "jaxml")


@cache
def _blas(with_scipy: bool) -> Any:
    """Keyed on whether SciPy is loaded, since it brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """BLAS's own threads share small products badly, and then spin while ours wait for a core."""
    with ExitStack() as undo:
        if wanted and _LIMITING.acquire(blocking=False):  # two at once could restore a wrong limit
            undo.callback(_LIMITING.release)
            undo.enter_context(_blas("scipy.linalg" in sys.modules).limit(limits=1))
        yield


def side_by_side(f: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """f of each job, on threads: NumPy and JAX release the interpreter while they compute."""
    if len(jobs) == 1 or current_thread().name.startswith("jaxml"):  # a job must not wait for one
        return list(map(f, jobs))
    with one_blas_thread():
        return list(_pool(os.getpid()).map(f, jobs))


def in_blocks(f: Callable[[slice], Any], rows: int, width: int) -> list[Any]:
    """f of each block of rows. It warns of no NaN or overflow, so look for them afterwards."""
    return sum(_in_lanes(lambda blocks: list(map(f, blocks)), rows, width), [])


def sum_of_blocks(f: Callable[[slice], Any], rows: int, width: int) -> Any:
    """The sum of `in_blocks`, without holding its parts."""
    return sum(_in_lanes(lambda blocks: sum(map(f, blocks)), rows, width))


def _in_lanes(run: Callable[[list[slice]], Any], rows: int, width: int) -> list[Any]:
    blocks, quiet = row_blocks(rows, width), np.errstate(all="ignore")(run)
    step = -(-len(blocks) // THREADS) if len(blocks) >= 2 * THREADS else 2 * THREADS
    return side_by_side(quiet, [blocks[i : i + step] for i in range(0, len(blocks), step)])
