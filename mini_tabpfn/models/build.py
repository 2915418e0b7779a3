"""From a model's settings to a new network."""

import torch

from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.ridge.network import RidgeNetwork


def build_network(config: ModelConfig, seed: int) -> InContextModel:
    """Make an untrained network on the CPU. The global generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return RidgeNetwork(config)
