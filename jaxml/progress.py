"""The progress bar of a long run."""

from tqdm import tqdm


def bar(total: int | None, label: str) -> tqdm:
    """A bar that shows only on a terminal, and only once the run has taken a second."""
    return tqdm(total=total, desc=label, disable=None, delay=1, leave=False)
