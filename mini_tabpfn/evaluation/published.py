"""Rank models among the methods whose errors on the same test rows were published.

The figures are TabArena's (Erickson et al., 2025): error ratios to one reference method, and Elo
ratings. Every `errors` here is a frame of tables by methods, with NaN where a method lacks a table.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.real import MIN_ERROR, RealTable, mean_errors
from mini_tabpfn.tables.collection import PUBLISHED, read_listing

REFERENCE, ELO_ANCHOR = "CAT (default)", "RF (default)"  # TabArena's names
ANCHOR_RATING = 1000
# The most rows of a table in each group, test rows included.
SIZE_GROUPS = {"small": 3_000, "medium": 15_000, "large": np.inf}
PRIOR_WINS = 0.01  # of each method over each other, so that an unbeaten one has a finite rating
ELO_ITERATIONS = 2000


def published_errors(data: Path | None, tables: list[RealTable]) -> pd.DataFrame | None:
    """Read a folder's published.csv, if it has one, as the errors on these tables."""
    if data is None or not (path := data / PUBLISHED).is_file():
        return None
    if tables[0].is_test is None:
        raise UserError(f"{path} holds for given test rows; add a column is_test to each table")
    scores = read_listing(path, ["name", "method", "error"])
    if scores["error"].dtype.kind not in "if" or scores.duplicated(["name", "method"]).any():
        raise UserError(f"{path} needs one number as the error of a method on a table; correct it")
    errors = scores.pivot(index="name", columns="method", values="error")
    errors = errors.reindex([table.name for table in tables])
    if not errors.notna().all().any():
        raise UserError(f"no method in {path} has an error on every table; add the missing ones")
    return errors


def choose_reference(published: pd.DataFrame) -> str:
    """Return `REFERENCE` if it has every table, or else the best ranked method that has."""
    complete = published.dropna(axis="columns")
    return REFERENCE if REFERENCE in complete else str(complete.rank(axis=1).mean().idxmin())


def choose_anchor(published: pd.DataFrame) -> str:
    """Return the method whose Elo rating is fixed."""
    return ELO_ANCHOR if ELO_ANCHOR in published else choose_reference(published)


def elo_ratings(errors: pd.DataFrame, anchor: str) -> pd.Series:
    """Rate the methods by a Bradley-Terry model, in which P(i beats j) = s_i / (s_i + s_j).

    Each table is one game between every two methods that have it. The lower error wins, and a tie
    is half a win. Zermelo's iteration, s_i <- wins_i / sum_j(games_ij / (s_i + s_j)), approaches
    the likeliest strengths. A rating is 1000 + 400 log10(s_i / s_anchor).
    """
    # T tables, M methods. The sign is NaN, and so no game, where either method lacks the table.
    lead_TMM = np.sign(errors.to_numpy()[:, None, :] - errors.to_numpy()[:, :, None])
    wins_MM = np.nansum((1 + lead_TMM) / 2, axis=0) + PRIOR_WINS
    wins_M, games_MM = wins_MM.sum(1), wins_MM + wins_MM.T
    strength_M = np.ones(len(wins_M))
    for _ in range(ELO_ITERATIONS):
        strength_M = wins_M / (games_MM / np.add.outer(strength_M, strength_M)).sum(1)
    relative_M = strength_M / strength_M[errors.columns.get_loc(anchor)]
    return pd.Series(ANCHOR_RATING + 400 * np.log10(relative_M), errors.columns)


def standings(scores: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Rank the scored models among the published methods.

    Parameters
    ----------
    scores : DataFrame
        One row per model, run and table, with `model`, the table's `name` and `rows`, and `error`.
    published : DataFrame of shape (tables, methods)
        The result of `published_errors`.

    Returns
    -------
    DataFrame
        One row per model or method, by falling `Elo`. It has the `error ratio` to the reference
        over all its `tables` and in each size group, and its `wins` over the reference.
    """
    models = scores["model"].unique().tolist()
    own = mean_errors(scores, offset=0)
    published = published.rename(columns={model: f"{model} (published)" for model in models})
    errors = published.join(own).clip(lower=MIN_ERROR)
    log_ratios = errors.div(errors[choose_reference(published)], axis=0).apply(np.log)
    rows = scores.groupby("name")["rows"].first()
    sizes = pd.cut(rows, [0, *SIZE_GROUPS.values()], labels=list(SIZE_GROUPS))
    table = log_ratios.groupby(sizes, observed=True).mean().apply(np.exp).T.rename(columns=str)
    table["error ratio"] = np.exp(log_ratios.mean())
    table["wins"], table["tables"] = (log_ratios < 0).sum(), log_ratios.count()
    # Each model meets the published methods alone, so its rating does not depend on what else was
    # scored. The published methods keep their ratings from the first model's tournament.
    anchor = choose_anchor(published)
    ratings = pd.concat(elo_ratings(errors[[*published, model]], anchor) for model in models)
    table["Elo"] = ratings[~ratings.index.duplicated()].round().astype(int)
    table = table[(table["tables"] > 0) | table.index.isin(models)].rename_axis("model")
    return table.sort_values("Elo", ascending=False, kind="stable")
