"""The solver in blocks, exact levels and repeats of a layer. Blocks are shrunk to keep it quick."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from networks import CLASS_COUNTS, batch_of, network_of, numbers, same

from mini_tabpfn import MiniTabPFNRegressor
from mini_tabpfn.data.episode import Context
from mini_tabpfn.models.ridge import attention_layer, block_solver, network, partition
from mini_tabpfn.models.ridge import gaussian_process as gp
from mini_tabpfn.models.ridge.cells import FEATURES, CellEncoder
from mini_tabpfn.models.ridge.kernel import KernelInputs
from mini_tabpfn.models.ridge.likelihood import likelihood_sums
from mini_tabpfn.models.ridge.products import matmul
from mini_tabpfn.training.losses import objective


@pytest.fixture
def blocks_of(monkeypatch):
    def shrink(rows):
        for module in (attention_layer, block_solver, network):
            monkeypatch.setattr(module, "EXACT_ROWS", 2 * rows)
        monkeypatch.setattr(partition, "BLOCK_ROWS", rows)
        monkeypatch.setattr(block_solver, "LANDMARKS", rows // 2)

    return shrink


def random(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def kernel_inputs(n_context=90, n_query=20):
    """Context and query rows, of two numeric columns and a nominal one with up to 40 levels."""
    x = random(1, n_context + n_query, 3)
    x[..., 2] = (40 * x[..., 2]).floor()
    nominal = torch.tensor([[False, False, True]])
    encoder, cells = CellEncoder.fit(x[:, :n_context], nominal, torch.float64)
    scales = 0.5 * random(1, 3, 3 * FEATURES, seed=1)
    return [
        KernelInputs(own, x.new_zeros(1, n, 0), 0.3 * random(1, 2, n), scales, scales[:, :2, None])
        for own, n in ((cells, n_context), (encoder(x[:, n_context:]), n_query))
    ]


def with_one_hots(rows):
    """The same rows, with every rare level built as a feature of its own in a coordinate."""
    levels = rows.cells.levels
    one_hots = torch.nn.functional.one_hot(levels.ids_BGN[:, 0], levels.n_ids)[..., 1:].double()
    scales = levels.weights(rows.ard_weights_BRD).sqrt()
    points = torch.cat([rows.points_BTNX, one_hots[:, None] * scales[:, :2, None]], -1)
    return points, torch.cat([rows.linear_features_BND, one_hots * scales[:, 2:]], -1)


def test_rare_levels_act_as_one_hot_features():
    context, query = kernel_inputs()
    (a, a_linear), (b, b_linear) = with_one_hots(query), with_one_hots(context)
    d = torch.cdist(a, b)
    amplitudes = (
        query.log_amplitudes_BTN[..., None] + context.log_amplitudes_BTN[:, :, None]
    ).exp()
    expected = (amplitudes * (1 + d + d**2 / 3) * (-d).exp()).sum(1) + a_linear @ b_linear.mT
    torch.testing.assert_close(gp.covariance(query, context), expected)
    own = gp.covariance(context, context).diagonal(dim1=1, dim2=2)[..., None]
    torch.testing.assert_close(context.prior_var(), own)


def test_the_likelihoods_gradient_counts_rare_levels():
    (context, _), y, noise = kernel_inputs(), random(1, 90, 1) - 0.5, 0.2 + random(1, 90, 1)
    solution = gp.solve_context(context, y, noise)
    sums = likelihood_sums(solution)
    weights = context.ard_weights_BRD.clone().requires_grad_()
    scales = weights.sqrt()
    rows = replace(context, inv_lengthscales_BRD=scales, point_scales_BT1X=scales[:, :2, None])
    covariance = gp.covariance(rows, rows)[0] + solution.noise_BC1[0, :, 0].diag()
    fit = y[0].T @ torch.linalg.solve(covariance, y[0]) / (sums.scale_sum_B1 / 90)
    (gradient,) = torch.autograd.grad(-fit.sum() - covariance.logdet(), weights)
    torch.testing.assert_close(sums.data_fit_BRD - sums.complexity_BRD, gradient)


def test_blocks_solve_the_covariance_that_the_formula_states(blocks_of, monkeypatch):
    blocks_of(20)
    monkeypatch.setattr(block_solver, "WOODBURY_JITTER", 0)
    monkeypatch.setattr(gp, "NOISE_FLOOR", 0)
    (context, query), y, noise = kernel_inputs(), random(1, 90, 2), 0.1 + random(1, 90, 1)
    variance = context.cells.features_BND.var(1)
    posterior, loo, *_ = block_solver.solve_context(
        context, y, noise, variance, with_variance=True, with_likelihood=False
    )
    blocks, features = posterior.partition.blocks, posterior.features
    assert sorted(torch.cat(blocks).tolist()) == list(range(90))
    assert len(features.level_ids) > 0

    gram = gp.grams(features.landmarks, features.landmarks)[0][0]
    gram += block_solver.LANDMARK_JITTER * gram.diag().diag()
    n_others = features(context).shape[-1] - len(gram)
    inner = torch.block_diag(gram.inverse(), torch.eye(n_others))
    block = torch.empty(90)
    for number, index in enumerate(blocks):
        block[index] = number
    (query_block,) = posterior.partition.map_queries(
        lambda number, index: (torch.full((len(index), 1), number),), query.cells
    )

    def approximate(rows, own_block):
        low_rank = features(rows)[0] @ inner @ features(context)[0].T
        return torch.where(own_block == block, gp.covariance(rows, context)[0], low_rank)

    inverse = (approximate(context, block[:, None]) + noise[0, :, 0].diag()).inverse()
    alpha = inverse @ y[0]
    torch.testing.assert_close(loo[0], y[0] - alpha / inverse.diag()[:, None])
    mean, _ = block_solver.predict_queries(posterior, query)
    torch.testing.assert_close(mean[0], approximate(query, query_block) @ alpha)


@pytest.mark.parametrize("n_classes", CLASS_COUNTS)
@pytest.mark.parametrize("name", ["plain", "ridge"])
def test_in_blocks_queries_stay_independent_and_training_gets_a_gradient(
    blocks_of, name, n_classes
):
    blocks_of(16)
    model, batch = network_of(name), batch_of(n_classes, n_context=70)
    prediction = model.predict(batch)
    alone = replace(batch, x_query=batch.x_query[:, 3:4], query_mask=batch.query_mask[:, :1])
    assert same(numbers(prediction)[:, 3:4], numbers(model.predict(alone)))
    objective(prediction, batch).sum().backward()
    gradient = model.column_embedding.log_ard_weights_2FR.grad
    assert gradient.isfinite().all()
    assert gradient.abs().max() > 0


def test_the_gradient_through_blocks_is_right(blocks_of):
    blocks_of(10)
    context, _ = kernel_inputs(30)

    def loo(log_amplitudes, y):
        rows, variance = replace(context, log_amplitudes_BTN=log_amplitudes), torch.ones(1, 48)
        flags = {"with_variance": False, "with_likelihood": False}
        return block_solver.solve_context(rows, y, 1 + random(1, 30, 1), variance, **flags)[1]

    inputs = [context.log_amplitudes_BTN.requires_grad_(), random(1, 30, 1).requires_grad_()]
    assert torch.autograd.gradcheck(loo, inputs, atol=1e-3, fast_mode=True)


def linear_table(rng, n_rows):
    x = rng.normal(size=(n_rows, 10))
    return pd.DataFrame(x), x @ rng.normal(size=10) + 0.3 * rng.normal(size=n_rows)


def coded_table(rng, n_rows):
    code, x = rng.integers(60, size=n_rows), rng.normal(size=n_rows)
    y = rng.normal(0, 2, 60)[code] + x + 0.3 * rng.normal(size=n_rows)
    return pd.DataFrame({"code": [f"S{value}" for value in code], "x": x}), y


@pytest.mark.parametrize("table", [linear_table, coded_table])
def test_error_and_coverage_have_no_cliff_where_blocks_begin(blocks_of, table):
    blocks_of(200)
    (x, y), errors = table(np.random.default_rng(0), 1700), []
    for n_rows in (400, 401, 1200, 120):
        model = MiniTabPFNRegressor(n_estimators=1).fit(x[:n_rows], y[:n_rows])
        low, median, high = model.predict_quantiles(x[1200:], [0.05, 0.5, 0.95]).T
        errors.append(abs(median - y[1200:]).mean())
        assert 0.84 < np.mean((low < y[1200:]) & (y[1200:] < high)) < 0.96
    assert errors[1] < 1.12 * errors[0]
    # 400 rows of the linear table come within 3% of its noise, so more can only tie with them.
    assert errors[2] < min(1.02 * errors[0], errors[3])


def test_every_level_of_a_thousand_is_told_apart():
    rng = np.random.default_rng(0)
    effects, code = rng.normal(size=1000), np.arange(1000).repeat(3)
    x = pd.DataFrame({"code": [f"S{value}" for value in code], "x": rng.normal(size=3000)})
    y, new = effects[code] + 0.1 * rng.normal(size=3000), np.arange(3000) % 3 == 0
    assert MiniTabPFNRegressor().fit(x[~new], y[~new]).score(x[new], y[new]) > 0.95


def test_a_layer_repeats_at_random_in_training_and_by_size_afterwards(monkeypatch):
    monkeypatch.setattr(network, "REPEAT_ROWS_PER_COLUMN", 5)
    model = network_of("ridge")
    model.config = replace(model.config, max_repeats=3)

    @torch.no_grad()
    def repeats(n_rows, n_columns=2):
        x, nominal = random(1, n_rows, n_columns), torch.zeros(1, n_columns, dtype=torch.bool)
        (cache,) = model.encode(Context(x, x[..., 0], nominal, None))
        return [index for index, _ in cache.layer_caches].count(2)

    assert {repeats(n_rows) for n_rows in range(5, 20)} == {1, 2, 3}
    model.eval()
    assert [repeats(n_rows) for n_rows in (9, 10, 20, 80)] == [1, 2, 3, 3]
    assert repeats(20, n_columns=5) == 1


def test_attention_is_skipped_at_random_in_training_and_by_size_afterwards(mtp):
    model = network_of("ridge")
    model.config = replace(model.config, max_attention_rows=10)

    @torch.no_grad()
    def n_layers(n_rows, n_classes=2):
        x, nominal = random(1, n_rows, 2), torch.zeros(1, 2, dtype=torch.bool)
        cache = model.encode(Context(x, (x[..., 0] > 0).long(), nominal, n_classes))
        assert numbers(model.decode(cache, x)).isfinite().all()
        return len(cache[0].layer_caches)

    assert {n_layers(n_rows) for n_rows in range(11, 25)} == {4, 6}
    model.eval()
    assert [n_layers(10), n_layers(11), n_layers(11, None)] == [6, 4, 6]
    assert "ridge layer" in mtp.refuses("train", "model=plain", "model.max_attention_rows=10")


def test_repeats_need_a_middle_ridge_layer(mtp):
    assert "three ridge layers" in mtp.refuses("train", "model=plain", "model.max_repeats=2")


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_fit_shows_progress_on_a_terminal_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(network, "PROGRESS_ROWS", 50)
    MiniTabPFNRegressor(n_estimators=1).fit(*linear_table(np.random.default_rng(0), 60))
    assert ("Reading 60 rows" in stream.getvalue()) == terminal


@torch.no_grad()
def test_a_large_product_is_the_plain_one():
    a, b = random(1, 2, 400, 400).float(), random(1, 2, 350, 400, seed=1).float().mT
    torch.testing.assert_close(matmul(a, b), a @ b, rtol=1e-5, atol=0)
