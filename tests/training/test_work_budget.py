"""Which tasks a run sees follows from the prior, the seeds and the budget, and is reported."""

from itertools import takewhile

import pytest
from priors import preset

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.tasks import TrainingTasks

N_TASKS = 240
FEW = ("experiment=debug", "model.layers=[ridge]", "train.monitor_tasks=0", "train.shard_work=1")


@pytest.mark.parametrize(
    ("batch_size", "shard_size", "ranks"),
    [(8, 4, 1), (8, 1, 1), (8, 8, 1), (8, 3, 3), (6, 4, 2), (1, 4, 1), (48, 16, 1)],
)
def test_the_tasks_do_not_depend_on_how_work_is_divided(monkeypatch, batch_size, shard_size, ranks):
    prior = Prior(preset("default"), Seeds())
    sizes = [prior.size("train", index) for index in range(N_TASKS)]
    works = [size.n_context**2 * (size.n_features + 10) for size in sizes]
    expected = [i for i, work in enumerate(works) if i % 4 == 0 or (i % 4 + 1) * work <= 3e6]

    monkeypatch.setattr(TrainingTasks, "_draw", lambda self, indices: indices)
    config = TrainConfig(batch_size=batch_size, shard_size=shard_size)
    parts = [TrainingTasks(prior, config, rank, ranks) for rank in range(ranks)]
    starts = takewhile(lambda start: start < N_TASKS, parts[0].starts(0))
    steps = [[i for part in parts for shard in part[start] for i in shard] for start in starts]
    assert all(steps) and len(expected) < N_TASKS
    assert [index for step in steps for index in step] == expected


def test_reports_count_the_tasks_that_small_batches_skip_across_a_resume(mtp):
    start = mtp("train", *FEW, "train.batch_size=1", "train.steps=2").folder
    run = mtp("train", f"resume={start}", "train.steps=3").folder  # tasks 0, 4 and 8
    assert load_checkpoint(run / "checkpoints/last.pt").progress["next_task"] == 9
    assert "saw 3 tasks and skipped 6 as too large" in (run / "report.md").read_text()
    report = (mtp("report", f"runs={run}", "n_tasks=2").folder / "report.md").read_text()
    assert "| tasks seen | skipped |" in report and "| 3 | 6 |" in report
