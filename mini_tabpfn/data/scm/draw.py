"""The randomness of one task, split so that its mechanism never depends on its rows.

Every array holds one variable per line and runs over [calibration | context | query] rows. The
calibration rows come from the task's own stream. All means, scales and thresholds are read off
them alone, and they are dropped at the end: so one pass fixes the mechanism and applies it.

Shape letters: N rows, D inputs, W outputs, H hidden units, P columns, L latent values, K classes.
"""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mini_tabpfn.data.scm.config import PriorConfig
from mini_tabpfn.data.source import TaskSize

Array = NDArray[Any]
MAX_DEVIATIONS = np.float32(12)  # keeps stacked nonlinear functions finite


def whole_number(position: float, low: float, high: float) -> int:
    """The whole number at a position in [0, 1) of the range, on a logarithmic scale."""
    return max(1, int(low), min(int(high), int(low ** (1 - position) * (high + 1) ** position)))


@dataclass(frozen=True)
class WeightedComponents:
    """The components of one axis, with their settings bound."""

    components: Mapping[str, Callable[..., Any]]
    names: list[str]
    weights: list[float]
    bounds: list[float]  # the cumulative shares of the weights

    def at(self, position: float) -> str:
        return self.names[bisect(self.bounds, position)]


@dataclass(frozen=True)
class Shape(TaskSize):
    n_classes: int | None
    target: str


@dataclass
class Draw:
    """What every component receives. Methods that end in `_rows` differ between episodes."""

    config: PriorConfig
    axes: Mapping[str, WeightedComponents]
    shape: Shape
    rng: np.random.Generator  # the mechanism and the calibration rows
    row_rng: np.random.Generator  # the episode's rows
    drawn: list[tuple[str, str]] = field(default_factory=list)  # (axis, component), in order

    def __post_init__(self) -> None:
        self.n_calibration = max(128, 8 * (self.shape.n_classes or 0))
        self.n_episode = self.shape.n_context + self.shape.n_query
        self.n_rows = self.n_calibration + self.n_episode
        self.noise = self.pick("noise")
        self.noise_scale = self.log_uniform(*self.config.noise_scale)

    def pick(self, axis: str, name: str | None = None) -> Callable[..., Any]:
        """One component of the axis: the named one, or else one drawn by weight."""
        name = name or self.axes[axis].at(self.rng.random())
        self.drawn.append((axis, name))
        return self.axes[axis].components[name]

    def apply_each(self, axis: str, *arguments: object) -> None:
        """Call each component of the axis with the chance that its weight gives."""
        for name, weight in zip(self.axes[axis].names, self.axes[axis].weights, strict=True):
            if self.chance(weight):
                self.pick(axis, name)(self, *arguments)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def log_uniform(self, low: float, high: float) -> float:
        position = self.rng.random()
        return low if low == high else low ** (1 - position) * high**position

    def count(self, low: float, high: float) -> int:
        return whole_number(self.rng.random(), low, high)

    def normal(self, *shape: int) -> Array:
        return self.rng.standard_normal(shape, dtype=np.float32)

    def between(self, low: float, high: float, *shape: int) -> Array:
        return low + (high - low) * self.rng.random(shape, dtype=np.float32)

    def indices(self, size: int, *shape: int) -> Array:
        return (self.rng.random(shape) * size).astype(np.intp)

    def importance(self, size: int) -> Array:
        """A power law over positions, from flat to dominated by the first."""
        return np.arange(1, size + 1, dtype=np.float32) ** -self.uniform(0, 1.7)

    def important_indices(self, size: int, *shape: int) -> Array:
        bounds = self.importance(size).cumsum(dtype=float)
        return bounds.searchsorted(self.rng.random(shape) * bounds[-1])

    def _rows(self, sample: Callable[..., Array], width: int) -> Array:
        calibration = sample(self.rng, (width, self.n_calibration), np.float32)
        episode = sample(self.row_rng, (width, self.n_episode), np.float32)
        return np.concatenate((calibration, episode), axis=1)

    def normal_rows(self, width: int) -> Array:
        return self._rows(np.random.Generator.standard_normal, width)

    def uniform_rows(self, width: int) -> Array:
        return self._rows(np.random.Generator.random, width)

    def category_rows(self, weights_K: Sequence[float] | Array) -> Array:
        bounds_K = np.cumsum(weights_K, dtype=float)
        return bounds_K.searchsorted(self.uniform_rows(1)[0] * bounds_K[-1])

    def calibration(self, x_DN: Array) -> Array:
        return x_DN[..., : self.n_calibration]

    def standardize(self, x_DN: Array) -> Array:
        """Mean 0 and variance 1 on the calibration rows."""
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
        ranks = np.asarray(levels * (self.n_calibration - 1), dtype=np.intp)
        return np.sort(self.calibration(x_N))[ranks]

    def thresholds(self, x_DN: Array, inputs: Array) -> Array:
        """For each listed input, its value in a random calibration row."""
        return x_DN[inputs, self.indices(self.n_calibration, *inputs.shape)][..., None]
