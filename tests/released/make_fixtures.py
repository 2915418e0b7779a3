"""Make `fixtures/`: one of everything that version 0.1.0 stores, and what it computed from each.

This must be run with the code of commit caa05ac, and never with today's:

    git worktree add ../released caa05ac
    PYTHONPATH=../released:tests .venv/bin/python tests/released/make_fixtures.py

The fixtures stand for files that users already have. When a test of them fails, add a migration
and leave them as they are. Beside each fixture NAME, NAME.json holds the release's results.
The archives unpack into one folder; they are a third of its size.
"""

import contextlib
import json
import pickle
import shutil
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import torch
from made_up import answers, features_and_target, made_up_table, new_rows

import mini_tabpfn
from mini_tabpfn.cli.main import main
from mini_tabpfn.evaluation.saved_model import load_model

RELEASE = "caa05ac"
FIXTURES = Path(__file__).resolve().parent / "fixtures"
LARGE = 2100  # past 2,000 training rows, the estimators add boosting and split the context

SMALL_TASKS = ["prior.features=[2,6]", "prior.context_rows=[24,48]", "prior.query_rows=[16,16]"]
# The rate is high so that the weights that start at zero come to matter within four steps.
TRAINING = ["train.steps=4", "train.warmup_steps=1", "train.learning_rate=0.03"]
VALIDATION = ["train.validate_every=2", "train.validation_tasks=4", "train.monitor_tasks=0"]
RUNS = {
    "ridge": ["model=ridge", "model.width=8", *SMALL_TASKS],
    "plain": ["model=plain", "model.width=8", "prior=linear_chain", "train.optimizer=adamw"],
    # Muon takes only matrices of 32 rows and columns or more, so only this run holds its state.
    "wide": ["model=ridge", "model.width=32", "model.layers=[ridge,attention]", *SMALL_TASKS],
}
SAVED_MODELS = [  # the model, the target, and the training rows
    ("mini_tabpfn", "grade", 60),
    ("mini_tabpfn", "price", 60),
    ("mini_tabpfn", "sold", LARGE),
    ("mini_tabpfn", "price", LARGE),
    ("tabnet", "grade", 60),
    ("gradient_boosting", "sold", 60),
    ("gradient_boosting", "price", 60),
    ("mlp", "grade", 60),
    ("mlp", "price", 60),
    ("linear", "grade", 60),
    ("linear", "price", 60),
    ("random_forest", "sold", 20),
    ("mean", "price", 20),
]
TINY_RIDGE = {"checkpoint": "runs/ridge"}
TINY_TABNET = {"width": 8, "n_steps": 2, "max_updates": 30}
PICKLES = {  # the class, its arguments, the target, and the training rows
    "classifier": ("MiniTabPFNClassifier", TINY_RIDGE, "grade", 60),
    "regressor": (
        "MiniTabPFNRegressor",
        TINY_RIDGE | {"categorical_features": ["rooms"]},
        "price",
        60,
    ),
    "unseeded": ("MiniTabPFNClassifier", TINY_RIDGE | {"random_state": None}, "sold", 300),
    "large": ("MiniTabPFNRegressor", TINY_RIDGE | {"n_estimators": 2}, "price", LARGE),
    "tabnet": ("TabNetRegressor", TINY_TABNET, "price", 60),
}
ARCHIVES = {
    "runs": ["runs/ridge*", "runs/plain*", "episodes*", "new.csv"],
    "wide_run": ["runs/wide*"],
    "mini_tabpfn_models": ["models/mini_tabpfn*"],
    "tabnet_models": ["models/tabnet*"],
    "baseline_models": [
        f"models/{name}*" for name in ("gradient", "mlp", "linear", "random", "mean")
    ],
    "pickles": ["pickles/*"],
}


def mtp(command, *words):
    """Run a command, and return its run folder. All paths are relative, so none is stored."""
    before = set(Path("scratch").glob("*"))
    assert main([command, "runs_dir=scratch", *words]) == 0
    (folder,) = set(Path("scratch").glob("*")) - before
    commit = json.loads((folder / "manifest.json").read_text())["source_commit"]
    assert commit.startswith(RELEASE), f"this is commit {commit}, not {RELEASE}"
    return folder


def keep(folder, name):
    """Copy a run folder without its plots."""
    return shutil.copytree(folder, Path(name), ignore=shutil.ignore_patterns("*.png", "plots"))


def expect(fixture, **results):
    fixture.with_suffix(".json").write_text(json.dumps(results) + "\n")


def columns(file):
    return pd.read_csv(file).to_dict("list")


def predicted(*words):
    """The columns that `mtp predict` adds to the new rows."""
    table = pd.read_csv(mtp("predict", "test=new.csv", *words) / "predictions.csv")
    return table.drop(columns=new_rows().columns).to_dict("list")


def write_table(name, n_rows, target, seed=0):
    made_up_table(n_rows, seed)[[*new_rows().columns, target]].to_csv(f"{name}.csv", index=False)
    return f"{name}={name}.csv"


def make_runs():
    for name, words in RUNS.items():
        run = keep(mtp("train", *words, *TRAINING, *VALIDATION), f"runs/{name}")
        scored = mtp("eval-heldout", f"run={run}", "n_tasks=16", "baselines=[mean]")
        expect(
            run,
            resumed=columns(mtp("train", f"resume={run}", "train.steps=8") / "metrics.csv"),
            heldout=columns(scored / "metrics.csv"),
            predicted={
                target: predicted(
                    f"run={run}", write_table("train", 60, target), f"target={target}"
                )
                for target in ("grade", "price")
            },
        )


def make_episodes():
    folder = keep(mtp("sample", "n_tasks=3", *SMALL_TASKS), "episodes")
    stored = torch.load(folder / "checkpoints/episodes.pt", weights_only=True)
    expect(folder, specs=stored["specs"])


def make_saved_models():
    for model, target, n_rows in SAVED_MODELS:
        sizes = {"train": n_rows, "validation": 20, "test": 20}
        files = [write_table(part, sizes[part], target, seed) for seed, part in enumerate(sizes)]
        made = mtp("compare", *files, f"target={target}", f"models=[{model}]", "run=runs/ridge")
        folder = keep(made, f"models/{model}_{target}_{n_rows}")
        estimator = load_model(folder).estimator
        expect(folder, predicted=predicted(f"run={folder}"), answers=answers(estimator))


def make_pickles():
    Path("pickles").mkdir()
    for name, (kind, arguments, target, n_rows) in PICKLES.items():
        estimator = getattr(mini_tabpfn, kind)(**arguments)
        estimator.fit(*features_and_target(n_rows, target))
        file = Path(f"pickles/{name}.pkl")
        file.write_bytes(pickle.dumps(estimator))
        expect(file, kind=kind, arguments=arguments, answers=answers(estimator))


def pack():
    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    FIXTURES.mkdir(exist_ok=True)
    for name, patterns in ARCHIVES.items():
        with tarfile.open(FIXTURES / f"{name}.tar.xz", "w:xz") as archive:
            for pattern in patterns:
                for path in sorted(Path().glob(pattern)):
                    archive.add(path, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        new_rows().to_csv("new.csv", index=False)
        make_runs()
        make_episodes()
        make_saved_models()
        make_pickles()
        pack()
