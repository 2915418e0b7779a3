"""`mtp predict`: predict the rows of a file, from labelled rows or a model saved by `mtp compare`.

Rows are read, predicted and written a chunk at a time. `out` is written only once all succeeded.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.cli.configs.predict import Config
from mini_tabpfn.errors import UserError
from mini_tabpfn.estimators.explanation import import_shap
from mini_tabpfn.estimators.pfn import MiniTabPFNClassifier, MiniTabPFNRegressor
from mini_tabpfn.estimators.predictor import Predictor
from mini_tabpfn.evaluation.saved_model import MODEL_FILE, load_model
from mini_tabpfn.reporting.explain import add_explanation
from mini_tabpfn.reporting.predict import PredictionReport
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.tables.digests import sha256
from mini_tabpfn.tables.files import write_table
from mini_tabpfn.tables.reading import Reader
from mini_tabpfn.tables.schema import Schema, refusing_stray_text
from mini_tabpfn.tables.weights import split_weights
from mini_tabpfn.tables.writing import copy_file, suffix_of
from mini_tabpfn.training.checkpoint import find_checkpoint, load_checkpoint


@refusing_stray_text()
def run(config: Config, folder: RunFolder) -> None:
    """Fit or load an estimator, and write its predictions and a report."""
    if config.explain:
        import_shap()  # so that its absence is known before any work is done
    reader, report = Reader(config.read), PredictionReport(folder.path)
    get_model = open_model if config.uses_saved_model else fit_model
    predictor = Predictor(get_model(config, reader, folder, report), config.interval)
    written = folder.path / f"predictions{suffix_of(config.out) if config.out else '.csv'}"
    write_table(predict_chunks(config, reader, predictor, report), written)
    folder.has_results = True
    if config.out:
        try:
            (out,) = config.claim_outputs()  # once more, since a file may have appeared meanwhile
            out.parent.mkdir(parents=True, exist_ok=True)
            copy_file(written, out)
        except (OSError, UserError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UserError(
                f"cannot write {config.out} ({cause}); the predictions are in {written}"
            ) from error
    folder.log(report.save(predictor, config.out or written))
    folder.record(inputs={str(file): sha256(file) for file in (config.train, config.test) if file})
    if config.explain:
        explain(config, reader, predictor, report)


def fit_model(config: Config, reader: Reader, folder: RunFolder, report: PredictionReport) -> Any:
    """Fit the pretrained estimator on the labelled rows of `train`."""
    assert config.train and config.target
    checkpoint = load_checkpoint(config.run)
    folder.copy_checkpoint(find_checkpoint(config.run))
    wanted = [config.weight] if config.weight else []
    table = reader.labelled(
        config.train, config.target, config.kind, config.categorical, config.ignore, wanted
    )
    table, weights = split_weights(table, config.weight) if config.weight else (table, None)
    if config.class_weight and not table.classify:
        raise UserError(
            f"class_weight= is for classes, and {config.target!r} was read as numbers; leave it "
            "out, or add kind=classification"
        )
    if not config.test and not table.unlabelled:
        raise UserError(f"no row of {config.train} lacks {config.target!r}; give rows as test=FILE")
    members = "auto" if config.n_estimators is None else config.n_estimators
    kind = MiniTabPFNClassifier if table.classify else MiniTabPFNRegressor
    codes = [name for name in config.categorical if name != config.target]
    estimator = kind(checkpoint.network(), members, config.device, config.seed, codes)
    if config.class_weight:
        estimator.set_params(class_weight=config.class_weight)
    estimator.fit(table.x, table.y, sample_weight=weights)
    folder.record(prior_version=checkpoint.prior_version, parent_run=config.run)
    folder.record(device=str(estimator.ensemble_.device), tasks_seen=1, cells_seen=table.x.size)
    report.add_training(table, estimator, kind_inferred=config.kind == "auto")
    report.add_weights(config.weight, weights, balanced=bool(config.class_weight))
    return estimator


def open_model(config: Config, reader: Reader, folder: RunFolder, report: PredictionReport) -> Any:
    """Load the estimator that the compare run `run` saved."""
    assert config.run
    model = load_model(config.run)
    if config.target and config.target.casefold() != model.target.casefold():
        raise UserError(f"the model of {config.run} predicts {model.target!r}; leave target= out")
    if config.explain and not isinstance(
        model.estimator, MiniTabPFNClassifier | MiniTabPFNRegressor
    ):
        raise UserError(
            f"explain=true is for mini_tabpfn, and {config.run} saved {model.name}; leave it out, "
            "or give train= and target= in place of run="
        )
    reader.follow(model.notation)
    folder.copy_checkpoint(config.run / MODEL_FILE, Path(MODEL_FILE).name)
    folder.record(parent_run=config.run)
    report.note(f"Model: {model.name}, as saved by {config.run}; {model.kind} of {model.target!r}.")
    return model.estimator


def rows_to_predict(config: Config) -> tuple[Path, str | None]:
    """Return the file to predict, and the column to fill in if that is the training file."""
    source, to_fill = (config.test, None) if config.test else (config.train, config.target)
    assert source
    return source, to_fill


def predict_chunks(
    config: Config, reader: Reader, predictor: Predictor, report: PredictionReport
) -> Iterator[pd.DataFrame]:
    """Yield the output in chunks: each input row as it was typed, followed by its prediction."""
    source, to_fill = rows_to_predict(config)
    for cells, rows in reader.new_rows(source, predictor.schema, to_fill):
        predictions = predictor(rows)
        report.add_predictions(predictions)
        if to_fill:
            cells[to_fill] = cells[to_fill].astype(object)
            cells.loc[rows.index, to_fill] = predictions["prediction"]
        cells = cells.rename(columns={name: f"input_{name}" for name in predictions})
        yield pd.concat([cells, predictions], axis=1)


def explain(config: Config, reader: Reader, predictor: Predictor, report: PredictionReport) -> None:
    """Explain the first rows that were predicted. The files are read again, for their cells."""
    typed, parsed, n_wanted = [], [], config.explain_rows
    for cells, rows in numbered_rows(reader, predictor.schema, *rows_to_predict(config)):
        if len(rows := rows[:n_wanted]):
            typed.append(cells.loc[rows.index])
            parsed.append(rows)
        n_wanted -= len(rows)
        if n_wanted == 0:
            break
    explanation, training_cells = predictor.estimator.explain(pd.concat(parsed)), None
    if config.train and explanation.influential_rows is not None:
        positions = explanation.influential_rows["training_row"].to_numpy()
        found, start = [], 0
        for cells, empty in numbered_rows(reader, predictor.schema, config.train, config.target):
            labelled = cells.drop(index=empty.index)
            found.append(labelled[np.isin(start + np.arange(len(labelled)), positions)])
            start += len(labelled)
        training_cells = pd.concat(found).iloc[np.unique(positions, return_inverse=True)[1]]
    add_explanation(report.report, explanation, pd.concat(typed), training_cells)


def numbered_rows(
    reader: Reader, schema: Schema, file: Path, empty_in: str | None
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield what `Reader.new_rows` does, with the rows' numbers in the file, from 1, as index."""
    first = 1
    for cells, rows in reader.new_rows(file, schema, empty_in):
        yield cells.set_axis(cells.index + first), rows.set_axis(rows.index + first)
        first += len(cells)
