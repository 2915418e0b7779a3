"""`mtp compare`: choose a model for one table on validation rows, test it once, and save it."""

from mini_tabpfn.cli.configs.compare import Config
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, save_model
from mini_tabpfn.evaluation.selection import comparison, search
from mini_tabpfn.evaluation.selection.leaks import likely_leaks
from mini_tabpfn.evaluation.selection.splits import load_split
from mini_tabpfn.reporting.compare import ComparisonReport
from mini_tabpfn.run_folders.folder import RunFolder, sha256
from mini_tabpfn.training.checkpoint import find_checkpoint, load_checkpoint


def run(config: Config, folder: RunFolder) -> None:
    """Split the rows, search on training and validation rows, then test and save the winner."""
    checkpoint = None
    if "mini_tabpfn" in config.models:
        version = load_checkpoint(config.run).prior_version
        folder.record(prior_version=version, parent_run=config.run)
        checkpoint = folder.copy_checkpoint(find_checkpoint(config.run))
    split = load_split(config)
    if config.data:
        split.sides().to_csv(folder.path / "split.csv", index=False)
    train, validation, test = split.train, split.validation, split.test
    metric = comparison.choose_metric(config.metric, validation)
    hashes = {key: sha256(path) for key, path in config.files.items()}
    folder.record(data_sha256=hashes, tasks_seen=1, cells_seen=train.x.size)
    report = ComparisonReport(folder, split, metric)

    trials = search.run_trials(config, train, validation, checkpoint)
    best, chosen = search.choose(map(report.add_trial, trials), config.models, metric)
    predicted = comparison.predict(chosen.estimator, test.x)
    on_test = {
        chosen.name: comparison.score_predictions(chosen.estimator, predicted, test.y),
        "mean": comparison.score(best["mean"].estimator, test.x, test.y),
    }

    scores = {"train": chosen.train, "validation": chosen.validation, "test": on_test[chosen.name]}
    card = {"settings": chosen.settings, "metric": metric, "scores": scores, "data_sha256": hashes}
    save_model(folder.path, chosen.name, chosen.estimator, train, **card)
    saved = {"file": MODEL_FILE, "sha256": sha256(folder.path / MODEL_FILE)}
    folder.record(chosen=chosen.name, checkpoint=folder.manifest["checkpoint"] or saved)

    report.add_choice(best, chosen)
    report.add_test(chosen, on_test, predicted)
    report.add_leaks(likely_leaks(split.schema, train, validation))
    importances = comparison.importances(chosen.estimator, validation, metric, config.seed)
    report.add_importances(chosen, importances)
    report.add_model_details(best)
    report.save()
