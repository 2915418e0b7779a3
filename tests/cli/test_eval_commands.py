"""`mtp eval-heldout`, `eval-ood` and `report`, on one run and on a sweep."""

import json
import multiprocessing
import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from figures import words_of

from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.synthetic import evaluation

ROOT = Path(__file__).parents[2]
QUICK = ["experiment=debug", "model=plain", "train.steps=2", "train.monitor_tasks=0"]


def report_of(folder):
    text = (folder / "report.md").read_text(encoding="utf-8")
    for image in re.findall(r"!\[.*]\((.*)\)", text):
        assert (folder / image).is_file()
        assert (folder / image).with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    return text


def metrics_of(result):
    return pd.read_csv(result.folder / "metrics.csv")


@pytest.fixture(scope="module")
def swept(session_mtp):
    """An `mtp` with one run of another seed, then a sweep of two priors by two pool sizes."""
    mtp = session_mtp()
    assert mtp("train", *QUICK, "seed.run=1").status == 0
    grid = ["prior/function=linear,sinusoid", "train.task_pool=4,null"]
    assert len(mtp("train", "-m", *QUICK, *grid).folders) == 4
    return mtp


def test_the_training_report_has_all_three_losses_and_calibration(trained_run):
    history = pd.read_csv(trained_run / "metrics.csv").iloc[-1]
    assert history[["train_loss", "validation_loss", "ood_loss"]].notna().all()
    assert history.filter(regex="^(calibration_error|coverage_90)").between(0, 1).any()
    assert "training.png" in report_of(trained_run)
    assert "inductive bias" in report_of(trained_run)


def test_heldout_scores_every_model_on_the_same_tasks(mtp, trained_run):
    shutil.copytree(trained_run, mtp.runs_dir / "only")
    result = mtp("eval-heldout", "n_tasks=12")
    assert str(mtp.runs_dir / "only") in result.out
    assert (result.folder / "checkpoints/model.pt").is_file()
    losses = metrics_of(result).pivot(index="task_id", columns="model", values="loss")
    assert set(losses) == {"trained", "untrained", "mean", "linear", "mlp"}
    assert losses.notna().all(axis=None) and len(losses) == 12
    assert losses["mean"].mean() > losses[["linear", "mlp"]].mean().max()
    assert (losses["trained"] != losses["untrained"]).all()
    report = report_of(result.folder)
    for words in ("AUC", "ECE", "CRPS", "90% coverage", "inductive bias"):
        assert words in report
    assert str(estimate(losses["mlp"] - losses["trained"])) in report

    again = metrics_of(mtp("eval-heldout", "n_tasks=1", "baselines=[tabnet]"))
    assert again["model"].tolist() == ["trained", "untrained", "tabnet"]
    assert again["loss"][0] == pytest.approx(losses["trained"][0], abs=1e-4)


def test_ood_reports_every_shift_with_its_changes_and_gap(mtp, trained_run):
    words = [f"run={trained_run}", "n_tasks=4", "baselines=[]"]
    result = mtp("eval-ood", *words, "ood=[standard,features:3,features:4]")
    trained = metrics_of(result).query("model == 'trained'")
    losses = trained.pivot(index="task_id", columns="tasks", values="loss")
    rows = {line.split()[0]: line for line in result.out.splitlines() if line}
    assert len(losses.columns) == 12 and set(losses) - set(rows) == {"linear_chain"}
    assert "graph:sparse_dag" in rows["linear_sparse_dag"]
    assert "not OOD" in rows["features:3"] and "not OOD" not in rows["more_features"]
    assert str(estimate(losses["more_noise"] - losses["linear_chain"])) in rows["more_noise"]
    assert "axes.png" in report_of(result.folder)
    assert "within the training prior" in words_of(result.folder / "axes.svg")


def test_one_task_in_a_few_is_scored_where_contexts_are_long_and_paired_with_its_twin(
    mtp, trained_run, monkeypatch
):
    monkeypatch.setattr(evaluation, "LONG_CONTEXT", 150)
    words = [f"run={trained_run}", "n_tasks=7", "baselines=mean", "ood=[more_context,more_noise]"]
    result = mtp("eval-ood", *words)
    for model, scores in metrics_of(result).groupby("model"):
        losses = scores.pivot(index="task_id", columns="tasks", values="loss")
        assert losses["more_context"].dropna().index.tolist() == [0, 3, 6], model
        assert losses.drop(columns="more_context").notna().all(axis=None)
        if model == "trained":
            gap = estimate(losses["more_context"] - losses["linear_chain"])
    assert re.search(rf"\| more_context .*\| 3 \|.*\| {gap} \|", report_of(result.folder))
    shown = words_of(result.folder / "gaps.svg")
    assert {"trained", "untrained", "mean baseline", "more context", "held-out"} <= shown
    assert (metrics_of(mtp("eval-ood", *words, "long_every=1"))["tasks"].value_counts() == 21).all()


def test_scores_are_the_same_on_any_number_of_cores(mtp, trained_run, monkeypatch):
    found = []
    for cores in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", cores)
        result = mtp("eval-heldout", f"run={trained_run}", "n_tasks=12", "baselines=mean")
        found.append(metrics_of(result))
    pd.testing.assert_frame_equal(*found)
    assert not multiprocessing.active_children()


def test_each_seed_has_its_own_pool_and_the_run_without_one_meets_the_same_rows(mtp):
    grid = ["train.task_pool=2,null", "seed.run=0,1", "train.monitor_pool=2"]
    runs = mtp("train", "-m", *QUICK, *grid).folders
    curves = [pd.read_csv(run / "metrics.csv")["pool_loss"] for run in runs]
    assert curves[0][0] == curves[2][0] != curves[1][0] == curves[3][0]  # before any step

    result = mtp("eval-heldout", "run=sweep", "checkpoint=last", "n_tasks=4", "baselines=[]")
    pools = metrics_of(result).query("tasks.str.startswith('pool')")
    losses = pools.pivot_table("loss", ["tasks", "task_id"], "model")
    excess = losses["train.task_pool=2"] - losses["train.task_pool=null"]
    assert excess.index.levshape == (2, 2)
    references = pools.query("model == 'train.task_pool=null'").groupby("run")["loss"].mean()
    expected = estimate(excess, excess.groupby("tasks").mean(), references)
    assert re.search(rf"^\| train.task_pool=2 .* {expected} \|$", report_of(result.folder), re.M)

    shown = words_of(mtp("report", "n_tasks=2").folder / "training.svg")
    assert {"task pool: 2", "task pool: none", "pool tasks, new rows"} <= shown
    assert any("mean over seeds" in words for words in shown)


def test_a_sweep_gives_the_transfer_matrix_and_separate_tables_for_pools(swept):
    result = swept("eval-heldout", "run=sweep", "n_tasks=4", "baselines=mean")
    scores = metrics_of(result)
    matrix = scores.pivot_table("loss", "model", "tasks", "count").filter(regex="^prior", axis=1)
    assert list(matrix) == ["prior.function=linear", "prior.function=sinusoid"]
    assert matrix.shape == (4 + 2, 2) and (matrix == 4).all(axis=None)
    assert scores["tasks"].str.startswith("pool of").any()
    assert len(result.manifest["checkpoints"]) == 4
    for title in ("Transfer matrix", "New rows of the training tasks", "Unseen tasks"):
        assert title in result.out and title in report_of(result.folder)
    shown = words_of(result.folder / "transfer.svg")
    assert {"loss above the column's lowest", "function: linear, task pool: 4"} <= shown


def test_the_transfer_matrix_has_bayes_only_on_the_prior_that_allows_it(mtp):
    mtp("train", "-m", *QUICK, "prior=gaussian_linear,linear_chain")
    report = report_of(mtp("eval-heldout", "run=sweep", "n_tasks=2", "baselines=[]").folder)
    assert re.search(r"^\| bayes \| [^|]+ ± [^|]+ \|  \|$", report, re.MULTILINE)


def test_a_shift_is_ood_for_one_run_of_a_sweep_and_not_for_another(swept):
    result = swept("eval-ood", "run=sweep", "n_tasks=4", "ood=function:sinusoid", "baselines=[]")
    rows = [line for line in result.out.splitlines() if line.startswith("function:sinusoid")]
    assert ["not OOD" in row for row in rows] == [False, False, True, True]


def test_report_takes_the_latest_sweep(swept):
    result = swept("report", "n_tasks=8")
    report = report_of(result.folder)
    assert report.count("| finished |") == 4
    assert "| prior.function | train.task_pool | seeds |" in report
    for words in ("heat_map.png", "curves.png", "Transfer matrix", "within noise"):
        assert words in report


def test_report_groups_seeds_and_survives_broken_runs(mtp, swept):
    other_seed, pooled, unpooled, *_ = sorted(swept.runs_dir.glob("*-train*"))
    for name in ("seed", "whole", "twin", "failed", "running", "manifest", "metrics", "weights"):
        source = {"seed": other_seed, "whole": unpooled, "twin": unpooled}.get(name, pooled)
        shutil.copytree(source, mtp.runs_dir / name)
    for status in ("failed", "running"):
        file = mtp.runs_dir / status / "manifest.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"status": status}))
    for file in ("manifest/manifest.json", "metrics/metrics.csv", "weights/checkpoints/best.pt"):
        (mtp.runs_dir / file).write_bytes(b"\xff{")

    report = report_of(mtp("report", f"runs={mtp.runs_dir}", "n_tasks=4").folder)
    statuses = dict(re.findall(r"^\| (\w+) \| (?:train)? \| (\w+) \|", report, re.MULTILINE))
    assert statuses == {
        **dict.fromkeys(["seed", "whole", "twin"], "finished"),
        **dict.fromkeys(["manifest", "metrics", "weights"], "damaged"),
        "failed": "failed",
        "running": "running",
    }
    bests = [
        pd.read_csv(run / "metrics.csv").validation_loss.min() for run in (other_seed, unpooled)
    ]
    assert f"| 2 | {estimate(bests)} |" in report
    assert "nothing to compare" in report_of(mtp("report", f"runs={mtp.runs_dir}/fail*").folder)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("eval-heldout", "no finished training run"),
        ("eval-heldout run=sweep", "no training sweep"),
        ("eval-heldout run=nowhere", "nowhere does not exist"),
        ("eval-heldout RUN n_tasks=0", "n_tasks is 0"),
        ("eval-heldout RUN baselines=[xgboost]", "no model 'xgboost'"),
        ("eval-heldout RUN checkpoint=first", "best or last"),
        ("eval-ood RUN ood=hard", "no shift 'hard'"),
        ("eval-ood RUN ood=[]", "ood is empty"),
        ("eval-ood RUN long_every=0", "long_every is 0"),
        ("eval-ood RUN ood=colour:red", "cannot change 'colour'"),
        ("eval-ood RUN ood=graph:ring", "no component 'ring'"),
        ("eval-ood RUN ood=features:many", "cannot read features:many"),
        ("eval-ood RUN ood=features:9..3", "bad range"),
        ("report", "has no runs"),
    ],
)
def test_a_mistake_gets_one_line(mtp, trained_run, words, cause):
    assert cause in mtp.refuses(*[w.replace("RUN", f"run={trained_run}") for w in words.split()])


def test_the_docs_give_the_commands_of_the_experiments_script_which_renews_them(tmp_path):
    script = runpy.run_path(str(ROOT / "scripts/experiments.py"))
    page = Path(shutil.copy(ROOT / "docs/experiments.md", tmp_path))
    for name, scorings in script["EXPERIMENTS"].items():
        commands = [script["training_command"](name), *(each.command for each in scorings)]
        assert "".join(f"mtp {command}\n" for command in commands) in page.read_text("utf-8")

    settings = ["model=transformer", "seed.run=0", "train.steps=1", "n_tasks=2"]
    script["run_experiment"]("bayes", settings, tmp_path / "runs", tmp_path)
    section = page.read_text("utf-8").split("<!-- bayes -->")[1]
    assert "| context_rows | trained | untrained | linear |" in section
    assert (tmp_path / "images/bayes.png").is_file()
