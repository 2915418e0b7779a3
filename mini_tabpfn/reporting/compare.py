"""The report of `mtp compare`. What a user must not miss is also printed in the terminal."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mini_tabpfn.evaluation.selection.comparison import Trial
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.masks import add_masks
from mini_tabpfn.reporting.plots import GREY, heat_map
from mini_tabpfn.reporting.text import as_text, say
from mini_tabpfn.tables.reading import Labelled
from mini_tabpfn.tables.schema import Schema
from mini_tabpfn.tables.writing import write_table

TITLES = {"log_loss": "log loss", "accuracy": "accuracy", "r2": "R²"}
FEW_ROWS = 30
MAX_BARS, MAX_CLASSES, MAX_TERMS, MAX_POINTS, MAX_LETTERS = 20, 15, 40, 2000, 30


class ComparisonReport:
    def __init__(
        self,
        folder: Path,
        metric: str,
        schema: Schema,
        train: Labelled,
        validation: Labelled,
        n_test: int,
        notes: list[str],
    ) -> None:
        self.metric, self.schema, self.validation = metric, schema, validation
        self.classify, self.target = train.classify, str(train.y.name)
        self.report = Report(folder, f"Models for {self.target}")
        kind = train.kind.capitalize()
        self.tell(
            f"{kind} of {self.target!r} (kind= changes that): {len(train.y):,} training, "
            f"{len(validation.y):,} validation and {n_test:,} test rows."
        )
        for note in notes:
            self.tell(note)
        if unused := schema.names_where(~schema.used):
            self.tell(f"Not used, as empty, constant or an identifier: {', '.join(unused)}.")

    def tell(self, sentence: str) -> None:
        self.report.text(sentence)
        say(sentence)

    def trial(self, trial: Trial) -> list[dict[str, Any]]:
        """Print a line of progress, and return the trial's rows of metrics.csv."""
        name = f"{trial.name} {_settings(trial)}".strip()
        if trial.failure:
            self.tell(f"{name} could not be fitted: {trial.failure}")
            return []
        say(f"  {name}: {self._validated(trial)} in {trial.seconds:.1f} s")
        rest = {"seconds": trial.seconds, "settings": _settings(trial)}
        return [
            {"model": trial.name, "split": split, **scores, **rest}
            for split, scores in [("train", trial.train), ("validation", trial.validation)]
        ]

    def choice(self, best: dict[str, Trial], chosen: Trial) -> None:
        fit = "log_loss" if self.classify else "mse"
        shown = [key for key in chosen.validation if key not in ("mse", "ece")]
        rows = [
            {"model": name}
            | {_title(key): trial.validation[key] for key in shown}
            | {f"training {_title(fit)}": trial.train[fit], "seconds": round(trial.seconds, 2)}
            | ({"settings": _settings(trial)} if trial.settings else {})
            for name, trial in best.items()
        ]
        self.report.table(pd.DataFrame(rows), "Validation rows", show=True)
        self.tell(
            f"Chosen: {chosen.name}, with {self._validated(chosen)} (mean baseline "
            f"{_figure(best['mean'].validation[self.metric])}) and training {_title(fit)} "
            f"{_figure(chosen.train[fit])}."
        )
        if (count := len(self.validation.y)) < FEW_ROWS:
            self.tell(f"Validation rows are few ({count}), so other rows could change the choice.")

    def test(
        self,
        chosen: Trial,
        scores: dict[str, dict[str, float]],
        predicted: np.ndarray,
        y: pd.Series,
    ) -> None:
        table = pd.DataFrame(scores).T.rename(columns=_title).reset_index(names="model")
        self.report.table(table, "Test rows, scored once", show=True)
        units = "" if self.classify else f", in units of {self.target!r}"
        self.tell(
            f"Test {_title(self.metric)} {_figure(scores[chosen.name][self.metric])} "
            f"(mean baseline {_figure(scores['mean'][self.metric])}){units}."
        )
        if self.classify:
            self._confusion(y, chosen.estimator.classes_[predicted.argmax(1)])
            return
        with self.report.plot("predicted_against_actual", size=(4.6, 4.2)) as (axes,):
            every = -(-len(y) // MAX_POINTS)
            axes.plot([y.min(), y.max()], [y.min(), y.max()], color=GREY, linewidth=1)
            axes.scatter(y.iloc[::every], predicted[::every], alpha=0.6, linewidths=0, s=24)
            axes.set(xlabel=f"actual {_short(self.target)}", ylabel="predicted")
            axes.set_title(f"{chosen.name} on the test rows")

    def _confusion(self, y: pd.Series, predicted: np.ndarray) -> None:
        actual, guessed = np.asarray(y, dtype=str), np.asarray(predicted, dtype=str)
        labels = sorted(pd.Series([*actual, *guessed]).value_counts().index[:MAX_CLASSES])
        counts = pd.crosstab(actual, guessed).reindex(index=labels, columns=labels).fillna(0)
        counts = counts.rename(index=_short, columns=_short).astype(int)
        side = 3 + 0.25 * len(labels)
        with self.report.plot("confusion_matrix", size=(side + 0.6, side)) as (axes,):
            heat_map(axes, counts.rename_axis(index="actual", columns="predicted"), counts)
            whole = counts.to_numpy().sum() == len(y)
            axes.set_title("Test rows" if whole else f"Test rows, {len(labels)} commonest classes")

    def leaks(self, evidence: dict[str, str]) -> None:
        for column, figure in evidence.items():
            self.tell(
                f"Likely leak: {column!r} alone predicts the target almost perfectly ({figure}). "
                "If it is not known at the time of prediction, leave it out with ignore=."
            )

    def importances(self, chosen: Trial, rises: pd.Series) -> None:
        self.report.heading("Feature importances")
        self.report.text(
            f"By how much the validation {_title(self.metric)} of {chosen.name} worsens when one "
            "column is shuffled. This describes the model, and is no evidence of cause."
        )
        top = rises.head(MAX_BARS)
        self.report.table(top.rename_axis("column").reset_index(name="importance"))
        with self.report.plot("importances", size=(5.5, 1.2 + 0.22 * len(top))) as (axes,):
            axes.barh(range(len(top)), top, tick_label=[_short(name) for name in top.index])
            axes.invert_yaxis()
            axes.set_xlabel(f"change in {_title(self.metric)} when shuffled")

    def insides(self, best: dict[str, Trial]) -> None:
        """What the candidates that can be read have learned, whether chosen or not."""
        if "linear" in best and hasattr(best["linear"].estimator.model_, "coef_"):
            weights = best["linear"].estimator.coefficients()
            self.report.heading("The linear model's coefficients")
            changed = "a class's log odds" if self.classify else repr(self.target)
            self.report.text(
                f"The change in {changed} per unit of each term; dates count in seconds. "
                "coefficients.csv has every term."
            )
            table = weights.reset_index(names="(term)")
            write_table([table], self.report.folder / "coefficients.csv")
            self.report.table(table.iloc[:MAX_TERMS, : MAX_CLASSES + 1])
            if not self.classify and len(weights) <= 4:
                (_, intercept), *terms = weights["coefficient"].items()
                products = [f"{as_text(slope)} x {term}" for term, slope in terms]
                line = " + ".join([*products, as_text(intercept)]).replace(" + -", " - ")
                self.tell(f"The linear model: {self.target} = {line}")
        if "tabnet" in best and (tabnet := best["tabnet"].estimator).network_ is not None:
            add_masks(self.report, tabnet.explain(self.validation.x.iloc[:MAX_POINTS]))

    def save(self) -> None:
        self.tell(f"Use the saved model: mtp predict run={self.report.folder} test=FILE")
        self.report.save()

    def _validated(self, trial: Trial) -> str:
        return f"validation {_title(self.metric)} {_figure(trial.validation[self.metric])}"


def _title(metric: str) -> str:
    return TITLES.get(metric, metric.upper())


def _figure(value: float) -> str:
    return f"{value:.2f}" if 1 <= abs(value) < 1e4 else as_text(value)


def _settings(trial: Trial) -> str:
    return " ".join(f"{key}={as_text(value)}" for key, value in trial.settings.items())


def _short(name: str) -> str:
    text = as_text(name)
    return text if len(text) <= MAX_LETTERS else f"{text[: MAX_LETTERS - 1]}…"
