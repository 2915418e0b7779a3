"""A made-up table, and an estimator's answers on it, for the tests that pin predictions.

The stored predictions depend on every number here. `RandomState` is the generator whose stream
NumPy promises never to change.
"""

import numpy as np
import pandas as pd

TARGETS = ["price", "grade", "sold"]  # a number, three classes, two classes
QUANTILES = [0.05, 0.5, 0.95]


def made_up_table(n_rows, seed=0):
    """Numeric, nominal and date columns, some with missing cells, followed by the `TARGETS`."""
    rng = np.random.RandomState(seed)
    area, age = rng.lognormal(4, 0.4, n_rows).round(1), rng.uniform(0, 80, n_rows).round()
    rooms, district = rng.randint(1, 6, n_rows), rng.randint(4, size=n_rows)
    value = area / 25 + np.sin(age / 12) + rooms * (district == 1) / 3 - district / 2
    value += rng.normal(0, 0.3, n_rows)
    listed = np.datetime64("2020-01-01") + rng.randint(1000, size=n_rows)
    table = pd.DataFrame(
        {
            "area": area,
            "age": np.where(rng.rand(n_rows) < 0.15, np.nan, age),
            "rooms": rooms,
            "district": np.array(["north", "east", "south", "west"])[district],
            "listed": listed.astype(str),
            "price": (100 + 40 * value).round(2),
            "grade": np.array(["low", "middle", "high"])[np.digitize(value, [1.2, 2.4])],
            "sold": (value + rng.normal(0, 0.5, n_rows) > 2).astype(int),
        }
    )
    table.loc[rng.rand(n_rows) < 0.1, "district"] = None
    return table


def features_and_target(n_rows, target):
    table = made_up_table(n_rows)
    return table.drop(columns=TARGETS), table[target]


def new_rows():
    """Eight rows to predict. Among them are missing cells, an unseen level and an outlier."""
    rows = made_up_table(8, seed=1).drop(columns=TARGETS)
    rows.loc[0, ["age", "district"]] = None
    rows.loc[1, "district"] = "harbour"
    rows.loc[2, "area"] = 900.0
    return rows


def answers(estimator):
    """What each prediction method of a fitted estimator gives for the new rows, as lists."""
    methods = {"predict": [], "predict_proba": [], "predict_quantiles": [QUANTILES]}
    return {
        name: getattr(estimator, name)(new_rows(), *arguments).tolist()
        for name, arguments in methods.items()
        if hasattr(estimator, name)
    }
