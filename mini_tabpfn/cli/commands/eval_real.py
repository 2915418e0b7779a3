"""`mtp eval-real`: runs, their untrained networks and baselines on the same real tables."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mini_tabpfn.cli.scoring import RunsConfig, chosen_checkpoints, load_entrants
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import RunFolder

SPLITS, MAX_ROWS = 3, 1000  # the protocol that a folder's recorded scores must have followed
REFERENCES = ("catboost (recorded)", "gradient_boosting")


@dataclass(kw_only=True)
class Config(RunsConfig):
    """run=        a run folder or checkpoint file, `bundled`, `sweep`, a pattern or a list;
                by default the latest finished training run
    data=       a folder of tables; by default those that scikit-learn ships
    target=     the column to predict in each of them
    baselines=  any of mean, linear, mlp, random_forest, gradient_boosting, tabnet
    max_rows=   the most rows to train on, and to score, in each of the `splits` shuffles
    """

    data: Path | None = None
    target: str = "target"
    baselines: list[str] = field(
        default_factory=lambda: ["mean", "linear", "random_forest", "gradient_boosting"]
    )
    splits: int = SPLITS
    max_rows: int = MAX_ROWS
    n_estimators: int | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.splits < 1 or self.max_rows < 2:
            raise UserError("give splits= of 1 or more, and max_rows= of 2 or more")


def run(config: Config, folder: RunFolder) -> None:
    entrants = load_entrants(chosen_checkpoints(config), folder)
    import pandas as pd

    from mini_tabpfn.estimators.catalogue import make_model
    from mini_tabpfn.evaluation import real
    from mini_tabpfn.reporting.eval_real import write_real_report
    from mini_tabpfn.reporting.text import say
    from mini_tabpfn.training.device import choose_device

    folder.record(device=str(choose_device(config.device)), seeds=list(range(config.splits)))
    tables = real.load_tables(config.data, config.target)
    distinct = len({entrant.label for entrant in entrants}) == len(entrants)
    trained = {entrant.label if distinct else entrant.run: entrant.network for entrant in entrants}
    networks = trained | {entrant.untrained_label: entrant.untrained for entrant in entrants}
    members = "auto" if config.n_estimators is None else config.n_estimators
    makers: dict[str, real.Maker] = {
        label: real.network_maker(network, n_estimators=members, device=config.device)
        for label, network in networks.items()
    }
    makers |= {name: partial(make_model, name) for name in config.baselines}

    rows = []
    for number, table in enumerate(tables, 1):
        for model, make in makers.items():
            rows.append({"model": model} | table.score(make, config.splits, config.max_rows))
            folder.log(rows[-1])
        cells = folder.manifest["cells_seen"] + table.x.size
        folder.record(tasks_seen=number, cells_seen=cells)
        say(f"Scored table {number} of {len(tables)}: {table.name}")
    scores = pd.DataFrame(rows)
    if (config.splits, config.max_rows) == (SPLITS, MAX_ROWS):
        scores = pd.concat([scores, real.recorded_scores(config.data, tables)], ignore_index=True)
    candidates = [*REFERENCES, *reversed(makers)]
    reference = next(name for name in candidates if name in set(scores["model"]))
    protocol = (
        f"Each table is shuffled {config.splits} times. Two thirds of its rows train and the rest "
        f"are scored, {config.max_rows:,} of each at most."
    )
    summary = write_real_report(folder.path, scores, reference, list(trained), protocol)
    folder.record(reference=reference, error_ratios=summary["error ratio"].to_dict())
