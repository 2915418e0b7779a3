"""`mtp eval-real`: runs, their untrained networks and baselines on the same real tables."""

from functools import partial

import pandas as pd

from mini_tabpfn.cli.configs.eval_real import MAX_ROWS, SPLITS, Config
from mini_tabpfn.cli.scoring import load_chosen_runs
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation import real
from mini_tabpfn.reporting.eval_real import write_real_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.device import choose_device

# The first of these that has scores is the reference. Without either, the last model is.
REFERENCES = ("catboost (recorded)", "gradient_boosting")


def run(config: Config, folder: RunFolder) -> None:
    """Score every model on every table, and report the ratios to a reference's errors."""
    runs = load_chosen_runs(config, folder)
    folder.record(device=str(choose_device(config.device)), seeds=list(range(config.splits)))
    tables = real.load_tables(config.data, config.target)
    distinct = len({run.label for run in runs}) == len(runs)
    trained = {run.label if distinct else run.run: run.network for run in runs}
    networks = trained | {run.untrained_label: run.untrained for run in runs}
    members = "auto" if config.n_estimators is None else config.n_estimators
    settings = {"n_estimators": members, "device": config.device}
    makers = {name: real.network_maker(network, **settings) for name, network in networks.items()}
    makers |= {name: partial(make_model, name) for name in config.baselines}

    rows = []
    for number, table in enumerate(tables, 1):
        for model, make in makers.items():
            rows.append({"model": model} | table.score(make, config.splits, config.max_rows))
            folder.log(rows[-1])
        cells = folder.manifest["cells_seen"] + table.x.size
        folder.record(tasks_seen=number, cells_seen=cells)
        say(f"Scored table {number} of {len(tables)}: {table.name}")
    scores, protocol = pd.DataFrame(rows), (config.splits, config.max_rows)
    if protocol == (SPLITS, MAX_ROWS):
        scores = pd.concat([scores, real.recorded_scores(config.data, tables)], ignore_index=True)
    reference = next((name for name in REFERENCES if name in set(scores["model"])), [*makers][-1])
    summary = write_real_report(folder.path, scores, reference, list(trained), *protocol)
    folder.record(reference=reference, error_ratios=summary["error ratio"].to_dict())
