"""`prior=tables`: episodes from a folder of real tables, and fine-tuning on them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from mini_tabpfn.data.config import TablesConfig
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.data.table_tasks import TableTasks
from mini_tabpfn.training.checkpoint import load_checkpoint

SPLITS = ("train", "validation", "heldout")
SHORT = ("train.steps=2", "train.validation_tasks=3", "train.monitor_tasks=0", "train.batch_size=2")
TABLES = ("prior=tables", "prior.path=tables")


def table(number, n_rows=60):
    """Its first column tells every row of every table apart, and the first ten rows come twice."""
    rng = np.random.default_rng(number)
    size = 1000 * number + rng.permutation(n_rows) + 0.25
    colour = rng.choice(["red", "green", "blue"], n_rows)
    target = np.where(colour == "red", "yes", "no") if number % 2 else 1e9 + size**1.5
    frame = pd.DataFrame({"size": size, "colour": colour, "target": target})
    return pd.concat([frame, frame[:10]], ignore_index=True)


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tables").mkdir()
    for number in range(3):
        table(number).to_csv(f"tables/table{number}.csv", index=False)


def source(seed=0, **keys):
    config = TablesConfig(name="tables", source="tables", path="tables", **keys)
    return TableTasks(config, Seeds(run=seed))


def rows_of(tasks, split, part):
    episodes = (tasks.episode(split, task_id) for task_id in range(9))
    return {size for episode in episodes for size in getattr(episode, part)[:, 0].tolist()}


@pytest.mark.parametrize("split_by", ["rows", "tables"])
def test_no_seed_trains_on_the_queries_of_another_split(split_by):
    shutil.copy("tables/table1.csv", "tables/copy.csv")
    sources = [source(seed, split_by=split_by, context_rows=[10, 40]) for seed in (0, 1)]
    train, validation, heldout = (
        rows_of(sources[0], split, "x_query") | rows_of(sources[1], split, "x_query")
        for split in SPLITS
    )
    train |= rows_of(sources[0], "train", "x_context")
    assert validation and heldout and not (train & validation or train & heldout)
    assert not heldout & (validation | rows_of(sources[1], "validation", "x_context"))
    if split_by == "tables":
        assert len({size // 1000 for size in train}) == 1
        assert len(sources[0].describe()["settings"]["tables_seen"]) == 2


def test_the_test_rows_of_a_table_are_never_drawn():
    for number in range(3):
        frame = table(number)
        frame["is_test"] = (frame["size"] % 1000 >= 40).astype(int)
        frame.to_csv(f"tables/table{number}.csv", index=False)
    tasks = source()
    drawn = [rows_of(tasks, split, part) for split in SPLITS for part in ("x_context", "x_query")]
    assert max(size % 1000 for size in set.union(*drawn)) < 40


def test_a_query_label_changes_nothing_else_in_its_episode():
    """Free text is scored by the target, and a numeric target is scaled."""
    rng = np.random.default_rng(0)
    words = ["good", "poor", "fine", "slow", "fast", "late", "cheap", "broken"]
    text = [" ".join(rng.choice(words, 7)) for _ in range(120)]
    frame = pd.DataFrame({"size": np.arange(120) * 7 % 120 + 0.25, "review": text})
    frame["target"] = [review.count("good") + rng.random() for review in text]
    for file in Path("tables").iterdir():
        file.unlink()
    episodes = []
    for _ in range(2):
        frame.to_csv("tables/reviews.csv", index=False)
        episodes.append(source().episode("validation", 0))
        frame.loc[frame["size"].isin(episodes[0].x_query[:, 0].tolist()), "target"] += 1000
    before, after = episodes
    assert before.x_context.shape[1] > 2 and (after.y_query > before.y_query + 1).all()
    for part in ("x_context", "y_context", "x_query"):
        torch.testing.assert_close(getattr(before, part), getattr(after, part), rtol=0, atol=0)


def test_each_round_takes_every_table_at_the_size_that_it_states():
    tasks = source(context_rows=[20, 30], query_rows=5)
    episodes = [tasks.episode("train", task_id) for task_id in range(3)]
    assert {int(e.x_context[0, 0] // 1000) for e in episodes} == {0, 1, 2}
    for task_id, episode in enumerate(episodes):
        size = tasks.size("train", task_id)
        assert (*episode.x_context.shape, len(episode.y_query)) == (size.n_context, 2, 5)
        assert episode.nominal.tolist() == [False, True]
        assert episode.n_classes or len(episode.y_context.unique()) > 15  # despite the offset
        assert not tasks.episode("train", task_id, 1).x_context.equal(episode.x_context)
    assert source(max_features=1).episode("train", 0).x_context.shape[1] == 1


def test_a_fine_tuned_run_says_what_it_saw_and_so_do_its_children(mtp):
    tuned = mtp("train", "init=bundled", *TABLES, *SHORT)
    names = ["table0", "table1", "table2"]
    assert tuned.manifest["real_tables"] == names and not load_checkpoint().real_tables
    assert "real tables: table0, table1, table2" in (tuned.folder / "report.md").read_text()
    child = mtp("train", f"init={tuned.folder}", "prior=linear_chain", *SHORT).folder
    assert sorted(load_checkpoint(child).real_tables.values()) == names

    Path("scored").mkdir()
    shutil.copy("tables/table1.csv", "scored/renamed.csv")
    table(5).to_csv("scored/new.csv", index=False)
    words = ("eval-real", f"run={child}", "data=scored", "splits=1", "baselines=[mean]")
    result = mtp(*words, "n_estimators=1")
    for text in (result.out, (result.folder / "report.md").read_text()):
        assert "the name or the content of renamed, so" in text
    words = ("compare", f"run={child}", "models=[mini_tabpfn]", "target=target")
    assert "the content of table0" in mtp(*words, "data=tables/table0.csv").out


def test_a_run_is_scored_and_resumed_until_a_table_changes(mtp):
    words = (
        "train",
        *TABLES,
        *SHORT,
        "model.width=8",
        "model.layers=[ridge]",
        "train.decay_share=0",
    )
    first, whole = mtp(*words).folder, mtp(*words, "train.steps=3").folder
    resume = ("train", f"resume={first}", "train.steps=3")
    weights = (
        load_checkpoint(run / "checkpoints/last.pt").weights for run in (mtp(*resume).folder, whole)
    )
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    result = mtp("eval-heldout", f"run={first}", "n_tasks=3", "baselines=[mean]")
    assert "Scored 3 tasks: tables" in result.out
    table(7).to_csv("tables/table1.csv", index=False)
    assert "has changed since the run read it" in mtp.refuses(*resume)


def test_held_out_rows_that_a_run_may_have_trained_on_get_a_warning(mtp):
    small, few = (
        (*SHORT, "model.width=8", "model.layers=[ridge]"),
        ("n_tasks=1", "baselines=[mean]"),
    )
    run = mtp("train", *TABLES, *small).folder
    shutil.copytree("tables", "moved")
    moved = ("prior=tables", "prior.path=moved", "prior.query_rows=4", "prior.heldout_share=0.05")
    assert "not unseen" not in mtp("eval-heldout", f"run={run}", *moved, *few).out

    wider = mtp("train", *TABLES, *small, "prior.heldout_share=0.3").folder
    out = mtp("report", f"runs=[{run},{wider}]", "n_tasks=2").out
    assert f"{run.name}: It learned" in out and f"{wider.name}: It learned" not in out

    table(1, n_rows=61).to_csv("tables/table1.csv", index=False)
    assert "not unseen" in mtp("eval-heldout", f"run={run}", *TABLES, *few).out
    child = mtp("train", f"init={run}", *TABLES, *SHORT).folder
    assert "not unseen" in mtp("eval-heldout", f"run={child}", *few).out


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("prior.path=nothing", "not a folder of tables"),
        ("prior.target_column=price", "price"),
        ("prior.split_by=columns", "rows or tables"),
        ("prior.split_by=tables prior.heldout_share=0.6", "no train tables"),
        ("prior.validation_share=0", "no validation rows"),
        ("prior.validation_share=0.9", "rows left for a context"),
        ("prior.context_rows=[1,9]", "bad range"),
        ("prior.query_rows=0", "1 or more"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(mtp, words, answer):
    assert answer in mtp.refuses("train", *TABLES, *SHORT, *words.split())
