"""The network of an estimator: loading it, readying it to predict, and storing it as plain data."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.threads import thread_pool
from mini_tabpfn.training.checkpoint import find_checkpoint, load_network

DOUBLE_ROWS = 256  # float64 costs little on so few rows, and removes rounding between batches


@contextmanager
def predicting() -> Iterator[None]:
    """Use as many cores as torch would, through threads of our own, and track no gradient."""
    with thread_pool(), torch.inference_mode():
        yield


def ready_network(checkpoint: Any, device: torch.device, n_rows: int) -> InContextModel:
    """Return the network on this device, in the precision for this many rows, and not training."""
    network, double = checkpoint, n_rows <= DOUBLE_ROWS
    if not isinstance(network, InContextModel):
        file = find_checkpoint(network).resolve()
        network = _cached_network(file, (file.stat().st_mtime_ns, file.stat().st_size), double)
    dtype, weight = torch.float64 if double else torch.float32, next(network.parameters())
    if (weight.device, weight.dtype, network.training) == (device, dtype, False):
        return network
    return copy.deepcopy(network).to(device, dtype).eval()


@lru_cache(maxsize=4)
def _cached_network(file: Path, stamp: tuple[int, int], double: bool) -> InContextModel:
    """Load a network once, as that takes longer than a small fit. `stamp` notices a new file."""
    network = load_network(file)
    return network.double() if double else network


def network_to_data(network: Any) -> Any:
    """Return a built-in network's settings and weights. Anything else comes back as it is."""
    config = getattr(network, "config", None)
    if not isinstance(config, ModelConfig) or type(build_network(config, 0)) is not type(network):
        return network
    weights = {name: weight.cpu().numpy() for name, weight in network.state_dict().items()}
    return {"config": asdict(config), "weights": weights}


def network_from_data(data: Any) -> Any:
    """Undo `network_to_data`."""
    if not isinstance(data, dict):
        return data
    network = build_network(ModelConfig(**data["config"]), 0).double()  # which holds float32 too
    network.load_state_dict({name: torch.tensor(array) for name, array in data["weights"].items()})
    return network.eval()
