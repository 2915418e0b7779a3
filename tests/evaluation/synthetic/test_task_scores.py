"""Scores, baselines and shifts on synthetic tasks, below the command line."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from networks import network_of
from priors import preset
from scipy import stats
from sklearn import metrics as reference
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel
from sklearn.neural_network import MLPRegressor

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.paired import paired_difference
from mini_tabpfn.evaluation.synthetic import task_baselines
from mini_tabpfn.evaluation.synthetic.bayes import bayes_prediction, known_noise
from mini_tabpfn.evaluation.synthetic.scores import draw_tasks, score_batch, score_network
from mini_tabpfn.evaluation.synthetic.shifts import changed_axes, make_shifts, ood_label
from mini_tabpfn.evaluation.synthetic.summaries import ood_gap
from mini_tabpfn.evaluation.synthetic.task_baselines import score_baseline
from mini_tabpfn.models.task_mlp import fit_task_mlps


@pytest.fixture(scope="module")
def priors():
    return {name: preset(name) for name in ("linear_chain", "gaussian_linear", "default")}


def tasks_of(prior, count):
    return draw_tasks("tasks", Prior(prior, Seeds()), "heldout", count)


def test_the_bayes_predictor_and_its_scores_match_scikit_learn_and_scipy(priors):
    (batch,) = tasks_of(priors["gaussian_linear"], 1).batches
    x, y, x_query, truth = (
        part[0].double().numpy()
        for part in (batch.x_context, batch.y_context, batch.x_query, batch.y_query)
    )
    kernel = 1 / x.shape[1] * DotProduct(1e-9) + WhiteKernel(0.5**2)
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)
    mean, std, truth = np.array([*process.predict(x_query, return_std=True), truth]) / y.std()
    law, levels = stats.norm(mean, std), np.linspace(0, 1, 201)[1:] - 1 / 400
    pinball = [reference.mean_pinball_loss(truth, law.ppf(a), alpha=a) for a in levels]

    (ours,) = score_batch(bayes_prediction(batch, 0.5), batch)
    assert ours["loss"] == pytest.approx(-law.logpdf(truth).mean(), abs=1e-5)
    assert ours["mse"] == pytest.approx(reference.mean_squared_error(truth, mean), abs=1e-5)
    assert ours["r2"] == pytest.approx(reference.r2_score(truth, mean), abs=1e-5)
    assert ours["crps"] == pytest.approx(2 * np.mean(pinball), rel=1e-3)
    assert ours["coverage_90"] == np.mean((law.ppf(0.05) <= truth) & (truth <= law.ppf(0.95)))


def test_the_bayes_predictor_is_calibrated_on_its_prior_and_beats_least_squares(priors):
    tasks = tasks_of(priors["gaussian_linear"], 48)
    bayes, linear = (pd.DataFrame(score_baseline(name, tasks)) for name in ("bayes", "linear"))
    assert bayes["coverage_90"].mean() == pytest.approx(0.9, abs=0.025)
    assert linear["coverage_90"].mean() == pytest.approx(0.9, abs=0.05)
    assert 0 < (linear["loss"] - bayes["loss"]).mean() < 0.5
    assert known_noise(tasks.source) == 0.5
    assert not known_noise(Prior(priors["gaussian_linear"].only("noise", "laplace"), Seeds()))


@pytest.mark.parametrize("name", ["mean", "linear", "mlp"])
def test_baselines_never_see_query_labels_and_survive_tiny_contexts(priors, monkeypatch, name):
    monkeypatch.setattr(task_baselines, "score_batch", lambda prediction, batch: [prediction])
    tasks = tasks_of(replace(priors["default"], context_rows=[2, 4], features=[2, 6]), 12)
    assert {batch.n_classes is None for batch in tasks.batches} == {True, False}
    blanked = [replace(batch, y_query=0 * batch.y_query) for batch in tasks.batches]
    answers = score_baseline(name, tasks), score_baseline(name, replace(tasks, batches=blanked))
    for first, second, batch in zip(*answers, tasks.batches, strict=True):
        assert first.log_prob(batch.y_query).isfinite().all()
        assert torch.equal(first.log_prob(batch.y_query), second.log_prob(batch.y_query))


@pytest.mark.parametrize("target", ["binary", "regression"])
def test_a_context_with_one_target_value_has_a_loss_but_no_scaled_errors(priors, target):
    tasks = tasks_of(priors["linear_chain"].only("target", target), 2)
    tasks.batches[0].y_context[0] = 1
    found = [score_baseline(name, tasks) for name in ("mean", "linear", "mlp")]
    for first, second in [*found, score_network(network_of("ridge"), tasks.batches)]:
        assert np.isfinite([first["loss"], second["loss"]]).all()
        for metric in ("mse", "mae", "r2", "crps") if target == "regression" else ():
            assert np.isnan(first[metric]) and np.isfinite(second[metric])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_batched_mlps_ignore_padding_and_are_as_good_as_scikit_learns():
    x = torch.randn(3, 400, 3, generator=torch.Generator().manual_seed(0))
    y = torch.stack([x[0, :, 0], x[1, :, 0] * x[1, :, 1], x[2, :, 2].abs()])
    rows = torch.tensor([200, 150, 100])
    padding = torch.arange(200) >= rows[:, None]
    state = torch.get_rng_state()
    mlps = fit_task_mlps(x[:, :200], y[:, :200].masked_fill(padding, torch.nan), None, rows)
    assert torch.equal(state, torch.get_rng_state())
    for task, predicted in enumerate(mlps.predict(x[:, 200:])):
        peer = MLPRegressor(random_state=0).fit(x[task, : rows[task]], y[task, : rows[task]])
        peer_error = reference.mean_squared_error(y[task, 200:], peer.predict(x[task, 200:]))
        assert reference.mean_squared_error(y[task, 200:], predicted) < peer_error + 0.01


def test_the_standard_suite_leaves_linear_chain_and_stays_partly_inside_the_broad_prior(priors):
    def labels(name):
        shifts = make_shifts(["standard"], priors[name])
        return {shift.name: ood_label(shift.prior, priors[name]) for shift in shifts}

    assert (
        set(labels("linear_chain").values()) == set(labels("gaussian_linear").values()) == {"OOD"}
    )
    assert [name for name, label in labels("default").items() if label == "not OOD"] == [
        "nonlinear_chain",
        "linear_sparse_dag",
        "heteroskedastic_regression",
    ]


@pytest.mark.parametrize(
    ("text", "changes", "label"),
    [
        ("features:3..4", "features:3..4", "not OOD"),
        ("features:6..20", "features:6..20", "partly OOD"),
        ("function:linear/sinusoid", "function:linear/sinusoid", "partly OOD"),
        ("graph:star+noise:gaussian", "graph:star", "OOD"),
        ("distance:0", "none", "not OOD"),
        ("distance:1", "shift:translated", "OOD"),
    ],
)
def test_a_shift_says_what_it_changed_and_whether_it_is_ood(priors, text, changes, label):
    own = priors["linear_chain"]
    (shift,) = make_shifts([text], own)
    assert (changed_axes(shift.prior, own), ood_label(shift.prior, own)) == (changes, label)


@pytest.mark.parametrize("name", ["linear_chain", "gaussian_linear"])
def test_every_standard_shift_changes_the_tasks(priors, name):
    def cells(prior):
        (batch,) = tasks_of(prior, 1).batches
        return batch.x_query.nansum().item(), batch.y_query.tolist(), batch.y_context.tolist()

    own = priors[name].only("target", "regression")
    assert all(cells(shift.prior) != cells(own) for shift in make_shifts(["standard"], own))


def test_a_shift_to_a_rare_defect_gives_it_to_every_task(priors):
    (shift,) = make_shifts(["defect:constant+features:6"], priors["linear_chain"])
    for batch in tasks_of(shift.prior, 8).batches:
        assert (batch.x_context.std(1) == 0).any(-1).all()


def test_a_shift_never_takes_the_name_of_its_prior(priors):
    (shift,) = make_shifts(["distant_queries"], replace(priors["default"], name="distant_queries"))
    assert shift.name == "distance:2"


def test_any_task_source_can_be_scored():
    class Identity:
        def episode(self, split, task_id, episode_index=0):
            x = torch.randn(24, 1, generator=torch.Generator().manual_seed(task_id))
            return replace(
                self.like,
                x_context=x[:16],
                y_context=x[:16, 0],
                x_query=x[16:],
                y_query=x[16:, 0],
                nominal=torch.tensor([False]),
            )

        like = Prior(preset("gaussian_linear"), Seeds()).episode("train", 0)

    tasks = draw_tasks("y = x", Identity(), "heldout", 2)
    assert not known_noise(tasks.source)
    assert [task["r2"] > 0.99 for task in score_baseline("linear", tasks)] == [True, True]


def scores(losses_by_run, kinds="binary"):
    return pd.concat(
        pd.DataFrame({"tasks": "t", "run": run, "kind": kinds, "loss": losses})
        .rename_axis("task_id")
        .reset_index()
        for run, losses in enumerate(losses_by_run)
    )


def test_a_difference_is_paired_on_tasks_and_counts_the_noise_between_seeds():
    difficulty, jitter = np.random.default_rng(0).normal(0, [[1], [0.01]], (2, 50))
    base, worse = scores([difficulty]), scores([difficulty + 0.05 + jitter])
    low, high = stats.ttest_rel(worse["loss"], base["loss"]).confidence_interval()
    found = paired_difference(worse, base)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx((low, high))
    assert not found.within_noise
    assert paired_difference(
        scores([difficulty + by for by in (-0.1, 0.05, 0.2)]), base
    ).within_noise

    low, high = stats.ttest_ind(difficulty, jitter[:9], equal_var=False).confidence_interval()
    assert estimate(difficulty, jitter[:9]).margin == pytest.approx((high - low) / 2)


def test_an_ood_gap_compares_tasks_of_the_same_kind():
    heldout = scores([[0.1, 0.3, 2.0, 2.2]], ["binary"] * 2 + ["regression"] * 2)
    assert ood_gap(scores([[2.5, 2.7]], "regression"), heldout).mean == pytest.approx(0.5)
    assert ood_gap(heldout.assign(loss=heldout["loss"] + 1), heldout).margin == pytest.approx(0)
    assert str(ood_gap(scores([[1.0, 1.0]], "multiclass"), heldout)) == ""
