"""What stands between a table and the network: bounds, skew, copies and calibration.

`preparation.py` makes the choices that depend on the table, as plain data. A `Learner` is built
from the rows and those choices, so a saved model needs to make none of them again.

Shape letters: B (always 1), N rows, Q query rows, P columns, K classes, M mixture components.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from mini_tabpfn.estimators import repeats
from mini_tabpfn.estimators.distribution import LogScale, TargetDistribution
from mini_tabpfn.estimators.ensemble import Ensemble, LabelledRows
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.tables.cells import Floats


@dataclass(frozen=True)
class Choices:
    """How one table is put to the network. The defaults leave the network's answers as they are."""

    floor: float = -math.inf  # below which no answer lies
    zero_inflated: bool = False  # one ensemble says whether the target is zero, another how large
    log_scale: LogScale | None = None  # on which the network sees a skewed target
    temperature: float = 1.0  # multiplies a distribution's width, or divides the log probabilities
    copy_probability: float = 0.0  # that a row which repeats a training row has its label too


class Learner:
    """Answers encoded rows, with the ensembles that the choices ask for."""

    def __init__(
        self, network: InContextModel, rows: LabelledRows, choices: Choices, members: int, seed: int
    ) -> None:
        self.rows, self.choices = rows, choices
        self.copies: repeats.Copies | None = None
        self.is_positive = None
        if choices.zero_inflated:
            positive = rows._replace(y_N=(rows.y_N > 0).astype(np.int64), n_classes=2)
            self.is_positive = Ensemble(network, positive, members, seed)
            rows = rows.take(rows.y_N > 0)
        self.ensemble = Ensemble(network, rows._replace(y_N=self._scaled(rows.y_N)), members, seed)

    def probabilities(self, x_QP: Floats) -> Floats:
        """Return the class probabilities, as [Q, K]."""
        probabilities_QK = tempered(self.ensemble.probabilities(x_QP), self.choices.temperature)
        if self.choices.copy_probability:
            share_Q, label_Q = self._matches(x_QP)
            probabilities_QK *= 1 - share_Q[:, None]
            probabilities_QK[np.arange(len(x_QP)), label_Q] += share_Q
        return probabilities_QK

    def distribution(self, x_QP: Floats) -> TargetDistribution:
        """Return the distribution of a numeric target."""
        choices = self.choices
        distribution = TargetDistribution(
            self.ensemble.mixture(x_QP), choices.log_scale, choices.floor
        )
        if choices.temperature != 1:
            distribution = distribution.widened(choices.temperature)
        if self.is_positive is not None:
            zero_Q = self.is_positive.probabilities(x_QP)[:, 0]
            distribution = distribution.with_point_mass(zero_Q, np.zeros(len(x_QP)))
        if choices.copy_probability:
            distribution = distribution.with_point_mass(*self._matches(x_QP))
        return distribution

    def _scaled(self, y_N: np.ndarray) -> np.ndarray:
        log_scale = self.choices.log_scale
        return y_N if log_scale is None else log_scale.forward(torch.tensor(y_N)).numpy()

    def _matches(self, x_QP: Floats) -> tuple[Floats, np.ndarray]:
        """Return the probability that each row is a copy of a training row, and its label."""
        self.copies = self.copies or repeats.Copies(self.rows.x_NP, self.rows.y_N)
        found_Q, label_Q = self.copies.find(x_QP)
        return self.choices.copy_probability * found_Q, label_Q


def tempered(probabilities_QK: Floats, temperature: float) -> Floats:
    """Return probabilities^(1 / temperature), normalised. Above 1, they become less extreme."""
    powers_QK = probabilities_QK ** (1 / temperature)
    return powers_QK / powers_QK.sum(1, keepdims=True)
