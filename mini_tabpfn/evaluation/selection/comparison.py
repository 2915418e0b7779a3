"""The scores by which fitted estimators are compared on a real table."""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.importance import permutation_importance
from mini_tabpfn.estimators.scoring import MIN_PROBABILITY
from mini_tabpfn.evaluation.metrics import classification_metrics, regression_metrics
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tabnet.explanation import Explanation
from mini_tabpfn.tabnet.stability import ImportanceStability

Scores = dict[str, float]

# The metrics that a model can be chosen by. The first of each kind is the default.
METRICS = {"classification": ["log_loss", "accuracy", "auc"], "regression": ["mae", "rmse"]}
HIGHER_IS_BETTER = ("accuracy", "auc")
# Diagnostics use a sample of the rows, so that they take less time than the fits do.
MAX_SAMPLE_ROWS = 5000  # for training scores and the search for leaks
MAX_SHUFFLED_CELLS, MIN_SHUFFLED_ROWS, MAX_SHUFFLES = 20_000, 100, 5  # for importances
MAX_EXPLAINED_ROWS = 2000  # for TabNet's masks


def choose_metric(requested: str | None, validation: Labelled) -> str:
    """Return the requested metric if these rows can have it, or the default if it is None."""
    kind, choices = validation.kind, METRICS[validation.kind]
    if requested not in (None, *choices):
        raise UserError(f"metric is {requested!r}; for {kind} choose from {', '.join(choices)}")
    if requested == "auc" and validation.y.nunique() < 2:
        raise UserError("the validation rows hold one class, so they have no AUC; use log_loss")
    return requested or choices[0]


def predict(estimator: Any, x: pd.DataFrame) -> np.ndarray:
    """Return a classifier's probabilities, or a regressor's predictions."""
    return estimator.predict_proba(x) if is_classifier(estimator) else estimator.predict(x)


def score(estimator: Any, x: pd.DataFrame, y: pd.Series) -> Scores:
    """Predict the rows `x`, and score the predictions against `y` by `score_predictions`."""
    return score_predictions(estimator, predict(estimator, x), y)


def score_predictions(estimator: Any, predicted: np.ndarray, y: pd.Series) -> Scores:
    """Score the output of `predict`.

    Returns
    -------
    dict of str to float
        Those of `classification_metrics`. Or those of `regression_metrics` and `rmse` = sqrt(mse),
        in the target's own units.
    """
    if not is_classifier(estimator):
        scores = regression_metrics(y.to_numpy(), predicted)
        return {"mae": scores["mae"], "rmse": math.sqrt(scores["mse"])} | scores
    # A class that training never saw gets a further column, of probability zero.
    labels, classes = pd.Series([*estimator.classes_, *y]).astype(str).factorize()
    probabilities = np.pad(predicted, [(0, 0), (0, len(classes) - predicted.shape[1])])
    return classification_metrics(labels[predicted.shape[1] :], probabilities, MIN_PROBABILITY)


def as_loss(scores: Scores, metric: str) -> float:
    """Return one score with the sign that makes lower better. NaN counts as the worst."""
    value = -scores[metric] if metric in HIGHER_IS_BETTER else scores[metric]
    return math.inf if math.isnan(value) else value


def importances(estimator: Any, validation: Labelled, metric: str, seed: int) -> pd.Series:
    """Return by how much shuffling each column worsens the validation metric, largest first."""
    max_rows = max(MIN_SHUFFLED_ROWS, MAX_SHUFFLED_CELLS // validation.x.shape[1])
    x, y = sample_rows(validation, max_rows)
    repeats = min(MAX_SHUFFLES, max_rows // len(y))
    return permutation_importance(
        estimator, x, y, lambda *args: as_loss(score(*args), metric), repeats, seed
    ).sort_values(ascending=False, kind="stable")


def tabnet_diagnostics(
    tabnet: Any, train: Labelled, validation: Labelled, n_seeds: int
) -> tuple[Explanation, ImportanceStability]:
    """Return a fitted TabNet's masks on validation rows, and the stability of its importances.

    With one seed the stability is estimated from the members. More seeds each cost a fit.
    """
    explanation = tabnet.explain(validation.x.iloc[:MAX_EXPLAINED_ROWS])
    if n_seeds == 1:
        return explanation, explanation.stability
    return explanation, tabnet.importance_stability(train.x, train.y, n_seeds)


def sample_rows(table: Labelled, max_rows: int = MAX_SAMPLE_ROWS) -> tuple[pd.DataFrame, pd.Series]:
    """Return `x` and `y` of a fixed random sample of the rows, in their order."""
    rows = np.sort(np.random.default_rng(0).permutation(len(table.y))[:max_rows])
    return table.x.iloc[rows], table.y.iloc[rows]
