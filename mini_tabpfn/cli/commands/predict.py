"""`mtp predict`: from a labelled file, or a model that `mtp compare` saved, to a file of answers.

Rows are read, answered and written a chunk at a time. `out` is replaced only once all succeeded.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mini_tabpfn.cli.configs.predict import Config
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.ensemble import Ensemble
from mini_tabpfn.estimators.predictor import Predictor
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, load_model
from mini_tabpfn.reporting.predict import PredictionReport
from mini_tabpfn.run_folders.folder import RunFolder, sha256
from mini_tabpfn.tables.reading import Reader
from mini_tabpfn.tables.schema import Schema, refusing_stray_text
from mini_tabpfn.tables.writing import suffix_of, write_table
from mini_tabpfn.training.checkpoint import find_checkpoint, load_checkpoint


def run(config: Config, folder: RunFolder) -> None:

    reader, report = Reader(config.read), PredictionReport(folder.path)
    written = folder.path / f"predictions{suffix_of(config.out) if config.out else '.csv'}"
    with refusing_stray_text():
        predictor = (saved if config.uses_saved_model else fitted)(config, reader, folder, report)
        write_table(answered(config, reader, predictor, report), written)
    if config.out:
        draft = config.out.with_name(f"{config.out.name}.part")
        try:
            config.out.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(written, draft).replace(config.out)
        except OSError as error:
            raise UserError(f"cannot write {config.out} ({error.strerror}); change out=") from error
    folder.log(report.save(predictor, config.interval, config.out or written))
    folder.record(inputs={str(file): sha256(file) for file in (config.train, config.test) if file})


def fitted(
    config: Config, reader: Reader, folder: RunFolder, report: PredictionReport
) -> Predictor:

    assert config.train and config.target
    checkpoint = load_checkpoint(config.run)
    folder.copy_checkpoint(find_checkpoint(config.run))
    table = reader.labelled(
        config.train, config.target, config.kind, config.categorical, config.ignore
    )
    if not config.test and not table.unlabelled:
        raise UserError(f"no row of {config.train} lacks {config.target!r}; give rows as test=FILE")
    schema, y, classes = Schema.fit(table.x, config.categorical), table.y.to_numpy(), None
    if table.classify:
        y, classes = table.y.factorize(sort=True)
    ensemble = Ensemble(
        checkpoint.network(),
        schema,
        schema.encode(table.x),
        y,
        None if classes is None else len(classes),
        "auto" if config.n_estimators is None else config.n_estimators,
        config.device,
        config.seed,
    )
    folder.record(
        device=str(ensemble.device),
        prior_version=checkpoint.prior_version,
        parent_run=config.run,
        tasks_seen=1,
        cells_seen=table.x.size,
    )
    report.training(table, schema, inferred=config.kind == "auto")
    if len(ensemble.columns) < schema.used.sum():
        report.note(f"The network sees only the {len(ensemble.columns)} most telling columns.")
    if ensemble.guide:
        report.note("On so large a table, the answers lean on gradient boosting's estimates.")
    return Predictor.of_ensemble(
        ensemble, None if classes is None else classes.to_numpy(), config.interval
    )


def saved(config: Config, reader: Reader, folder: RunFolder, report: PredictionReport) -> Predictor:

    assert config.run
    model = load_model(config.run)
    if config.target and config.target.casefold() != model.target.casefold():
        raise UserError(f"the model of {config.run} predicts {model.target!r}; leave target= out")
    reader.follow(model.notation)
    folder.copy_checkpoint(config.run / MODEL_FILE, Path(MODEL_FILE).name)
    folder.record(parent_run=config.run)
    report.note(f"Model: {model.name}, as saved by {config.run}; {model.kind} of {model.target!r}.")
    return Predictor.of_estimator(model.estimator, config.interval)


def answered(
    config: Config, reader: Reader, predictor: Predictor, report: PredictionReport
) -> Iterator[pd.DataFrame]:
    """Each input row as it was typed, followed by its answer."""

    source, to_fill = (config.test, None) if config.test else (config.train, config.target)
    assert source
    for cells, rows in reader.new_rows(source, predictor.schema, to_fill):
        answers = predictor(rows)
        report.add(answers)
        if to_fill:
            cells[to_fill] = cells[to_fill].astype(object)
            cells.loc[rows.index, to_fill] = answers["prediction"]
        cells = cells.rename(columns={name: f"input_{name}" for name in answers})
        yield pd.concat([cells, answers], axis=1)
