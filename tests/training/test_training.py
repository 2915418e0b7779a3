"""`mtp train`: what it writes, that it replays and resumes bit for bit, and how it fails."""

import csv
import math
import os
import random
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.models.ridge.network import RidgeNetwork
from mini_tabpfn.run_folders.folder import Run, list_runs
from mini_tabpfn.training import gradients, schedule
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.optimizer import Optimizer
from mini_tabpfn.training.tasks import TrainingTasks
from mini_tabpfn.training.trainer import MAX_SKIPPED_IN_A_ROW

TINY = (
    "experiment=debug",
    "model.layers=[column,ridge]",
    "train.monitor_tasks=0",
    "train.validation_tasks=4",
)
QUICK = (*TINY, "train.steps=6", "train.validate_every=2")


@pytest.fixture(scope="module", autouse=True)
def no_plots():
    """Plots take longer than these runs do; the shared run and the sweep test make real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mini_tabpfn.cli.commands.train.write_training_report", lambda folder: None)
        yield


@pytest.fixture(scope="module")
def unbroken(session_mtp, no_plots):
    return session_mtp()("train", *QUICK, "threads=1").folder


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def bits(folder):
    """All that a run leaves behind, except its clock."""
    saves = [load_checkpoint(folder / "checkpoints" / name) for name in ("best.pt", "last.pt")]
    tensors = [t for save in saves for t in (*save.weights.values(), save.optimizer["mean"])]
    return [t.numpy().tobytes() for t in tensors], [row | {"seconds": 0} for row in metrics(folder)]


def signal_at_update(monkeypatch, number, count):
    """Send a signal in the middle of the `count`th update from now. One more step follows."""
    step, calls = Optimizer.step, iter(range(1, 1000))

    def step_with_signal(self, *arguments):
        if next(calls) == count:
            signal.raise_signal(number)
        step(self, *arguments)

    monkeypatch.setattr(Optimizer, "step", step_with_signal)


def test_a_run_learns_and_records_what_it_did(trained_run):
    rows, manifest = metrics(trained_run), Run.read(trained_run).manifest
    losses = [float(row["validation_loss"]) for row in rows]
    assert [row["step"] for row in rows] == ["0", "6", "12"]
    assert losses[-1] < losses[0]
    assert load_checkpoint(trained_run).step == 6 * losses.index(min(losses))
    assert (manifest["status"], manifest["tasks_seen"]) == ("finished", 96)
    assert manifest["seeds"].keys() == {"run", "task", "episode", "model"}
    assert None not in manifest["seeds"].values()
    assert manifest["versions"]["torch"] == torch.__version__
    for key in ("cells_seen", "prior_version", "threads", "wall_clock_seconds", "peak_memory_mb"):
        assert manifest[key] > 0
    assert list(trained_run.glob("*.png"))


@pytest.mark.parametrize("machine", ["threads=3", "workers=1"])
def test_the_bits_depend_on_neither_threads_nor_workers_nor_global_seeds(mtp, unbroken, machine):
    state, threads = torch.manual_seed(123).get_state(), torch.get_num_threads()
    result = mtp("train", *QUICK, machine)
    assert bits(result.folder) == bits(unbroken)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    assert "step 6/6  train loss" in result.out and "\x1b" not in result.out


@pytest.mark.parametrize(("limit", "kept"), [("null", 8), ("5e4", 4), ("1", 2)])
def test_the_budget_keeps_the_tasks_that_fit_and_one_of_four_at_least(mtp, limit, kept):
    sizes = ("prior.context_rows=[40,40]", "prior.features=[5,5]")  # 24,000 of work each
    run = mtp("train", *TINY, *sizes, "train.steps=2", f"train.shard_work={limit}")
    assert (run.manifest["tasks_seen"], run.manifest["tasks_skipped"]) == (2 * kept, 16 - 2 * kept)
    assert f"saw {2 * kept} tasks and skipped {16 - 2 * kept}" in run.out
    assert load_checkpoint(run.folder / "checkpoints/last.pt").progress["next_task"] == 16


def test_another_seed_gives_other_bits(mtp, unbroken):
    assert bits(mtp("train", *QUICK, "seed.episode=1").folder)[0] != bits(unbroken)[0]


def test_a_terminal_shows_loss_validation_and_time_left(mtp, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # makes rich take any stream for a terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich._console", None)  # the shared console has already seen no terminal
    last_bar = mtp("train", *QUICK, "train.steps=2").out.rpartition("step 2  loss")[2]
    assert "validation" in last_bar and "━" in last_bar and "0:00:00 left" in last_bar


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_resumes_to_the_same_bits(mtp, unbroken, monkeypatch, number):
    signal_at_update(monkeypatch, number, 2)
    stopped = mtp("train", *QUICK)
    (parent,) = stopped.folders
    assert (stopped.status, Run.read(parent).status) == (130, "interrupted")
    assert f"resume={parent}" in stopped.err
    assert load_checkpoint(parent / "checkpoints/last.pt").step == 3
    resumed = mtp("train", "prior=linear_chain", f"resume={parent}")
    assert bits(resumed.folder) == bits(unbroken)
    assert resumed.manifest["parent_run"] == str(parent)


def test_a_run_killed_in_the_middle_of_a_save_resumes_to_the_same_bits(mtp, unbroken):
    script = """
import os, signal, sys, torch
from mini_tabpfn.cli.main import main
save = torch.save
def save_half_and_die(stored, file):
    save(stored, file)
    if stored["step"] == 4 and file.name.endswith("last.part"):
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save_half_and_die
main(sys.argv[1:])
"""
    command = [sys.executable, "-c", script, "train", *QUICK, f"runs_dir={mtp.runs_dir}"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    (parent,) = mtp.runs_dir.iterdir()
    assert load_checkpoint(parent / "checkpoints/last.pt").step == 2
    assert bits(mtp("train", f"resume={parent}").folder) == bits(unbroken)


def test_a_finished_run_goes_on_only_with_more_steps_and_its_own_model(mtp, unbroken):
    resume = ("train", "prior=linear_chain", f"resume={unbroken}")
    assert "larger train.steps" in mtp.refuses(*resume)
    assert "model.width cannot change" in mtp.refuses(*resume, "train.steps=7", "model.width=16")
    assert "experiment cannot change" in mtp.refuses(*resume, "experiment=reference")
    assert mtp(*resume, "train.steps=7").manifest["tasks_seen"] == 7 * 8


def test_an_interrupted_sweep_is_finished_without_redoing_anything(mtp, unbroken, monkeypatch):
    sweep = ("train", *QUICK, "-m", "seed.run=1,0")
    signal_at_update(monkeypatch, signal.SIGINT, 6 + 2)
    assert mtp(*sweep).status == 130
    assert mtp(*sweep, "--finish").status == 0
    runs = list_runs(mtp.runs_dir)
    assert [(run.manifest["seeds"]["run"], run.status) for run in runs] == [
        (1, "finished"),
        (0, "interrupted"),
        (0, "finished"),
    ]
    assert len({run.sweep_id for run in runs}) == 1
    assert runs[2].manifest["parent_run"] == str(runs[1].path)
    assert bits(runs[2].path) == bits(unbroken)
    assert mtp(*sweep, "--finish").folders == []


def test_a_time_budget_becomes_steps_that_replay_bit_for_bit(mtp, monkeypatch):
    clock, start = [1000.0], gradients.Threads.start

    def step_of_six_seconds(self, shards):
        clock[0] += 6
        return start(self, shards)

    monkeypatch.setattr(gradients.Threads, "start", step_of_six_seconds)
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    timed = mtp("train", *TINY, "train.minutes=1")
    assert timed.manifest["config"]["train"]["steps"] == timed.manifest["steps"] == 10
    replay = mtp("train", *timed.manifest["overrides"], "train.steps=10")
    assert bits(replay.folder) == bits(timed.folder)


@given(st.integers(0, 999), st.floats(0.01, 300), st.sampled_from([0, 0.3, 0.6, 0.95]))
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
def test_a_timed_schedule_is_the_schedule_of_its_steps_at_any_pace(seed, budget, decay_share):
    config, costs = TrainConfig(decay_share=decay_share), random.Random(seed)
    steps, seconds, rates = None, 0.0, []
    while steps is None or len(rates) < steps:
        rates.append(schedule.learning_rate(config, len(rates), steps))
        seconds += 20 ** costs.random() / 20
        steps = steps or schedule.fix_steps(config, len(rates), len(rates) * budget / seconds)
    assert rates == [schedule.learning_rate(config, step, steps) for step in range(steps)]


def test_a_task_pool_is_visited_in_turn_with_new_rows(trained_run):
    checkpoint = load_checkpoint(trained_run)
    prior = Prior(checkpoint.prior, checkpoint.seeds)
    tasks = TrainingTasks(prior, TrainConfig(task_pool=3))
    drawn = [x for seen in (0, 8) for shard in tasks[seen] for b in shard for x in b.x_context]
    assert len({x.numpy().tobytes() for x in drawn}) == 16
    for index, x in enumerate(drawn):
        assert torch.equal(x, prior.draw("train", index % 3, index // 3).episode.x_context)


def test_ranks_share_out_the_tasks_of_a_step(trained_run):
    checkpoint = load_checkpoint(trained_run)
    whole = TrainingTasks(Prior(checkpoint.prior, checkpoint.seeds), TrainConfig())

    def targets(tasks):
        return [y.tolist() for shard in tasks[16] for batch in shard for y in batch.y_query]

    parts = [targets(replace(whole, rank=rank, ranks=3)) for rank in range(3)]
    assert [y for part in parts for y in part] == targets(whole)


@pytest.mark.parametrize("fault", ["loss", "gradient", "cholesky"])
def test_a_step_that_is_not_finite_is_skipped_and_counted(mtp, monkeypatch, fault):
    predict, objective, calls = RidgeNetwork.predict, gradients.objective, iter(range(1000))

    def failing_predict(self, batch):
        if torch.is_grad_enabled() and next(calls) == 0:
            torch.linalg.cholesky(-torch.eye(2))
        return predict(self, batch)

    def failing_objective(*arguments):
        losses = objective(*arguments)
        if not torch.is_grad_enabled() or next(calls) != 0:
            return losses
        return losses + math.inf if fault == "loss" else (losses - losses.detach()).sqrt()

    if fault == "cholesky":
        monkeypatch.setattr(RidgeNetwork, "predict", failing_predict)
    else:
        monkeypatch.setattr(gradients, "objective", failing_objective)
    result = mtp("train", *QUICK, "train.steps=2")
    last = load_checkpoint(result.folder / "checkpoints/last.pt")
    assert result.manifest["skipped_steps"] == last.optimizer["count"] == 1
    assert all(weight.isfinite().all() for weight in last.weights.values())


def test_repeated_failures_stop_the_run_with_its_weights_whole(mtp, monkeypatch):
    objective = gradients.objective
    monkeypatch.setattr(gradients, "objective", lambda *arguments: objective(*arguments) * math.nan)
    result = mtp("train", *QUICK, "train.steps=100", "train.validate_every=100")
    (folder,) = result.folders
    last = load_checkpoint(folder / "checkpoints/last.pt")
    assert (result.status, Run.read(folder).status) == (1, "failed")
    assert "lower train.learning_rate" in result.err and result.err.count("\n") == 1
    assert last.step == MAX_SKIPPED_IN_A_ROW
    torch.testing.assert_close(last.weights, last.untrained_network().state_dict(), rtol=0, atol=0)


def test_mixed_precision_follows_float32_closely(mtp, trained_run):
    mixed = mtp("train", "experiment=debug", "train.precision=bfloat16", "train.steps=1")
    loss, exact = (float(metrics(run)[0]["validation_loss"]) for run in (mixed.folder, trained_run))
    assert loss != exact and loss == pytest.approx(exact, abs=0.02)
    assert mixed.manifest["skipped_steps"] == 0


def test_tensorboard_gets_the_metrics(mtp):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = mtp("train", *QUICK, "train.steps=2", "tensorboard=true").folder
    events = EventAccumulator(os.fspath(folder / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("validation_loss")] == pytest.approx(
        [float(row["validation_loss"]) for row in metrics(folder)]
    )


def test_the_reference_experiment_is_the_classroom_run(mtp):
    config = yaml.safe_load(mtp("train", "experiment=reference", "--cfg").out)
    train = TrainConfig(**config["train"])
    assert (config["model"]["name"], train.steps * train.batch_size) == ("transformer", 2000)
    assert train.objective == "nll"
    assert (train.optimizer, train.learning_rate, train.clip) == ("adamw", 3e-4, 1.0)
    assert (train.batch_size, train.validate_every, train.validation_tasks) == (8, 100, 100)
