"""Fit every candidate model, and choose the one with the best validation score.

Nothing here is given the test rows, so the choice cannot depend on them.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import CANDIDATES, make_model, trial_settings
from mini_tabpfn.evaluation.selection.comparison import (
    Scores,
    as_loss,
    predict,
    sample_rows,
    score_predictions,
)
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.tables.reading import Labelled


@dataclass
class Trial:
    """One candidate, fitted with one setting of its hyperparameters.

    Attributes
    ----------
    name : str
        The candidate's name in the catalogue.
    settings : dict
        The hyperparameters that differ from its defaults.
    estimator : estimator
        The scikit-learn estimator.
    train, validation : dict of str to float
        Its scores on a sample of the training rows, and on all validation rows.
    seconds : float
        The time to fit, and to predict the validation rows.
    failure : str
        Why it could not be fitted. A trial that failed has no scores.
    predicted : dict of str to ndarray
        The predictions or probabilities behind those scores, under "train" and "validation".
    """

    name: str
    settings: dict[str, Any]
    estimator: Any
    train: Scores = field(default_factory=dict)
    validation: Scores = field(default_factory=dict)
    seconds: float = math.nan
    failure: str = ""
    predicted: dict[str, np.ndarray] = field(default_factory=dict)

    def score(self, side: str, x: pd.DataFrame, y: pd.Series) -> Scores:
        """Score the estimator on some rows, and keep its predictions under `side`."""
        self.predicted[side] = predict(self.estimator, x)
        return score_predictions(self.estimator, self.predicted[side], y)


def run_trials(
    config: SelectionConfig, train: Labelled, validation: Labelled, checkpoint: Path | None
) -> Iterator[Trial]:
    """Fit and score each candidate with its defaults and `config.tune` random settings.

    Parameters
    ----------
    config : SelectionConfig
        The candidates and the seed. `mean` is always fitted, as the baseline of the report.
    train, validation : Labelled
        The rows to fit on, and those to score on.
    checkpoint : Path or None
        The network of the `mini_tabpfn` candidate. None is the bundled one.

    Yields
    ------
    Trial
        From the simplest candidate to the most complex.
    """
    if {"mlp", "tabnet"} & set(config.models):
        # Making the first optimiser imports modules, which must not count as a candidate's time.
        torch.optim.AdamW([torch.zeros(1)])
    codes = config.codes_among(train.x.columns)
    shared: dict[str, Any] = {"categorical_features": codes, "checkpoint": checkpoint}
    for name in (name for name in CANDIDATES if name in (*config.models, "mean")):
        for settings in trial_settings(name, config.tune, config.seed):
            estimator = make_model(name, train.classify, seed=config.seed, **shared, **settings)
            trial, start = Trial(name, settings, estimator), time.perf_counter()
            try:
                estimator.fit(train.x, train.y)
                trial.validation = trial.score("validation", validation.x, validation.y)
                trial.seconds = time.perf_counter() - start
                trial.train = trial.score("train", *sample_rows(train))
            except (ValueError, RuntimeError, MemoryError) as error:
                trial.failure = str(error) or repr(error)
            yield trial


def choose(
    trials: Iterable[Trial], names: Sequence[str], metric: str
) -> tuple[dict[str, Trial], Trial]:
    """Choose by the validation score. A tie goes to the earlier, and so simpler, trial.

    Parameters
    ----------
    trials : iterable of Trial
        Only each candidate's best is kept in memory.
    names : sequence of str
        The candidates that may win.
    metric : str
        The score to choose by.

    Returns
    -------
    best : dict of str to Trial
        The best trial of each candidate that could be fitted.
    chosen : Trial
        The best of those among `names`.
    """
    best: dict[str, Trial] = {}
    chosen = None
    for trial in trials:
        if _is_better(trial, best.get(trial.name), metric):
            best[trial.name] = trial
        if trial.name in names and _is_better(trial, chosen, metric):
            chosen = trial
    if chosen is None:
        raise UserError(f"no model could be fitted ({trial.failure}); choose others with models=")
    return best, chosen


def _is_better(trial: Trial, best: Trial | None, metric: str) -> bool:
    """Tell whether a trial beats the best so far by more than a rounding error."""
    if trial.failure or best is None:
        return not trial.failure
    new, old = as_loss(trial.validation, metric), as_loss(best.validation, metric)
    return new < old and not math.isclose(new, old)
