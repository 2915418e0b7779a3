"""The layer of docs/contributing.md, taken from the page and added as the page says."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from networks import batch_of

from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import LAYER_KINDS, ModelConfig
from mini_tabpfn.training.checkpoint import load_network

PAGE = (Path(__file__).parents[2] / "docs/contributing.md").read_text(encoding="utf-8")
SECTION = PAGE.partition("## Add a kind of layer")[2]
MODULE, _, COMMAND, *_ = re.findall(r"```\w+\n(.*?)```", SECTION, re.DOTALL)


@pytest.fixture(autouse=True)
def add_the_layer(tmp_path, monkeypatch):
    (tmp_path / "nearest_layer.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(LAYER_KINDS, "nearest", "nearest_layer:NearestLayer")


def nearest_network():
    return build_network(ModelConfig(width=8, layers=["nearest"]), seed=0)


def test_a_query_gets_the_label_of_its_copy_in_the_context():
    batch = batch_of(2)
    seen = replace(batch, x_query=batch.x_context, query_mask=batch.context_mask)
    assert torch.equal(nearest_network().predict(seen).probabilities.argmax(-1), batch.y_context)


def test_a_context_row_never_gets_its_own_label_even_beside_a_copy():
    network, seen = nearest_network(), []
    network.layers[0].row_update.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    x, y = torch.tensor([[[0.0], [0.0], [1.0], [1.0]]]), torch.tensor([[0, 1, 0, 1]])
    network.encode(Context(x, y, torch.tensor([[False]]), 2))
    assert torch.equal(seen[0].argmax(-1), 1 - y)


def test_the_command_of_the_page_trains_it(mtp):
    folder = mtp(*COMMAND.split()[1:], "train.steps=2").folder
    assert type(load_network(folder).layers[1]).__name__ == "NearestLayer"
