"""JAX's threads do not survive a fork, and a child that calls it waits for them for ever."""

import os
import sys

_inherited_jax = False


def watch() -> None:
    """From now on, note in each forked child whether its parent had started JAX."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def require_usable_jax() -> None:
    if _inherited_jax:
        raise RuntimeError(
            "this process was forked from one that had already run JAX, which would hang here."
            ' Start workers afresh: multiprocessing.get_context("spawn")'
        )


def _note_fork() -> None:
    global _inherited_jax
    bridge = sys.modules.get("jax._src.xla_bridge")
    # Its public backends_are_initialized takes a lock, which the fork may have caught held.
    _inherited_jax = bool(getattr(bridge, "_backends", None))
