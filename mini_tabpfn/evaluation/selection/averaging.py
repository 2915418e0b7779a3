"""Average the best candidates, and score that average on rows that did not pick its members.

The validation rows pick the members, so the average's plain score on them would be too good. It is
cross-validated instead: each fold is predicted by the average that the other folds pick. All of
this works on stored predictions, so nothing is fitted again. Nothing here is given the test rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.estimators.average import AverageClassifier, AverageRegressor
from mini_tabpfn.estimators.catalogue import AVERAGE
from mini_tabpfn.evaluation.selection.comparison import (
    Scores,
    as_loss,
    sample_rows,
    score_predictions,
)
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.search import Trial, choose
from mini_tabpfn.tables.reading import Labelled

Scorer = Callable[[np.ndarray, pd.Series], Scores]


def average_trial(
    config: SelectionConfig,
    trials: Sequence[Trial],
    best: dict[str, Trial],
    train: Labelled,
    validation: Labelled,
    folds: np.ndarray,
    metric: str,
    checkpoint: Path | None,
) -> Trial:
    """Return the average of the best candidates as one more trial.

    Parameters
    ----------
    config : SelectionConfig
        The seed, and the columns that hold codes.
    trials : sequence of Trial
        Every trial, since the choice of a candidate's settings is cross-validated too.
    best : dict of str to Trial
        The best trial of each candidate, with its estimator.
    train, validation : Labelled
        The rows that the trials were fitted on, and scored on.
    folds : ndarray of shape (validation rows,)
        The fold of each validation row.
    metric : str
        The score that members are picked by.
    checkpoint : Path or None
        The network of the `mini_tabpfn` candidate.

    Returns
    -------
    Trial
        Its estimator averages the members that all validation rows pick, and its validation scores
        are the cross-validated ones. Its seconds are the sum of its members'.
    """
    usable = [trial for trial in trials if not trial.failure and trial.name != "mean"]
    if len({trial.name for trial in usable}) < 2:
        return Trial(AVERAGE, {}, None, failure="fewer than two models could be fitted")
    if len(np.unique(folds)) < 2:
        return Trial(AVERAGE, {}, None, failure="it needs two distinct validation rows or groups")
    score = partial(score_predictions, best[usable[0].name].estimator)  # all have the same classes
    pick = partial(pick_members, usable, validation.y, score, metric)

    out_of_fold = np.empty(usable[0].predicted["validation"].shape)
    for fold in np.unique(folds):
        held_out = folds == fold
        out_of_fold[held_out] = _mean_prediction(pick(~held_out), "validation")[held_out]

    members = [best[trial.name] for trial in pick(np.ones(len(folds), bool))]
    settings = {trial.name: trial.settings for trial in members}
    average = AverageClassifier if train.classify else AverageRegressor
    estimator = average(settings, config.codes_among(train.x.columns), checkpoint, config.seed)
    return Trial(
        AVERAGE,
        {"members": settings},
        estimator.adopt([trial.estimator for trial in members]),
        train=score(_mean_prediction(members, "train"), sample_rows(train)[1]),
        validation=score(out_of_fold, validation.y),
        seconds=sum(trial.seconds for trial in members),
    )


def pick_members(
    trials: Sequence[Trial], y: pd.Series, score: Scorer, metric: str, rows: np.ndarray
) -> list[Trial]:
    """Return the best k candidates on the flagged validation rows, for the best k from 2 up.

    Each candidate enters with its best trial on those rows. Ties go to the simpler candidate, and
    to the smaller k. The weights are equal, since few rows fit weights badly.
    """

    def scores_of(members: Sequence[Trial]) -> Scores:
        return score(_mean_prediction(members, "validation")[rows], y[rows])

    rescored = [replace(trial, validation=scores_of([trial])) for trial in trials]
    best, _ = choose(rescored, [trial.name for trial in trials], metric)
    ranked = sorted(best.values(), key=lambda trial: as_loss(trial.validation, metric))
    leaders = (ranked[:k] for k in range(2, len(ranked) + 1))
    return min(leaders, key=lambda members: as_loss(scores_of(members), metric))


def _mean_prediction(members: Sequence[Trial], side: str) -> np.ndarray:
    return np.mean([trial.predicted[side] for trial in members], axis=0)
