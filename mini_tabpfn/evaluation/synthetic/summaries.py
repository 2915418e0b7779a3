"""What an `Evaluation`'s scores say across its sets of tasks: OOD gaps, and tables of losses."""

import pandas as pd

from mini_tabpfn.evaluation.intervals import Estimate, estimate
from mini_tabpfn.evaluation.paired import by_run, by_task, group_by, mean_score, paired_difference


def ood_gap(shifted: pd.DataFrame, heldout: pd.DataFrame) -> Estimate:
    """Return one model's mean loss on shifted tasks minus that on held-out tasks.

    If the shift left every task's kind of target alone, each task is paired with its twin.
    Otherwise each is compared with the mean held-out loss of its kind, because the losses of
    regression and of classification are on different scales.
    """
    twins = heldout[heldout["task_id"].isin(shifted["task_id"])]
    if shifted["kind"].tolist() == twins["kind"].tolist():
        return mean_score(shifted.assign(loss=shifted["loss"] - twins["loss"].to_numpy()))
    heldout = heldout[heldout["kind"].isin(shifted["kind"])]
    if heldout.empty:
        return estimate([])
    kind_means = heldout.groupby("kind")["loss"].mean()
    shifted = shifted.assign(loss=shifted["loss"] - shifted["kind"].map(kind_means))
    heldout = heldout.assign(loss=heldout["loss"] - heldout["kind"].map(kind_means))
    return estimate(by_task(shifted), by_task(heldout), by_run(shifted) - by_run(heldout))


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
    return pd.DataFrame(table).reindex(scores["model"].unique()).fillna(estimate([]))
