"""What `mtp predict` says about each row, from the pretrained network or from a saved model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.estimators.ensemble import Ensemble
from mini_tabpfn.tables.cells import Floats
from mini_tabpfn.tables.schema import Schema

FLAG = "outside_training_range"


@dataclass(frozen=True)
class Predictor:
    """`numbers` gives class probabilities, or the mean and then the interval if there is one."""

    schema: Schema
    classes: np.ndarray | None
    numbers: Callable[[pd.DataFrame], Floats]

    @classmethod
    def of_ensemble(
        cls, ensemble: Ensemble, classes: np.ndarray | None, interval: float
    ) -> "Predictor":
        def numbers(rows: pd.DataFrame) -> Floats:
            if classes is None:
                return ensemble.mean_and_quantiles(rows, [(1 - interval) / 2, (1 + interval) / 2])
            return ensemble.probabilities(rows)

        return cls(ensemble.schema, classes, numbers)

    @classmethod
    def of_estimator(cls, estimator: Any, interval: float) -> "Predictor":
        classes = getattr(estimator, "classes_", None)
        if hasattr(estimator, "ensemble_"):
            return cls.of_ensemble(estimator.ensemble_, classes, interval)
        if classes is None:
            return cls(estimator.schema_, None, lambda rows: estimator.predict(rows)[:, None])
        return cls(estimator.schema_, classes, estimator.predict_proba)

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        # A chunk of a file may have nothing to fill in, and models refuse a table without rows.
        numbers = self.numbers(rows if len(rows) else rows.reindex([0]))[: len(rows)]
        if self.classes is None:
            answers = pd.DataFrame(
                numbers, rows.index, ["prediction", "lower", "upper"][: numbers.shape[1]]
            )
        else:
            answers = pd.DataFrame(numbers, rows.index, [f"probability_{c}" for c in self.classes])
            # As objects, whole numbers stay whole beside the gaps of rows that need no answer.
            answers.insert(0, "prediction", self.classes.astype(object)[numbers.argmax(1)])
        outside, names = self.schema.outside(self.schema.encode(rows)), np.array(self.schema.names)
        return answers.assign(**{FLAG: ["; ".join(names[row]) for row in outside]})
