"""Work on the host: rows a block at a time, and jobs side by side on its cores."""

import os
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
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads share small products badly, and then spin while ours wait for a core."""
    with ExitStack() as undo:
        if _LIMITING.acquire(blocking=False):  # two at once could restore each other's limit
            undo.callback(_LIMITING.release)
            undo.enter_context(_blas().limit(limits=1))
        yield


def side_by_side(f: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
    """f of each job, on threads: NumPy and JAX release the interpreter while they compute."""
    if len(jobs) == 1 or current_thread().name.startswith("jaxml"):  # a job must not wait for one
        return list(map(f, jobs))
    with one_blas_thread():
        return list(_pool(os.getpid()).map(f, jobs))


def in_blocks(f: Callable[[slice], Any], rows: int, width: int) -> list[Any]:
    """f of each block of rows. It warns of no NaN or overflow, so look for them afterwards."""

    def run(blocks: list[slice]) -> list[Any]:
        with np.errstate(all="ignore"):
            return [f(block) for block in blocks]

    blocks = row_blocks(rows, width)
    if len(blocks) < 2 * THREADS:
        return run(blocks)
    step = -(-len(blocks) // THREADS)
    return sum(side_by_side(run, [blocks[i : i + step] for i in range(0, len(blocks), step)]), [])
