"""Choose a model for one table on validation rows.

`contend` is never given the test rows, so nothing that it decides can depend on them.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.inspection import permutation_importance
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mini_tabpfn.estimators.catalogue import CANDIDATES, trial_settings
from mini_tabpfn.estimators.scaling import TreeEncoder, centre_and_unit
from mini_tabpfn.evaluation import metrics
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Schema

HIGHER_IS_BETTER = ("accuracy", "auc", "r2")
SAMPLE_ROWS = 5000  # for training scores and the search for leaks
SHUFFLED_CELLS = 20_000
LEAK_R2, LEAK_ERRORS_REMOVED = 0.98, 0.95


@dataclass(frozen=True)
class Trial:
    """One model with one setting. One that could not be fitted has a `failure` and no scores."""

    name: str
    settings: dict[str, Any]
    estimator: Any
    train: dict[str, float]
    validation: dict[str, float]
    seconds: float  # to fit, and to predict the validation rows
    failure: str = ""


def contend(
    names: Sequence[str],
    make: Callable[..., Any],
    train: Labelled,
    validation: Labelled,
    tune: int,
    seed: int,
) -> Iterator[Trial]:
    """Fit every model, simplest first, with its defaults and `tune` other settings."""
    if {"mlp", "tabnet"} & set(names):
        import torch

        torch.optim.AdamW([torch.zeros(1)])  # its first use loads modules: not a model's time
    x_train, y_train = _sample(train, SAMPLE_ROWS)
    for name in (name for name in CANDIDATES if name in names):
        for settings in trial_settings(name, tune, seed):
            estimator, start = make(name, **settings), time.perf_counter()
            try:
                estimator.fit(train.x, train.y)
                scores = score(estimator, validation.x, validation.y)
            except (ValueError, RuntimeError, MemoryError) as error:
                yield Trial(name, settings, None, {}, {}, math.nan, str(error) or repr(error))
                continue
            seconds = time.perf_counter() - start
            yield Trial(
                name, settings, estimator, score(estimator, x_train, y_train), scores, seconds
            )


def beats(challenger: Trial, holder: Trial | None, metric: str) -> bool:
    """A tie, to rounding, leaves the earlier and simpler trial in place."""
    if challenger.failure or holder is None:
        return not challenger.failure
    new, old = (_loss(trial.validation, metric) for trial in (challenger, holder))
    return new < old and not math.isclose(new, old, rel_tol=1e-9)


def predict(estimator: Any, x: pd.DataFrame) -> np.ndarray:
    return estimator.predict_proba(x) if is_classifier(estimator) else estimator.predict(x)


def score(estimator: Any, x: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    return score_predictions(estimator, predict(estimator, x), y)


def score_predictions(estimator: Any, predicted: np.ndarray, y: pd.Series) -> dict[str, float]:
    """Regression errors are in the target's own units."""
    if not is_classifier(estimator):
        scores = metrics.regression_metrics(y.to_numpy(), predicted)
        return {"mae": scores["mae"], "rmse": math.sqrt(scores["mse"])} | scores
    labels, classes = pd.Series([*estimator.classes_, *y]).astype(str).factorize()
    labels = labels[len(estimator.classes_) :]
    predicted = np.pad(predicted, [(0, 0), (0, len(classes) - predicted.shape[1])])
    floored = {"log_loss": metrics.log_loss(labels, predicted, metrics.MIN_PROBABILITY)}
    return metrics.classification_metrics(labels, predicted) | floored


def importances(estimator: Any, validation: Labelled, metric: str, seed: int) -> pd.Series:
    """By how much the metric worsens on validation rows when one column is shuffled."""
    rows = max(100, SHUFFLED_CELLS // validation.x.shape[1])
    x, y = _sample(validation, rows)
    result = permutation_importance(
        estimator,
        x,
        y,
        scoring=lambda *given: -_loss(score(*given), metric),
        n_repeats=min(5, rows // len(y)),
        random_state=seed,
    )
    return pd.Series(result.importances_mean, x.columns).sort_values(ascending=False, kind="stable")


def likely_leaks(schema: Schema, train: Labelled, validation: Labelled) -> dict[str, str]:
    """The columns that alone predict the target almost perfectly, each with the evidence."""
    (x_fit, y_fit), (x_new, y_new) = _sample(train, SAMPLE_ROWS), _sample(validation, SAMPLE_ROWS)
    n, y = len(y_fit), pd.concat([y_fit, y_new])
    x = np.vstack([schema.encode(x_fit), schema.encode(x_new)])
    x = TreeEncoder.fit(x[:n], schema.nominal).transform(x)
    leaks = {}
    for j in np.flatnonzero(schema.used):
        find = _gives_away_labels if train.classify else _gives_away_amounts
        if evidence := find(x[:, [j]], y, n):
            leaks[schema.names[j]] = evidence
    return leaks


def _gives_away_labels(column: np.ndarray, y: pd.Series, n_train: int) -> str | None:
    labels = y.astype(str).factorize()[0]
    fitted, new = np.split(labels, [n_train])
    tree = DecisionTreeClassifier(max_leaf_nodes=64 + labels.max(), random_state=0)
    wrong = tree.fit(column[:n_train], fitted).predict(column[n_train:]) != new
    majority_errors = (new != np.bincount(fitted).argmax()).sum()
    if majority_errors >= 5 and wrong.sum() <= (1 - LEAK_ERRORS_REMOVED) * majority_errors:
        return f"accuracy {1 - wrong.mean():.1%}"
    return None


def _gives_away_amounts(column: np.ndarray, y: pd.Series, n_train: int) -> str | None:
    centre, unit = centre_and_unit(y.to_numpy())
    if unit == 0 or len(y) - n_train < 5:
        return None
    fitted, new = np.split((y.to_numpy() - centre) / unit, [n_train])
    tree = DecisionTreeRegressor(max_leaf_nodes=64, random_state=0).fit(column[:n_train], fitted)
    if (r2 := metrics.regression_metrics(new, tree.predict(column[n_train:]))["r2"]) >= LEAK_R2:
        return f"R² {r2:.3f}"
    # A tree misses a smooth relation on few rows or in a long tail. Ranks do not.
    pair = pd.DataFrame({"x": column[:, 0], "y": y.to_numpy()})
    rho = pair.corr("spearman", min_periods=len(y) * 9 // 10).iat[0, 1]
    return f"rank correlation {rho:.3f}" if rho**2 >= LEAK_R2 else None


def _loss(scores: dict[str, float], metric: str) -> float:
    value = -scores[metric] if metric in HIGHER_IS_BETTER else scores[metric]
    return math.inf if math.isnan(value) else value


def _sample(table: Labelled, most: int) -> tuple[pd.DataFrame, pd.Series]:
    rows = np.sort(np.random.default_rng(0).permutation(len(table.y))[:most])
    return table.x.iloc[rows], table.y.iloc[rows]
