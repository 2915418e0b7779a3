"""Means and differences of an `Evaluation`'s scores, with 95% confidence intervals.

An interval covers the choice of tasks and, where several runs share a label, of seeds: the two
variances of the mean are added.
"""

import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate, estimate


def group_by(scores: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Return the rows of each model or task set, in the order of scoring."""
    return {str(name): rows for name, rows in scores.groupby(column, sort=False)}


def mean_score(scores: pd.DataFrame, metric: str = "loss") -> Estimate:
    """Average one model's score over tasks and seeds."""
    return estimate(_by_task(scores, metric), _by_run(scores, metric))


def paired_difference(scores: pd.DataFrame, other: pd.DataFrame) -> Estimate:
    """Return mean_t (loss_t - other's loss_t) over tasks t, so that their difficulty cancels."""
    return estimate(_by_task(scores) - _by_task(other), _by_run(scores), _by_run(other))


def ood_gap(shifted: pd.DataFrame, heldout: pd.DataFrame) -> Estimate:
    """Return one model's mean loss on shifted tasks minus that on held-out tasks.

    If the shift left every task's kind of target alone, each task is paired with its twin.
    Otherwise each is compared with the mean held-out loss of its kind, because the losses of
    regression and of classification are on different scales.
    """
    if shifted["kind"].tolist() == heldout["kind"].tolist():
        return mean_score(shifted.assign(loss=shifted["loss"] - heldout["loss"].to_numpy()))
    heldout = heldout[heldout["kind"].isin(shifted["kind"])]
    if heldout.empty:
        return estimate([])
    kind_means = heldout.groupby("kind")["loss"].mean()
    shifted = shifted.assign(loss=shifted["loss"] - shifted["kind"].map(kind_means))
    heldout = heldout.assign(loss=heldout["loss"] - heldout["kind"].map(kind_means))
    return estimate(_by_task(shifted), _by_task(heldout), _by_run(shifted) - _by_run(heldout))


def loss_table(scores: pd.DataFrame, minus: str | None = None) -> pd.DataFrame:
    """Return the `Estimate` of each model's loss (rows) on each task set (columns).

    With `minus`, they are paired differences from the loss of the model of that name. A model
    that was not scored on a set, as `bayes` on most priors, gets an empty estimate there.
    """
    table: dict[str, dict[str, Estimate]] = {}
    for name, tasks in group_by(scores, "tasks").items():
        models = group_by(tasks, "model")
        table[name] = {
            model: paired_difference(rows, models[minus]) if minus else mean_score(rows)
            for model, rows in models.items()
        }
    return pd.DataFrame(table).fillna(estimate([]))


def _by_task(scores: pd.DataFrame, metric: str = "loss") -> pd.Series:
    return scores.groupby(["tasks", "task_id"])[metric].mean()


def _by_run(scores: pd.DataFrame, metric: str = "loss") -> pd.Series:
    return scores.groupby("run")[metric].mean()
