"""torchrun and the launchers, with real processes on this machine."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mini_tabpfn.run_folders.folder import Run, list_runs
from mini_tabpfn.training.checkpoint import load_checkpoint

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
    skipping = ("train.batch_size=4", "train.shard_work=3e5")  # at times rank 1 has no task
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
    [["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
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
