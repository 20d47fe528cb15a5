"""Compiled programs, of which only those used most recently are kept.

`jax.jit` keeps a program for every shape that it has seen, and a process that holds a few
thousand runs out of memory maps and dies.
"""

import math
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import jax

from jaxml.runtime import plan

Result = TypeVar("Result")
Options = tuple[tuple[str, int], ...]  # for the compiler


def call(function: Callable[..., Result], *arguments: Any, tuned: bool = True) -> Result:
    """function(*arguments), compiled. Arguments are pytrees; wrap other things in `Static`.

    Without `tuned` it gets no compiler options, which one inside the user's own `jit` cannot have.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves)
    is_small = plan.is_small_program(sum(math.prod(shape) for shape, _ in shapes))
    return program(function, (structure, shapes), options(is_small) if tuned else ())(*arguments)


@lru_cache(plan.MOST_PROGRAMS)
def program(function: Callable[..., Any], shapes: Hashable, options: Options) -> Callable[..., Any]:
    """The function's program for arguments of one kind, which `shapes` tells from other kinds."""
    # JAX drops a program when its function dies, so each gets a function of its own.
    return jax.jit(partial(function), compiler_options=dict(options) or None)


@cache
def options(is_small: bool) -> Options:
    """XLA refuses options that it does not know, so each goes only to versions that have it."""
    chosen = {}
    if jax.__version_info__ < (0, 13):
        chosen["xla_cpu_prefer_vector_width"] = 512  # or half of an AVX-512 register lies idle
    if jax.__version_info__ < (0, 11) and is_small:
        chosen["xla_cpu_use_fusion_emitters"] = False
    return tuple(chosen.items())


@jax.tree_util.register_static
class Static(tuple[Hashable, ...]):
    """Values that are part of a program instead of input to it."""
