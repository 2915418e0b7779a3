"""From a model's settings to a new network."""

from pkgutil import resolve_name

import torch

from mini_tabpfn.models.config import MODEL_KINDS, ModelConfig
from mini_tabpfn.models.interface import InContextModel


def build_network(config: ModelConfig, seed: int) -> InContextModel:
    """Make an untrained network on the CPU. The global generator is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network: InContextModel = resolve_name(MODEL_KINDS[config.kind])(config)
        return network
