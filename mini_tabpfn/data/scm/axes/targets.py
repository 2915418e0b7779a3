"""The `target` axis: from noisy scores to labels or numbers, one per row.

`score(width)` returns [width, rows] of signal plus noise; a component calls it once. Its YAML file
gives the task's `kind`, and may give `classes` of its own in place of the prior's range.
"""

from collections.abc import Callable

import numpy as np

from mini_tabpfn.data.scm.config import Range
from mini_tabpfn.data.scm.draw import Array, Draw

Score = Callable[[int], Array]


def _cut(draw: Draw, score_N: Array, weight_K: Array) -> Array:
    """Cut the score into consecutive intervals, with shares in proportion to the weights."""
    bound_K = weight_K.cumsum()
    return draw.quantile(score_N, bound_K[:-1] / bound_K[-1]).searchsorted(score_N)


def _standard_score(draw: Draw, score: Score) -> Array:
    return draw.standardize(score(1))[0]


def binary(draw: Draw, score: Score, *, minority: Range) -> Array:
    """One threshold on one score."""
    share, score_N = draw.log_uniform(*minority), score(1)[0]
    share = min(share if draw.chance(0.5) else 1 - share, 1)
    return (score_N > draw.quantile(score_N, max(share, 0))) ^ draw.chance(0.5)


def imbalanced(draw: Draw, score: Score, *, minority: Range) -> Array:
    """A binary target with a rare class."""
    return binary(draw, score, minority=minority)


def multiclass(draw: Draw, score: Score) -> Array:
    """The class is the nearest of K centres, taken from calibration rows, in several scores."""
    score_WN = score(draw.count(2, min(draw.n_classes, 8)))
    centre_WK = score_WN[:, : draw.n_classes]
    if draw.chance(0.6):  # centres at equal distance from the middle give more even classes
        centre_WK = centre_WK / np.sqrt((centre_WK**2).sum(0) + 1e-12)
    return (score_WN.T @ centre_WK - 0.5 * (centre_WK**2).sum(0)).argmax(1)


def ordered(draw: Draw, score: Score) -> Array:
    """Grades: consecutive intervals of one score, often with rare extremes."""
    position_K = np.linspace(-1, 1, draw.n_classes)
    weight_K = np.exp(0.4 * draw.normal(len(position_K)) - draw.uniform(0, 2.5) * position_K**2)
    return _cut(draw, score(1)[0], weight_K)


def many_class(draw: Draw, score: Score) -> Array:
    """A taxonomy: one score picks a family, and a second a class within it."""
    families = np.array_split(draw.rng.permutation(draw.n_classes), round(draw.n_classes**0.5))
    coarse_N, fine_N = score(2)
    family_N = _cut(draw, coarse_N, np.sqrt(draw.importance(len(families))))
    options = [family[_cut(draw, fine_N, draw.between(1, 3, len(family)))] for family in families]
    return np.stack(options)[family_N, np.arange(draw.n_rows)]


def regression(draw: Draw, score: Score) -> Array:
    """The score itself."""
    return score(1)[0]


def skewed(draw: Draw, score: Score, *, strength: Range) -> Array:
    """exp(strength score): positive with a long right tail, so effects and noise multiply."""
    log_N = draw.uniform(*strength) * _standard_score(draw, score).clip(-4, 4)
    return np.exp(np.minimum(log_N, 20))


def counts(draw: Draw, score: Score, *, mean: Range) -> Array:
    """Poisson counts with the rate mean exp(a score), for a random a."""
    rate_N = draw.log_uniform(*mean) * skewed(draw, score, strength=[0.4, 1])
    calibration_N = draw.rng.poisson(draw.calibration(rate_N))
    return np.concatenate((calibration_N, draw.row_rng.poisson(rate_N[draw.n_calibration :])))


def zero_inflated(draw: Draw, score: Score, *, zeros: Range) -> Array:
    """max(skewed amount - q, 0), where q is the amount's quantile at the share `zeros`."""
    amount_N = skewed(draw, score, strength=[0.2, 0.9])
    return np.maximum(amount_N - draw.quantile(amount_N, min(draw.uniform(*zeros), 1)), 0)


def clipped(draw: Draw, score: Score, *, share: Range) -> Array:
    """Capped at a ceiling, and at times at a floor too."""
    y_N, level = score(1)[0], min(draw.uniform(*share), 1)
    floor = draw.quantile(y_N, level) if draw.chance(0.4) else None
    return y_N.clip(floor, draw.quantile(y_N, 1 - level))


def rating(draw: Draw, score: Score, *, steps: Range) -> Array:
    """A few whole numbers, floor(steps score + b), for a standardised score and a random b."""
    return np.floor(draw.log_uniform(*steps) * _standard_score(draw, score) + draw.uniform(0, 1))
