"""torchrun and the launchers, with real processes on this machine."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import torch

from mini_tabpfn.run_folders.folder import Run, list_runs
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import PROCESS_NUMBER
from mini_tabpfn.training.device import choose_device

# At a constant rate, a longer run passes through the weights of a shorter one.
QUICK = (
    "experiment=debug",
    "model.layers=[column,ridge]",
    "train.monitor_tasks=0",
    "train.decay_share=0",
    "train.validate_every=2",
    "device=cpu",
)


def torchrun(mtp, *words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.Popen(
        [*launcher, *address, "-m", "mini_tabpfn", "train", f"runs_dir={mtp.runs_dir}", *words],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def last(folder):
    return load_checkpoint(folder / "checkpoints/last.pt")


def assert_same_to_rounding(folder, other):
    """Compared as a whole, since Adam magnifies the rounding of a gradient that is nearly zero."""
    start, one, two = (
        torch.cat([weight.flatten() for weight in network.parameters()])
        for network in (
            last(folder).untrained_network(),
            last(folder).network(),
            last(other).network(),
        )
    )
    assert (one - two).norm() < 0.01 * (one - start).norm()
    for count in ("tasks_seen", "cells_seen"):
        assert last(folder).progress[count] == last(other).progress[count]


def test_two_ranks_resume_one_ranks_run_and_match_it(mtp):
    # At times rank 1 has no task.
    skipping = ("train.batch_size=4", "train.shard_size=2", "train.shard_work=3e5")
    one_rank = mtp("train", *QUICK, *skipping, "train.steps=6").folder
    start = mtp("train", *QUICK, *skipping, "train.steps=1").folder
    job = torchrun(mtp, f"resume={start}", "train.steps=6", "device=cpu")
    output, _ = job.communicate(timeout=300)
    assert job.returncode == 0, output
    (run,) = list_runs(mtp.runs_dir)[2:]
    assert (run.status, run.manifest["ranks"]) == ("finished", 2)
    assert output.count("step 6/6") == 1
    assert_same_to_rounding(one_rank, run.path)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")
def test_a_killed_rank_ends_the_job_and_one_rank_resumes_it(mtp):
    with torchrun(mtp, *QUICK, "train.steps=1000") as job:
        assert any(line.startswith("step 2/") for line in job.stdout)
        ranks = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.kill(int(ranks[-1]), signal.SIGKILL)
        job.communicate(timeout=300)
    (killed,) = mtp.runs_dir.iterdir()
    assert job.returncode != 0 and Run.read(killed).status != "finished"
    steps = f"train.steps={last(killed).step + 1}"
    resumed = mtp("train", *QUICK, f"resume={killed}", steps).folder
    assert_same_to_rounding(mtp("train", *QUICK, steps).folder, resumed)


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2", "workers=1"],
        ["hydra/launcher=submitit_local"],
    ],
    ids=["joblib", "submitit"],
)
def test_a_launcher_runs_a_sweep_on_shared_cores(mtp, launcher, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    result = mtp("train", *QUICK, "train.steps=1", "-m", "seed.run=0,1", *launcher)
    runs = list_runs(mtp.runs_dir)
    assert [run.status for run in runs] == ["finished"] * 2, result.err
    assert {run.manifest["seeds"]["run"] for run in runs} == {0, 1}
    assert runs[0].sweep_id == runs[1].sweep_id
    assert all(run.manifest["threads"] <= max(os.cpu_count() // 2, 1) for run in runs)
    assert list(tmp_path.iterdir()) == [mtp.runs_dir]


@contextmanager
def endless_training(mtp, *words):
    """`mtp train` in a process group of its own. It saves at step 0, and then only on a signal."""
    endless = ["train.steps=100000", "train.validate_every=100000", f"runs_dir={mtp.runs_dir}"]
    command = [sys.executable, "-m", "mini_tabpfn", "train", *QUICK, *endless, *words]
    with subprocess.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def wait_until(job, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert job.poll() is None, job.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def started(mtp):
    return [run for run in list_runs(mtp.runs_dir) if "step" in run.manifest]


@pytest.mark.parametrize(
    ("send", "number", "n_jobs"),
    [(os.killpg, signal.SIGTERM, 1), (os.killpg, signal.SIGTERM, 2), (os.kill, signal.SIGINT, 2)],
    ids=["one run", "sweep", "sweep's command alone"],
)
def test_every_running_job_saves_on_a_signal_and_no_other_starts(mtp, send, number, n_jobs):
    sweep = ["-m", "seed.run=0,1,2", "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    with endless_training(mtp, "workers=1", *(sweep if n_jobs > 1 else [])) as job:
        wait_until(job, lambda: len(started(mtp)) == n_jobs)
        send(job.pid, number)
        _, errors = job.communicate(timeout=120)
    assert job.returncode == 130 and "go on with" in errors and "Traceback" not in errors, errors
    runs = list_runs(mtp.runs_dir)
    assert [run.status for run in runs] == ["interrupted"] * n_jobs
    assert all(last(run.path).step == run.manifest["step"] > 0 for run in runs)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the job through /proc")
def test_a_job_that_submitit_requeues_goes_on_from_the_step_that_it_had_reached(mtp):
    with endless_training(mtp, "-m", "hydra/launcher=submitit_local", "workers=1") as job:
        wait_until(job, lambda: started(mtp))
        (first,) = started(mtp)
        task = job.pid
        while "submitit.core._submit" not in Path(f"/proc/{task}/cmdline").read_text():
            task = int(Path(f"/proc/{task}/task/{task}/children").read_text().split()[-1])
        os.kill(task, signal.SIGTERM)  # a pre-emption, as SLURM announces it
        wait_until(job, lambda: last(first.path).step > 0)
        os.kill(task, signal.SIGUSR2)
        wait_until(job, lambda: len(started(mtp)) == 2)
    first, second = started(mtp)
    assert (first.status, second.manifest["parent_run"]) == ("interrupted", str(first.path))
    assert second.manifest["checkpoint"]["step"] == first.manifest["step"] > 0


def test_the_processes_of_a_parallel_sweep_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for number, gpu in enumerate(["cuda:0", "cuda:1", "cuda:0"]):
        monkeypatch.setenv(PROCESS_NUMBER, str(number))
        devices = [str(choose_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")]
        assert devices == [gpu, gpu, "cuda:0", "cpu"]
