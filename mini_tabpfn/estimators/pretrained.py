"""The network of an estimator: loading it, readying it to predict, and storing it as plain data."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from mini_tabpfn.models.build import build_network, user_config_of
from mini_tabpfn.models.config import ModelConfig, model_config_class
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
    return _as_data(network, asdict(config))


def users_network_to_data(network: Any) -> Any:
    """Do the same for a user's network that a config named.

    This is for `save` alone. A pickle keeps the class itself, so it needs no allowed import.
    """
    return _as_data(network, dict(config)) if (config := user_config_of(network)) else network


def _as_data(network: InContextModel, config: dict[str, Any]) -> dict[str, Any]:
    weights = {name: weight.cpu().numpy() for name, weight in network.state_dict().items()}
    return {"config": config, "weights": weights}


def network_from_data(data: Any) -> Any:
    """Undo `network_to_data`."""
    if not isinstance(data, dict):
        return data
    config = model_config_class(data["config"])(**data["config"])
    network = build_network(config, 0).double()  # which holds float32 too
    network.load_state_dict({name: torch.tensor(array) for name, array in data["weights"].items()})
    return network.eval()
