"""The Python front end gives what the commands give."""

import sys
from importlib import import_module

import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris

import mini_tabpfn
from mini_tabpfn.cli.compose import Composer
from mini_tabpfn.errors import UserError
from mini_tabpfn.training.checkpoint import load_checkpoint


def test_a_preset_trains_and_scores_as_the_commands_do(lab, mtp, trained_run):
    run = mini_tabpfn.load_preset("debug").train()
    torch.testing.assert_close(
        run.network().state_dict(), load_checkpoint(trained_run).weights, rtol=0, atol=0
    )
    assert run.history.index.tolist() == [0, 6, 12]
    assert run.validation_loss == pytest.approx(run.history["validation_loss"].min())
    scores = mini_tabpfn.load_run(run.path).eval_heldout({"n_tasks": 4, "baselines": ["mean"]})
    folder = mtp("eval-heldout", f"run={trained_run}", "n_tasks=4", "baselines=[mean]").folder
    columns = ["tasks", "model", "task_id", "loss"]
    pd.testing.assert_frame_equal(scores[columns], pd.read_csv(folder / "metrics.csv")[columns])
    assert scores.attrs["folder"].startswith(str(run.path.parent))


def test_an_episode_is_two_frames_of_the_sources_rows():
    keys = {"prior/columns": "nominal", "prior.columns.nominal.weight": 1, "prior.features": (6, 6)}
    preset = mini_tabpfn.load_preset(overrides=keys)
    (context, query), episode = preset.episode(3, "heldout"), preset.source.episode("heldout", 3)
    assert (context.dtypes == "category").tolist() == [*episode.nominal.tolist(), False]
    assert query["y"].tolist() == episode.y_query.tolist() and episode.nominal.any()
    assert context.shape == (len(episode.y_context), 7)


def test_a_notebooks_class_is_trained_scored_and_used(lab, monkeypatch):
    cell = type("Cell", (import_module("my_lab.models").Smoother,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Cell", cell, raising=False)
    keys = {"model": cell, "model.width": 4, "train.steps": 1, "train.minutes": None}
    run = mini_tabpfn.load_preset("debug", keys).train()
    assert type(run.network()) is cell and run.manifest["model_kind"] == "user-defined Cell"
    few = {"baselines": ["mean"], "n_tasks": 2}
    assert "more_noise" in set(run.eval_ood({"ood": ["more_noise"], **few})["tasks"])
    real = run.eval_real({"baselines": ["mean"], "splits": 1, "max_table_rows": 150})
    assert set(real["name"]) == {"iris"} and real["error"].notna().all()
    assert mini_tabpfn.MiniTabPFNClassifier(run.path).fit(*load_iris(return_X_y=True))
    monkeypatch.delattr(sys.modules["__main__"], "Cell")
    with pytest.raises(UserError, match="defined in a notebook"):
        run.network()


TEXT = st.text("a1 ,'\"\\=[]:.é", min_size=1, max_size=6)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT


@given(st.lists(VALUES, max_size=3), TEXT, st.lists(TEXT, max_size=2))
@example(["null", "1.50", "True", 1e-5], "null", ["a,b"])
@settings(derandomize=True, deadline=None, max_examples=10, database=None)
def test_a_value_reaches_the_config_as_it_was_given(values, text, texts):
    keys = {
        "prior": "custom",
        "prior._target_": "a.B",
        "prior.x": values,
        "run": text,
        "ood": ["a", *texts],
    }
    composer = Composer("eval-ood")
    config = composer.config([composer.word(key, value) for key, value in keys.items()])
    assert (config.prior["x"], config.run, config.ood) == (values, text, ["a", *texts])


def test_mistakes_are_user_errors(tmp_path):
    class Local:
        pass

    for keys, answer in [({"train.step": 1}, "did you mean"), ({"model": Local}, "top level")]:
        with pytest.raises(UserError, match=answer):
            mini_tabpfn.load_preset("debug", keys)
    with pytest.raises(UserError, match="not the folder of a training run"):
        mini_tabpfn.load_run(tmp_path)
