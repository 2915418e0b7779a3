"""`mtp eval-real`: runs, their untrained networks and baselines on the same real tables."""

from functools import partial

import pandas as pd

from mini_tabpfn.cli.configs.eval_real import MAX_ROWS, SPLITS, Config
from mini_tabpfn.cli.scoring import load_chosen_runs
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation import real
from mini_tabpfn.evaluation.paired import networks_to_score
from mini_tabpfn.evaluation.published import choose_reference, published_errors
from mini_tabpfn.evaluation.runs import seen_tables_warning
from mini_tabpfn.reporting.eval_real import write_real_report, write_standings_report
from mini_tabpfn.reporting.text import say
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.training.device import choose_device

# The first of these that has scores is the reference. Without either, the last model is.
REFERENCES = ("catboost (recorded)", "gradient_boosting")


def run(config: Config, folder: RunFolder) -> None:
    """Score every model on every table, and report the ratios to a reference's errors."""
    runs = load_chosen_runs(config, folder)
    folder.record(device=str(choose_device(config.device)))
    sizes = config.min_table_rows, config.max_table_rows
    tables = real.load_tables(config.data, config.target, *sizes)
    digests = {table.name: table.sha256 for table in tables}
    for each in runs:
        folder.warn(seen_tables_warning(each.run, each.checkpoint, digests))
    published, whole = published_errors(config.data, tables), tables[0].is_test is not None
    protocol = (config.splits, config.max_rows)
    if whole and protocol != (SPLITS, MAX_ROWS):
        raise UserError(
            "tables with is_test are scored whole and once, so splits= and max_rows= do not apply; "
            "max_table_rows= leaves out larger tables"
        )
    folder.record(seeds=[] if whole else list(range(config.splits)))
    networks = networks_to_score(runs)
    members = "auto" if config.n_estimators is None else config.n_estimators
    settings = {"n_estimators": members, "device": config.device}
    makers = {key: real.network_maker(network, **settings) for key, network in networks.items()}
    baselines = config.baseline_names(published is not None)
    makers |= {(name, ""): partial(make_model, name) for name in baselines}
    scores = _score_tables(tables, makers, protocol, folder)

    last = scores["model"].iloc[-1]
    if whole:
        # Without published results, the last baseline stands in for them.
        if published is None:
            published = real.mean_errors(scores, offset=0)[[last]]
            scores = scores[scores["model"] != last]
        reference = choose_reference(published)
        summary = write_standings_report(folder.path, runs, scores, published)
        folder.record(elo=summary["Elo"].to_dict())
    else:
        if protocol == (SPLITS, MAX_ROWS):
            recorded = real.recorded_scores(config.data, tables)
            scores = pd.concat([scores, recorded], ignore_index=True)
        scored = set(scores["model"])
        reference = next((name for name in REFERENCES if name in scored), last)
        summary = write_real_report(folder.path, runs, scores, reference, *protocol)
    folder.record(reference=reference, error_ratios=summary["error ratio"].to_dict())


def _score_tables(
    tables: list[real.RealTable],
    makers: dict[tuple[str, str], real.Maker],
    protocol: tuple[int, int],
    folder: RunFolder,
) -> pd.DataFrame:
    """Return one row per model, run and table. Each is logged as soon as it is known."""
    rows = []
    for number, table in enumerate(tables, 1):
        for (model, run), make in makers.items():
            score = table.score(make, *protocol)
            rows.append({"model": model, **score, "rows": len(table.y), "run": run})
            folder.log(rows[-1])
        cells = folder.manifest["cells_seen"] + table.x.size
        folder.record(tasks_seen=number, cells_seen=cells)
        say(f"Scored table {number} of {len(tables)}: {table.name}")
    return pd.DataFrame(rows)
