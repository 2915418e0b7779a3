"""Score models on a collection of real tables, all on the same splits.

The error on a table is 1 - ROC AUC for two classes, the log loss for more, and RMSE / std(y) for
regression. Tables are combined by the geometric mean of each model's error ratio to one reference
model, so that the scale of no single table decides.

A table may come with its own split. It is then scored whole and exactly as TabArena does, so that
published errors can stand beside ours: the RMSE stays in the target's units.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.estimators.scoring import MIN_PROBABILITY, log_loss
from mini_tabpfn.evaluation.metrics import auc
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.tables.collection import IS_TEST, RECORDED, NamedTable, read_folder, read_listing
from mini_tabpfn.tables.schema import MAX_ROWS, StrayTextWarning

ERROR_OFFSET = 0.01  # added to both sides of a ratio, or a nearly solved table would dominate
MIN_ERROR = 1e-12  # so that a perfect score has a logarithm
SKLEARN_TABLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")
TABARENA_MIN_PROBABILITY = 1.19e-7  # float32's epsilon, the floor of its log loss

Maker = Callable[[bool], Any]  # makes an unfitted classifier if given True, or else a regressor


class RealTable(NamedTable):
    """One table of a benchmark, with the splits and the error by which it is scored."""

    def splits(self, count: int, max_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the positions of the training and the test rows, for each of `count` shuffles.

        Two thirds of the rows train and the rest are scored, `max_rows` of each at most. A table
        with its own split yields only that, with all its rows.
        """
        if self.is_test is not None:
            yield np.flatnonzero(~self.is_test), np.flatnonzero(self.is_test)
            return
        n_train = min(len(self.y) * 2 // 3, max_rows)
        for seed in range(count):
            order = np.random.RandomState(seed).permutation(len(self.y))
            yield order[:n_train], order[n_train : n_train + max_rows]

    def error(self, estimator: Any, train: np.ndarray, test: np.ndarray) -> float:
        """Fit the estimator on the rows at `train`, and return its error on those at `test`.

        It is NaN if those rows cannot have one, as when all their targets are equal.
        """
        x, y = self.x.iloc[test], self.y[test]
        with warnings.catch_warnings(action="ignore", category=StrayTextWarning):
            estimator.fit(self.x.iloc[train], self.y[train])
            predicted = estimator.predict_proba(x) if self.classify else estimator.predict(x)
        shuffled = self.is_test is None
        if not self.classify:
            scale = (y.std() or math.nan) if shuffled else 1
            return float(np.sqrt(np.mean((predicted - y) ** 2)) / scale)
        if len(estimator.classes_) == 2:
            return 1 - auc((y == estimator.classes_[1]).astype(int), predicted)
        floor = MIN_PROBABILITY if shuffled else TABARENA_MIN_PROBABILITY
        return log_loss(y, predicted, estimator.classes_, floor)

    def score(self, make: Maker, splits: int, max_rows: int) -> dict[str, Any]:
        """Score a new estimator from `make` on each split that `self.splits` yields.

        Returns
        -------
        dict
            The table's `name` and `kind`, the mean `error`, and the mean `seconds` of a split.
        """
        parts = list(self.splits(splits, max_rows))
        estimators = [make(self.classify) for _ in parts]  # imports stay off the clock
        start = time.perf_counter()
        errors = [self.error(estimators.pop(), *rows) for rows in parts]
        seconds, error = (time.perf_counter() - start) / len(parts), pd.Series(errors).mean()
        return {"name": self.name, "kind": self.kind, "error": error, "seconds": seconds}


def load_tables(
    data: Path | None, target: str = "target", min_rows: int = 0, max_rows: int | None = None
) -> list[RealTable]:
    """Load a collection of tables.

    Parameters
    ----------
    data : Path or None
        A folder of table files. If it has an index.csv, only the tables listed there are loaded.
        None loads the tables that come with scikit-learn.
    target : str
        The column to predict in each file.
    min_rows, max_rows : int, optional
        Tables with fewer or more rows are left out. If index.csv gives `rows`, they are not read.

    Returns
    -------
    list of RealTable
        Either all have their own split, or none has.
    """
    sizes = range(min_rows, (MAX_ROWS if max_rows is None else max_rows) + 1)
    found = read_folder(data, target, sizes) if data else map(_sklearn_table, SKLEARN_TABLES)
    tables = [RealTable(**vars(table)) for table in found if len(table.y) in sizes]
    if not tables:
        raise UserError(f"no table has {min_rows:,} to {sizes.stop - 1:,} rows; widen that range")
    shuffled = [table.name for table in tables if table.is_test is None]
    if 0 < len(shuffled) < len(tables):
        raise UserError(f"{shuffled[0]!r} lacks the column {IS_TEST} of the other tables; add it")
    return tables


def _sklearn_table(name: str) -> RealTable:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return RealTable(name, x, y.to_numpy(), classify=name != "diabetes")


def recorded_scores(data: Path | None, tables: list[RealTable]) -> pd.DataFrame | None:
    """Read the scores in a folder's baselines.csv, of the models that cover every table."""
    if data is None or not (data / RECORDED).is_file():
        return None
    scores = read_listing(data / RECORDED, ["model", "name", "kind", "error", "seconds"])
    scores = scores[scores["name"].isin([table.name for table in tables])]
    scores = scores.groupby("model").filter(lambda own: len(own) == len(tables))
    return scores.assign(model=scores["model"] + " (recorded)", run="")


def log_ratios(scores: pd.DataFrame, reference: pd.Series, offset: float) -> pd.DataFrame:
    """Score each error by loss = log((error + offset) / (the reference's error + offset)).

    Parameters
    ----------
    scores : DataFrame
        One row per model, run and table, with the columns `model`, `run`, `name` and `error`.
    reference : Series
        The error to divide by, by the name of each table.
    offset : float

    Returns
    -------
    DataFrame
        The scores as `evaluation.paired` takes them, with each table as a task. The exponential of
        a mean loss is then an error ratio, and that of a difference the ratio of two models.
    """
    errors, divisors = scores["error"] + offset, scores["name"].map(reference) + offset
    loss = np.log(errors.clip(lower=MIN_ERROR) / divisors.clip(lower=MIN_ERROR))
    return scores.assign(tasks="", task_id=scores["name"], loss=loss)


def mean_errors(scores: pd.DataFrame, offset: float) -> pd.DataFrame:
    """Return each model's error (columns) on each table (rows), averaged over its seeds.

    That is the geometric mean of error + offset, less the offset, as in the error ratios.
    """

    def mean(errors: pd.Series) -> float:
        logs = np.log((errors + offset).clip(lower=MIN_ERROR))
        return errors.iloc[0] if len(errors) == 1 else np.exp(logs.mean()) - offset

    return scores.pivot_table("error", "name", "model", mean, dropna=False, sort=False)


def network_maker(network: InContextModel, **settings: Any) -> Maker:
    """Return a `Maker` of the pretrained estimators with this network and these arguments."""
    return partial(make_model, "mini_tabpfn", checkpoint=network, **settings)


class RealMonitor:
    """Tracks a network's error ratio to gradient boosting during training.

    To be cheap, it uses one split of each table and one ensemble member.

    Parameters
    ----------
    data : str
        A folder of tables, or "sklearn" for those that come with scikit-learn.
    """

    MAX_ROWS = 500

    def __init__(self, data: str) -> None:
        tables = load_tables(None if data == "sklearn" else Path(data).expanduser())
        self.tables = [replace(table, is_test=None) for table in tables]  # whole ones take too long
        self.reference = self._errors(partial(make_model, "gradient_boosting"))

    def __call__(self, network: InContextModel) -> dict[str, float]:
        """Return the geometric mean of the ratios, as a column for metrics.csv."""
        device = str(next(network.parameters()).device)
        errors = self._errors(network_maker(network, n_estimators=1, device=device))
        return {"real_error_ratio": float(np.exp(np.nanmean(np.log(errors / self.reference))))}

    def _errors(self, make: Maker) -> np.ndarray:
        return np.add([t.score(make, 1, self.MAX_ROWS)["error"] for t in self.tables], ERROR_OFFSET)
