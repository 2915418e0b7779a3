"""Hydra's Optuna sweeper minimises the validation loss."""

import pytest
import yaml

from mini_tabpfn.run_folders.folder import Run

TINY = ("prior=linear_chain", "prior.features=[2,3]", "model.layers=[ridge]", "model.width=8")
SHORT = ("train.steps=2", "train.validation_tasks=2", "train.monitor_tasks=0")
SEARCH = ("train", "-m", "hydra/sweeper=optuna", *TINY, *SHORT)


def test_the_sweeper_gets_each_trials_validation_loss(mtp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf/experiment").mkdir(parents=True)
    params = {
        "train.learning_rate": "tag(log,interval(1e-3,1e-1))",
        "model.read_rows": "true,false",
    }
    text = yaml.safe_dump({"hydra": {"sweeper": {"params": params}}})
    (tmp_path / "conf/experiment/tune.yaml").write_text(f"# @package _global_\n{text}")
    words = ("experiment=tune", "train.optimizer=muon,adamw", "hydra.sweeper.n_trials=3")
    result = mtp(*SEARCH, "-cd", "conf", *words, "hydra.sweeper.sampler.seed=0")
    assert result.status == 0, result.err
    assert {path.name for path in tmp_path.iterdir()} == {"conf", "runs"}

    runs = [Run.read(folder) for folder in result.folders]
    assert len({run.manifest["config"]["train"]["learning_rate"] for run in runs}) == 3
    best = min(runs, key=lambda run: run.manifest["best_validation_loss"])
    assert f"Best trial: {best.path}," in result.out
    (file,) = mtp.runs_dir.glob(f".{best.sweep_id}/optimization_results.yaml")
    found, config = yaml.safe_load(file.read_text()), best.manifest["config"]
    assert found["best_value"] == best.manifest["best_validation_loss"]
    assert found["best_params"]["train.optimizer"] == config["train"]["optimizer"]
    assert found["best_params"]["train.learning_rate"] == config["train"]["learning_rate"]


def test_a_trial_that_diverges_does_not_end_the_search(mtp):
    words = ("train.learning_rate=1e-3,1e30", "train.steps=12", "hydra.sweeper.n_trials=2")
    result = mtp(*SEARCH, *words, "hydra/sweeper/sampler=grid")
    assert result.status == 0, result.err
    assert {Run.read(folder).status for folder in result.folders} == {"finished", "failed"}


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("seed.run=1", "nothing to search"),
        ("seed.run=1,2 --finish", "leave hydra/sweeper= out"),
        ("train.rate=interval(0,1)", "unknown key"),
        ("seed.run=1,2 train.clip=-1", "above 0"),
        ("hydra/sweeper=ax", "optuna extra"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(mtp, words, answer):
    assert answer in mtp.refuses(*SEARCH, *words.split())
