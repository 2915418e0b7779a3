"""From a model's settings to a new network, and the checks of one that is a user's."""

from collections.abc import Iterable
from functools import partial
from pkgutil import resolve_name

import torch

from mini_tabpfn.data.episode import Batch, kind_of
from mini_tabpfn.errors import UserError
from mini_tabpfn.models.config import MODEL_KINDS, NetworkConfig
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.models.predictions import ClassPrediction, Mixture
from mini_tabpfn.user_code import UserConfig, resolve

BUILT_FROM = "_built_from"  # the attribute in which a user's network keeps its config


def build_network(config: NetworkConfig, seed: int) -> InContextModel:
    """Make an untrained network on the CPU. The global generator is left as it was."""
    # Imported first, so that the weights do not depend on what a module draws as it loads.
    if isinstance(config, UserConfig):
        make = partial(config.instantiate, _users_class(config.target))
    else:
        make = partial(resolve_name(MODEL_KINDS[config.kind]), config)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network: InContextModel = make()
    if isinstance(config, UserConfig):
        if not any(weight.requires_grad for weight in network.parameters()):
            raise UserError(
                f"{config.target} has no weights to train; give it a torch.nn.Parameter"
            )
        setattr(network, BUILT_FROM, config)
    return network


def user_config_of(network: object) -> UserConfig | None:
    """Return the config that named the class of a user's network, if one did."""
    return getattr(network, BUILT_FROM, None)


@torch.no_grad()
def check_predictions(network: InContextModel, batches: Iterable[Batch]) -> None:
    """Refuse a model that does not answer these tasks with the right kind and shape."""
    name = type(network).__name__
    for batch in batches:
        prediction, n_classes = network.predict(batch), batch.n_classes
        kind = Mixture if n_classes is None else ClassPrediction
        if not isinstance(prediction, kind):
            raise UserError(
                f"{name}.decode gave a {type(prediction).__name__} for a "
                f"{kind_of(n_classes)} task; return a {kind.__name__}, or choose other tasks"
            )
        values = prediction.means_BQM if isinstance(prediction, Mixture) else prediction.logits_BQK
        shape = [*batch.query_mask.shape, n_classes or values.shape[-1]]
        if list(values.shape) != shape:
            raise UserError(f"{name}.decode gave the shape {list(values.shape)}; return {shape}")


def _users_class(target: str) -> type:
    cls = resolve(target)
    if not (isinstance(cls, type) and issubclass(cls, InContextModel)):
        raise UserError(f"{target} is not a model; name a subclass of InContextModel")
    if lacking := sorted(cls.__abstractmethods__):
        raise UserError(f"{target} is not a whole model; give it {' and '.join(lacking)}")
    return cls
