"""Plot the error and the coverage of 90% intervals against the number of training rows.

    python scripts/learning_curves.py DATA

DATA is a folder of tables with a given split, as `mtp eval-real` takes it, which holds the tables
of `REAL`. The figure goes to docs/images/learning_curves.png, and the numbers to the terminal.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation.real import RealTable
from mini_tabpfn.reporting.plots import panels
from mini_tabpfn.reporting.text import show_table

FIGURE = Path(__file__).parents[1] / "docs" / "images" / "learning_curves.png"
REAL = {"diamonds": False, "houses": False, "GiveMeSomeCredit": True}  # True for classes
SIZES = [100, 300, 1000, 2000, 2001, 3000, 10_000, 30_000, 100_000]  # blocks begin past 2,000
TEST_ROWS, WIDE_ROWS = 5000, 10_000
COVERAGE_BAND = 0.86, 0.94


def tables(data: Path) -> Iterator[RealTable]:
    """Yield tables whose last `TEST_ROWS` rows are for testing."""
    rng, n_rows = np.random.default_rng(0), SIZES[-1] + TEST_ROWS
    x, y = make_friedman1(n_rows, noise=1.0, random_state=0)
    yield RealTable("made up: Friedman 1", pd.DataFrame(x), y, classify=False)

    code, x = rng.integers(400, size=n_rows), rng.normal(size=(n_rows, 5))
    y = rng.normal(size=400)[code] + x.sum(1) + rng.normal(0, 0.5, n_rows)
    coded = pd.DataFrame(x).assign(code=pd.Categorical(code))
    yield RealTable("made up: linear, 400 levels", coded, y, classify=False)

    x = rng.normal(size=(WIDE_ROWS + TEST_ROWS, 500))
    y = x[:, :5].sum(1) + rng.normal(0, 0.3, len(x))
    yield RealTable("made up: 5 of 500 columns", pd.DataFrame(x), y, classify=False)

    for name, classify in REAL.items():
        table = pd.read_csv(data / f"{name}.csv.gz").sample(frac=1, random_state=0)
        is_test = table.pop("is_test") == 1
        table = pd.concat([table[~is_test], table[is_test][:TEST_ROWS]])
        yield RealTable(name, table.drop(columns="target"), table["target"].to_numpy(), classify)


def curve(table: RealTable) -> Iterator[dict[str, object]]:
    """Yield the error, and for a number the coverage, after training on each number of rows."""
    train, test = np.split(np.arange(len(table.y)), [-TEST_ROWS])
    for size in (size for size in SIZES if size <= len(train)):
        model, coverage = make_model("mini_tabpfn", table.classify), np.nan
        error = table.error(model, train[:size], test)
        if not table.classify:
            low, high = model.predict_quantiles(table.x.iloc[test], [0.05, 0.95]).T
            coverage = np.mean((low <= table.y[test]) & (table.y[test] <= high))
        yield {"table": table.name, "rows": size, "error": error, "coverage": coverage}


def main(data: Path) -> None:
    """Measure every curve, print the numbers and draw the figure."""
    results = pd.DataFrame(point for table in tables(data) for point in curve(table))
    show_table(results, "Error and coverage by training rows")
    with panels(FIGURE, 2) as (errors, coverages):
        for name, points in results.groupby("table", sort=False):
            errors.semilogx(points["rows"], points["error"], "o-", markersize=3, label=name)
            coverages.semilogx(points["rows"], points["coverage"], "o-", markersize=3)
        coverages.axhspan(*COVERAGE_BAND, color="0.9", zorder=0)
        errors.set(xlabel="training rows", ylabel="RMSE / std, or 1 - AUC", title="Error")
        coverages.set(xlabel="training rows", ylim=(0.7, 1), title="Coverage of 90% intervals")
        coverages.legend(*errors.get_legend_handles_labels(), loc="lower right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
