"""The `noise` axis: noise of about unit variance, in the shape of the signal it is added to."""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw


def gaussian(draw: Draw, signal_WN: Array) -> Array:
    """The same bell curve in every row."""
    return draw.normal_rows(len(signal_WN))


def laplace(draw: Draw, signal_WN: Array) -> Array:
    """Exponential tails on both sides."""
    centred_WN = 2 * draw.uniform_rows(len(signal_WN)) - 1
    return np.sign(centred_WN) * np.log(1.000001 - np.abs(centred_WN)) * 0.5**0.5


def heteroskedastic(draw: Draw, signal_WN: Array, *, strength: Range) -> Array:
    """Gaussian, with a spread that grows or shrinks with the signal."""
    slope = draw.uniform(*strength) * (1 if draw.chance(0.75) else -1)
    spread_WN = np.exp(2 * slope * np.tanh(signal_WN / 2) - 0.6 * slope**2)
    return spread_WN * gaussian(draw, signal_WN)


def heavy_tailed(draw: Draw, signal_WN: Array, *, strength: Range) -> Array:
    """Gaussian, with a log-normal spread of its own in every row."""
    sigma = draw.uniform(*strength)
    return np.exp(sigma * draw.normal_rows(1) - sigma**2) * gaussian(draw, signal_WN)


def nearly_none(draw: Draw, signal_WN: Array, *, factor: float) -> Array:
    """The exception to unit variance: a small fraction of the noise that the scale asks for."""
    return factor * gaussian(draw, signal_WN)
