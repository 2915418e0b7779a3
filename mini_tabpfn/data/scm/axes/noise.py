"""The `noise` axis: noise of about unit variance, in the shape of the signal it is added to."""

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw


def gaussian(draw: Draw, signal_WN: Array) -> Array:
    """Standard normal noise."""
    return draw.normal_rows(len(signal_WN))


def laplace(draw: Draw, signal_WN: Array) -> Array:
    """Laplace noise, sign(u) log(1 - |u|) / sqrt(2) for u uniform in (-1, 1)."""
    centred_WN = 2 * draw.uniform_rows(len(signal_WN)) - 1
    return np.sign(centred_WN) * np.log(1.000001 - np.abs(centred_WN)) * 0.5**0.5


def heteroskedastic(draw: Draw, signal_WN: Array, *, strength: Range) -> Array:
    """Gaussian, with a standard deviation exp(2 a tanh(signal / 2) - 0.6 a^2), a = ±strength."""
    slope = draw.uniform(*strength) * (1 if draw.chance(0.75) else -1)
    std_WN = np.exp(2 * slope * np.tanh(signal_WN / 2) - 0.6 * slope**2)
    return std_WN * gaussian(draw, signal_WN)


def heavy_tailed(draw: Draw, signal_WN: Array, *, strength: Range) -> Array:
    """Gaussian, with a standard deviation exp(strength z - strength^2), z normal in each row."""
    sigma = draw.uniform(*strength)
    return np.exp(sigma * draw.normal_rows(1) - sigma**2) * gaussian(draw, signal_WN)


def nearly_none(draw: Draw, signal_WN: Array, *, factor: float) -> Array:
    """Gaussian with the small standard deviation `factor`: the exception to unit variance."""
    return factor * gaussian(draw, signal_WN)
