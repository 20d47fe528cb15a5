"""What a picture of a model is drawn from: the model, and the rows that it is shown on."""

import numpy as np

from jaxml.columns import inputs
from jaxml.columns.frames import Columns
from jaxml.columns.inputs import Data
from jaxml.results.fit import Fit
from jaxml.results.model import Model


def model_of(result: Fit | Model) -> Model:
    model = result.model if isinstance(result, Fit) else result
    if not isinstance(model, Model):
        raise ValueError("this picture needs the fit of a linear, logistic or custom cost")
    return model


def encoded(columns: Columns, X: Data) -> np.ndarray:
    return inputs.finite("X", columns.encode(X), columns.encoded)
