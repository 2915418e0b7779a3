"""Reproduce the headline: error on real tables against pretraining time, and the ablations.

    python scripts/headline.py DATA [--parts curve ablations]

DATA is a folder of tables with a baselines.csv, as `mtp eval-real` takes it. Every run and its
scores are kept under --runs-dir, so the script goes on where it was stopped.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.data.scm.sampler import Prior
from mini_tabpfn.data.seeds import Seeds
from mini_tabpfn.evaluation import real
from mini_tabpfn.evaluation.intervals import estimate
from mini_tabpfn.evaluation.synthetic.scores import draw_tasks, score_network
from mini_tabpfn.models.interface import InContextModel
from mini_tabpfn.reporting.markdown import markdown_table
from mini_tabpfn.reporting.plots import GREY, panels
from mini_tabpfn.run_folders.folder import list_runs
from mini_tabpfn.training.checkpoint import Checkpoint, load_checkpoint

ROOT = Path(__file__).parents[1]
REFERENCE = "catboost (recorded)"
LINES = {"catboost": "CatBoost", "random_forest": "random forest", "lightgbm": "LightGBM"}
LONG_RUN = "train.validate_every=1000 train.validation_tasks=192"
CURVE = [  # model, minutes on 2 cores, seeds, settings
    ("ridge", 1, 3, "train.minutes=1"),
    ("ridge", 4, 3, ""),
    ("ridge", 30, 1, f"train.minutes=30 {LONG_RUN}"),
    ("plain", 1, 1, "train.minutes=1"),
    ("plain", 30, 1, f"train.minutes=30 {LONG_RUN}"),
]
ABLATION = (  # small tables in small batches, on which a short run gets furthest
    "prior.small_share=1 train.batch_size=4 train.steps=600 "
    "train.validate_every=600 train.validation_tasks=8 train.monitor_tasks=0"
)
ABLATIONS = {
    "default": "",
    "no_row_features": "model.read_rows=false",
    "no_mixing": "model.mix_columns=false",
    "no_attention": "model.layers=[column,ridge,ridge,ridge]",
    "one_ridge_layer": "model.layers=[column,ridge,attention,attention]",
    "width_32": "model.width=32",
    "width_128": "model.width=128 train.learning_rate=2e-3 train.adam_share=0.2",
    "no_extensions": (
        "prior/graph=[chain,star,sparse_dag,independent] prior/combiner=joint prior/shift=none "
        "prior.function.oscillator.weight=0 prior.columns.high_cardinality.weight=0 "
        "prior.link.spatial.weight=0 prior.link.temporal.weight=0 prior.target.many_class.weight=0"
    ),
}
HELDOUT_TASKS = 768


class Study:
    """The real tables, and a folder that keeps every run and score made so far."""

    def __init__(self, data: Path, runs_dir: Path) -> None:
        self.tables, self.runs_dir = real.load_tables(data), runs_dir
        self.recorded = real.recorded_scores(data, self.tables)

    def trained(self, name: str, settings: str) -> Checkpoint:
        """Return the checkpoint of the run `name`, and train it first if it has not finished."""
        folder = self.runs_dir / name
        if not any(run.status == "finished" for run in list_runs(folder)):
            words = ["train", *settings.split(), f"runs_dir={folder}"]
            subprocess.run([sys.executable, "-m", "mini_tabpfn", *words], check=True)
        return load_checkpoint(list_runs(folder)[-1].path)

    def ratios(self, name: str, network: InContextModel, **settings: Any) -> pd.DataFrame:
        """Error ratios [tables, models], of the network ("scored") and the recorded baselines."""
        file = self.runs_dir / f"{name}.csv"
        if not file.exists():
            make = real.network_maker(network, **settings)
            scores = [table.score(make, splits=3, max_rows=1000) for table in self.tables]
            pd.DataFrame(scores).to_csv(file, index=False)
        both = pd.concat([pd.read_csv(file).assign(model="scored"), self.recorded])
        reference = real.mean_errors(both, real.ERROR_OFFSET)[REFERENCE]
        logs = real.log_ratios(both, reference, real.ERROR_OFFSET)
        return logs.pivot(index=["kind", "name"], columns="model", values="loss").apply(np.exp)


def summary(ratios: pd.DataFrame) -> dict[str, float]:
    """Return the geometric mean of the error ratios, also by kind of target, and the wins."""
    logs = np.log(ratios["scored"])
    by_kind = np.exp(logs.groupby("kind").mean()).to_dict()
    return {"error ratio": np.exp(logs.mean()), **by_kind, "wins": (logs < 0).sum()}


def curve(study: Study) -> pd.DataFrame:
    """Score the runs of CURVE with default settings, and draw docs/images/headline.png."""
    rows = []
    for model, minutes, seeds, settings in CURVE:
        for seed in range(seeds):
            name = f"{model}-{minutes}-seed{seed}"
            checkpoint = study.trained(name, f"model={model} seed.run={seed} {settings}")
            ratios = study.ratios(name, checkpoint.network())
            rows.append({"model": model, "minutes": minutes, "steps": checkpoint.step})
            rows[-1] |= summary(ratios)
            if (minutes, seed) == (1, 0):
                untrained = study.ratios(f"{model}-untrained", checkpoint.untrained_network())
                rows.append({"model": model, "minutes": 0, "steps": 0} | summary(untrained))
    runs = pd.DataFrame(rows)
    means = runs.groupby(["model", "minutes"]).mean().reset_index()
    with panels(ROOT / "docs" / "images" / "headline.png", size=(6.4, 3.8)) as (axes,):
        for model in ("ridge", "plain"):
            own, each = means[means["model"] == model], runs[runs["model"] == model]
            (line,) = axes.plot(own["minutes"], own["error ratio"], "o-", label=f"model={model}")
            axes.plot(each["minutes"], each["error ratio"], "_", color=line.get_color())
        for baseline, label in LINES.items():
            level = np.exp(np.log(ratios[f"{baseline} (recorded)"]).mean())
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
            axes.text(31, level, label, color=GREY, ha="right", va="bottom")
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.set_xticks(sorted(set(means["minutes"])))
        axes.minorticks_off()
        axes.set(xlim=(-0.1, 33))
        axes.set(xlabel="minutes of pretraining on 2 CPU cores", ylabel="error ratio to CatBoost")
        axes.legend(loc="upper center")
    each_seed = runs.groupby(["model", "minutes"])["error ratio"].agg(
        lambda ratios: ", ".join(f"{ratio:.3f}" for ratio in ratios)
    )
    return means.assign(seeds=each_seed.to_numpy())


def ablations(study: Study) -> Iterator[dict[str, Any]]:
    """Score each variant, with one ensemble member and one seed, on the same held-out tasks."""
    prior = study.trained("default", ABLATION).prior
    tasks = draw_tasks("", Prior(prior, Seeds(run=0)), "heldout", HELDOUT_TASKS)
    for name, settings in ABLATIONS.items():
        checkpoint = study.trained(name, f"{ABLATION} {settings}")
        network, file = checkpoint.network(), study.runs_dir / f"{name}.npy"
        if not file.exists():
            np.save(file, [task["loss"] for task in score_network(network, tasks.batches)])
        change = estimate(np.load(file) - np.load(study.runs_dir / "default.npy"))
        ratio = summary(study.ratios(name, network, n_estimators=1))["error ratio"]
        yield {"variant": name, "held-out loss, change": str(change), "error ratio": ratio}


def main() -> None:
    """Print a Markdown table for each part."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"curve": curve, "ablations": ablations}
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs-dir", type=Path, default=ROOT / "runs" / "headline")
    options = parser.parse_args()
    study = Study(options.data, options.runs_dir)
    for name in options.parts:
        print(markdown_table(pd.DataFrame(parts[name](study))), flush=True)


if __name__ == "__main__":
    main()
