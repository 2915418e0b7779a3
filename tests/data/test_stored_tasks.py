"""`prior=stored`: training on what `mtp sample` saved, and on nanoTabPFN's HDF5 dumps."""

import pickle
import sys
from itertools import chain

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from priors import make_prior

from mini_tabpfn.data.config import StoredConfig
from mini_tabpfn.data.stored_tasks import StoredTasks
from mini_tabpfn.errors import UserError
from mini_tabpfn.training.checkpoint import load_checkpoint
from mini_tabpfn.training.config import TrainConfig
from mini_tabpfn.training.tasks import TrainingTasks

SHORT = ("model.width=8", "model.layers=[ridge]", "train.steps=2", "train.decay_share=0")
FEW = ("n_tasks=50", "baselines=[mean]")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, n_tasks=20, seed=0, **changes):
    """A dump with only nanoTabPFN's datasets. A task's first cell is its position."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_tasks, 30, 4)).astype(np.float32)
    x[:, 0, 0] = np.arange(n_tasks)
    datasets = {
        "X": x,
        "y": (x[..., 1] > 0).astype(np.float32),
        "num_features": np.full(n_tasks, 3),
        "num_datapoints": np.full(n_tasks, 28),
        "single_eval_pos": np.full(n_tasks, 20),
        "max_num_classes": [2],
    }
    with h5py.File(path, "w") as file:
        for name, values in (datasets | changes).items():
            if values is not None:
                file[name] = values
    return "prior=stored", f"prior.path={path}"


def stored(path, **keys):
    return StoredTasks(StoredConfig(name="stored", source="stored", path=str(path), **keys))


def last(folder):
    return load_checkpoint(folder / "checkpoints/last.pt")


@pytest.mark.parametrize("format", ["pt", "hdf5"])
def test_sampled_tasks_come_back_as_they_were_drawn(mtp, format):
    words = ("prior.context_rows=[20,40]", "prior.missing_chance=0.5", "prior.group_size=1")
    folder = mtp("sample", *words, "n_tasks=12", f"format={format}").folder
    prior = make_prior("default", context_rows=[20, 40], missing_chance=0.5, group_size=1)
    source = pickle.loads(pickle.dumps(stored(folder, validation_share=0, heldout_share=0)))
    drawn = [prior.episode("train", task_id) for task_id in range(12)]
    assert len({e.task_kind for e in drawn}) == 3 and any(e.nominal.any() for e in drawn)
    for task_id, episode in enumerate(drawn):
        both = (
            vars(e) | {"task_kind": 0, "task_seed": 0}
            for e in (source.episode("train", task_id), episode)
        )
        torch.testing.assert_close(*both, rtol=0, atol=0, equal_nan=True)
        assert source.size("train", task_id).n_cells == prior.size("train", task_id).n_cells


def test_an_export_can_be_sliced_in_batches_by_nanotabpfns_datasets(mtp):
    words = ("prior=linear_chain", "prior/target=[binary,multiclass]", "prior.context_rows=[30,30]")
    folder = mtp("sample", *words, "n_tasks=9", "format=hdf5").folder
    with h5py.File(folder / "checkpoints/episodes.h5") as file:
        rows, columns = file["num_datapoints"][:].max(), file["num_features"][:].max()
        assert file["X"].shape == (9, rows, columns) and np.isfinite(file["X"]).all()
        assert set(file["single_eval_pos"]) == {30}
        assert set(np.unique(file["y"][:, :rows])) == set(range(file["max_num_classes"][0]))


@given(st.integers(0, 300), st.floats(0, 0.5), st.floats(0, 0.5))
@settings(derandomize=True, deadline=None, max_examples=50, database=None)
def test_every_task_is_in_exactly_one_split(count, validation, heldout):
    shares = {"validation_share": validation, "heldout_share": heldout}
    parts = StoredConfig(name="", source="stored", path="a", **shares).parts(count)
    assert list(chain(*parts.values())) == list(range(count))
    assert abs(len(parts["heldout"]) - heldout * count) <= 1


def test_training_starts_again_at_the_end_of_its_own_split():
    write("dump.h5")
    source = stored("dump.h5")
    for split, positions in {
        "train": range(16),
        "validation": [16, 17],
        "heldout": [18, 19],
    }.items():
        episodes = [source.episode(split, task_id) for task_id in range(2 * len(positions))]
        drawn, count = [int(e.x_context[0, 0]) for e in episodes], len(positions)
        assert drawn[:count] == sorted(drawn[count:]) == [*positions]
        assert (episodes[0].x_context.shape, episodes[0].x_query.shape) == ((20, 3), (8, 3))


def test_the_work_budget_does_not_skip_the_same_tasks_in_every_pass():
    write("dump.h5")
    tasks = TrainingTasks(stored("dump.h5"), TrainConfig(batch_size=16, shard_work=1))
    steps = (chain(*tasks[start]) for start in range(0, 16 * 16, 16))
    seen = {int(x[0, 0]) for batch in chain(*steps) for x in batch.x_context}
    assert seen == set(range(16))


def test_a_task_is_read_only_when_it_is_asked_for():
    y = np.zeros((20, 30))
    y[5] = 7
    write("dump.h5", y=y)
    source = stored("dump.h5")
    assert source.episode("train", 4).n_classes == 2 and source.size("train", 5).n_query == 8
    with pytest.raises(UserError, match=r"in task 5, context labels must lie in 0\.\.1"):
        source.episode("train", 5)
    write("dump.h5", n_tasks=21)
    with pytest.raises(UserError, match="has changed"):
        source.episode("train", 4)


@pytest.mark.parametrize(("value", "n_classes"), [(None, None), ([0], None), (3, 3)])
def test_a_dump_without_classes_is_regression(value, n_classes):
    write("dump.h5", max_num_classes=value)
    assert stored("dump.h5").episode("train", 0).n_classes == n_classes


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_a_task_has_its_stated_classes_whichever_its_rows_show(compression):
    y = np.zeros((20, 30), np.float32)
    y[:, 20:28] = 4  # which no context has
    write("dump.h5", y=None, max_num_classes=5 + np.arange(20))
    with h5py.File("dump.h5", "a") as file:
        file.create_dataset("y", data=y, chunks=(8, 30), compression=compression)
    episodes = [stored("dump.h5").episode("train", task_id) for task_id in (0, 9)]
    assert [episode.n_classes for episode in episodes] == [5, 14]
    assert episodes[1].y_query.tolist() == 8 * [4]


def test_the_commands_take_a_run_on_a_dump(mtp, trained_run, tmp_path, monkeypatch):
    result = mtp("train", *write("a,b [1].h5"), *SHORT)
    assert "Validating on 2 tasks" in result.out and result.manifest["task_source"] == "stored"
    run = result.folder
    monkeypatch.chdir(tmp_path.parent)
    heldout = mtp("eval-heldout", f"run={run}", *FEW)
    assert set(pd.read_csv(heldout.folder / "metrics.csv")["task_id"]) == {0, 1}
    assert "version" not in heldout.out
    shifted = mtp("eval-ood", f"run={run}", "ood=[features:2]", "n_tasks=1", "baselines=[mean]")
    assert "refer to prior=default" in shifted.out
    report = mtp("report", f"runs=[{run},{trained_run}]", "n_tasks=4").out
    assert "prior=stored" in report and "version" not in report
    resplit = ("prior=stored", f"prior.path={tmp_path / 'a,b [1].h5'}", "prior.heldout_share=0.5")
    assert "not unseen" in mtp("eval-heldout", f"run={run}", *resplit, *FEW).out


def test_a_run_resumes_on_the_same_dump_wherever_it_lies_and_on_no_other(mtp, tmp_path):
    words = (*write("dump.h5"), *SHORT, "train.monitor_tasks=0")
    first, whole = (
        mtp("train", *words).folder,
        mtp("train", *words, "train.steps=3", "workers=1").folder,
    )
    resume = ("train", f"resume={first}", "train.steps=3")
    (tmp_path / "dump.h5").rename("moved.h5")
    assert "prior.path=" in mtp.refuses(*resume)
    assert "unavailable" in mtp("report", f"runs={first}").out
    resumed = mtp(*resume, "prior=stored", "prior.path=moved.h5").folder
    torch.testing.assert_close(last(resumed).weights, last(whole).weights, rtol=0, atol=0)
    other = write("dump.h5", seed=1)
    for command in (resume, (*resume, *other), ("eval-heldout", f"run={first}")):
        assert "has changed since the run read it" in mtp.refuses(*command)
    assert "cannot change" in mtp.refuses(*resume, *other, "prior.heldout_share=0.3")


@pytest.mark.parametrize(
    ("changes", "answer"),
    [
        ({"n_tasks": 2}, "no train tasks, only 0 train, 1 validation, 1 heldout"),
        ({"n_tasks": 0}, "no train tasks"),
        ({"X": None}, "no dataset X"),
        ({"X": np.zeros((20, 30))}, "X has the shape [20, 30]"),
        ({"X": np.full((20, 30, 4), np.inf)}, "finite cells"),
        ({"X": h5py.SoftLink("/y")}, "stored elsewhere"),
        ({"y": np.zeros((19, 30))}, "not [20, 30]"),
        ({"y": np.full((20, 30), 0.5)}, "not a whole number"),
        ({"y": np.full((20, 30), b"a")}, "does not hold numbers"),
        ({"num_features": np.full(20, 5)}, "num_features of task 0 is 5, not 1 to 4"),
        ({"single_eval_pos": np.full(20, 28)}, "single_eval_pos of task 0 is 28, not 1 to 27"),
        ({"num_datapoints": np.full(20, np.nan)}, "num_datapoints of task 0"),
        ({"max_num_classes": [1]}, "two classes or more"),
        ({"max_num_classes": [-2]}, "max_num_classes is -2"),
    ],
)
def test_a_malformed_dump_gets_one_line_and_no_folder(mtp, changes, answer):
    assert answer in mtp.refuses("train", *write("dump.h5", **changes), *SHORT)


@pytest.mark.parametrize(
    ("word", "answer"),
    [
        ("prior.path=nothing.h5", "holds no stored tasks"),
        ("prior.path=text.h5", "cannot be read as HDF5"),
        ("prior.validation_share=0", "no validation tasks"),
        ("prior.validation_share=0.95", "exceed 1"),
        ("prior.features=[2,3]", "unknown key"),
        ("prior.source=disk", "choose stored or tables"),
        ("train.task_pool=4", "leave it out"),
        ("train.monitor_pool=4", "leave it out"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(mtp, tmp_path, word, answer):
    (tmp_path / "text.h5").write_text("x,y\n1,2\n")
    assert answer in mtp.refuses("train", *write("dump.h5"), *SHORT, word)


def test_without_h5py_the_remedy_is_named(mtp, monkeypatch):
    words = write("dump.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    for command in (("train", *words), ("sample", "format=hdf5")):
        assert "pip install h5py" in mtp.refuses(*command)
