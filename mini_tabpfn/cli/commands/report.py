"""`mtp report`: list runs, and compare the training runs among them that finished whole."""

import pandas as pd

from mini_tabpfn.cli.configs.report import Config
from mini_tabpfn.cli.scoring import logged_evaluation
from mini_tabpfn.data.scm.config import PRIOR_VERSION
from mini_tabpfn.errors import UserError
from mini_tabpfn.evaluation.runs import load_runs
from mini_tabpfn.evaluation.synthetic.heldout import priors_of
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.report import add_comparison
from mini_tabpfn.run_folders.folder import Run, RunFolder, list_runs
from mini_tabpfn.run_folders.selection import latest_sweep, select_runs
from mini_tabpfn.training.checkpoint import load_checkpoint


def run(config: Config, folder: RunFolder) -> None:
    runs = [run for run in chosen_runs(config) if run.path.resolve() != folder.path.resolve()]
    if not runs:
        raise UserError(f"{config.runs or config.runs_dir} has no runs; run `mtp train` first")

    listing, histories, files = [], {}, {}
    for run in runs:
        row = {"run": run.path.name, "command": run.command, "status": run.status}
        row |= {
            "seconds": run.manifest.get("wall_clock_seconds"),
            "note": run.manifest.get("error"),
        }
        if run.is_finished_training and run.manifest.get("prior_version") != PRIOR_VERSION:
            row |= {"status": "outdated", "note": "trained on another version of the prior"}
        elif run.is_finished_training:
            try:
                histories[str(run.path)] = read_history(run)
                files[str(run.path)] = run.path / "checkpoints" / "best.pt"
            except UserError as error:
                row |= {"status": "damaged", "note": str(error).partition(";")[0]}
        words = run.manifest.get("overrides", [])
        listing.append(row | {"settings": " ".join(w for w in words if "runs_dir=" not in w)})

    report = Report(folder.path, "Runs compared")
    report.table(pd.DataFrame(listing).dropna(axis="columns", how="all"), "Runs", show=True)
    if files:
        entrants = load_runs(files, folder)
        share = -(-config.n_tasks // len(priors_of(entrants)))
        scores = logged_evaluation(entrants, [], share, config.seed, folder).heldout()
        add_comparison(report, entrants, histories, scores)
    else:
        folder.log(*listing)
        report.text("None of these is a usable training run, so there is nothing to compare.")
    report.save()


def chosen_runs(config: Config) -> list[Run]:
    if config.runs:
        return select_runs(config.runs, config.runs_dir)
    everything = list_runs(config.runs_dir)
    if sweep := latest_sweep(config.runs_dir):
        # A folder without a readable manifest cannot say whether it belongs to the sweep.
        first = min(run.path for run in sweep).name[: len("YYYYMMDD")]
        return sweep + [run for run in everything if not run.manifest and run.path.name >= first]
    return everything


def read_history(run: Run) -> pd.DataFrame:
    """A training run's metrics by step, once its checkpoint has proved to be whole as well."""

    checkpoint = load_checkpoint(run.path)
    _ = checkpoint.network(), checkpoint.prior
    try:
        history = pd.read_csv(run.path / "metrics.csv", index_col="step", dtype=float)
        history["validation_loss"].idxmin()
    except (OSError, ValueError, KeyError) as error:
        raise UserError("metrics.csv cannot be read") from error
    return history.dropna(axis="columns", how="all")
