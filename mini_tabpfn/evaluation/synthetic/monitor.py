"""What the trainer writes down beside its validation loss: an OOD loss, a pool's, and calibration.

The tasks are few and fixed, so the curves are cheap and smooth. They show trends; `eval-heldout`
and `eval-ood` give the levels.
"""

from itertools import cycle

import numpy as np

from mini_tabpfn.data.episode import Batch
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.source import TaskSource, batches, n_distinct
from mini_tabpfn.evaluation.metrics import binned_calibration_error
from mini_tabpfn.evaluation.synthetic.scores import TaskScores, draw_pool, draw_tasks, score_network
from mini_tabpfn.evaluation.synthetic.shifts import make_shifts, ood_label
from mini_tabpfn.models.interface import InContextModel

COSTLY_SHIFTS = ("more_context", "more_features")  # their tables are too large to score often
UNSEEN_EPISODE = 2**40  # training numbers a task's episodes from 0, and never gets this far


class SyntheticMonitor:
    """Scores a model during training, on `n_tasks` tasks of its own prior and as many shifted.

    The shifted tasks come in turn from each standard shift that leaves the prior. Only the built-in
    prior can be shifted, so any other source has none.
    """

    def __init__(self, source: TaskSource, n_tasks: int) -> None:
        self.own = draw_tasks("", source, "validation", n_tasks).batches
        self.ood: list[Batch] = []
        if not isinstance(source, Prior):
            return
        prior, seeds = source.config, source.seeds
        shifted = [
            shift.source(seeds)
            for shift in make_shifts(["standard"], prior)
            if shift.name not in COSTLY_SHIFTS and ood_label(shift.prior, prior) != "not OOD"
        ]
        for start, source in zip(range(0, n_tasks, prior.group_size), cycle(shifted)):
            self.ood += batches(source, "ood", range(start, min(start + prior.group_size, n_tasks)))

    def __call__(self, network: InContextModel) -> dict[str, float]:
        """Return the columns to add to this validation's row of metrics.csv."""
        own, ood = score_network(network, self.own), score_network(network, self.ood)
        loss = {"ood_loss": float(np.mean([task["loss"] for task in ood]))} if ood else {}
        return loss | _calibration(own, "") | _calibration(ood, "ood_")


class PoolMonitor:
    """Scores a model during training, on new rows of the first `size` training tasks.

    Those are the pool of a run with `train.task_pool=size`. A run with the same seeds and no pool
    meets each of them once, so its loss on the same `n_episodes` shows how hard they are.
    """

    def __init__(self, source: TaskSource, size: int, n_episodes: int) -> None:
        size = n_distinct(source, "train", size)
        self.batches = draw_pool("", source, size, n_episodes, UNSEEN_EPISODE).batches

    def __call__(self, network: InContextModel) -> dict[str, float]:
        """Return the column to add to this validation's row of metrics.csv."""
        losses = [task["loss"] for task in score_network(network, self.batches)]
        return {"pool_loss": float(np.mean(losses))}


def _calibration(tasks: list[TaskScores], prefix: str) -> dict[str, float]:
    """Over the query rows of all tasks together."""
    found = {}
    if bins := [task["curve"] for task in tasks if task["kind"] != "regression"]:
        found[f"{prefix}calibration_error"] = binned_calibration_error(np.sum(bins, axis=0))
    if covered := [task["coverage_90"] for task in tasks if task["kind"] == "regression"]:
        found[f"{prefix}coverage_90"] = float(np.mean(covered))
    return found
