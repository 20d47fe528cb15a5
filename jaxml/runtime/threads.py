"""The one way in which work is shared among the host's cores. Imports no JAX."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock, current_thread
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from jaxml.runtime import plan, precision

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Job = TypeVar("Job")
Result = TypeVar("Result")
_LIMITING = Lock()


def side_by_side(function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """The function of each job, on threads: NumPy and JAX release the interpreter as they work.

    NumPy warns of no NaN or overflow in a job, so look for them afterwards.
    """
    in_a_job = current_thread().name.startswith("jaxml")  # which must not wait for another
    if len(jobs) == 1 or in_a_job or plan.threads() == 1:
        with np.errstate(all="ignore"):
            return [function(job) for job in jobs]
    callers_settings = precision.current_settings()

    def run(job: Job) -> Result:
        with callers_settings(), np.errstate(all="ignore"):
            return function(job)

    with one_blas_thread():
        return list(_pool(os.getpid()).map(run, jobs))


def reduce_blocks(
    function: Callable[[slice], Result],
    combine: Callable[[Result, Result], Result],
    rows: int,
    block_rows: int,
) -> Result:
    """Combine the function of each block of rows, in their order. Each core takes a run of them."""

    def fold(results: Iterator[Result]) -> Result:
        total = next(results)
        for result in results:
            total = combine(total, result)
        return total

    blocks = [slice(start, min(start + block_rows, rows)) for start in range(0, rows, block_rows)]
    share = max(-(-len(blocks) // plan.threads()), 2)  # waking a thread costs about one block
    runs = [blocks[part] for part in plan.even_slices(len(blocks), share)]
    return fold(iter(side_by_side(lambda run: fold(map(function, run)), runs)))


def in_blocks(function: Callable[[slice], Result], rows: int, width: int) -> list[Result]:
    """The function of each block of rows, for blocks of `width` numbers a row."""
    block_rows = plan.numpy_block_rows(width)
    return reduce_blocks(lambda block: [function(block)], list.__iadd__, rows, block_rows)


def blas_for(rows: int, terms: int) -> AbstractContextManager[None]:
    """As many of BLAS's threads as suit products of such rows."""
    return one_blas_thread() if plan.worth_holding_blas(rows, terms) else nullcontext()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads share small products badly, and then spin while ours wait for a core."""
    with ExitStack() as undo:
        if _LIMITING.acquire(blocking=False):  # two at once could restore a wrong limit
            undo.callback(_LIMITING.release)
            undo.enter_context(_blas("scipy.linalg" in sys.modules).limit(limits=1))
        yield


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed on the process, since threads do not survive a fork."""
    return ThreadPoolExecutor(plan.threads(), "jaxml")


@cache
def _blas(with_scipy: bool) -> "ThreadpoolController":
    """Keyed on whether SciPy is loaded, since it brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
