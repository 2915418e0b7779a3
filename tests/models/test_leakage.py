"""Nothing about a query row reaches a prediction but its own cells.

Each check also runs on a model that leaks on purpose, to show that it would notice.
"""

import inspect
from dataclasses import replace

import pytest
import torch
from networks import CLASS_COUNTS, MODELS, batch_of, network_of, numbers, same

from mini_tabpfn.training.gradients import Objective


def leaky(network, **methods):
    network.__class__ = type("Leaky", (type(network),), methods)
    return network


def honest(network):
    return super(type(network), network)


def takes_labels(self, x_context, y_context, x_query, *masks, y_query=None, **task):
    return honest(self).forward(x_context, y_context, x_query, *masks, **task)


def learns_from_the_queries(self, batch):
    joined = {
        "x_context": torch.cat([batch.x_context, batch.x_query], 1),
        "y_context": torch.cat([batch.y_context, batch.y_query], 1),
        "context_mask": torch.cat([batch.context_mask, batch.query_mask], 1),
    }
    return honest(self).predict(replace(batch, **joined))


def centres_the_queries(self, context, x):
    return honest(self).decode(context, x - x.nanmean(1, keepdim=True))


def reads_row_numbers(self, context):
    x = context.x_BCP + 0.01 * torch.arange(context.x_BCP.shape[1])[:, None]
    return honest(self).encode(replace(context, x_BCP=x))


def sorts_the_labels(self, context):
    return honest(self).encode(replace(context, y_BC=context.y_BC.sort().values))


def ignores_the_mask(self, batch):
    return honest(self).predict(replace(batch, context_mask=torch.ones_like(batch.context_mask)))


def has_no_place_for_query_labels(network, batch):
    allowed = {"x_context", "y_context", "x_query", "context_mask", "query_mask"}
    return set(inspect.signature(network.forward).parameters) == allowed | {"n_classes", "nominal"}


def only_the_loss_sees_query_labels(network, batch):
    """On the trainer's own path from a batch to its loss."""
    seen = []
    network.register_forward_hook(lambda _, inputs, output: seen.append((inputs, numbers(output))))
    objective = Objective(network, torch.device("cpu"), "float32")
    losses = objective([batch]), objective([replace(batch, y_query=batch.y_query.roll(1, 1))])
    assert (losses[0] != losses[1]).all()
    (inputs, outputs), (new_inputs, new_outputs) = seen
    pairs = zip([*inputs, outputs], [*new_inputs, new_outputs], strict=True)
    return all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs)


def query_rows_are_independent(network, batch):
    others = batch.x_query.clone()
    others[:, 1:] = 1000 * others[:, 1:].flip(1)
    alone = replace(batch, x_query=batch.x_query[:, :1], query_mask=batch.query_mask[:, :1])
    first = [
        numbers(network.predict(b))[:, 0] for b in (batch, replace(batch, x_query=others), alone)
    ]
    return same(first[0], first[1]) and same(first[0], first[2])


def context_order_is_ignored(network, batch):
    order = torch.randperm(batch.y_context.shape[1], generator=torch.Generator().manual_seed(0))
    moved = replace(batch, x_context=batch.x_context[:, order], y_context=batch.y_context[:, order])
    return same(numbers(network.predict(batch)), numbers(network.predict(moved)))


def context_labels_matter(network, batch):
    """The same labels on other rows must change the answer, not only other labels."""
    moved = replace(batch, y_context=batch.y_context.roll(1, 1))
    return (numbers(network.predict(batch)) - numbers(network.predict(moved))).abs().mean() > 0.02


def padding_changes_nothing(network, batch):
    mask = batch.context_mask.clone()
    mask[:, 30:] = False
    cut = replace(
        batch,
        x_context=batch.x_context[:, :30],
        y_context=batch.y_context[:, :30],
        context_mask=mask[:, :30],
    )
    padded = replace(batch, context_mask=mask)
    return same(numbers(network.predict(cut)), numbers(network.predict(padded)))


LEAKS = {
    has_no_place_for_query_labels: {"forward": takes_labels},
    only_the_loss_sees_query_labels: {"predict": learns_from_the_queries},
    query_rows_are_independent: {"decode": centres_the_queries},
    context_order_is_ignored: {"encode": reads_row_numbers},
    context_labels_matter: {"encode": sorts_the_labels},
    padding_changes_nothing: {"predict": ignores_the_mask},
}
every_check = pytest.mark.parametrize("check", LEAKS, ids=lambda check: check.__name__)


@pytest.mark.parametrize("name", MODELS)
def test_query_labels_are_not_in_model_input(name):
    network, batch = network_of(name), batch_of(2)
    assert has_no_place_for_query_labels(network, batch)
    calls = []
    network.register_forward_pre_hook(
        lambda _, inputs, named: calls.extend([*inputs, *named.values()]), with_kwargs=True
    )
    network.predict(batch)
    tensors = [value for value in calls if isinstance(value, torch.Tensor)]
    assert len(tensors) == 6 and batch.y_query.data_ptr() not in [t.data_ptr() for t in tensors]


@every_check
@pytest.mark.parametrize("n_classes", CLASS_COUNTS)
@pytest.mark.parametrize("name", MODELS)
def test_the_networks_do_not_leak(name, n_classes, check):
    assert check(network_of(name), batch_of(n_classes))


@every_check
@pytest.mark.parametrize("name", MODELS)
def test_each_check_fails_on_a_leaky_model(name, check):
    assert not check(leaky(network_of(name), **LEAKS[check]), batch_of(2))
