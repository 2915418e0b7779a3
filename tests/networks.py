"""Networks and batches for the tests of the model."""

import torch
from yaml import safe_load

from mini_tabpfn.data.episode import Episode, collate, kind_of
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.predictions import ClassPrediction
from mini_tabpfn.paths import CONFIGS

MODELS = ["plain", "ridge", "transformer"]
CLASS_COUNTS = [None, 2, 5]


def network_of(name):
    """Every weight is disturbed: a new network's zeros would hide most of its paths."""
    config = safe_load((CONFIGS / "model" / f"{name}.yaml").read_text()) | {"width": 16}
    network = build_network(ModelConfig(**config), seed=0).double()
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return network


def episode_of(n_classes, n_context=40, n_query=12, seed=0):
    """Three numeric columns, one with missing cells, and a nominal one with many levels."""
    generator, n_rows = torch.Generator().manual_seed(seed), n_context + n_query
    x = torch.randn(n_rows, 4, generator=generator)
    x[:, 3] = torch.randint(18, (n_rows,), generator=generator)
    y = x[:, 0] + x[:, 1] * x[:, 2] + 0.2 * torch.randn(n_rows, generator=generator)
    x[::7, 1] = torch.nan
    if n_classes:
        y = y.argsort().argsort() * n_classes // n_rows
    context, query = slice(n_context), slice(n_context, None)
    nominal = torch.tensor([False, False, False, True])
    kind = kind_of(n_classes)
    return Episode(x[context], y[context], x[query], y[query], kind, seed, n_classes, nominal)


def batch_of(n_classes, **sizes):
    return collate([episode_of(n_classes, seed=seed, **sizes) for seed in range(2)])


def numbers(prediction):
    """All that a prediction says about each query row, as [episodes, rows, values]."""
    if isinstance(prediction, ClassPrediction):
        return prediction.probabilities.detach()
    quantiles = prediction.quantiles(torch.tensor([0.1, 0.5, 0.9]))
    return torch.cat([prediction.mean[..., None], quantiles], -1).detach()


def same(a, b):
    return torch.allclose(a, b, rtol=1e-6, atol=1e-7)


def random(*shapes):
    """Seeded float64 tensors that take a gradient."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).double().requires_grad_() for shape in shapes]
