"""The flat optimiser against torch's own."""

import pytest
import torch

from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.optimizer import Optimizer

SHAPES = [(32, 48), (7,), (48, 32), (32, 48), (4, 64), ()]


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_updates_match_torch(name):
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=generator) for shape in SHAPES]
    ours, theirs = ([torch.nn.Parameter(tensor.clone()) for tensor in start] for _ in range(2))
    config = TrainConfig(optimizer=name, weight_decay=0.1)
    optimizer = Optimizer(ours, config)
    by_muon = [name == "muon" and shape in [(32, 48), (48, 32)] for shape in SHAPES]
    rest = [weight for weight, muon in zip(theirs, by_muon, strict=True) if not muon]
    share = config.adam_share if name == "muon" else 1  # of the rate, but not of the decay
    references = [torch.optim.AdamW(rest, 0.01 * share, config.betas, weight_decay=0.1 / share)]
    if matrices := [weight for weight, muon in zip(theirs, by_muon, strict=True) if muon]:
        scaling = {"momentum": config.momentum, "adjust_lr_fn": "match_rms_adamw"}
        references.append(torch.optim.Muon(matrices, 0.01, weight_decay=0.1, **scaling))

    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(one.shape, generator=generator)
        optimizer.step(torch.cat([weight.grad.flatten() for weight in optimizer.parameters]), 0.01)
        for reference in references:
            reference.step()

    for before, one, other, muon in zip(start, ours, theirs, by_muon, strict=True):
        # torch's Muon iterates in bfloat16.
        assert (one - other).norm() < (0.03 if muon else 1e-4) * (other - before).norm()
