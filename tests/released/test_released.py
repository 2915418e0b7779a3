"""Everything that version 0.1.0 stored still opens, and gives the results that it gave then.

`make_fixtures.py` made the fixtures with that version. A failure here needs a migration in
`mini_tabpfn/migrations/`, never a new fixture.
"""

import contextlib
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from made_up import answers, made_up_table, new_rows
from sklearn.base import clone

import mini_tabpfn
from mini_tabpfn.data.episode import Episode
from mini_tabpfn.evaluation.saved_model import load_model
from mini_tabpfn.training.checkpoint import load_checkpoint

ARCHIVES = sorted((Path(__file__).parent / "fixtures").glob("*.tar.xz"))
RUNS = ["runs/ridge", "runs/plain", "runs/wide"]
# Version 2 of the prior changed a few tasks of these runs, and one of the first 16 held-out ones.
ON_CHANGED_TASKS, CHANGED_TASK = ["runs/ridge", "runs/wide"], 15
SAVED_MODELS = [  # the model, its target, and its number of training rows
    "models/mini_tabpfn_grade_60",
    "models/mini_tabpfn_price_60",
    "models/mini_tabpfn_sold_2100",
    "models/mini_tabpfn_price_2100",
    "models/tabnet_grade_60",
    "models/gradient_boosting_sold_60",
    "models/gradient_boosting_price_60",
    "models/mlp_grade_60",
    "models/mlp_price_60",
    "models/linear_grade_60",
    "models/linear_price_60",
    "models/random_forest_sold_20",
    "models/mean_price_20",
]
PICKLES = [
    f"pickles/{name}.pkl" for name in ("classifier", "regressor", "unseeded", "large", "tabnet")
]
# The release answered these with the help of boosting. The network now reads them whole.
BOOSTED = ["models/mini_tabpfn_sold_2100", "models/mini_tabpfn_price_2100", "pickles/large.pkl"]
TOLERANCE = 1e-4  # relative and absolute; float32 rounds differently on another CPU


@pytest.fixture(scope="module", autouse=True)
def in_fixtures_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for file in ARCHIVES:
        with tarfile.open(file) as archive:
            archive.extractall(folder, filter="data")
    with contextlib.chdir(folder):
        yield


def released(fixture):
    """What the release computed from this fixture."""
    return json.loads(Path(fixture).with_suffix(".json").read_text())


def assert_has_columns(file, expected, rows=slice(None), rtol=TOLERANCE):
    expected = pd.DataFrame(expected)[rows]
    table = pd.read_csv(file)[expected.columns][rows]
    pd.testing.assert_frame_equal(table, expected, rtol=rtol, atol=TOLERANCE)


def assert_is_as_accurate(today, before):
    """On the new rows that were left as they were drawn."""
    truth, today, before = made_up_table(8, seed=1)[3:], np.array(today[3:]), np.array(before[3:])
    if before.dtype.kind == "f":
        assert abs(today - truth["price"]).mean() < 1.25 * abs(before - truth["price"]).mean()
    else:
        target = truth["sold" if before.dtype.kind == "i" else "grade"]
        assert (today == target).sum() >= (before == target).sum()


def assert_answers_as_before(estimator, fixture):
    today = answers(estimator)
    if fixture in BOOSTED:
        assert len(estimator.ensemble_.rows.y_N) == 2100
        return assert_is_as_accurate(today["predict"], released(fixture)["answers"]["predict"])
    for method, expected in released(fixture)["answers"].items():
        tables = pd.DataFrame(today[method]), pd.DataFrame(expected)
        pd.testing.assert_frame_equal(*tables, rtol=TOLERANCE, atol=TOLERANCE, obj=method)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_has_its_network(run):
    checkpoint = load_checkpoint(f"{run}/checkpoints/last.pt")
    manifest = json.loads(Path(run, "manifest.json").read_text())
    assert checkpoint.step == 4
    assert (
        sum(weight.numel() for weight in checkpoint.network().parameters()) == manifest["n_weights"]
    )


@pytest.mark.parametrize("target", ["grade", "price"])
@pytest.mark.parametrize("run", RUNS)
def test_a_run_predicts_as_before(mtp, tmp_path, run, target):
    train = tmp_path / "train.csv"
    made_up_table(60)[[*new_rows().columns, target]].to_csv(train, index=False)
    files = f"train={train}", "test=new.csv"
    # Version 0.1.0 took four members for a table of this size.
    folder = mtp("predict", f"run={run}", *files, f"target={target}", "n_estimators=4").folder
    # This is a new fit, which keeps a price from falling below zero. That moves a mean a little.
    expected, rtol = released(run)["predicted"][target], 0.01 if target == "price" else TOLERANCE
    assert_has_columns(folder / "predictions.csv", expected, rtol=rtol)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_is_scored_as_before(mtp, run):
    folder = mtp("eval-heldout", f"run={run}", "n_tasks=16", "baselines=[mean]").folder
    expected = released(run)["heldout"]
    # Scores that rank or bin the rows can jump with the last bit of a probability.
    smooth = ["model", "task_id", "kind", "loss", "log_loss"]
    same = [run not in ON_CHANGED_TASKS or task != CHANGED_TASK for task in expected["task_id"]]
    assert_has_columns(folder / "metrics.csv", {name: expected[name] for name in smooth}, same)
    assert "trained on version 1 of the prior" in (folder / "report.md").read_text()


@pytest.mark.parametrize("run", RUNS)
def test_a_run_resumes_to_the_same_losses(mtp, run):
    folder = mtp("train", f"resume={run}", "train.steps=8").folder
    expected = released(run)["resumed"]
    del expected["seconds"]
    if run in ON_CHANGED_TASKS:  # its past stays, and its new steps meet some other tasks
        assert_has_columns(folder / "metrics.csv", expected, [s <= 4 for s in expected["step"]])
        expected = {name: expected[name] for name in ("step", "tasks_seen", "learning_rate")}
    assert_has_columns(folder / "metrics.csv", expected)


@pytest.mark.filterwarnings("error:constrained_layout")
def test_the_runs_are_reported_and_compared(mtp):
    folder = mtp("report", "runs=runs", "n_tasks=4").folder
    report = (folder / "report.md").read_text()
    assert "model=ridge" in report
    assert "model=plain" in report
    assert "damaged" not in report
    assert report.count("trained on version 1 of the prior") == len(RUNS)


def test_saved_episodes_open_as_lists_of_dicts():
    stored = torch.load("episodes/checkpoints/episodes.pt", weights_only=True)
    assert json.loads(json.dumps(stored["specs"])) == released("episodes")["specs"]
    episodes = [Episode(**fields) for fields in stored["episodes"]]
    assert len(episodes) == len(stored["specs"]) == 3


@pytest.mark.parametrize("model", SAVED_MODELS)
def test_a_saved_model_predicts_as_before_on_the_command_line(mtp, model):
    folder = mtp("predict", f"run={model}", "test=new.csv").folder
    expected = released(model)["predicted"]
    if model in BOOSTED:
        predicted = pd.read_csv(folder / "predictions.csv")["prediction"].tolist()
        assert_is_as_accurate(predicted, expected["prediction"])
    else:
        assert_has_columns(folder / "predictions.csv", expected)


@pytest.mark.parametrize("model", SAVED_MODELS)
def test_a_saved_model_predicts_as_before_through_load_model(model):
    assert_answers_as_before(load_model(Path(model)).estimator, model)


@pytest.mark.parametrize("model", SAVED_MODELS)
def test_a_saved_model_predicts_as_before_through_load(model):
    assert_answers_as_before(mini_tabpfn.load(model), model)


@pytest.mark.parametrize("file", PICKLES)
def test_an_upgraded_pickle_predicts_as_before(file, tmp_path):
    path, expected = Path(file).resolve(), released(file)
    # The seed of `random_state=None` is lost. This fixture's members all see every column, so its
    # predictions do not depend on the seed.
    unseeded = expected["arguments"].get("random_state", 0) is None
    warns = pytest.warns(UserWarning, match="seed") if unseeded else contextlib.nullcontext()
    with warns, contextlib.chdir(tmp_path):  # a pickle holds its weights, and needs no run folder
        estimator = mini_tabpfn.upgrade_pickle(path)
        estimator.save("upgraded")
        copies = [mini_tabpfn.load("upgraded"), pickle.loads(pickle.dumps(estimator))]
    assert type(estimator) is getattr(mini_tabpfn, expected["kind"])
    assert clone(estimator).get_params().items() >= expected["arguments"].items()
    for each in (estimator, *copies):
        assert_answers_as_before(each, file)
