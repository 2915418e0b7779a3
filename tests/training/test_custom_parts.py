"""The trainer needs nothing of a model or a source of tasks beyond their two interfaces."""

import time

import pytest
import torch
from priors import preset

from mini_tabpfn.data.episode import Episode
from mini_tabpfn.data.seeds import Seeds, derive
from mini_tabpfn.data.source import TaskSize
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import Machine, Recipe, TrainConfig
from mini_tabpfn.training.trainer import Trainer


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


def train(folder, steps, resume=None):
    config = TrainConfig(
        steps=steps, learning_rate=1.0, warmup_steps=0, decay_share=0, validation_tasks=8
    )
    recipe = Recipe(model=ModelConfig(), prior=preset("default"), seed=Seeds(), train=config)
    machine = Machine(device="cpu", threads=1)
    trainer = Trainer(recipe, machine, resume, folder, model=ClassMeans(), source=HalfPlanes())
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
