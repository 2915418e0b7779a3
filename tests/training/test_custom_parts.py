"""The trainer needs nothing of a model or a source of tasks beyond their two interfaces."""

import time

import pytest
import torch
from priors import preset

from mini_tabpfn.data.episode import Episode
from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds, derive
from mini_tabpfn.data.source import TaskSize
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction
from mini_tabpfn.models.ridge.network import RidgeNetwork
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import Machine, Recipe, TrainConfig
from mini_tabpfn.training.trainer import Trainer

SMALL = ModelConfig(width=8, layers=["ridge"])


class HalfPlanes:
    """The class says on which side of a random line through the origin a point lies."""

    def episode(self, split, task_id, episode_index=0):
        seed = derive(split, task_id)
        normal = torch.randn(2, generator=torch.Generator().manual_seed(seed))
        x = torch.randn(48, 2, generator=torch.Generator().manual_seed(derive(seed, episode_index)))
        y, nominal = (x @ normal > 0).long(), torch.zeros(2, dtype=torch.bool)
        return Episode(x[:32], y[:32], x[32:], y[32:], "binary", seed, 2, nominal)

    def size(self, split, task_id):
        return TaskSize(n_features=2, n_context=32, n_query=16)

    def describe(self):
        return {"settings": {"name": "half_planes"}, "version": 7}


class ClassMeans(InContextModel):
    """A class's logit is the query's dot product with that class's rows, times a learned gain."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def encode(self, context):
        one_hot_BCK = torch.nn.functional.one_hot(context.y_BC, context.n_classes).float()
        return context.x_BCP.mT @ one_hot_BCK / context.x_BCP.shape[1]

    def decode(self, cache, x_BQP):
        return ClassPrediction(self.gain * x_BQP @ cache)


def train(folder, steps, resume=None, model=None, source=None):
    config = TrainConfig(
        steps=steps, learning_rate=1.0, warmup_steps=0, decay_share=0, validation_tasks=8
    )
    recipe = Recipe(model=SMALL, prior=preset("default"), seed=Seeds(), train=config)
    machine = Machine(device="cpu", threads=1)
    model, source = model or ClassMeans(), source or HalfPlanes()
    trainer = Trainer(recipe, machine, resume, folder, model=model, source=source)
    trainer.run(lambda progress: None, time.monotonic())
    return load_checkpoint(folder / "last.pt")


def test_a_small_model_learns_a_small_source(tmp_path):
    checkpoint = train(tmp_path, 12)
    first, last = (row["validation_loss"] for row in checkpoint.progress["history"])
    assert first == pytest.approx(0.6931, abs=1e-4) and last < 0.35
    assert checkpoint.progress["cells_seen"] == 12 * 8 * HalfPlanes().size("train", 0).n_cells
    assert (checkpoint.config["prior"], checkpoint.prior_version) == ({"name": "half_planes"}, 7)


def test_its_run_resumes_to_the_same_weights(tmp_path):
    resumed = train(tmp_path, 6, resume=train(tmp_path, 3))
    assert resumed.weights == train(tmp_path, 6).weights


def test_a_users_model_is_named_and_never_taken_for_the_built_in_one(mtp, tmp_path):
    class Tweaked(RidgeNetwork):
        """Its weights would fit the built-in network."""

    (saves := tmp_path / "run/checkpoints").mkdir(parents=True)
    checkpoint = train(saves, 1, model=Tweaked(SMALL))
    assert checkpoint.model_kind == checkpoint.config["model"]["name"] == "user-defined Tweaked"
    with pytest.raises(UserError, match="user-defined Tweaked model"):
        checkpoint.network()
    for command, key in [("eval-heldout", "run"), ("train", "resume"), ("train", "init")]:
        assert "load_state_dict" in mtp.refuses(command, f"{key}={saves.parent}")
    with pytest.raises(UserError, match="resume with the same"):
        train(saves, 2, resume=checkpoint, model=RidgeNetwork(SMALL))


def test_a_users_source_is_named_and_never_taken_for_the_prior(mtp, tmp_path):
    class Tweaked(Prior):
        """Its description would pass for that of the built-in prior."""

    (saves := tmp_path / "run/checkpoints").mkdir(parents=True)
    source = Tweaked(preset("linear_chain"), Seeds())
    checkpoint = train(saves, 1, model=RidgeNetwork(SMALL), source=source)
    assert (checkpoint.model_kind, checkpoint.task_source) == ("ridge", "user-defined Tweaked")
    assert isinstance(checkpoint.network(), RidgeNetwork)
    for words in ("eval-heldout run", "train resume"):
        command, key = words.split()
        assert "user-defined Tweaked source" in mtp.refuses(command, f"{key}={saves.parent}")
    words = (f"run={saves.parent}", "prior=linear_chain", "n_tasks=2", "baselines=[mean]")
    assert mtp("eval-heldout", *words).manifest["tasks_seen"] == 2
