"""The `function` axis: random maps from standardised inputs [D, rows] to outputs [width, rows].

Inputs arrive in order of importance, which falls off as a power law. Most families build a few
hidden units and mix them, so a wide output costs one more matrix product. Callers standardise.
"""

from collections.abc import Callable

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw

_ACTIVATIONS: list[Callable[[Array], Array]] = [
    np.tanh,
    np.tanh,
    np.abs,
    np.square,
    lambda x: np.maximum(x, 0),
    lambda x: x + np.sqrt(x * x + 1),  # a smooth hinge
    lambda x: np.exp(-x * x),
    lambda x: np.exp(np.minimum(x, 3)),
]


def _mix(draw: Draw, hidden_HN: Array, width: int) -> Array:
    return draw.normal(width, len(hidden_HN)) @ hidden_HN.astype(np.float32, copy=False)


def linear(draw: Draw, x_DN: Array, width: int) -> Array:
    """Weighted sums, with weights of unit length."""
    if len(x_DN) == 1:
        return np.copysign(1, draw.normal(width, 1)) * x_DN
    weight_WD = draw.normal(width, len(x_DN)) * draw.importance(len(x_DN))
    return np.dot(weight_WD / np.sqrt(np.vecdot(weight_WD, weight_WD) + 1e-20)[:, None], x_DN)


def threshold(draw: Draw, x_DN: Array, width: int, *, steps: Range) -> Array:
    """A sum of steps, each in one input."""
    input_H = draw.important_indices(len(x_DN), draw.count(*steps))
    return _mix(draw, x_DN[input_H] > draw.thresholds(x_DN, input_H), width)


def sinusoid(draw: Draw, x_DN: Array, width: int, *, frequency: Range) -> Array:
    """One slow wave along a random direction."""
    phase_WN = draw.log_uniform(*frequency) * linear(draw, x_DN, width)
    return np.sin(phase_WN + draw.between(0, 2 * np.pi, width, 1))


def interaction(draw: Draw, x_DN: Array, width: int, *, pairs: Range) -> Array:
    """A sum of products of two different inputs; a lone input is squared."""
    size, n_pairs = len(x_DN), draw.count(*pairs)
    first_H = draw.important_indices(size, n_pairs)
    second_H = (first_H + 1 + draw.important_indices(max(1, size - 1), n_pairs)) % size
    return _mix(draw, x_DN[first_H] * x_DN[second_H], width)


def additive(draw: Draw, x_DN: Array, width: int, *, bend: Range, interacting: float) -> Array:
    """One curve per input, a slope with a ramp and a hinge, and at times a few interactions."""
    x_DN = x_DN[:24]
    size = len(x_DN)
    ramp_DN = np.tanh(np.exp(draw.between(-0.5, 1.7, size, 1)) * (x_DN - draw.normal(size, 1)))
    hinge_DN = np.abs(x_DN - draw.normal(size, 1))
    bend_DN = draw.normal(size, 1) * ramp_DN + draw.normal(size, 1) * hinge_DN
    y_WN = linear(draw, draw.standardize(x_DN + draw.log_uniform(*bend) * bend_DN), width)
    if draw.chance(interacting):
        pairs_WN = draw.standardize(interaction(draw, x_DN, width, pairs=[1, 3]))
        y_WN += draw.uniform(0.15, 0.7) * pairs_WN
    return y_WN


def mlp(draw: Draw, x_DN: Array, width: int, *, units: Range, gain: Range) -> Array:
    """A random network with one or two hidden layers."""
    for _ in range(1 + draw.chance(0.25)):
        n_units = draw.count(*units)
        activation = _ACTIVATIONS[int(draw.uniform(0, len(_ACTIVATIONS)))]
        hidden_HN = draw.log_uniform(*gain) * linear(draw, x_DN, n_units)
        x_DN = draw.standardize(activation(hidden_HN + 0.7 * draw.normal(n_units, 1)))
    return _mix(draw, x_DN, width)


def oblivious_trees(draw: Draw, x_DN: Array, width: int, *, trees: Range, depth: Range) -> Array:
    """A sum of T trees, each of which asks one question per level."""
    n_trees, n_levels = draw.count(*trees), draw.count(*depth)
    input_TH = draw.important_indices(len(x_DN), n_trees, min(n_levels, 10))
    answer_THN = x_DN[input_TH] > draw.thresholds(x_DN, input_TH)
    bit_H = 2 ** np.arange(input_TH.shape[1], dtype=np.float32)
    leaf_TN = (bit_H @ answer_THN).astype(np.intp)
    value_TKW = draw.normal(n_trees, 2 ** len(bit_H), width)
    return value_TKW[np.arange(n_trees)[:, None], leaf_TN].sum(0).T


def decision_tree(draw: Draw, x_DN: Array, width: int, *, depth: Range) -> Array:
    """One tree whose every branch asks its own question. Early splits matter most."""
    row_N, branch_N = np.arange(draw.n_rows), np.zeros(draw.n_rows, np.intp)
    value_WK: Array = np.zeros((width, 1), np.float32)
    decay = draw.uniform(0.6, 1)
    for level in range(min(draw.count(*depth), 10)):
        input_K = draw.important_indices(len(x_DN), 2**level)
        member_K = np.zeros(2**level, np.intp)  # a calibration row in each branch sets its cut
        member_K[draw.calibration(branch_N)] = draw.calibration(row_N)
        asked_N = x_DN[input_K[branch_N], row_N]
        cut_K = 0.7 * asked_N[member_K]
        branch_N = 2 * branch_N + (asked_N > cut_K[branch_N])
        value_WK = value_WK.repeat(2, axis=1) + decay**level * draw.normal(width, 2 ** (level + 1))
    return value_WK[:, branch_N]


def rules(draw: Draw, x_DN: Array, width: int, *, count: Range, conditions: Range) -> Array:
    """A sum of T rules, each of which fires when all its conditions hold."""
    n_rules, n_conditions = draw.count(*count), draw.count(*conditions)
    input_TH = draw.important_indices(len(x_DN), n_rules, n_conditions)
    side_TH1 = np.sign(draw.normal(n_rules, n_conditions, 1))
    holds_THN = side_TH1 * x_DN[input_TH] > draw.between(-1, 0.5, n_rules, n_conditions, 1)
    return _mix(draw, np.logical_and.reduce(holds_THN, axis=1), width)


def fourier(draw: Draw, x_DN: Array, width: int, *, frequency: Range) -> Array:
    """Random Fourier features: a draw from a Gaussian process with a mix of length scales."""
    frequency_H1 = draw.log_uniform(*frequency) * np.exp(0.6 * draw.normal(32, 1))
    phase_HN = frequency_H1 * linear(draw, x_DN, 32) + draw.between(0, 2 * np.pi, 32, 1)
    return _mix(draw, np.cos(phase_HN), width)


def nearest_centre(draw: Draw, x_DN: Array, width: int, *, centres: Range) -> Array:
    """Constant on the cells around a few calibration rows."""
    z_HN = linear(draw, x_DN, min(len(x_DN), 6))
    centre_HK = draw.calibration(z_HN)[:, : 1 + draw.count(*centres)]
    closeness_NK = z_HN.T @ centre_HK - 0.5 * (centre_HK**2).sum(0)
    return draw.normal(width, centre_HK.shape[1])[:, closeness_NK.argmax(1)]


def quadratic(draw: Draw, x_DN: Array, width: int, *, rank: Range) -> Array:
    """A quadratic form of low rank, off centre: bowls and saddles."""
    n_units = draw.count(*rank)
    return _mix(draw, (linear(draw, x_DN, n_units) + draw.normal(n_units, 1)) ** 2, width)


def product(draw: Draw, x_DN: Array, width: int) -> Array:
    """The product of two weighted sums."""
    factor_WN = linear(draw, x_DN, 2 * width) + draw.normal(2 * width, 1)
    return factor_WN[:width] * factor_WN[width:]


def power_law(draw: Draw, x_DN: Array, width: int) -> Array:
    """A product of powers of the inputs, made positive: the form of physical laws and prices."""
    x_DN = x_DN[:8]
    above_DN = np.maximum(x_DN - draw.calibration(x_DN).min(1, keepdims=True), 0)
    log_DN = np.log(above_DN + np.exp(draw.between(-2, 1, len(x_DN), 1)))
    return np.exp(draw.uniform(0.3, 0.9) * draw.standardize(linear(draw, log_DN, width)))


def oscillator(draw: Draw, x_DN: Array, width: int, *, frequency: Range) -> Array:
    """A fast wave in the first input, with an overtone, whose strength the inputs modulate."""
    phase_1N = draw.log_uniform(*frequency) * x_DN[:1] + draw.uniform(0, 2 * np.pi)
    wave_HN = np.concatenate((np.sin(phase_1N), np.cos(phase_1N), 0.3 * np.sin(2 * phase_1N)))
    return _mix(draw, wave_HN, width) * (1 + 0.5 * np.tanh(linear(draw, x_DN, 1)))
