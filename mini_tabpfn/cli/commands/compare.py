"""`mtp compare`: choose a model for one table on validation rows, test it once, and save it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mini_tabpfn.cli.configs.compare import Config
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.catalogue import make_model
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, save_model
from mini_tabpfn.evaluation.selection import comparison, splitting
from mini_tabpfn.evaluation.selection.splitting import copy_ids
from mini_tabpfn.reporting.compare import ComparisonReport
from mini_tabpfn.run_folders.folder import RunFolder, sha256
from mini_tabpfn.tables.reading import Labelled, Reader
from mini_tabpfn.tables.schema import Schema, refusing_stray_text
from mini_tabpfn.training.checkpoint import find_checkpoint, load_checkpoint

# The first of each is the default.
METRICS = {"classification": ["log_loss", "accuracy", "auc"], "regression": ["mae", "rmse"]}


def run(config: Config, folder: RunFolder) -> None:

    checkpoint = None
    if "mini_tabpfn" in config.models:
        folder.record(
            prior_version=load_checkpoint(config.run).prior_version, parent_run=config.run
        )
        checkpoint = folder.copy_checkpoint(find_checkpoint(config.run))
    with refusing_stray_text():
        (train, validation, test), notes = split(config, folder) if config.data else read(config)
        schema = Schema.fit(train.x, config.categorical)
        for part in (train, validation, test):
            schema.encode(part.x)  # a bad cell should stop the run now, not after all the fits
    notes += unseen_classes(train, validation, test)
    metric = choose_metric(config.metric, train, validation)
    hashes = {key: sha256(path) for key, path in config.files.items()}
    folder.record(data_sha256=hashes, tasks_seen=1, cells_seen=train.x.size)
    report = ComparisonReport(folder.path, metric, schema, train, validation, len(test.y), notes)

    make = partial(
        make_model,
        classify=train.classify,
        seed=config.seed,
        categorical_features=config.categorical,
        checkpoint=checkpoint,
    )
    names = [*config.models, "mean"]  # always fitted, as the yardstick
    best: dict[str, comparison.Trial] = {}
    chosen = None
    for trial in comparison.contend(names, make, train, validation, config.tune, config.seed):
        folder.log(*report.trial(trial))
        if comparison.beats(trial, best.get(trial.name), metric):
            best[trial.name] = trial
        if trial.name in config.models and comparison.beats(trial, chosen, metric):
            chosen = trial
    if chosen is None:
        raise UserError(f"no model could be fitted ({trial.failure}); choose others with models=")

    tested = {each.name: each.estimator for each in (chosen, best["mean"])}
    predicted = {name: comparison.predict(model, test.x) for name, model in tested.items()}
    on_test = {
        name: comparison.score_predictions(model, predicted[name], test.y)
        for name, model in tested.items()
    }
    folder.log(*({"model": name, "split": "test", **row} for name, row in on_test.items()))
    scores = {"train": chosen.train, "validation": chosen.validation, "test": on_test[chosen.name]}
    facts = {"settings": chosen.settings, "metric": metric, "scores": scores, "data_sha256": hashes}
    save_model(folder.path, chosen.name, chosen.estimator, train, **facts)
    saved = {"file": MODEL_FILE, "sha256": sha256(folder.path / MODEL_FILE)}
    folder.record(chosen=chosen.name, checkpoint=folder.manifest["checkpoint"] or saved)

    report.choice(best, chosen)
    report.test(chosen, on_test, predicted[chosen.name], test.y)
    report.leaks(comparison.likely_leaks(schema, train, validation))
    report.importances(
        chosen, comparison.importances(chosen.estimator, validation, metric, config.seed)
    )
    report.insides(best)
    report.save()


def split(config: Config, folder: RunFolder) -> tuple[list[Labelled], list[str]]:
    """The three parts of `data`, and sentences on how they were made."""

    assert config.data
    key = config.order_by or config.group_by
    # Group names are read as typed. A column to split by is read even if models must ignore it.
    verbatim = [*config.categorical, *filter(None, [config.group_by])]
    ignore = [name for name in config.ignore if name != key]
    table = Reader(config.read).labelled(
        config.data, config.target, config.kind, verbatim, ignore, [key] if key else []
    )
    x, y, shares = table.x, table.y, config.shares
    if config.order_by:
        sides = splitting.by_time(x[key], shares)
        note = f"The split follows {key!r}: the earliest rows train, and the latest test."
    elif config.group_by:
        ids = x[key].factorize(use_na_sentinel=False)[0]
        sides = splitting.by_group(ids, y, table.classify, shares, config.seed)
        note = f"The split keeps each group of {key!r} on one side. Models do not see that column."
    else:
        sides, note = splitting.keeping_copies(x, y, table.classify, shares, config.seed)
        note = f"The split is random, and stratified by the target. {note}".strip()
    if config.group_by or key in config.ignore:
        x = x.drop(columns=key)
    if x.columns.empty:
        raise UserError(f"{config.data} has no column to predict from besides {key!r}; add some")
    rows = pd.DataFrame({"row": x.index + 1, "split": pd.Index(splitting.SIDES)[sides]})
    rows.to_csv(folder.path / "split.csv", index=False)
    parts = [replace(table, x=x[sides == side], y=y[sides == side]) for side in range(3)]
    return parts, [note, *left_out(table.unlabelled)]


def read(config: Config) -> tuple[list[Labelled], list[str]]:
    """The three files, with the training file's columns and kind."""

    reader, (first, *others) = Reader(config.read), config.files.values()
    train = reader.labelled(first, config.target, config.kind, config.categorical, config.ignore)
    schema, parts = Schema.fit(train.x, config.categorical), [train]
    used, nominal = schema.names_where(schema.used), schema.names_where(schema.nominal)
    for path in others:
        part = reader.labelled(path, config.target, train.kind, nominal, wanted=used)
        parts.append(replace(part, x=part.x.reindex(columns=train.x.columns)))
    ids = copy_ids(pd.concat([part.x for part in parts]), pd.concat([part.y for part in parts]))
    notes = left_out(sum(part.unlabelled for part in parts))
    if shared := np.isin(ids[len(train.y) :], ids[: len(train.y)]).sum():
        notes.append(
            f"{shared:,} validation or test rows repeat a training row: scores may flatter."
        )
    return parts, notes


def left_out(count: int) -> list[str]:
    return [f"Rows left out for an empty target: {count:,}."] if count else []


def unseen_classes(train: Labelled, *others: Labelled) -> list[str]:
    if not train.classify:
        return []
    known = set(map(str, train.y))
    unseen = [label for part in others for label in map(str, part.y) if label not in known]
    if not unseen:
        return []
    return [
        f"Validation or test rows of a class that no training row has, such as {unseen[0]!r}: "
        f"{len(unseen):,}. Every model gets them wrong."
    ]


def choose_metric(asked: str | None, train: Labelled, validation: Labelled) -> str:
    choices = METRICS[train.kind]
    if asked not in (None, *choices):
        raise UserError(f"metric is {asked!r}; for {train.kind} choose from {', '.join(choices)}")
    if asked == "auc" and validation.y.nunique() < 2:
        raise UserError("the validation rows hold one class, so they have no AUC; use log_loss")
    return asked or choices[0]
