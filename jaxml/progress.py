"""The progress bar of a long run."""

from tqdm import tqdm

DELAY = 1.0  # seconds


def bar(total: int | None, label: str) -> tqdm:
    """A bar that shows only on a terminal, and only once the run has taken a second."""
    return tqdm(total=total, desc=label, disable=None, delay=DELAY, leave=False)
