"""The `function` axis: random maps from standardised inputs [D, N] to outputs [width, N].

Inputs arrive in order of importance, which falls off as a power law. Most families compute a few
hidden units h and give each output a random weighted sum of them, so a wide output costs one more
matrix product. Callers standardise the outputs. In the formulas, w and v are random directions of
unit length, and a, b, c and t are random numbers.
"""

from collections.abc import Callable

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw

# Caps on the cost of one function. Inputs come most important first, so the cut loses little.
MAX_INPUTS, MAX_POWER_LAW_INPUTS, MAX_CENTRE_DIMENSIONS, MAX_DEPTH = 24, 8, 6, 10
N_WAVES = 32  # of a random Fourier function: enough to look smooth and irregular, and cheap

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
    """Return `width` sums of the hidden units, with standard normal weights."""
    return draw.normal(width, len(hidden_HN)) @ hidden_HN.astype(np.float32, copy=False)


def linear(draw: Draw, x_DN: Array, width: int) -> Array:
    """Weighted sums, w.x."""
    return draw.project(x_DN, width)


def threshold(draw: Draw, x_DN: Array, width: int, *, steps: Range) -> Array:
    """A sum of steps, each in one input: h = [x_i > t]."""
    input_H = draw.important_indices(len(x_DN), draw.count(*steps))
    return _mix(draw, x_DN[input_H] > draw.thresholds(x_DN, input_H), width)


def sinusoid(draw: Draw, x_DN: Array, width: int, *, frequency: Range) -> Array:
    """One slow wave along a random direction, sin(frequency w.x + b)."""
    phase_WN = draw.log_uniform(*frequency) * linear(draw, x_DN, width)
    return np.sin(phase_WN + draw.between(0, 2 * np.pi, width, 1))


def interaction(draw: Draw, x_DN: Array, width: int, *, pairs: Range) -> Array:
    """A sum of products of two different inputs, h = x_i x_j. A lone input is squared."""
    size, n_pairs = len(x_DN), draw.count(*pairs)
    first_H = draw.important_indices(size, n_pairs)
    second_H = (first_H + 1 + draw.important_indices(max(1, size - 1), n_pairs)) % size
    return _mix(draw, x_DN[first_H] * x_DN[second_H], width)


def additive(draw: Draw, x_DN: Array, width: int, *, bend: Range, interacting: float) -> Array:
    """A weighted sum of one curve per input, x + bend (a tanh(c (x - t)) + b |x - t'|).

    With probability `interacting`, a few products of two inputs are added.
    """
    x_DN = x_DN[:MAX_INPUTS]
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
    """A random network with one or two hidden layers, h = activation(gain w.x + b)."""
    for _ in range(1 + draw.chance(0.25)):
        n_units = draw.count(*units)
        activation = _ACTIVATIONS[int(draw.uniform(0, len(_ACTIVATIONS)))]
        hidden_HN = draw.log_uniform(*gain) * linear(draw, x_DN, n_units)
        x_DN = draw.standardize(activation(hidden_HN + 0.7 * draw.normal(n_units, 1)))
    return _mix(draw, x_DN, width)


def oblivious_trees(draw: Draw, x_DN: Array, width: int, *, trees: Range, depth: Range) -> Array:
    """A sum of trees, in each of which all nodes of one level share a split, x_i > t."""
    n_trees, n_levels = draw.count(*trees), draw.count(*depth)
    input_TH = draw.important_indices(len(x_DN), n_trees, min(n_levels, MAX_DEPTH))
    above_THN = x_DN[input_TH] > draw.thresholds(x_DN, input_TH)
    bit_H = 2 ** np.arange(input_TH.shape[1], dtype=np.float32)
    leaf_TN = (bit_H @ above_THN).astype(np.intp)
    value_TKW = draw.normal(n_trees, 2 ** len(bit_H), width)
    return value_TKW[np.arange(n_trees)[:, None], leaf_TN].sum(0).T


def decision_tree(draw: Draw, x_DN: Array, width: int, *, depth: Range) -> Array:
    """One tree whose every node has its own split. Early splits matter most."""
    row_N, branch_N = np.arange(draw.n_rows), np.zeros(draw.n_rows, np.intp)
    value_WK: Array = np.zeros((width, 1), np.float32)
    decay = draw.uniform(0.6, 1)
    for level in range(min(draw.count(*depth), MAX_DEPTH)):
        input_K = draw.important_indices(len(x_DN), 2**level)
        member_K = np.zeros(2**level, np.intp)  # a calibration row in each branch sets its cut
        member_K[draw.calibration(branch_N)] = draw.calibration(row_N)
        split_value_N = x_DN[input_K[branch_N], row_N]
        cut_K = 0.7 * split_value_N[member_K]
        branch_N = 2 * branch_N + (split_value_N > cut_K[branch_N])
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
    """Random Fourier features, h = cos(a frequency w.x + b).

    Their sum approximates a draw from a Gaussian process with a mix of length scales.
    """
    frequency_H1 = draw.log_uniform(*frequency) * np.exp(0.6 * draw.normal(N_WAVES, 1))
    phase_HN = frequency_H1 * linear(draw, x_DN, N_WAVES) + draw.between(0, 2 * np.pi, N_WAVES, 1)
    return _mix(draw, np.cos(phase_HN), width)


def nearest_centre(draw: Draw, x_DN: Array, width: int, *, centres: Range) -> Array:
    """Constant on the Voronoi cells of a few calibration rows, in a random projection."""
    z_HN = linear(draw, x_DN, min(len(x_DN), MAX_CENTRE_DIMENSIONS))
    centre_HK = draw.calibration(z_HN)[:, : 1 + draw.count(*centres)]
    closeness_NK = z_HN.T @ centre_HK - 0.5 * (centre_HK**2).sum(0)
    return draw.normal(width, centre_HK.shape[1])[:, closeness_NK.argmax(1)]


def quadratic(draw: Draw, x_DN: Array, width: int, *, rank: Range) -> Array:
    """A quadratic form of low rank, h = (w.x + b)^2, which gives bowls and saddles."""
    n_units = draw.count(*rank)
    return _mix(draw, (linear(draw, x_DN, n_units) + draw.normal(n_units, 1)) ** 2, width)


def product(draw: Draw, x_DN: Array, width: int) -> Array:
    """The product of two weighted sums, (w.x + a) (v.x + b)."""
    factor_WN = linear(draw, x_DN, 2 * width) + draw.normal(2 * width, 1)
    return factor_WN[:width] * factor_WN[width:]


def power_law(draw: Draw, x_DN: Array, width: int) -> Array:
    """The form of physical laws and prices, prod_i (x_i - min x_i + b_i)^a_i."""
    x_DN = x_DN[:MAX_POWER_LAW_INPUTS]
    above_DN = np.maximum(x_DN - draw.calibration(x_DN).min(1, keepdims=True), 0)
    log_DN = np.log(above_DN + np.exp(draw.between(-2, 1, len(x_DN), 1)))
    return np.exp(draw.uniform(0.3, 0.9) * draw.standardize(linear(draw, log_DN, width)))


def oscillator(draw: Draw, x_DN: Array, width: int, *, frequency: Range) -> Array:
    """A fast wave in the first input, whose amplitude all the inputs modulate.

    With p = frequency x_1 + t, it is (a sin p + b cos p + 0.3 c sin 2p) (1 + tanh(w.x) / 2).
    """
    phase_1N = draw.log_uniform(*frequency) * x_DN[:1] + draw.uniform(0, 2 * np.pi)
    wave_HN = np.concatenate((np.sin(phase_1N), np.cos(phase_1N), 0.3 * np.sin(2 * phase_1N)))
    return _mix(draw, wave_HN, width) * (1 + 0.5 * np.tanh(linear(draw, x_DN, 1)))
