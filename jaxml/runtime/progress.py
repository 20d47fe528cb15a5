"""The progress bar of a long run."""

import sys
from typing import Any

DELAY = 1.0  # seconds


class _Silent:
    """Stands in for tqdm off a terminal: even a disabled one takes a tenth of a small fit."""

    def __enter__(self) -> "_Silent":
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def update(self, _: Any = 1) -> None:
        pass


def bar(total: int | None, label: str) -> Any:
    """A bar that shows only on a terminal, and only once the run has taken a second."""
    if not (sys.stderr and sys.stderr.isatty()):
        return _Silent()
    from tqdm import tqdm

    return tqdm(total=total, desc=label, delay=DELAY, leave=False)
