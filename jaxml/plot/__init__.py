"""One function for each picture. Each draws on `ax`, or on a new figure, and returns the axes."""

from jaxml.plot.canvas import BLUE, COLOURS, GREEN, ORANGE, PINK, RED, SKY
from jaxml.plot.clustering import clusters, elbow
from jaxml.plot.curves import fit
from jaxml.plot.landscape import cost
from jaxml.plot.regions import boundary
from jaxml.plot.studies import learning_curve, validation
from jaxml.plot.sweeps import heatmap, sweep

__all__ = [
    "BLUE",
    "COLOURS",
    "GREEN",
    "ORANGE",
    "PINK",
    "RED",
    "SKY",
    "boundary",
    "clusters",
    "cost",
    "elbow",
    "fit",
    "heatmap",
    "learning_curve",
    "sweep",
    "validation",
]
