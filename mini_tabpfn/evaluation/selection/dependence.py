"""Find a date or a repeating identifier by which a random split could flatter.

A random split flatters if related rows share something that the features do not explain: a model
can then copy a test row's answer from the day before, or from the patient's other visits. To check
for that, a small forest is fitted on the cautious split. If its residuals on related held-out rows
are correlated, the cautious split deserves a whole search of its own.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation.selection.comparison import predict, sample_rows
from mini_tabpfn.evaluation.selection.config import SelectionConfig
from mini_tabpfn.evaluation.selection.copies import has_fractions
from mini_tabpfn.evaluation.selection.splits import MIN_FILLED, SplitRule, times_of
from mini_tabpfn.tables.columns import Column
from mini_tabpfn.tables.identifiers import MEASURE_NAME, name_words
from mini_tabpfn.tables.reading import Labelled

# Cells alone cannot tell 40 patients from 40 towns, so the words of a column's name help.
ENTITIES = (
    "patient|subject|participant|person|customer|client|user|member|student|employee|household"
    "|account|device|machine|sensor|session|batch|group"
)
IDENTIFIER_WORDS = re.compile(  # "household size" and "months as member" are no identifiers
    rf"^id\b|^(name|{ENTITIES})$"
    rf"|\b(\w?id|uuid|guid|key|serial|({ENTITIES}) ?(id|no|nr|number|code|name))$"
)
CATEGORY_WORDS = re.compile(
    r"\b(category|type|class|age|brand|make|model|job|occupation|country|state|county|region|city"
    r"|town|district|neighbou?rhood|zip|zipcode|postcode|postal|count)\b"
)
TIME_WORDS = re.compile(r"\b(date|datetime|timestamp)\b")  # makes a column of numbers a date
ORIGIN_WORDS = re.compile(r"\b(\w*birth\w*|born|dob|built|founded)\b")  # says how old, not when
MIN_NAMED_GROUPS, MIN_UNNAMED_GROUPS = 10, 60
MAX_GROUP_SHARE = 0.25  # with a larger group, the sides cannot have their shares
# Numbers that measure something, unlike IDs, crowd into one part of their range (by this
# Kolmogorov distance from a uniform spread), or consecutive ones have correlated mean targets.
MAX_UNEVENNESS, MAX_TREND = 0.15, 0.3
MAX_CHECKED = 4  # dates, and as many identifiers
FOREST: dict[str, Any] = {"n_estimators": 20, "min_samples_leaf": 3, "max_features": 0.5}
FOREST_ROWS = 2000
# Knowing a related row's residual lowers the error by a factor of sqrt(1 - correlation), or 8% at
# this limit. Among n independent pairs, the correlation has a standard error of 1 / sqrt(n).
MIN_CORRELATION, MIN_STANDARD_ERRORS = 0.15, 2.5


def cautious_rules(
    table: Labelled, hidden: Collection[str], config: SelectionConfig
) -> list[SplitRule]:
    """Return the split by a date, and that by an identifier, whose rows depend most on each other.

    Parameters
    ----------
    table : Labelled
        All rows of the file.
    hidden : collection of str
        The columns that no model sees. They can still show which rows are related.
    config : SelectionConfig
        The shares of the sides, the seed and the columns of codes.

    Returns
    -------
    list of SplitRule
        At most one of each kind, and none for most tables.
    """
    candidates, rules = list(_candidates(table)), []
    for key in ("order_by", "group_by"):
        correlations = {}
        for rule in [rule for rule in candidates if rule.key == key][:MAX_CHECKED]:
            with suppress(UserError):  # such as too few dates to split by
                correlations[rule] = _residual_correlation(rule, table, hidden, config)
        if any(correlations.values()):
            rules.append(max(correlations, key=correlations.__getitem__))
    return rules


def _candidates(table: Labelled) -> Iterator[SplitRule]:
    """Yield a rule for each column that could be a date or an identifier, the surest first."""
    unnamed = []
    for name, column in table.x.loc[:, table.x.notna().mean() >= MIN_FILLED].items():
        words = name_words(str(name))
        with suppress(UserError):  # an ignored column need not be readable
            kind = Column.fit(str(name), column, nominal=False).kind
            if kind == "date" or (kind == "number" and TIME_WORDS.search(words)):
                if not ORIGIN_WORDS.search(words):
                    yield SplitRule("order_by", str(name))
            elif _forms_groups(column) and not CATEGORY_WORDS.search(words):
                if IDENTIFIER_WORDS.search(words):
                    yield SplitRule("group_by", str(name))
                elif not MEASURE_NAME.fullmatch(words) and _looks_like_an_identifier(column, table):
                    unnamed.append(SplitRule("group_by", str(name)))
    yield from unnamed


def _forms_groups(column: pd.Series) -> bool:
    """Tell whether a column repeats enough words or whole numbers to be split by."""
    if has_fractions(column):
        return False
    sizes = column.value_counts(dropna=False)
    return (sizes > 1).sum() >= MIN_NAMED_GROUPS and sizes.max() <= MAX_GROUP_SHARE * len(column)


def _looks_like_an_identifier(column: pd.Series, table: Labelled) -> bool:
    """Tell whether there are many groups, more than the rows of each, in no meaningful order."""
    if column.nunique() < max(MIN_UNNAMED_GROUPS, len(column) ** 0.5):
        return False
    if column.dtype.kind not in "iuf":
        return True
    numbers = np.sort(column.dropna().to_numpy(float))
    places = (numbers - numbers[0]) / np.ptp(numbers)
    if np.abs(places - np.linspace(0, 1, len(places))).max() > MAX_UNEVENNESS:
        return False
    target = table.y == table.y.mode()[0] if table.classify else table.y.rank()
    means = target.groupby(column).mean().to_numpy()
    deviations = (means - means.mean())[:, None]
    return _correlation(deviations[:-1], deviations[1:]) < MAX_TREND


def _residual_correlation(
    rule: SplitRule, table: Labelled, hidden: Collection[str], config: SelectionConfig
) -> float:
    """Return the correlation of related held-out rows' residuals, or 0 if it is not clear.

    Related rows are neighbours in time, or consecutive rows of one group.
    """
    column, sides = table.x[rule.column], rule.sides(table, config.shares, config.seed)
    x = table.x.drop(columns=[*hidden, *rule.hidden], errors="ignore")
    x, y = x if x.shape[1] else pd.DataFrame({"constant": 0}, x.index), table.y
    train = Labelled(x[sides == 0], y[sides == 0], table.classify, 0)
    codes = config.codes_among(x.columns)
    forest = make_model("random_forest", table.classify, categorical_features=codes, **FOREST)
    forest.fit(*sample_rows(train, FOREST_ROWS))

    keys = times_of(column) if rule.key == "order_by" else column.factorize()[0]
    rows = np.flatnonzero((sides > 0) & column.notna())
    rows = rows[np.argsort(keys[rows], kind="stable")]
    truth, predicted = y.to_numpy()[rows, None], predict(forest, x.iloc[rows])
    if table.classify:
        residuals = (truth == forest.classes_) - predicted
    else:  # clipped, so that a few outliers neither make nor hide a correlation
        residuals = truth - predicted[:, None]
        limit = np.quantile(np.abs(residuals), 0.9)
        residuals = residuals.clip(-limit, limit)
    pairs = np.flatnonzero((np.diff(keys[rows]) == 0) | (rule.key == "order_by"))
    correlation = _correlation(residuals[pairs], residuals[pairs + 1])
    clear = (
        correlation >= MIN_CORRELATION and correlation * len(pairs) ** 0.5 >= MIN_STANDARD_ERRORS
    )
    return correlation if clear else 0.0


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return sum(a b) / (|a| |b|). It is not centred, so that a drift of all rows counts too."""
    return float(np.sum(a * b) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
