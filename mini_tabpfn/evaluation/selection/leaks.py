"""Find columns that alone predict the target almost perfectly.

Such a column is usually computed from the target, as a sales tax is from the price, and will not be
known when a prediction is needed. Each column gets a small decision tree of its own, which is
fitted on training rows and scored on validation rows.
"""

import re

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mini_tabpfn.estimators.scaling import TargetScaler, TreeEncoder
from mini_tabpfn.evaluation.metrics import regression_metrics
from mini_tabpfn.evaluation.selection.comparison import sample_rows
from mini_tabpfn.evaluation.selection.copies import outcomes_of
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Schema

# These two are high, so that a strong but honest feature is not reported.
MIN_R2, MIN_ERRORS_REMOVED = 0.98, 0.95
MIN_ROWS = 5  # on fewer validation rows, a column can be right by chance
MAX_CODE = 2  # letters; a label such as "no" or "A" is in many texts by chance
MAX_LEAVES = 64  # enough to follow a curve closely, and too few to memorise a large sample


def likely_leaks(schema: Schema, train: Labelled, validation: Labelled) -> dict[str, str]:
    """Return the name of each suspect column with the reason, such as {"tax": "R² 0.999"}."""
    (x_train, y_train), (x_validation, y_validation) = sample_rows(train), sample_rows(validation)
    n_train, y = len(y_train), pd.concat([y_train, y_validation])
    outcomes = outcomes_of(y_train, train.classify)
    x = np.vstack([schema.encode(x_train, outcomes), schema.encode(x_validation)])
    x = TreeEncoder.fit(x[:n_train], schema.nominal).transform(x)
    check = _classification_leak if train.classify else _regression_leak
    # A date may well explain a smooth series. The split by time is what checks that.
    skipped, column_of = ("unused",) if train.classify else ("unused", "date"), schema.column_of
    reasons = {
        column.name: check(x[:, column_of == j], y, n_train)
        for j, column in enumerate(schema.columns)
        if column.kind not in skipped
    }
    return {name: reason for name, reason in reasons.items() if reason}


def names_label(train: Labelled, name: str) -> bool:
    """Tell whether the texts of some class mostly hold its label or the target's name.

    An example is "Closed as fraud" in the rows whose `outcome` is fraud, or whose `fraud` is 1.
    """
    x, y = sample_rows(train)
    for label, texts in x[name].groupby(y):
        words = [re.escape(word) for word in (str(label), str(y.name)) if len(word) > MAX_CODE]
        found = texts.astype(str).str.contains(rf"\b(?:{'|'.join(words)})", case=False)
        if words and found.mean() > 0.5:
            return True
    return False


def _classification_leak(column: np.ndarray, y: pd.Series, n_train: int) -> str | None:
    """Check that the tree's errors <= (1 - MIN_ERRORS_REMOVED) * the majority class's errors."""
    labels = y.astype(str).factorize()[0]
    y_train, y_validation = np.split(labels, [n_train])
    tree = DecisionTreeClassifier(max_leaf_nodes=MAX_LEAVES + labels.max(), random_state=0)
    wrong = tree.fit(column[:n_train], y_train).predict(column[n_train:]) != y_validation
    majority_errors = (y_validation != np.bincount(y_train).argmax()).sum()
    if majority_errors < MIN_ROWS or wrong.sum() > (1 - MIN_ERRORS_REMOVED) * majority_errors:
        return None
    # On a few validation rows an honest column can be lucky, as the iris's petal width often is.
    wrong = (
        cross_val_predict(tree, column, labels, cv=KFold(shuffle=True, random_state=0)) != labels
    )
    majority_errors = len(labels) - np.bincount(labels).max()
    leak = 1 - wrong.sum() / majority_errors > MIN_ERRORS_REMOVED
    return f"accuracy {1 - wrong.mean():.1%}" if leak else None


def _regression_leak(column: np.ndarray, y: pd.Series, n_train: int) -> str | None:
    """Check that the tree's R², or the square of Spearman's correlation, reaches MIN_R2."""
    scaler = TargetScaler.fit(y.to_numpy())
    if scaler.scale == 0 or len(y) - n_train < MIN_ROWS:
        return None
    y_train, y_validation = np.split(scaler.transform(y.to_numpy()), [n_train])
    tree = DecisionTreeRegressor(max_leaf_nodes=MAX_LEAVES, random_state=0)
    predicted = tree.fit(column[:n_train], y_train).predict(column[n_train:])
    if (r2 := regression_metrics(y_validation, predicted)["r2"]) >= MIN_R2:
        return f"R² {r2:.3f}"
    # A tree misses a smooth relation on few rows or in a long tail, which ranks do not.
    # The column must be present in nine rows of ten.
    pair = pd.DataFrame({"x": column[:, 0], "y": y.to_numpy()})
    rho = pair.corr("spearman", min_periods=len(y) * 9 // 10).iat[0, 1]
    return f"rank correlation {rho:.3f}" if rho**2 >= MIN_R2 else None
