"""The random numbers of one task, split so that its mechanism never depends on its rows.

Arrays are [variables, rows], and the rows run [calibration | context | query]. The mechanism and
the calibration rows come from the task's generator; context and query rows come from the episode's.
Means, scales and thresholds are computed from the calibration rows alone, which are dropped at the
end. For example, a binary target is cut at a quantile of the calibration rows' scores, so every
episode of the task has the same cut.

Shape letters in `scm/`: N rows, Q query rows, P columns, L latent values, D inputs and W outputs of
a function, H hidden units, T trees or rules, K classes, levels or clusters, A coordinates.
"""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.source import TaskSize

Array = NDArray[Any]
MAX_DEVIATIONS = np.float32(12)  # keeps stacked nonlinear functions finite
# Enough calibration rows to estimate means and quantiles, and to hold most classes several times.
MIN_CALIBRATION_ROWS, CALIBRATION_ROWS_PER_CLASS = 128, 8
MAX_IMPORTANCE_DECAY = 1.7  # at this exponent, the first of many inputs holds half of the weight


def log_uniform_int(position: float, low: float, high: float) -> int:
    """Map u in [0, 1) to floor(low^(1 - u) (high + 1)^u), kept in the range and at 1 or more.

    A uniform u gives a log-uniform integer.
    """
    return max(1, int(low), min(int(high), int(low ** (1 - position) * (high + 1) ** position)))


@dataclass(frozen=True)
class WeightedComponents:
    """The components of one axis, with their settings bound, and their weights."""

    components: Mapping[str, Callable[..., Any]]
    names: list[str]
    weights: list[float]

    def at(self, position: float) -> str:
        """Return the name at a position in [0, 1), where each has a length as per its weight."""
        sums = list(accumulate(self.weights))
        return self.names[bisect(sums, position, key=lambda partial_sum: partial_sum / sums[-1])]


@dataclass(frozen=True)
class TaskShape(TaskSize):
    """A task's size and kind of target, which are known before it is drawn."""

    n_classes: int | None
    target: str  # the component of the `target` axis


@dataclass
class Draw:
    """The source of randomness that every component receives.

    Methods whose names end in `_rows` give a value for each row, and differ between the episodes of
    a task. The others give parameters of the mechanism, which all its episodes share.
    """

    config: PriorConfig
    axes: Mapping[str, WeightedComponents]
    shape: TaskShape
    rng: np.random.Generator  # the mechanism and the calibration rows
    row_rng: np.random.Generator  # the episode's rows
    drawn: list[tuple[str, str]] = field(default_factory=list)  # (axis, component), in order

    def __post_init__(self) -> None:
        self.n_classes = self.shape.n_classes or 0  # 0 for regression
        self.n_calibration = max(MIN_CALIBRATION_ROWS, CALIBRATION_ROWS_PER_CLASS * self.n_classes)
        self.n_episode = self.shape.n_context + self.shape.n_query
        self.n_rows = self.n_calibration + self.n_episode
        self.noise = self.pick("noise")
        self.noise_scale = self.log_uniform(*self.config.noise_scale)

    def pick(self, axis: str, name: str | None = None) -> Callable[..., Any]:
        """Return and record a component of the axis: the named one, or one drawn by weight."""
        name = name or self.axes[axis].at(self.rng.random())
        self.drawn.append((axis, name))
        return self.axes[axis].components[name]

    def apply_each(self, axis: str, *arguments: object) -> None:
        """Call each component of the axis with the probability that its weight gives."""
        for name, weight in zip(self.axes[axis].names, self.axes[axis].weights, strict=True):
            if self.chance(weight):
                self.pick(axis, name)(self, *arguments)

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.rng.random() < probability

    def uniform(self, low: float, high: float) -> float:
        """Draw one number uniformly from [low, high)."""
        return low + (high - low) * self.rng.random()

    def log_uniform(self, low: float, high: float) -> float:
        """Draw low^(1 - u) high^u with u uniform in [0, 1)."""
        position = self.rng.random()
        return low if low == high else low ** (1 - position) * high**position

    def count(self, low: float, high: float) -> int:
        """Draw a log-uniform integer from low to high, both included, and 1 at least."""
        return log_uniform_int(self.rng.random(), low, high)

    def normal(self, *shape: int) -> Array:
        """Draw an array of standard normal parameters."""
        return self.rng.standard_normal(shape, dtype=np.float32)

    def between(self, low: float, high: float, *shape: int) -> Array:
        """Draw an array of parameters, each uniform in [low, high)."""
        return low + (high - low) * self.rng.random(shape, dtype=np.float32)

    def indices(self, size: int, *shape: int) -> Array:
        """Draw an array of indices below `size`, uniformly and with replacement."""
        return (self.rng.random(shape) * size).astype(np.intp)

    def importance(self, size: int) -> Array:
        """Draw weights i^-a for i = 1..size, with one random exponent a >= 0."""
        return np.arange(1, size + 1, dtype=np.float32) ** -self.uniform(0, MAX_IMPORTANCE_DECAY)

    def important_indices(self, size: int, *shape: int) -> Array:
        """Draw an array of indices below `size`, in proportion to fresh `importance` weights."""
        bounds = self.importance(size).cumsum(dtype=float)
        return bounds.searchsorted(self.rng.random(shape) * bounds[-1])

    def project(self, x_DN: Array, width: int) -> Array:
        """Return w.x for `width` random unit vectors w, which favour the first inputs."""
        if len(x_DN) == 1:
            return np.copysign(1, self.normal(width, 1)) * x_DN
        weight_WD = self.normal(width, len(x_DN)) * self.importance(len(x_DN))
        return np.dot(weight_WD / np.sqrt(np.vecdot(weight_WD, weight_WD) + 1e-20)[:, None], x_DN)

    def _rows(self, sample: Callable[..., Array], width: int) -> Array:
        calibration = sample(self.rng, (width, self.n_calibration), np.float32)
        episode = sample(self.row_rng, (width, self.n_episode), np.float32)
        return np.concatenate((calibration, episode), axis=1)

    def normal_rows(self, width: int) -> Array:
        """Draw standard normal values for every row, as [width, N]."""
        return self._rows(np.random.Generator.standard_normal, width)

    def uniform_rows(self, width: int) -> Array:
        """Draw values in [0, 1) for every row, as [width, N]."""
        return self._rows(np.random.Generator.random, width)

    def category_rows(self, weights_K: Sequence[float] | Array) -> Array:
        """Draw a category for every row, in proportion to the weights, as [N]."""
        bounds_K = np.cumsum(weights_K, dtype=float)
        return bounds_K.searchsorted(self.uniform_rows(1)[0] * bounds_K[-1])

    def calibration(self, x_DN: Array) -> Array:
        """Return a view of the calibration rows."""
        return x_DN[..., : self.n_calibration]

    def standardize(self, x_DN: Array) -> Array:
        """Return (x - mean) / sqrt(variance + 1e-8), clipped at `MAX_DEVIATIONS`.

        Each variable's mean and variance are those of its calibration rows.
        """
        size = self.n_calibration
        if x_DN.size == x_DN.shape[-1]:  # one variable: Python's numbers are faster than arrays
            x_DN = x_DN - float(np.add.reduce(x_DN[..., :size], None)) / size
            centred = x_DN[..., :size]
            x_DN *= (float(np.vdot(centred, centred)) / size + 1e-8) ** -0.5
        else:
            x_DN = x_DN - np.add.reduce(x_DN[:, :size], 1, keepdims=True) / size
            centred = x_DN[:, :size]
            x_DN /= np.sqrt(np.vecdot(centred, centred) / size + 1e-8)[:, None]
        return x_DN.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=x_DN)

    def quantile(self, x_N: Array, levels: Array | float) -> Array:
        """Return quantiles of the calibration rows, without interpolation."""
        ranks = np.asarray(levels * (self.n_calibration - 1), dtype=np.intp)
        return np.sort(self.calibration(x_N))[ranks]

    def thresholds(self, x_DN: Array, inputs: Array) -> Array:
        """Return, for each listed input, its value in a random calibration row."""
        return x_DN[inputs, self.indices(self.n_calibration, *inputs.shape)][..., None]
