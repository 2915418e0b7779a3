"""The data contract, the seeds, and the ranges of the prior."""

import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from priors import make_prior, preset

from mini_tabpfn.data.episode import collate
from mini_tabpfn.data.scm.component_names import COMPONENT_NAMES
from mini_tabpfn.data.scm.components import bind_axes
from mini_tabpfn.data.scm.draw import Draw
from mini_tabpfn.data.scm.sampler import MAX_ROW_ATTEMPTS
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.errors import UserError

PARTS = ("x_context", "y_context", "x_query", "y_query", "nominal")


def bits(episode):
    return tuple(getattr(episode, part).numpy().tobytes() for part in PARTS)


def episodes(prior, count=40):
    return [prior.draw("train", task_id).episode for task_id in range(count)]


@pytest.fixture(scope="module")
def tasks():
    prior = make_prior("default")
    return [prior.draw("train", task_id) for task_id in range(600)]


def test_context_query_have_same_feature_width(tasks):
    for task in tasks:
        assert task.episode.x_context.shape == (task.spec.n_context, task.spec.n_features)
        assert task.episode.x_query.shape == (task.spec.n_query, task.spec.n_features)


def test_classification_labels_are_in_0_to_k_minus_1(tasks):
    classified = [task.episode for task in tasks if task.spec.kind != "regression"]
    assert max(episode.n_classes for episode in classified) > 10
    for episode in classified:
        labels = torch.cat([episode.y_context, episode.y_query])
        assert labels.dtype == torch.int64
        assert 0 <= labels.min() < labels.max() < episode.n_classes


def test_same_seed_replays_exact_episode(tasks):
    prior = pickle.loads(pickle.dumps(make_prior("default")))
    task_ids = range(599, 0, -7)
    with ThreadPoolExecutor(4) as pool:
        replayed = list(pool.map(lambda task_id: prior.draw("train", task_id), task_ids))
    for task_id, task in zip(task_ids, replayed, strict=True):
        assert task.spec == tasks[task_id].spec
        assert bits(task.episode) == bits(tasks[task_id].episode)


def test_default_tasks_follow_the_weights_and_keep_their_cells(tasks):
    kinds, targets = Counter(task.spec.kind for task in tasks), preset("default").target.values()
    for kind, count in kinds.items():
        share = sum(t["weight"] * (t["kind"] == kind) for t in targets) / sum(
            t["weight"] for t in targets
        )
        assert count / len(tasks) == pytest.approx(share, abs=0.03)
    assert max(task.episode.x_context.isnan().float().mean() for task in tasks) < 0.5
    assert sum(len(task.rejections) for task in tasks) < 0.03 * len(tasks)


def test_splits_share_no_task():
    prior = make_prior()
    splits = ("train", "validation", "heldout", "ood")
    drawn = [prior.draw(split, task_id) for split in splits for task_id in range(20)]
    assert len({task.episode.task_seed for task in drawn}) == 80
    assert len({task.spec.noise_scale for task in drawn}) == 80


def test_each_seed_changes_only_its_own_part(tasks):
    base = Seeds()
    assert Seeds(task=1) == replace(base, task=1)
    assert len({base.task, base.episode, base.model, *vars(Seeds(run=1)).values()}) == 7
    by_model, by_episode, by_task = (
        make_prior("default", Seeds(**{part: 1})) for part in ("model", "episode", "task")
    )
    for task_id, task in enumerate(tasks[:30]):
        assert bits(by_model.draw("train", task_id).episode) == bits(task.episode)
        assert by_task.draw("train", task_id).spec != task.spec
        for other in by_episode.draw("train", task_id), by_model.draw("train", task_id, 1):
            assert (other.spec, other.parents) == (task.spec, task.parents)
            assert bits(other.episode) != bits(task.episode)


def test_the_mechanism_reads_nothing_off_the_episode():
    prior = make_prior("default")
    axes = bind_axes(prior.config)
    for task_id in range(400):
        seen = set()
        for row_seed in (1, 2):
            generators = map(np.random.default_rng, (task_id, row_seed))
            draw = Draw(prior.config, axes, prior.size("train", task_id), *generators)
            table, y = draw.pick("link")(draw)
            cells = np.vstack([table.observed_PN, y])
            seen.add((draw.calibration(cells).tobytes(), draw.rng.random()))
        assert len(seen) == 1


@pytest.mark.parametrize("function", COMPONENT_NAMES["function"])
def test_new_rows_of_a_task_follow_the_same_rule(function):
    """On a noiseless grid, equal rows of two episodes must have equal targets."""
    grid = {"root": "grid", "graph": "independent", "features": [2, 2], "noise_scale": [0, 0]}
    prior = make_prior(function=function, target="regression", **grid)
    for task_id in range(4):
        first, second = (prior.draw("train", task_id, index).episode for index in (0, 1))
        a, b = (first.x_context[:, None] == second.x_context).all(-1).nonzero().T
        assert len(a) > 0
        torch.testing.assert_close(first.y_context[a], second.y_context[b], atol=1e-4, rtol=0)


def test_batches_hold_the_same_tasks_however_they_are_cut(tasks):
    prior = make_prior("default")
    assert [len(batch.nominal) for batch in prior.batches("train", range(8))] in ([4, 4], [8])
    batches = prior.batches("train", range(3, 21))
    rows = [y for batch in batches for y in batch.y_query]
    assert all(torch.equal(y, t.episode.y_query) for y, t in zip(rows, tasks[3:21], strict=True))
    assert all(batch.context_mask.all() and batch.query_mask.all() for batch in batches)


def test_masks_tell_padding_from_real_zeros():
    long = make_prior(target="regression").draw("train", 0).episode
    short = replace(long, x_context=0 * long.x_context[:5], y_context=0 * long.y_context[:5])
    assert collate([short, long]).context_mask.sum(1).tolist() == [5, len(long.y_context)]
    with pytest.raises(ValueError, match="equal column and class counts"):
        collate([long, make_prior(target="binary").draw("train", 0).episode])


@pytest.mark.parametrize(
    ("part", "spoil", "message"),
    [
        ("x_query", lambda x: x[:, 1:], "shape"),
        ("y_context", lambda y: y[1:], "shape"),
        ("x_context", torch.Tensor.double, "dtype"),
        ("y_query", torch.Tensor.float, "dtype"),
        ("y_query", lambda y: y + 2, "0..1"),
        ("y_context", lambda y: y - 1, "0..1"),
        ("task_kind", lambda kind: "regression", "n_classes"),
    ],
)
def test_an_episode_checks_itself_and_is_frozen(part, spoil, message):
    episode = make_prior(target="binary").draw("train", 0).episode
    with pytest.raises(ValueError, match=message):
        replace(episode, **{part: spoil(getattr(episode, part))})
    with pytest.raises(FrozenInstanceError):
        setattr(episode, part, None)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.8])
@pytest.mark.parametrize("informative", [0.0, 1.0])
def test_the_share_of_missing_cells_is_as_asked(rate, informative):
    prior = make_prior(missing=[rate, rate], informative_missing=informative)
    shares = [episode.x_context.isnan().float().mean() for episode in episodes(prior)]
    assert np.mean(shares) == pytest.approx(rate, abs=0.015)


def test_informative_missing_cells_say_something_about_the_target():
    def relation(informative):
        one = {"features": [1, 1], "context_rows": [400, 400], "target": "regression"}
        prior = make_prior(missing=[0.3, 0.3], informative_missing=informative, **one)
        pairs = [(e.x_context[:, 0].isnan(), e.y_context) for e in episodes(prior)]
        return np.mean([abs(np.corrcoef(*pair)[0, 1]) for pair in pairs])

    assert relation(0.0) < 0.06 < 0.15 < relation(1.0)


def test_label_flips_change_that_share_of_labels_and_nothing_else():
    clean, flipped = (
        episodes(make_prior(target="multiclass", label_flips=[r, r])) for r in (0, 0.2)
    )
    pairs = list(zip(clean, flipped, strict=True))
    assert all(torch.equal(a.x_context, b.x_context) for a, b in pairs)
    changed = torch.cat([a.y_context != b.y_context for a, b in pairs])
    assert changed.float().mean() == pytest.approx(0.2, abs=0.02)


def test_gaussian_linear_has_its_stated_law():
    prior = make_prior("gaussian_linear", context_rows=[300, 300])
    fits = [np.linalg.lstsq(e.x_context, e.y_context) for e in episodes(prior, 200)]
    assert np.var([fit[0] for fit in fits]) == pytest.approx(1 / 5, rel=0.12)
    assert np.mean([fit[1] / (300 - 5) for fit in fits]) == pytest.approx(0.5**2, rel=0.03)


def test_a_shift_moves_the_query_and_keeps_the_mechanism():
    changes = {"target": "regression", "noise_scale": [0, 0], "shift": "translated"}
    for episode in episodes(make_prior(**changes, shift__distance=[3, 3]), 10):
        x_context, x_query = (
            np.c_[x, np.ones(len(x))] for x in (episode.x_context, episode.x_query)
        )
        weights = np.linalg.lstsq(x_context, episode.y_context.numpy())[0]
        np.testing.assert_allclose(x_query @ weights, episode.y_query, atol=1e-3)


def test_a_prior_of_unusable_tasks_is_refused():
    prior = make_prior(target="zero_inflated", target__zeros=[1, 1])
    with pytest.raises(UserError, match="nearly constant target"):
        prior.draw("train", 0)


def test_a_context_with_one_target_value_gets_new_rows_and_is_kept_in_the_end():
    prior = make_prior(target="imbalanced", target__minority=[0.03, 0.03], context_rows=[2, 2])
    drawn = [prior.draw("train", task_id) for task_id in range(24)]
    kept = [task for task in drawn if len(task.episode.y_context.unique()) == 1]
    assert 0 < len(kept) < len(drawn)
    assert all(len(task.rejections) >= MAX_ROW_ATTEMPTS for task in kept)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    features=st.sampled_from([1, 2, 3, 9, 70]),
    rows=st.sampled_from([2, 3, 40]),
    classes=st.sampled_from([3, 50]),
    nodes=st.sampled_from([None, [1, 1], [2, 30]]),
    noise=st.sampled_from([0, 0.1, 100]),
    link=st.sampled_from(COMPONENT_NAMES["link"]),
    task_id=st.integers(0, 2**70),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_size_gives_a_sound_task(features, rows, classes, nodes, noise, link, task_id):
    sizes = {"features": features, "context_rows": rows, "query_rows": rows - 1, "classes": classes}
    scales = {"noise_scale": noise, "node_noise": noise}
    ranges = {key: [value, value] for key, value in (sizes | scales).items()}
    prior = make_prior("default", **ranges, nodes=nodes, link=link, missing_chance=0.0)
    task = prior.draw("ood", task_id)
    episode, row_attempts = task.episode, task.rejections.count("one target value in the context")
    assert episode.x_context.shape == (rows, features)
    assert episode.x_context.isfinite().all() and episode.x_query.isfinite().all()
    assert len(episode.y_context.unique()) > 1 or row_attempts == MAX_ROW_ATTEMPTS
    codes = episode.x_context[:, episode.nominal]
    assert (codes >= 0).all() and (codes == codes.round()).all()


def test_a_share_of_tasks_keeps_to_the_small_end_and_longer_contexts_get_more_queries():
    sizes = {"features": [1, 100], "context_rows": [10, 1000], "query_rows": [10, 100]}
    large = {}
    for share in (0, 0.75, 1):
        prior = make_prior(small_share=share, **sizes)
        shapes = [prior.size("train", task_id) for task_id in range(0, 3200, 8)]
        large[share] = np.mean([shape.n_context > 160 for shape in shapes])
    assert large == pytest.approx({0: 0.4, 0.75: 0.1, 1: 0}, abs=0.02)
    assert max(shape.n_features for shape in shapes) <= 16
    queries = [shape.n_query for shape in sorted(shapes, key=lambda s: (s.n_context, s.n_query))]
    assert queries == sorted(queries)
