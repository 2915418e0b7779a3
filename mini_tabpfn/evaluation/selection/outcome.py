"""Search and test on one split, and decide which split's test score is the headline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mini_tabpfn.estimators.catalogue import AVERAGE
from mini_tabpfn.evaluation.selection.averaging import average_trial
from mini_tabpfn.evaluation.selection.comparison import (
    HIGHER_IS_BETTER,
    Scores,
    predict,
    score,
    score_predictions,
)
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.search import Trial, choose, run_trials
from mini_tabpfn.evaluation.selection.splits import TableSplit

# A cautious split is clearly worse if its error is this many times the random split's. Two test
# sets of a hundred rows each often differ by a tenth.
CLEARLY_WORSE = 1.2


@dataclass(frozen=True)
class Outcome:
    """The search on one split, and the test of its winner.

    Attributes
    ----------
    split : TableSplit
        The rows.
    trials : list of Trial
        Every trial, without its estimator.
    best : dict of str to Trial
        The best trial of each candidate that could be fitted, and the average of the best.
    chosen : Trial
        The winner.
    predicted : ndarray
        Its predictions, or class probabilities, for the test rows.
    test, mean_test : dict of str to float
        The test scores of the winner, and of the mean baseline.
    """

    split: TableSplit
    trials: list[Trial]
    best: dict[str, Trial]
    chosen: Trial
    predicted: np.ndarray
    test: Scores
    mean_test: Scores

    def error(self, metric: str) -> float:
        """Return a test score as a distance from the perfect one."""
        return 1 - self.test[metric] if metric in HIGHER_IS_BETTER else self.test[metric]


def search_and_test(
    config: SelectionConfig,
    split: TableSplit,
    metric: str,
    checkpoint: Path | None,
    on_trial: Callable[[Trial], None],
) -> Outcome:
    """Choose a model by `metric` on the validation rows, and only then score the test rows.

    `on_trial` is called after each fit, and `checkpoint` is as for `run_trials`.
    """
    trials: list[Trial] = []

    def record(trial: Trial) -> Trial:
        on_trial(trial)
        trials.append(replace(trial, estimator=None))
        return trial

    fitted = run_trials(config, split.train, split.validation, checkpoint)
    best, chosen = choose(map(record, fitted), config.models, metric)
    if AVERAGE in config.models:
        rows = split.train, split.validation, split.folds
        average = record(average_trial(config, trials, best, *rows, metric, checkpoint))
        best, chosen = choose([*best.values(), average], config.models, metric)
    predicted = predict(chosen.estimator, split.test.x)
    test = score_predictions(chosen.estimator, predicted, split.test.y)
    mean_test = score(best["mean"].estimator, split.test.x, split.test.y)
    return Outcome(split, trials, best, chosen, predicted, test, mean_test)


def choose_headline(outcomes: list[Outcome], metric: str) -> Outcome:
    """Return the first outcome, unless a later, cautious one is clearly worse: then the worst."""
    first, *cautious = outcomes
    worse = [each for each in cautious if each.error(metric) > CLEARLY_WORSE * first.error(metric)]
    return max(worse, key=lambda outcome: outcome.error(metric), default=first)
