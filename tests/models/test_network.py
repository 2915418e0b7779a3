"""The network's symmetries, its gradients and its distributions."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import CLASS_COUNTS, MODELS, batch_of, episode_of, network_of, numbers, random, same

from mini_tabpfn.data.episode import Context, collate
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.config import ModelConfig
from mini_tabpfn.models.ridge.cells import CellEncoder
from mini_tabpfn.training.losses import objective, task_losses

pytestmark = pytest.mark.filterwarnings("error")
every_model = pytest.mark.parametrize("name", MODELS)
every_kind = pytest.mark.parametrize("n_classes", CLASS_COUNTS)


@every_model
@every_kind
def test_padded_rows_may_hold_anything_and_a_real_zero_counts(name, n_classes):
    network, short = network_of(name), episode_of(n_classes, n_context=25, n_query=5)
    batch, alone = collate([short, episode_of(n_classes, seed=1)]), collate([short])
    for filler in (0, torch.nan, 1e30):
        batch.x_context[0, 25:] = batch.x_query[0, 5:] = filler
        batch.y_context[0, 25:] = batch.y_query[0, 5:] = 99 if n_classes else filler
        for loss in (task_losses, objective):
            assert same(loss(network.predict(batch), batch)[0], loss(network.predict(alone), alone))
    batch.x_context[0, 25:] = batch.y_context[0, 25:] = 0
    batch.context_mask[0, 25] = True
    assert not same(numbers(network.predict(batch))[0, :5], numbers(network.predict(alone))[0])


@every_model
def test_columns_and_classes_have_no_order(name):
    network, batch, new_label = network_of(name), batch_of(5), torch.tensor([3, 0, 4, 1, 2])
    moved = replace(
        batch,
        x_context=batch.x_context.flip(-1),
        x_query=batch.x_query.flip(-1),
        nominal=batch.nominal.flip(-1),
        y_context=new_label[batch.y_context],
    )
    assert same(numbers(network.predict(moved))[..., new_label], numbers(network.predict(batch)))


@every_model
@every_kind
def test_the_cached_context_gives_what_forward_gives(name, n_classes):
    network, batch = network_of(name), batch_of(n_classes)
    context = network.encode(Context(batch.x_context, batch.y_context, batch.nominal, n_classes))
    parts = [numbers(network.decode(context, x)) for x in batch.x_query.split(5, 1)]
    assert same(torch.cat(parts, 1), numbers(network.predict(batch)))


@every_model
def test_every_weight_gets_a_gradient(name):
    network = network_of(name)
    batches = [batch_of(n_classes) for n_classes in CLASS_COUNTS]
    sum(objective(network.predict(batch), batch).sum() for batch in batches).backward()
    gradients = {key: weight.grad for key, weight in network.named_parameters()}
    assert [key for key, grad in gradients.items() if grad is None or not grad.any()] == []


@pytest.mark.parametrize("name", ["ridge", "transformer"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    cells=st.lists(st.sampled_from([0, 1, 2, -1e300, 1e-300, torch.inf, torch.nan]), min_size=16),
    n_context=st.integers(1, 6),
    n_classes=st.sampled_from(CLASS_COUNTS),
)
def test_any_cells_give_a_finite_answer(name, cells, n_context, n_classes):
    x, y = torch.tensor(cells[:16], dtype=torch.float64).view(1, 8, 2), torch.arange(8)[None] // 3
    task = {"n_classes": n_classes, "nominal": torch.tensor([[False, True]])}
    prediction = network_of(name).float()(x[:, :n_context], y[:, :n_context], x, **task)
    assert numbers(prediction).isfinite().all()


def test_levels_are_all_distinct_and_an_unseen_one_is_none_of_them():
    x = torch.arange(800.0).repeat(2)[None, :, None]
    encoder, cells = CellEncoder.fit(x, torch.tensor([[True]]), torch.float32)
    unseen = encoder(torch.tensor([[[7.5], [900.0]]]))
    known, new = (
        torch.cat([rows.features_BND[0], rows.levels.ids_BGN[0].T], 1) for rows in (cells, unseen)
    )
    assert len(known.unique(dim=0)) == 800
    assert len(torch.cat([known, new]).unique(dim=0)) == 801


@every_model
@every_kind
def test_training_follows_the_true_gradient_through_every_layer(name, n_classes):
    network, batch = network_of(name), batch_of(n_classes)
    if name == "ridge":  # the predictive variance alone is read as a constant
        network.layers[3].row_update.row_in.weight.data[:, -2:] = 0
    weights = list(network.parameters())
    directions = [step.detach() for step in random(*(weight.shape for weight in weights))]

    def loss_after(distance):
        for weight, direction in zip(weights, directions, strict=True):
            weight.data += distance * direction
        return task_losses(network.predict(batch), batch).sum()

    gradients = torch.autograd.grad(loss_after(0), weights, materialize_grads=True)
    slope = sum((a * b).sum() for a, b in zip(gradients, directions, strict=True))
    assert slope.item() == pytest.approx((loss_after(1e-7) - loss_after(-2e-7)).item() / 2e-7, 1e-3)


def test_an_untrained_network_mixes_the_two_columns_whose_difference_matters():
    x = random((1, 200, 4))[0].detach()
    network = build_network(ModelConfig(), seed=0).double()
    nominal = torch.zeros(1, 4, dtype=torch.bool)
    context = network.encode(Context(x, (2 * (x[..., 0] - x[..., 1])).cos(), nominal, None))
    mix = context[0].layer_caches[2][1].mix_BZPP[0, 0].detach().fill_diagonal_(0)
    assert max(mix[0, 1], mix[1, 0]) < -mix[2:].abs().max()


def test_the_mixture_agrees_with_numerical_integration():
    batch = batch_of(None, n_query=1)
    with torch.no_grad():
        mixture = network_of("ridge").predict(batch)
    grid = torch.linspace(-30, 30, 60_001, dtype=torch.float64).expand(2, -1)
    density, cdf = mixture.log_prob(grid).exp(), mixture.cdf(grid)
    assert torch.allclose(density.cumsum(1) / 1000, cdf, atol=2e-3)
    assert torch.allclose((density * grid).sum(1) / 1000, mixture.mean[:, 0], atol=1e-4)
    crps = (cdf - (grid >= batch.y_query).double()).square().sum(1) / 1000
    assert torch.allclose(crps, mixture.crps(batch.y_query)[:, 0], atol=2e-3)
    levels = torch.tensor([0.01, 0.5, 0.9], dtype=torch.float64)
    assert torch.allclose(mixture.cdf(mixture.quantiles(levels)[:, 0]), levels.expand(2, -1))
