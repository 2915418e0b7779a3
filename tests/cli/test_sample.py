"""`mtp sample`, and the one-line answers to mistakes in a prior."""

import pandas as pd
import pytest
import torch

from mini_tabpfn.data.episode import Episode


def saved(folder):
    return torch.load(folder / "checkpoints/episodes.pt", weights_only=True)


def test_sample_saves_reports_and_replays(mtp):
    result = mtp("sample", "n_tasks=24", "split=heldout", "prior/graph=[chain,star]")
    specs = pd.read_csv(result.folder / "metrics.csv")
    assert specs.task_id.tolist() == list(range(24))
    assert set(specs.graph_family) == {"chain", "star"}
    report = (result.folder / "report.md").read_text()
    assert f"| graph | star | {(specs.graph_family == 'star').sum()} |" in report
    assert "Rejections" in report and "inductive bias" in report
    assert (result.folder / "tasks.png").stat().st_size > 10_000
    assert result.manifest["tasks_seen"] == 24

    replay = mtp("sample", "task_id=17", "split=heldout", "prior/graph=[star,chain]").folder
    first, again = Episode(**saved(result.folder)["episodes"][17]), saved(replay)["episodes"][0]
    torch.testing.assert_close(first.x_query, again["x_query"], atol=0, rtol=0, equal_nan=True)
    assert torch.equal(first.y_context, again["y_context"])
    assert pd.read_csv(replay / "context.csv").shape == (
        len(first.y_context),
        len(first.nominal) + 1,
    )


@pytest.mark.parametrize(
    ("word", "remedy"),
    [
        ("prior/graph=ring", "chain"),
        ("+prior.graph.ring.weight=1", "choose from chain, star"),
        ("+prior.graph.chain.wieght=1", "wieght is unknown"),
        ("prior.graph.chain.weight=0", "weight above 0"),
        ("prior.graph.chain.weight=heavy", "give a number"),
        ("prior.features=[9,2]", "low <= high"),
        ("prior.features=[2]", "give [low,high]"),
        ("prior.features=5", "prior.features"),
        ("prior.classes=[2,5]", "3 <= low"),
        ("prior.missing=[0,1.5]", "high <= 1"),
        ("prior.noise_scale=[0,1]", "above 0"),
        ("prior.noise_scale=[nan,1]", "bad range"),
        ("prior.target.binary.kind=ternary", "use binary"),
        ("prior.target.binary.minority=0.3", "give [low,high]"),
        ("seed.task=-1", "use 0 to"),
        ("split=test", "choose from train"),
        ("n_tasks=0", "use 1 to"),
        ("task_id=-1", "start at 0"),
    ],
)
def test_a_mistake_gets_one_line(mtp, word, remedy):
    assert remedy in mtp.refuses("sample", "prior=linear_chain", word)
