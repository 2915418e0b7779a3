"""Measure how fast the Transformer learns `linear_chain`, in CPU seconds on one thread.

    python scripts/benchmark_transformer.py curve     # against chance, the per-task MLP and ridge
    python scripts/benchmark_transformer.py tabicl    # against TabICL's architecture

Both print the scores on held-out tasks. `curve` also draws docs/images/transformer.png. Finished
runs are kept in runs/benchmark_transformer/; delete that folder to measure again.
"""

import argparse
import time
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.axes import Axes
from torch import Tensor

from mini_tabpfn.data.episode import Batch, Context, Episode, collate
from mini_tabpfn.evaluation.synthetic.scores import TaskSet, draw_tasks, score_network
from mini_tabpfn.evaluation.synthetic.task_baselines import score_baseline
from mini_tabpfn.models.build import build_network
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.reporting.plots import GREY, panels
from mini_tabpfn.reporting.text import show_table
from mini_tabpfn.training.trainer import Progress, Trainer
from mini_tabpfn.workbench import Preset, load_preset

SCRIPTS = Path(__file__).parent
FIGURE = SCRIPTS.parent / "docs" / "images" / "transformer.png"
KEPT = SCRIPTS.parent / "runs" / "benchmark_transformer"
N_TASKS = 512
CURVE_STEPS = (0, 10, 25, 50, 100, 150, 200, 300, 400, 600)
RIDGE_STEPS = (0, 50, 200)
LONGER_RUN = 1800  # steps
TABICL_RATES = (3e-3, 1e-2, 2e-2)
SHORT_RUNS = (100, 200, 400)  # each has a whole schedule of learning rates


def preset_of(keys: dict[str, Any]) -> Preset:
    return load_preset(None, {"prior": "linear_chain", "threads": 1, **keys}, SCRIPTS / "configs")


def untrained(preset: Preset) -> InContextModel:
    return build_network(preset.config.model, preset.config.seed.of("model"))


@cache
def heldout() -> TaskSet:
    return draw_tasks("linear_chain", preset_of({}).source, "heldout", N_TASKS)


def train(keys: dict[str, Any], steps: Collection[int] = ()) -> tuple[pd.DataFrame, InContextModel]:
    """Train as `mtp train` does, and score each task at these steps and at the last one."""
    preset = preset_of(keys)
    config, network = preset.config, untrained(preset)
    name = " ".join(f"{key}={value}" for key, value in keys.items())
    if not (file := KEPT / f"{name}.pt").exists():
        trainer = Trainer(config, config, model=network, source=preset.source)
        n_weights = sum(weight.numel() for weight in trainer.optimizer.parameters)
        scores: list[dict[str, Any]] = []
        tasks, zero = heldout().batches, time.process_time()

        def score(progress: Progress) -> None:
            nonlocal zero
            if progress.step in steps or progress.step == progress.steps:
                seconds = time.process_time() - zero
                run = {"run": name, "weights": n_weights, "step": progress.step, "seconds": seconds}
                scores.extend(run | task for task in score_network(network, tasks))
                zero = time.process_time() - seconds  # scoring is off the clock

        trainer.run(score, time.monotonic())
        KEPT.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(scores).drop(columns="curve").to_csv(KEPT / f"{name}.csv", index=False)
        torch.save(network.state_dict(), file)
    network.load_state_dict(torch.load(file))
    return pd.read_csv(KEPT / f"{name}.csv"), network


def means(*scores: pd.DataFrame) -> pd.DataFrame:
    """Average over the tasks. `log_loss` is of the tasks with classes, and `mse` of the others."""
    by_step = pd.concat(scores).groupby(["run", "step"], sort=False)
    return by_step[["weights", "seconds", "loss", "log_loss", "mse"]].mean().reset_index()


def curve() -> None:
    """Print the learning curves, and draw them beside the attention before and after training."""
    ours, network = train({"model": "transformer"}, CURVE_STEPS)
    ridge, _ = train({"model": "ridge"}, RIDGE_STEPS)
    longer, _ = train({"model": "transformer", "train.steps": LONGER_RUN})
    mlp = pd.DataFrame(score_baseline("mlp", heldout()))
    show_table(means(ours, longer, ridge, mlp.assign(run="mlp", step=0)), "Held-out tasks")
    for scores in (ours, longer):
        gaps = scores["loss"][-N_TASKS:] - ridge["loss"].to_numpy()[-N_TASKS:]
        print(f"{scores['run'][0]} less ridge: {gaps.mean():.3f} ± {1.96 * gaps.sem():.3f} (95%)")
    start = untrained(preset_of({"model": "transformer"}))
    shares = own_class_share(start), own_class_share(network)
    print("Attention to the query's own class: {:.0%} before, {:.0%} after".format(*shares))

    episodes = (heldout().source.episode("heldout", task) for task in range(N_TASKS))
    episode = next(each for each in episodes if not each.n_classes and len(each.y_context) >= 64)
    with panels(FIGURE, 3, size=(3.9, 3.4)) as (losses, before, after):
        for scores, label in ((ours, "transformer"), (ridge, "ridge")):
            losses.plot(*means(scores)[["seconds", "loss"]].to_numpy().T, "o-", label=label)
        losses.axhline(mlp["loss"].mean(), color="black", ls="--", lw=1, label="per-task MLP")
        losses.axhline(means(ours)["loss"][0], color=GREY, ls=":", label="chance")
        losses.set(xlabel="CPU seconds of pretraining", ylabel="held-out loss", yscale="log")
        losses.set(title="Learning curve on linear_chain")
        losses.legend(loc="center right")
        draw_attention(before, start, episode, "before")
        draw_attention(after, network, episode, "after")


@torch.no_grad()
def attention(network: InContextModel, batch: Batch) -> Tensor:
    """Return each query row's attention to each context row, as [B, Q, C]."""
    context = Context(batch.x_context, batch.y_context, batch.nominal, batch.n_classes)
    return network.context_weights(network.encode(context), batch.x_query)


def own_class_share(network: InContextModel) -> float:
    """Return the mean share of a query's attention that goes to context rows of its true class."""
    shares = [
        (attention(network, batch) * (batch.y_query[..., None] == batch.y_context[:, None])).sum(2)
        for batch in heldout().batches
        if batch.n_classes
    ]
    return torch.cat(shares).mean().item()


def draw_attention(axes: Axes, network: InContextModel, episode: Episode, when: str) -> None:
    """Show which context rows each query row attends to. Its label only sorts the picture."""
    weights_QC = attention(network, collate([episode]))[0]
    weights_QC = weights_QC[episode.y_query.argsort()][:, episode.y_context.argsort()]
    relative_QC = weights_QC * weights_QC.shape[1]
    image = axes.imshow(relative_QC, cmap="Blues", vmin=0, vmax=4, origin="lower", aspect="auto")
    axes.set(xlabel="context rows, sorted by label", ylabel="query rows, sorted by label")
    axes.set(title=f"ICL attention {when} training")
    axes.grid(False)
    axes.figure.colorbar(image, label="weight (1 is uniform)", extend="max")


def tabicl() -> None:
    """Print tabicl's default run at several learning rates, and shorter runs of the Transformer."""
    runs = [{"model": "transformer", "train.steps": steps} for steps in SHORT_RUNS]
    runs += [
        {"model": "tabicl", "train.learning_rate": rate, "train.adam_share": 1.0}
        for rate in TABICL_RATES
    ]
    show_table(means(*(train(keys)[0] for keys in runs)), "Held-out tasks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["curve", "tabicl"])
    torch.set_num_threads(1)
    {"curve": curve, "tabicl": tabicl}[parser.parse_args().part]()
