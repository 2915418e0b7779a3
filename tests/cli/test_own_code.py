"""A user's model, prior and component, from the package that docs/extending.md shows."""

import os
import pickle
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.datasets import load_iris
from user_package import forget_package, imported_modules

import mini_tabpfn
from mini_tabpfn import user_code
from mini_tabpfn.errors import UserError
from mini_tabpfn.training.checkpoint import load_checkpoint

SHORT = ("train.steps=2", "train.validation_tasks=4", "train.monitor_tasks=2", "threads=1")
SMALL = ("model.width=8", "model.layers=[ridge]")
FEW = ("n_tasks=2", "baselines=[mean]")
HINT = 'add imports=my_lab to the command, or in Python call mini_tabpfn.allow_imports("my_lab")'


def last(folder):
    return load_checkpoint(folder / "checkpoints/last.pt")


@pytest.fixture
def train(mtp, lab):
    def run(*words):
        folder = mtp("train", "-cd", lab / "configs", *SHORT, *words).folder
        forget_package()
        return folder

    return run


@pytest.fixture
def own_run(train):
    return train("model=smoother", "model.width=4", "prior=balls", "prior.n_features=3")


@pytest.fixture
def iris(lab):
    x, y = load_iris(return_X_y=True, as_frame=True)
    (lab / "tables").mkdir()
    x.assign(target=y).to_csv(lab / "tables/iris.csv", index=False)
    return lab / "tables/iris.csv"


def test_every_command_takes_the_run_once_its_package_is_named(mtp, own_run, iris):
    table = ("target=target", f"run={own_run}")
    for words in [
        ("eval-heldout", f"run={own_run}", *FEW),
        ("eval-ood", f"run={own_run}", *FEW, "ood=[context_rows:8]", "prior=linear_chain"),
        ("eval-real", f"data={iris.parent}", *table, "splits=1", "baselines=[mean]"),
        ("predict", f"train={iris}", f"test={iris}", *table),
        ("compare", f"data={iris}", "models=[mini_tabpfn]", *table),
        ("train", f"resume={own_run}", "train.steps=3"),
        ("train", f"init={own_run}", "prior=linear_chain", *SHORT),
    ]:
        assert HINT in mtp.refuses(*words) and not imported_modules()
        assert mtp(*words, "imports=my_lab").manifest["status"] == "finished"
        assert ("my_lab.priors" in imported_modules()) == (
            words[0] == "eval-heldout" or "resume" in words[1]
        )
        forget_package()


def test_report_lists_the_run_until_its_package_is_named(mtp, own_run, train):
    wider = train("model=smoother", "prior=balls", "prior.n_features=3")
    words = ("report", f"runs=[{own_run},{wider}]", "n_tasks=2")
    out = mtp(*words).out
    assert "unavailable" in out and HINT in out and not imported_modules()
    assert "model.width=4" in mtp(*words, "imports=my_lab").out


def test_a_resumed_run_ends_with_the_same_weights(mtp, lab, train):
    words = ("model=smoother", "prior=balls", "train.decay_share=0")
    first, whole = train(*words), train(*words, "train.steps=4")
    resumed = train(*words, f"resume={first}", "train.steps=4")  # its own config names the classes
    torch.testing.assert_close(last(resumed).weights, last(whole).weights, rtol=0, atol=0)
    changed = ("-cd", lab / "configs", *words, "prior.n_features=5", f"resume={first}")
    assert "cannot change" in mtp.refuses("train", *changed)


def test_the_estimators_take_the_run_and_save_it_as_data(own_run, tmp_path, monkeypatch):
    x, y = load_iris(return_X_y=True)
    model = mini_tabpfn.MiniTabPFNClassifier(checkpoint=own_run)
    with pytest.raises(UserError, match="allow_imports"):
        model.fit(x, y)
    mini_tabpfn.allow_imports("my_lab")
    expected = model.fit(x, y).predict_proba(x)
    assert np.isfinite(mini_tabpfn.MiniTabPFNRegressor(own_run).fit(x, x[:, 0]).predict(x)).all()
    model.save(tmp_path / "model.skops")
    np.testing.assert_allclose(
        mini_tabpfn.load(tmp_path / "model.skops").predict_proba(x), expected
    )

    monkeypatch.setattr(user_code, "_allowed", [])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(x), expected)
    forget_package()
    with pytest.raises(UserError, match="allow_imports"):
        mini_tabpfn.load(tmp_path / "model.skops")
    assert not imported_modules()


def test_a_name_covers_only_what_is_defined_inside_it(mtp, own_run, lab):
    assert HINT in mtp.refuses("eval-heldout", f"run={own_run}", "imports=[my_l,my_lab.priors]")
    assert "my_lab.models" not in imported_modules()
    checkpoint = last(own_run)
    checkpoint.config["model"]["_target_"] = "my_lab.models.InContextModel"
    replace(checkpoint).save(lab / "other.pt")
    assert "imports=mini_tabpfn" in mtp.refuses(
        "eval-heldout", f"run={lab / 'other.pt'}", "imports=my_lab"
    )


def test_an_installed_plugin_needs_neither_its_configs_nor_its_name(mtp, lab, iris):
    project = tomllib.loads((lab.parent / "pyproject.toml").read_text())["project"]
    (info := lab.parent / "my_lab-0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-lab\nVersion: 0.1\n")
    ((group, points),) = project["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\nmy_lab = {points['my_lab']}\n")
    assert "smoother" in mtp("train", "--help").out and not imported_modules()
    run = mtp("train", "model=smoother", "prior=balls", *SHORT).folder

    command = [sys.executable, "-m", "mini_tabpfn", "predict", f"run={run}", "target=target"]
    command += [f"train={iris}", f"test={iris}", "out=out.csv"]
    path = os.pathsep.join([str(lab.parent), os.environ.get("PYTHONPATH", "")])
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    assert len(pd.read_csv("out.csv")) == 150


def test_a_component_is_drawn_and_its_run_is_scored(mtp, lab, train):
    words = ("sample", "-cd", lab / "configs", "prior=toothed", "--cfg")
    functions = yaml.safe_load(mtp(*words).out)["prior"]["function"]
    assert {"sawtooth", "mlp"} <= functions.keys()
    run = train("prior=linear_chain", "prior/function=sawtooth", *SMALL)
    assert last(run).network() and not imported_modules()
    assert HINT in mtp.refuses("eval-heldout", f"run={run}")
    assert mtp("eval-ood", f"run={run}", "imports=my_lab", "ood=[more_noise]", *FEW).status == 0
    words = ("prior=linear_chain", "prior/function=sawtooth", "n_tasks=1")
    folder = mtp("sample", "-cd", lab / "configs", *words).folder
    assert ",sawtooth," in (folder / "metrics.csv").read_text()


def test_a_prior_is_sampled_and_any_run_is_scored_on_it(mtp, lab, trained_run):
    own = ("-cd", lab / "configs", "prior=balls")
    tasks = pd.read_csv(
        mtp("sample", *own, "prior.n_features=5", "n_tasks=2").folder / "metrics.csv"
    )
    assert tasks[["n_features", "n_context", "n_query"]].values.tolist() == [[5, 64, 32]] * 2
    scores = pd.read_csv(
        mtp("eval-heldout", f"run={trained_run}", *own, *FEW).folder / "metrics.csv"
    )
    assert set(scores["tasks"]) == {"Balls"} and set(scores["kind"]) == {"binary"}
    assert "no axes" in mtp.refuses("eval-ood", f"run={trained_run}", *own)
    assert "add prior=NAME" in mtp.refuses("eval-heldout", "prior.features=[2,3]")


def test_a_new_version_of_a_prior_is_not_resumed(mtp, lab, own_run):
    with (lab / "priors.py").open("a") as file:
        file.write("\n    def describe(self):\n        return {'version': 2}\n")
    words = ("train", f"resume={own_run}", "train.steps=3", "imports=my_lab")
    assert "version 1 of its tasks" in mtp.refuses(*words)


def test_a_prior_that_ignores_the_split_is_refused(mtp, lab):
    (lab / "leaky.py").write_text(
        "from my_lab.priors import Balls\n"
        "class Leaky(Balls):\n"
        "    def episode(self, split, task_id, episode_index=0):\n"
        "        return super().episode('train', task_id, episode_index)\n"
    )
    words = ("train", "prior=custom", "prior._target_=my_lab.leaky.Leaky", *SMALL, *SHORT)
    assert "same episode for training and for validation" in mtp.refuses(*words)


def test_a_prior_is_never_asked_for_more_tasks_than_it_has(train, lab):
    (lab / "few.py").write_text(
        "from my_lab.priors import Balls\n"
        "class Few(Balls):\n"
        "    def n_tasks(self, split):\n"
        "        return 3\n"
        "    def describe(self):\n"
        "        return {'about': 'three tasks'}\n"
        "    def episode(self, split, task_id, episode_index=0):\n"
        "        return super().episode(split, [7, 8, 9][task_id], episode_index)\n"
    )
    run = train("model=smoother", "prior=custom", "prior._target_=my_lab.few.Few")
    assert last(run).progress["tasks_seen"] > 3


def test_frozen_weights_stay_and_validation_has_no_dropout(train, lab):
    (lab / "frozen.py").write_text(
        "from my_lab.models import *\n"
        "class Frozen(Smoother):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.kernel[0].requires_grad_(False)\n"
        "        self.kernel.append(nn.Dropout(0.5))\n"
    )
    frozen = last(train("model=custom", "model._target_=my_lab.frozen.Frozen", "prior=balls"))
    plain = last(train("model=smoother", "prior=balls"))
    assert len({run.progress["history"][0]["validation_loss"] for run in (frozen, plain)}) == 1
    mini_tabpfn.allow_imports("my_lab")
    start = frozen.untrained_network().state_dict()
    moved = [
        not start[name].equal(frozen.weights[name])
        for name in ("kernel.0.weight", "kernel.2.weight")
    ]
    assert moved == [False, True]


def test_a_users_key_may_have_the_name_of_a_built_in_one(mtp):
    words = ("model=custom", "model._target_=a.B", "-m", "model.layers=2,3", "--cfg")
    jobs = [job["model"] for job in yaml.safe_load_all(mtp("train", *words).out)]
    assert jobs == [{"name": "B", "_target_": "a.B", "layers": layers} for layers in (2, 3)]


FAULTY = """
from my_lab.models import *
class NoDecode(InContextModel):
    def encode(self, context): ...
class NoWeights(Smoother):
    def __init__(self): InContextModel.__init__(self)
class Bare(Smoother):
    def decode(self, cache, x): return x
class OneClass(Smoother):
    def decode(self, cache, x): return ClassPrediction(x[..., :1])
class Pairs:
    def __init__(self, seeds): ...
    def episode(self, split, task_id, episode_index): return 1, 2
"""


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("model=custom", "add model._target_="),
        ("model=custom model._target_=Smoother", "dotted name"),
        ("model=custom model._target_=no_lab.Model", "PYTHONPATH"),
        ("model=custom model._target_=my_lab.models.Smother", "has no Smother"),
        ("model=custom model._target_=my_lab.priors.Balls", "subclass of InContextModel"),
        ("model=custom model._target_=my_lab.faulty.NoDecode", "give it decode"),
        ("model=custom model._target_=my_lab.faulty.NoWeights", "no weights"),
        ("model=custom model._target_=my_lab.faulty.Bare", "gave a Tensor"),
        ("model=custom model._target_=my_lab.faulty.OneClass prior=balls", "return [16, 32, 2]"),
        ("model=smoother model.depth=3", "Smoother(width) does not fit"),
        ("-m model=smoother model._target_=my_lab.models.Smoother,my_lab.No", "has no No"),
        ("model=smoother init=bundled", "do not fit"),
        ("prior=custom prior._target_=my_lab.models.Smoother", "not a source of tasks"),
        ("prior=custom prior._target_=my_lab.faulty.Pairs", "returned a tuple"),
        ("prior/function=sawtooth +prior.function.sawtooth.gaps=1", "'gaps'"),
        ("prior/function=mlp +prior.function.mlp._target_=a.b", "another name"),
        ("prior.path=dump.h5", "not a key of this prior"),
        ("imports=my-lab", "dotted name"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(mtp, lab, words, answer):
    (lab / "faulty.py").write_text(FAULTY)
    start = ("train", "-cd", lab / "configs", "prior=linear_chain", *SHORT)
    assert answer in mtp.refuses(*start, *words.split())
