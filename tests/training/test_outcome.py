"""Runs that went wrong say so, and runs with other weights are never merged."""

import math
import shutil
from dataclasses import replace

import pandas as pd

from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.training import gradients
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.outcome import training_warnings

TINY = ("experiment=debug", "model.layers=[column,ridge]", "train.monitor_tasks=0")
FEW_TASKS = ("n_tasks=2", "baselines=[]")


def report_of(folder):
    return (folder / "report.md").read_text()


def test_a_run_that_learns_has_no_warning(trained_run):
    assert training_warnings(Run.read(trained_run)) == []


def test_a_run_that_diverged_says_so_wherever_it_is_shown(mtp):
    trained = mtp("train", *TINY, "train.learning_rate=1", "train.steps=6")
    scored = mtp("eval-heldout", *FEW_TASKS)
    for result in (trained, scored, mtp("report", "n_tasks=2")):
        for text in (result.out, report_of(result.folder)):
            assert "Training diverged" in text and "best.pt is the untrained network" in text


def test_a_run_whose_steps_fail_says_so_in_its_report(mtp, monkeypatch):
    objective = gradients.objective
    monkeypatch.setattr(gradients, "objective", lambda *arguments: objective(*arguments) * math.nan)
    (folder,) = mtp("train", *TINY, "train.batch_size=1").folders
    assert "Training diverged: its steps had no finite loss" in report_of(folder)


def test_equal_settings_count_once_only_with_equal_weights(mtp, trained_run):
    for name in ("a", "b", "changed"):
        shutil.copytree(trained_run, mtp.runs_dir / name)
    best = load_checkpoint(trained_run)
    weights = {name: weight * 0.9 for name, weight in best.weights.items()}
    replace(best, weights=weights).save(mtp.runs_dir / "changed/checkpoints/best.pt")
    folder = mtp("eval-heldout", f"run={mtp.runs_dir}", *FEW_TASKS).folder
    scores = pd.read_csv(folder / "metrics.csv")
    assert scores["model"].value_counts().to_dict() == dict.fromkeys(
        ["variant=1", "variant=2", "untrained"], 2
    )
    assert "changed: This is variant=2" in report_of(folder)
