"""The columns that `mtp predict` adds to each row, from any fitted estimator of this package."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from mini_tabpfn.tables.schema import Schema

FLAG = "outside_training_range"


class Predictor:
    """Turn an estimator's predictions into a table with one row for each input row.

    Parameters
    ----------
    estimator : fitted estimator
        Any estimator of this package.
    interval : float
        The coverage of the central prediction interval, such as 0.9. Only a regressor that has
        `predict_distribution` gives one.
    """

    def __init__(self, estimator: Any, interval: float) -> None:
        self.estimator, self.interval = estimator, interval
        self.schema: Schema = estimator.schema_
        self.classes: np.ndarray | None = getattr(estimator, "classes_", None)

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `prediction`, then class probabilities or `lower` and `upper`, then `FLAG`.

        `FLAG` names the columns in which a row lies outside the training range.
        """
        # A chunk of a file may have no row to predict, and estimators refuse an empty table.
        columns = self._predict(rows if len(rows) else rows.reindex([0]))
        table = pd.DataFrame(columns)[: len(rows)].set_axis(rows.index)
        outside, names = self.schema.outside(self.schema.encode(rows)), np.array(self.schema.names)
        return table.assign(**{FLAG: ["; ".join(names[row]) for row in outside]})

    def _predict(self, rows: pd.DataFrame) -> dict[str, Any]:
        if self.classes is not None:
            probabilities = self.estimator.predict_proba(rows)
            names = [f"probability_{label}" for label in self.classes]
            # As objects, integer labels stay integers beside the empty cells of other rows.
            labels = self.classes.astype(object)[probabilities.argmax(1)]
            return {"prediction": labels, **dict(zip(names, probabilities.T, strict=True))}
        if not hasattr(self.estimator, "predict_distribution"):
            return {"prediction": self.estimator.predict(rows)}
        mixture = self.estimator.predict_distribution(rows)  # one pass gives mean and interval
        tails = torch.tensor([1 - self.interval, 1 + self.interval], dtype=torch.float64) / 2
        lower, upper = mixture.quantiles(tails)[0].numpy().T
        return {"prediction": mixture.mean[0].numpy(), "lower": lower, "upper": upper}
