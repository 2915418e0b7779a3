"""The Gaussian process against textbook formulas, and hand-written gradients against autograd."""

import pytest
import torch
from networks import random
from torch.testing import assert_close

from mini_tabpfn.models.ridge import kernel, likelihood
from mini_tabpfn.models.ridge.backward import MaternGram, QuadraticForms, Solve
from mini_tabpfn.models.ridge.cells import FEATURES, Cells
from mini_tabpfn.models.ridge.gaussian_process import predict_queries, solve_context
from mini_tabpfn.models.ridge.kernel import KernelInputs

pytestmark = pytest.mark.filterwarnings("error")


def assert_same_values_and_gradients(by_hand, by_autograd, inputs, used):
    """`used` lists the outputs that the loss depends on: the others get no gradient at all."""
    assert_close(by_hand, by_autograd[: len(by_hand)])
    weights = random(*(by_hand[i].shape for i in used))

    def gradients(outputs):
        loss = sum((outputs[i] * weight).sum() for i, weight in zip(used, weights, strict=True))
        return torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)

    assert_close(gradients(by_hand), gradients(by_autograd))


@pytest.mark.parametrize("used", [[0], [1], [2], [3], [0, 1, 2, 3]])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_matern_gradient_is_autograds(symmetric, used):
    inputs = random((2, 2, 4, 3), (2, 2, 5, 3), (2, 2, 4), (2, 2, 5), (2, 2, 4, 5))
    a, b, log_a, log_b, levels = inputs
    if symmetric:
        b, log_b, levels = a, log_a, levels[..., :4]
    arguments = a, b, log_a, log_b, b.square().sum(-1), levels.square()
    outputs = MaternGram.apply(*arguments), kernel.matern_gram(*arguments)
    assert_same_values_and_gradients(*outputs, inputs, used)


@pytest.mark.parametrize("used", [[0], [0, 1], [0, 1, 2]])
def test_the_solves_gradient_is_autograds(used):
    inputs = random((2, 5, 5), (2, 5, 3), (2, 5, 1), (2, 5, 2))
    root, features, log_noise, y = inputs
    arguments = root @ root.mT, features, log_noise.exp(), y
    outputs = Solve.apply(*arguments), kernel.solve(*arguments)
    assert_same_values_and_gradients(*outputs, inputs, used)


def test_the_quadratic_forms_gradient_is_autograds():
    inputs = half, cells = random((2, 2, 5, 5), (2, 5, 3))
    matrices = half + half.mT
    by_autograd = kernel.quadratic_forms(matrices, cells)
    assert_close(by_autograd[0], torch.einsum("bid,btij,bjd->btd", cells, matrices, cells))
    by_hand = (QuadraticForms.apply(matrices, cells),)
    assert_same_values_and_gradients(by_hand, by_autograd, inputs, [0])


def kernel_inputs(cells, log_amplitudes, inv_lengthscales):
    scales = inv_lengthscales, inv_lengthscales[:, :2, None]
    return KernelInputs(Cells(cells, None), cells[:, :, 0, :0], log_amplitudes, *scales)


def textbook_kernel(rows):
    """The Gram matrix of the first episode's rows."""
    points, amplitudes = rows.points_BTNX[0], rows.log_amplitudes_BTN[0].exp()
    d = ((points[:, :, None] - points[:, None]).square().sum(-1) + 1e-20).sqrt()
    terms = amplitudes[:, :, None] * amplitudes[:, None] * (1 + d + d**2 / 3) * (-d).exp()
    return terms.sum(0) + rows.linear_features_BND[0] @ rows.linear_features_BND[0].T


def test_queries_and_left_out_rows_get_the_textbook_posterior():
    cells, log_amplitudes, scales, log_noise, y = random(
        (1, 7, 1, 3), (1, 2, 7), (1, 3, 3), (1, 6, 1), (1, 6, 2)
    )

    def rows(part):
        return kernel_inputs(cells[:, part], log_amplitudes[:, :, part], scales)

    solution = solve_context(rows(slice(6)), y, log_noise.exp())
    loo_pred, loo_var = solution.leave_one_out(with_variance=True)
    mean, variance = predict_queries(solution.posterior(with_variance=True), rows(slice(6, 7)))
    gram = textbook_kernel(rows(slice(7)))
    for row in range(7):
        others = [other for other in range(6) if other != row]
        covariance = gram[others][:, others] + solution.noise_BC1[0, others, 0].diag()
        weights = torch.linalg.solve(covariance, gram[others, row])
        assert_close(torch.cat([loo_pred, mean], 1)[0, row], weights @ y[0, others])
        expected = gram[row, row] - weights @ gram[others, row]
        assert_close(torch.cat([loo_var, variance], 1)[0, row, 0], expected)


def test_the_column_stats_and_the_step_follow_the_marginal_likelihood(monkeypatch):
    monkeypatch.setattr(likelihood, "VAR_EPS", 0)
    cells, log_weights, log_amplitudes, log_noise, y = random(
        (1, 9, 2, FEATURES), (1, 3, 2 * FEATURES), (1, 2, 9), (1, 9, 1), (1, 9, 1)
    )

    def rows_at(log_hyperparams):
        log_scales = torch.cat([log_hyperparams[:2], log_hyperparams[4:5] / 2])[:, None]
        inv_lengthscales = (log_weights / 2 - 2 + log_scales).exp()
        shifted = log_amplitudes + log_hyperparams[2:4, None] / 2
        return kernel_inputs(cells, shifted, inv_lengthscales), inv_lengthscales

    def covariance_at(log_hyperparams):
        noise = solution.noise_BC1.detach().flatten() * log_hyperparams[5].exp()
        return textbook_kernel(rows_at(log_hyperparams)[0]) + noise.diag()

    start = torch.zeros(6, dtype=torch.float64, requires_grad=True)
    rows, inv_lengthscales = rows_at(start)
    solution = solve_context(rows, y, log_noise.exp())
    sums = likelihood.likelihood_sums(solution)
    stats, _, step = likelihood.marginal_likelihood_grads(sums, inv_lengthscales)

    covariance = covariance_at(start)
    alpha = torch.linalg.solve(covariance, y.flatten())
    twice_log_likelihood = -9 * (y.flatten() @ alpha).log() - covariance.logdet()
    by_weights, gradient = torch.autograd.grad(twice_log_likelihood, [log_weights, start])
    found = (2 * stats.aux_features_BPFE[0, :, :, :3]).sinh() / 3
    assert_close(found.flatten(0, 1).T, by_weights[0])

    alpha = (alpha / (y.flatten() @ alpha / 9).sqrt()).detach()
    v = torch.autograd.functional.jacobian(lambda at: covariance_at(at) @ alpha, start)
    information = v.T @ covariance.inverse() @ v - torch.outer(alpha @ v, alpha @ v) / 9
    newton = torch.linalg.solve(information + (3 + 0.3 * gradient.abs()).diag(), gradient)
    assert_close(step[0], 2 * (newton / 2).tanh())


def test_a_matrix_that_has_no_factor_is_still_solved_and_spoils_no_other():
    gram = torch.stack([torch.ones(50, 50), torch.eye(50)])
    zeros, y = torch.zeros(2, 50, 1), torch.ones(2, 50, 1)
    alpha = kernel.solve(gram, zeros, zeros, y)[0]
    assert torch.allclose(gram @ alpha, y, atol=5e-3)
    assert torch.equal(alpha[1], y[1])
