"""Runs that start from another's weights, and runs of another version of the prior."""

import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch

from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.training.checkpoint import BUNDLED, load_checkpoint
from mini_tabpfn.training.optimizer import Optimizer

SHORT = ("prior=linear_chain", "train.steps=3", "train.validation_tasks=4", "train.monitor_tasks=0")


def last(folder):
    return load_checkpoint(folder / "checkpoints/last.pt")


def report_of(result):
    return (result.folder / "report.md").read_text()


def experiment(folder, text):
    (folder / "experiment").mkdir(exist_ok=True)
    (folder / "experiment/mine.yaml").write_text(f"# @package _global_\n{text}\n")
    return "experiment=mine", "--config-dir", folder


@pytest.fixture(scope="module")
def child(session_mtp, trained_run):
    return session_mtp()("train", *SHORT, f"init={trained_run}").folder


def test_init_takes_the_weights_and_the_model_and_nothing_else(mtp, trained_run):
    result = mtp("train", *SHORT, f"init={trained_run}", "train.learning_rate=1e-12")
    parent, own = load_checkpoint(trained_run), last(result.folder)
    torch.testing.assert_close(own.weights, parent.weights)
    assert (own.model, own.step, own.optimizer["count"]) == (parent.model, 3, 3)
    facts = {"sha256": sha256(trained_run / "checkpoints/best.pt"), "step": parent.step}
    assert result.manifest["init"] == own.config["init"] == {"run": trained_run.name, **facts}
    assert result.manifest["parent_run"] == str(trained_run)
    assert "started from the weights" in report_of(result)


def test_an_experiment_sets_init_and_a_model_key_and_its_run_resumes(mtp, tmp_path):
    words = experiment(tmp_path, "init: bundled\nmodel: {name: tuned}")
    first = mtp("train", *SHORT, *words).folder
    assert last(first).model == replace(load_checkpoint().model, name="tuned")
    resumed = mtp("train", *SHORT, *words, f"resume={first}", "train.steps=4")
    assert resumed.manifest["init"]["sha256"] == sha256(BUNDLED)


def test_chosen_model_settings_that_do_not_fit_are_refused(mtp, trained_run, tmp_path):
    start = ("train", *SHORT, f"init={trained_run}")  # its width is 32, and the default is 64
    for word in ("model.width=64", "model=ridge", "model.layers=[ridge]"):
        assert "do not fit model." in mtp.refuses(*start, word)
    for text in ("model: {width: 64}", "defaults: [{override /model: ridge}]"):
        assert "model.width=64 (it has 32)" in mtp.refuses(*start, *experiment(tmp_path, text))
    assert "give only one" in mtp.refuses(*start, f"resume={trained_run}")
    assert "does not exist" in mtp.refuses("train", f"init={tmp_path / 'nothing'}")
    assert "holds a ridge model" in mtp.refuses("train", "init=bundled", "model=transformer")


def test_a_sweep_with_init_is_finished_to_the_same_weights(mtp, trained_run, child, monkeypatch):
    sweep, step = ("train", *SHORT, "-m", f"init={trained_run}", "model.name=ridge"), Optimizer.step

    def interrupted_step(self, *arguments):
        if self.count == 0:
            signal.raise_signal(signal.SIGINT)
        step(self, *arguments)

    monkeypatch.setattr(Optimizer, "step", interrupted_step)
    assert mtp(*sweep).status == 130
    finished = mtp(*sweep, "--finish")
    assert finished.manifest["checkpoint"]["step"] == 2
    assert last(finished.folder).config == last(child).config
    torch.testing.assert_close(last(finished.folder).weights, last(child).weights, rtol=0, atol=0)


def test_runs_that_differ_only_in_init_are_told_apart(mtp, trained_run, child):
    fresh = mtp("train", *SHORT, "model.width=32").folder
    result = mtp("eval-heldout", f"run=[{fresh},{child}]", "n_tasks=4", "baselines=[mean]")
    assert "init=null" in result.out and f"init={trained_run.name}@" in result.out


def with_prior_version(run, folder, version):
    """Copy a run as that version stored it, with a best loss that today's tasks cannot give."""
    shutil.copytree(run, folder)
    for file in folder.glob("checkpoints/*.pt"):
        checkpoint = load_checkpoint(file)
        del checkpoint.config["prior"]["wide_share"]
        checkpoint.progress["best_loss"] = -100.0
        replace(checkpoint, prior_version=version).save(file)
    manifest = Run.read(folder).manifest | {"prior_version": version}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize(
    "words", ["eval-heldout baselines=[mean] run=", "eval-ood ood=more_noise run=", "report runs="]
)
def test_an_earlier_run_is_scored_with_a_note(mtp, trained_run, tmp_path, words):
    old = with_prior_version(trained_run, tmp_path / "old", PRIOR_VERSION - 1)
    *words, key = words.split()
    result = mtp(*words, f"{key}[{old},{trained_run}]", "n_tasks=4")
    for text in (result.out, report_of(result)):
        assert text.count(f"trained on version {PRIOR_VERSION - 1} of the prior") == 1
        assert f"prior_version={PRIOR_VERSION}" in text and "wide_share" not in text


def test_an_earlier_run_resumes_with_its_best_loss_on_todays_tasks(mtp, trained_run, tmp_path):
    old = with_prior_version(trained_run, tmp_path / "old", PRIOR_VERSION - 1)
    words = ("prior=linear_chain", "train.steps=13", "train.learning_rate=1")  # a step that harms
    result, before = mtp("train", f"resume={old}", *words), Run.read(trained_run).manifest
    for text in (result.out, report_of(result)):
        assert f"trained on version {PRIOR_VERSION - 1} of the prior" in text
    for key in ("best_step", "best_validation_loss", "prior_version"):
        assert result.manifest[key] == before[key]


def test_a_newer_run_is_refused(mtp, trained_run, tmp_path):
    new = with_prior_version(trained_run, tmp_path / "new", PRIOR_VERSION + 1)
    for command, key in [("eval-heldout", "run"), ("eval-ood", "run"), ("train", "resume")]:
        assert "newer version of the prior" in mtp.refuses(command, f"{key}={new}")
    report = report_of(mtp("report", f"runs={new}"))
    assert "| newer |" in report and "nothing to compare" in report
