"""`mtp compare`: choose a model for one table on validation rows, test it once, and save it."""

from dataclasses import asdict

from mini_tabpfn.cli.configs.compare import Config
from mini_tabpfn.evaluation.runs import seen_tables_warning
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, save_model
from mini_tabpfn.evaluation.selection import comparison
from mini_tabpfn.evaluation.selection.outcome import choose_headline, search_and_test
from mini_tabpfn.evaluation.selection.preparation import prepare_table
from mini_tabpfn.reporting.compare import ComparisonReport
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.training.checkpoint import find_checkpoint, load_checkpoint


def run(config: Config, folder: RunFolder) -> None:
    """Split the rows, search on training and validation rows, then test and save the winner."""
    checkpoint = None
    if "mini_tabpfn" in config.models:
        (loaded := load_checkpoint(config.run)).network()  # a user's class may not be allowed
        folder.record(prior_version=loaded.prior_version, parent_run=config.run)
        checkpoint = folder.copy_checkpoint(find_checkpoint(config.run))
    table = prepare_table(config)
    metric = comparison.choose_metric(config.metric, table.splits[0].validation)
    hashes = {key: sha256(path) for key, path in config.files.items()}
    folder.record(data_sha256=hashes)
    if checkpoint:
        digests = {path.name.partition(".")[0]: hashes[key] for key, path in config.files.items()}
        folder.warn(seen_tables_warning(str(config.run), loaded, digests))
    report = ComparisonReport(folder, table, metric)

    outcomes = []
    for split in table.splits:
        report.show_split(split)
        outcomes.append(search_and_test(config, split, metric, checkpoint, report.show_trial))
    headline = choose_headline(outcomes, metric)
    split, chosen = headline.split, headline.chosen
    if config.data:
        split.sides().to_csv(folder.path / "split.csv", index=False)

    scores = {"train": chosen.train, "validation": chosen.validation, "test": headline.test}
    card = {"settings": chosen.settings, "metric": metric, "scores": scores, "data_sha256": hashes}
    decisions = {"split": split.rule and asdict(split.rule), "leaks_left_out": table.left_out}
    save_model(folder.path, chosen.name, chosen.estimator, split.train, **card, **decisions)
    saved = {"file": MODEL_FILE, "sha256": sha256(folder.path / MODEL_FILE)}
    folder.record(checkpoints=[*folder.manifest.get("checkpoints", []), saved])
    folder.record(chosen=chosen.name, checkpoint=folder.manifest["checkpoint"] or saved)
    folder.record(tasks_seen=1, cells_seen=split.train.x.size, **decisions)

    report.add_choice(headline)
    report.add_test(headline, outcomes)
    importances = comparison.importances(chosen.estimator, split.validation, metric, config.seed)
    report.add_importances(chosen, importances)
    report.add_coefficients(headline)
    if tabnet := headline.best.get("tabnet"):
        explanation, stability = comparison.tabnet_diagnostics(
            tabnet.estimator, split.train, split.validation, config.tabnet_seeds
        )
        report.add_tabnet(explanation, stability)
    report.save()
