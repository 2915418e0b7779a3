"""The `combiner` axis: how a node joins its inputs, given a function family to build from.

Each call of `function(x_DN)` draws a new function of that family, with standardised outputs. In the
formulas, f and g are two such functions, x' and x'' are halves of the inputs, and a, b are random.
"""

from collections.abc import Callable

import numpy as np

from mini_tabpfn.data.scm.axes.functions import MAX_INPUTS, linear
from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw

Function = Callable[[Array], Array]


def _halves(x_DN: Array, function: Function) -> tuple[Array, Array]:
    """Return f(x') and g(x''), where the halves alternate. A lone input serves both."""
    return function(x_DN[::2]), function(x_DN[1::2] if len(x_DN) > 1 else x_DN)


def joint(draw: Draw, x_DN: Array, function: Function) -> Array:
    """One function of all inputs, f(x)."""
    return function(x_DN)


def trend(draw: Draw, x_DN: Array, function: Function, *, strength: Range) -> Array:
    """A function on top of a linear trend, f(x) + strength w.x."""
    y_WN = function(x_DN)
    trend_WN = draw.standardize(linear(draw, x_DN, len(y_WN)))
    return draw.standardize(y_WN + draw.log_uniform(*strength) * trend_WN)


def contrast(draw: Draw, x_DN: Array, function: Function) -> Array:
    """A function of whitened inputs, f(L^-1 x), where L L^T is their covariance.

    Each whitened input is what the earlier inputs leave unexplained of it. Among collinear columns,
    this puts the signal in their small differences.
    """
    x_DN = x_DN[:MAX_INPUTS]
    sample = draw.calibration(x_DN).astype(float)
    covariance_DD = sample @ sample.T / draw.n_calibration + 1e-3 * np.eye(len(x_DN))
    whiten_DD = np.linalg.inv(np.linalg.cholesky(covariance_DD)).astype(np.float32)
    return function(draw.standardize(whiten_DD[draw.rng.permutation(len(x_DN))] @ x_DN))


def summed(draw: Draw, x_DN: Array, function: Function) -> Array:
    """Two groups of inputs whose effects add, f(x') + a g(x'')."""
    first_WN, second_WN = _halves(x_DN, function)
    return draw.standardize(first_WN + draw.uniform(0.4, 1) * second_WN)


def multiplied(draw: Draw, x_DN: Array, function: Function) -> Array:
    """One group of inputs scales the effect of the other, (f(x') + a) (g(x'') + b)."""
    first_WN, second_WN = _halves(x_DN, function)
    return draw.standardize((first_WN + draw.uniform(0, 2)) * (second_WN + draw.uniform(0, 2)))


def maximum(draw: Draw, x_DN: Array, function: Function) -> Array:
    """The larger of two effects, max(f(x'), g(x''))."""
    return draw.standardize(np.maximum(*_halves(x_DN, function)))


def gated(draw: Draw, x_DN: Array, function: Function) -> Array:
    """Two regimes: a f(x) + b where the first input is above a threshold, and else g(x)."""
    on_N = x_DN[0] > draw.uniform(-0.8, 0.8)
    other_WN = draw.log_uniform(0.3, 2) * function(x_DN)
    other_WN += 1.5 * draw.normal(len(other_WN), 1)
    return draw.standardize(np.where(on_N, other_WN, function(x_DN)))
