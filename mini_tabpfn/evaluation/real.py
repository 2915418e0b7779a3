"""Scores on real tables, with every model on the same splits.

The error is 1 - ROC AUC for two classes, log loss for more, and RMSE in standard deviations of the
target for regression. Tables are combined as the geometric mean of error ratios to one reference
model, so that no table's scale decides.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation.metrics import MIN_PROBABILITY, auc, log_loss
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.tables.options import ReadOptions, check_kind
from mini_tabpfn.tables.reading import Reader
from mini_tabpfn.tables.schema import StrayTextWarning

MIN_ROWS = 6
FLOOR = 0.01  # added to both sides of a ratio, or a nearly solved table would dominate
SHIPPED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
INDEX, RECORDED = "index.csv", "baselines.csv"
# The gaps of `pandas.read_csv`, with which benchmark tables are usually read, and the UCI's "?".
GAPS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?"]

Maker = Callable[[bool], Any]  # an unfitted estimator: for classification, or not


@dataclass(frozen=True)
class RealTable:
    name: str
    x: pd.DataFrame
    y: np.ndarray
    classify: bool

    @property
    def kind(self) -> str:
        return "classification" if self.classify else "regression"

    def splits(self, count: int, max_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Two thirds of the rows train and the rest are scored, `max_rows` of each at most."""
        n_train = min(len(self.y) * 2 // 3, max_rows)
        for seed in range(count):
            order = np.random.RandomState(seed).permutation(len(self.y))
            yield order[:n_train], order[n_train : n_train + max_rows]

    def error(self, estimator: Any, train: np.ndarray, test: np.ndarray) -> float:
        """NaN if the scored rows cannot have one, for their targets are all alike."""
        x, y = self.x.iloc[test], self.y[test]
        with warnings.catch_warnings(action="ignore", category=StrayTextWarning):
            estimator.fit(self.x.iloc[train], self.y[train])
            predicted = estimator.predict_proba(x) if self.classify else estimator.predict(x)
        if not self.classify:
            return float(np.sqrt(np.mean((predicted - y) ** 2)) / (y.std() or math.nan))
        if len(estimator.classes_) == 2:
            return 1 - auc((y == estimator.classes_[1]).astype(int), predicted)
        # A class that training never saw has the place -1, which picks the zeros added here.
        places = pd.Index(estimator.classes_).get_indexer(y)
        return log_loss(places, np.pad(predicted, [(0, 0), (0, 1)]), MIN_PROBABILITY)

    def score(self, make: Maker, splits: int, max_rows: int) -> dict[str, Any]:
        """The mean over splits of the error, and of the seconds to fit and predict."""
        estimators = [make(self.classify) for _ in range(splits)]  # imports stay off the clock
        start = time.perf_counter()
        errors = [self.error(estimators.pop(), *rows) for rows in self.splits(splits, max_rows)]
        seconds, error = (time.perf_counter() - start) / splits, pd.Series(errors).mean()
        return {"name": self.name, "kind": self.kind, "error": error, "seconds": seconds}


def load_tables(data: Path | None, target: str = "target") -> list[RealTable]:
    """The tables that scikit-learn ships, or a folder's: those in its index.csv, or else all."""
    if data is None:
        shipped = {name: getattr(datasets, f"load_{name}")(as_frame=True) for name in SHIPPED}
        return [
            RealTable(name, table.data, table.target.to_numpy(), name != "diabetes")
            for name, table in shipped.items()
        ]
    files = {
        file.name[: -len(suffix)]: file
        for file in sorted(data.glob("*"))
        for suffix in SUFFIXES
        if file.name.lower().endswith(suffix) and file.name not in (INDEX, RECORDED)
    }
    kinds = dict.fromkeys(files, "auto")
    if (data / INDEX).is_file():
        kinds = dict(read_listing(data / INDEX, ["name", "kind"]).to_numpy().tolist())
    if not kinds:
        raise UserError(
            f"{data} is not a folder of tables; give one with {', '.join(SUFFIXES)} files"
        )
    tables = []
    for name, kind in kinds.items():
        check_kind(kind)
        if name not in files:
            raise UserError(f"{data / INDEX} lists {name!r}, which has no file; add it or its file")
        table = Reader(ReadOptions(gaps=GAPS)).labelled(files[name], target, kind)
        if len(table.y) < MIN_ROWS or table.y.nunique() < 2:
            raise UserError(f"{files[name]} needs {MIN_ROWS} rows, and targets that differ")
        tables.append(RealTable(name, table.x, table.y.to_numpy(), table.classify))
    return tables


def read_listing(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        return pd.read_csv(path, usecols=columns, dtype={"name": str})[columns]
    except ValueError as error:
        raise UserError(f"{path} needs the columns {', '.join(columns)}; mend it") from error


def recorded_scores(data: Path | None, tables: list[RealTable]) -> pd.DataFrame | None:
    """Other models' scores from a folder's baselines.csv, for those that cover every table."""
    if data is None or not (data / RECORDED).is_file():
        return None
    scores = read_listing(data / RECORDED, ["model", "name", "kind", "error", "seconds"])
    scores = scores[scores["name"].isin([table.name for table in tables])]
    scores = scores.groupby("model").filter(lambda own: len(own) == len(tables))
    return scores.assign(model=scores["model"] + " (recorded)")


def error_ratios(scores: pd.DataFrame, reference: str) -> pd.DataFrame:
    """[tables, models], from rows of model, name, kind and error."""
    errors = scores.pivot(index=["kind", "name"], columns="model", values="error") + FLOOR
    return errors.div(errors[reference], axis=0)


def network_maker(network: InContextModel, **settings: Any) -> Maker:
    return partial(make_model, "mini_tabpfn", checkpoint=network, **settings)


class RealMonitor:
    """The error ratio to gradient boosting as training goes: one split, one member, to be cheap."""

    ROWS = 500

    def __init__(self, data: str) -> None:
        self.tables = load_tables(None if data == "sklearn" else Path(data).expanduser())
        self.reference = self._errors(partial(make_model, "gradient_boosting"))

    def __call__(self, network: InContextModel) -> dict[str, float]:
        device = str(next(network.parameters()).device)
        errors = self._errors(network_maker(network, n_estimators=1, device=device))
        return {"real_error_ratio": float(np.exp(np.nanmean(np.log(errors / self.reference))))}

    def _errors(self, make: Maker) -> np.ndarray:
        return FLOOR + np.array([table.score(make, 1, self.ROWS)["error"] for table in self.tables])
