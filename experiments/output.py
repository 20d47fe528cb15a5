"""What the numbered experiments share: the --out option, and saving a row of panels."""

import argparse
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image


def folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default="pictures", metavar="DIR", help="for pictures")
    return parser.parse_args().out


@contextmanager
def panels(path, count=1, width=4.8):
    """Axes to draw on, side by side. They are saved to `path` when the block ends."""
    figure = Figure(figsize=(count * width, 4.2), layout="compressed")
    yield figure.subplots(1, count)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    with Image.open(path) as image:  # a palette looks the same at a third of the size
        image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Drew {path}")
