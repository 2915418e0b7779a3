"""Made-up tables whose rows are related, so that a random split flatters."""

import numpy as np
import pandas as pd


def visits(groups=60, each=5, effect=2.0, seed=0):
    """Each patient has a level of their own, which no feature explains."""
    rng, patient = np.random.default_rng(seed), np.repeat(range(groups), each)
    y = effect * rng.normal(size=groups)[patient] + 0.5 * rng.normal(size=len(patient))
    age, visit = rng.normal(size=groups)[patient], rng.normal(size=len(patient))
    return pd.DataFrame({"patient": [f"P{n}" for n in patient], "age": age, "visit": visit, "y": y})


def series(effect=1.0, seed=0):
    """A random walk with noise, one row a day."""
    rng = np.random.default_rng(seed)
    y = effect * rng.normal(size=300).cumsum() + rng.normal(size=300)
    return pd.DataFrame({"date": pd.date_range("2023-01-01", periods=300), "y": y})
