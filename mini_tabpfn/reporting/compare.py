"""The report of `mtp compare`. What a user must not miss is also printed in the terminal."""

import math
import shlex

import numpy as np
import pandas as pd

from mini_tabpfn.estimators.catalogue import AVERAGE
from mini_tabpfn.evaluation.selection.outcome import Outcome
from mini_tabpfn.evaluation.selection.preparation import PreparedTable
from mini_tabpfn.evaluation.selection.search import Trial
from mini_tabpfn.evaluation.selection.splits import TableSplit
from mini_tabpfn.reporting.markdown import Report
from mini_tabpfn.reporting.plots import GREY, heat_map
from mini_tabpfn.reporting.predict import join_names, training_range
from mini_tabpfn.reporting.text import as_text, say, shorten
from mini_tabpfn.run_folders.folder import RunFolder
from mini_tabpfn.tables.files import write_table
from mini_tabpfn.tabnet.explanation import Explanation
from mini_tabpfn.tabnet.stability import ImportanceStability

TITLES = {"log_loss": "log loss", "accuracy": "accuracy", "r2": "R²"}
UNUSED_TITLES = {"identifier": "not used: identifier", "constant": "not used: empty or constant"}
FEW_ROWS = 30  # with fewer validation rows, the report warns that the choice is uncertain
# Limits that keep the tables and plots legible.
MAX_COLUMNS, MAX_CLASSES, MAX_TERMS = 20, 15, 40
MAX_POINTS, MAX_MASK_ROWS = 2000, 50


class ComparisonReport:
    """Collects the report of one comparison. Add its sections in reading order, then `save`.

    Parameters
    ----------
    folder : RunFolder
        Receives report.md, its plots and the rows of metrics.csv.
    table : PreparedTable
        The table, whose rows and columns are described at once.
    metric : str
        The score that models are chosen by.
    """

    def __init__(self, folder: RunFolder, table: PreparedTable, metric: str) -> None:
        self.folder, self.table, self.metric = folder, table, metric
        first = table.files[0]
        self.classify, self.target = first.classify, str(first.y.name)
        self.report = Report(folder.path, f"Models for {self.target}")
        self.tell(f"{first.kind.capitalize()} of {self.target!r} (kind= changes that).")
        if unlabelled := sum(file.unlabelled for file in table.files):
            self.tell(f"Rows left out for an empty target: {unlabelled:,}.")
        self.kinds = table.schema.describe()["kind"].replace(UNUSED_TITLES)
        self.kinds[table.left_out] = "not used: likely leak"
        groups = self.kinds.index.groupby(self.kinds).items()
        lists = (f"{join_names(names.tolist())} ({kind})" for kind, names in groups)
        self.tell(f"Columns: {'; '.join(lists)}.")

    def tell(self, sentence: str) -> None:
        """Add a sentence to the report, and print it too."""
        self.report.text(sentence)
        say(sentence)

    def show_split(self, split: TableSplit) -> None:
        """Print which rows the next trials are fitted on."""
        if split is not self.table.splits[0]:
            say("Related rows may flatter the random split, so the search runs again.")
        say(_describe(split))

    def show_trial(self, trial: Trial) -> None:
        """Print a line of progress."""
        if trial.failure:
            say(_failure(trial))
        elif trial.name == AVERAGE:  # it fits nothing, and so takes no time of its own
            say(f"  {_name(trial)}: {self._validation_score(trial)}")
        else:
            say(f"  {_name(trial)}: {self._validation_score(trial)} in {trial.seconds:.1f} s")

    def add_choice(self, outcome: Outcome) -> None:
        """Log every trial, add each candidate's best validation scores, and name the winner."""
        best, chosen = outcome.best, outcome.chosen
        self.report.text(_describe(outcome.split))
        if unseen := outcome.split.unseen_labels():
            self.tell(
                "Validation or test rows of a class that no training row has, such as "
                f"{unseen[0]!r}: {len(unseen):,}. Every model gets them wrong."
            )
        for trial in outcome.trials:
            if trial.failure:
                self.report.text(_failure(trial))
                continue
            rest = {"seconds": trial.seconds, "settings": _settings(trial)}
            for side, scores in [("train", trial.train), ("validation", trial.validation)]:
                self.folder.log({"model": trial.name, "split": side, **scores, **rest})
        loss = "log_loss" if self.classify else "mse"
        shown = [key for key in chosen.validation if key not in ("mse", "ece")]
        rows = [
            {"model": name}
            | {_title(key): trial.validation[key] for key in shown}
            | {f"training {_title(loss)}": trial.train[loss], "seconds": round(trial.seconds, 2)}
            | ({"settings": _settings(trial)} if trial.settings and name != AVERAGE else {})
            for name, trial in best.items()
        ]
        self.report.table(pd.DataFrame(rows), "Validation rows", show=True)
        if AVERAGE in best:
            self.tell(
                f"average is the mean of {join_names(list(best[AVERAGE].settings['members']))}. "
                "The validation rows picked them, so its scores are cross-validated."
            )
        self.tell(
            f"Chosen: {chosen.name}, with {self._validation_score(chosen)} (mean baseline "
            f"{_format_score(best['mean'].validation[self.metric])}) and training {_title(loss)} "
            f"{_format_score(chosen.train[loss])}."
        )
        if chosen.name == AVERAGE and "mini_tabpfn" in chosen.settings["members"]:
            lacks = "explanations" if self.classify else "intervals or explanations"
            self.tell(f"An average gives no {lacks}. For those, add models=mini_tabpfn.")
        if (count := len(outcome.split.validation.y)) < FEW_ROWS:
            self.tell(f"Validation rows are few ({count}), so other rows could change the choice.")

    def add_test(self, outcome: Outcome, outcomes: list[Outcome]) -> None:
        """Add the headline's test scores and plot, with what the other splits and leaks mean."""
        chosen, predicted, y = outcome.chosen, outcome.predicted, outcome.split.test.y
        scores = {chosen.name: outcome.test, "mean": outcome.mean_test}
        self.folder.log(*({"model": name, "split": "test", **row} for name, row in scores.items()))
        table = pd.DataFrame(scores).T.rename(columns=_title).reset_index(names="model")
        self.report.table(table, "Test rows, scored once", show=True)
        units = "" if self.classify else f", in units of {self.target!r}"
        self.tell(
            f"Test {_title(self.metric)} {_format_score(scores[chosen.name][self.metric])} "
            f"(mean baseline {_format_score(scores['mean'][self.metric])}){units}."
        )
        self._add_other_splits(outcome, outcomes)
        self._add_leaks()
        if self.classify:
            classes = chosen.estimator.classes_.astype(str)
            self._confusion(y.to_numpy(str), classes[predicted.argmax(1)])
            return
        with self.report.plot("predicted_against_actual", size=(4.6, 4.2)) as (axes,):
            every = math.ceil(len(y) / MAX_POINTS)
            axes.plot([y.min(), y.max()], [y.min(), y.max()], color=GREY, linewidth=1)
            axes.scatter(y.iloc[::every], predicted[::every], alpha=0.6, linewidths=0, s=24)
            axes.set(xlabel=f"actual {shorten(self.target)}", ylabel="predicted")
            axes.set_title(f"{chosen.name} on the test rows")

    def _confusion(self, actual: np.ndarray, predicted: np.ndarray) -> None:
        labels = sorted(pd.Series([*actual, *predicted]).value_counts().index[:MAX_CLASSES])
        counts = pd.crosstab(actual, predicted).reindex(index=labels, columns=labels, fill_value=0)
        counts = counts.rename(index=shorten, columns=shorten)
        side = 3 + 0.25 * len(labels)
        with self.report.plot("confusion_matrix", size=(side + 0.6, side)) as (axes,):
            heat_map(axes, counts.rename_axis(index="actual", columns="predicted"), counts)
            whole = counts.to_numpy().sum() == len(actual)
            axes.set_title("Test rows" if whole else f"Test rows, {len(labels)} commonest classes")

    def _add_other_splits(self, headline: Outcome, outcomes: list[Outcome]) -> None:
        """Put the other splits' test scores beside the headline, with the keys that choose one."""
        for other in outcomes:
            if other is headline:
                continue
            name = str(other.split.rule or "split=random")
            self.folder.log({"model": other.chosen.name, "split": f"test, {name}", **other.test})
            result = f"test {_title(self.metric)} {_format_score(other.test[self.metric])}"
            if other.split.rule:
                self.tell(f"With {name}, {other.chosen.name} has {result}.")
            elif rule := headline.split.rule:
                new = "later dates" if rule.key == "order_by" else "new groups"
                self.tell(
                    f"That is for {new} of {rule.column!r}. A random split flatters, with {result} "
                    f"for {other.chosen.name}. Add {rule} to settle on this split, or "
                    f"split=random if the rows to predict lie among the known ones."
                )

    def _add_leaks(self) -> None:
        """Name each column that is likely to leak the target, and say what became of it."""
        keep = shlex.quote(f"keep=[{','.join(self.table.left_out)}]")
        for column, reason in self.table.leaks.items():
            self.tell(
                f"Likely leak: {column!r} alone predicts the target almost perfectly ({reason}). "
                + (
                    f"It was left out. If it is known at the time of prediction, add {keep}."
                    if column in self.table.left_out
                    else "If it is not known at the time of prediction, leave it out with ignore=."
                )
            )

    def add_importances(self, chosen: Trial, importances: pd.Series) -> None:
        """Add the winner's largest permutation importances, as a table and a bar chart."""
        self.report.heading("Feature importances")
        self.report.text(
            f"By how much the validation {_title(self.metric)} of {chosen.name} worsens when one "
            "column is shuffled. This describes the model, and is no evidence of cause."
        )
        top = importances.head(MAX_COLUMNS)
        self.report.table(top.rename_axis("column").reset_index(name="importance"))
        self.report.bar_chart("importances", top, f"Change in {_title(self.metric)} when shuffled")

    def add_coefficients(self, outcome: Outcome) -> None:
        """Add the linear model's coefficients, whichever model won."""
        best = outcome.best
        if "linear" in best and hasattr(best["linear"].estimator.model_, "coef_"):
            weights = best["linear"].estimator.coefficients()
            self.report.heading("The linear model's coefficients")
            changed = "a class's log odds" if self.classify else repr(self.target)
            self.report.text(
                f"The change in {changed} per unit of each term; dates count in seconds. "
                "coefficients.csv has every term."
            )
            table = weights.reset_index(names="(term)")
            write_table([table], self.folder.path / "coefficients.csv")
            self.report.table(table.iloc[:MAX_TERMS, : MAX_CLASSES + 1])
            if not self.classify and len(weights) <= 4:  # few enough to print as an equation
                (_, intercept), *terms = weights["coefficient"].items()
                products = [f"{as_text(slope)} x {term}" for term, slope in terms]
                line = " + ".join([*products, as_text(intercept)]).replace(" + -", " - ")
                self.tell(f"The linear model: {self.target} = {line}")

    def add_tabnet(self, explanation: Explanation, stability: ImportanceStability) -> None:
        """Add TabNet's masks and importances, unless it had nothing to learn."""
        if explanation.n_features:
            _add_masks(self.report, explanation)
            _add_stability(self.report, explanation, stability)

    def save(self) -> None:
        """Write report.md, ending with how each column was read and how to use the saved model."""
        ranges = [training_range(column) for column in self.table.schema.columns]
        columns = pd.DataFrame({"read as": self.kinds, "range": ranges})
        self.report.table(columns.reset_index(), "Columns")
        self.tell(f"Use the saved model: mtp predict run={self.folder.path} test=FILE")
        self.report.save()

    def _validation_score(self, trial: Trial) -> str:
        return f"validation {_title(self.metric)} {_format_score(trial.validation[self.metric])}"


def _add_masks(report: Report, explanation: Explanation) -> None:
    """Add a section that shows which columns each of TabNet's steps attends to, row by row."""
    top = np.argsort(-explanation.importances.mean(0), kind="stable")[:MAX_COLUMNS]
    names = [shorten(explanation.columns[j]) for j in top]
    maps = {f"Step {n}": mask for n, mask in enumerate(explanation.masks.swapaxes(0, 1), 1)}
    heaviest = [explanation.columns[mask.mean(0).argmax()] for mask in maps.values()]
    report.heading("TabNet's masks")
    report.text(
        "Darker cells have more of a step's attention, averaged over members. "
        f"Two steps share {explanation.overlap:.0%} of their masks on average. "
        f"Of a row's features, {explanation.any_step_active_share:.0%} are active in some step."
    )
    shares = [f"{share:.0%}" for share in explanation.active_share]
    report.table(
        pd.DataFrame({"step": list(maps), "features active": shares, "heaviest column": heaviest})
    )
    for note in explanation.notes():
        report.text(note)
    maps["All steps, weighted"] = explanation.importances
    darkest = explanation.masks[:MAX_MASK_ROWS].max()
    with report.plot("masks", len(maps), len(maps), (2.8, 1.4 + 0.2 * len(top))) as panels:
        for axes, (title, values) in zip(panels, maps.items(), strict=True):
            cells = values[:MAX_MASK_ROWS, top].T
            image = axes.imshow(cells, cmap="Blues", aspect="auto", vmin=0, vmax=darkest)
            axes.set_yticks(range(len(top)), names if axes is panels[0] else [""] * len(top))
            axes.set(title=title, xlabel="validation row")
            axes.grid(False)
        axes.figure.colorbar(image, label="mask value")


def _add_stability(
    report: Report, explanation: Explanation, stability: ImportanceStability
) -> None:
    """Add a section with TabNet's importances, and how much they change with the seed."""
    count = len(stability.importances)
    source = f"This is measured on the training rows, over {count} fits with different seeds."
    if stability.n_averaged > 1:
        source = (
            f"This is estimated on the validation rows, from the {count} members of one fit. "
            "tabnet_seeds=5 measures it over five fits."
        )
    report.heading("TabNet's importances over seeds")
    if not math.isnan(correlation := stability.rank_correlation):
        report.text(f"The importances of two seeds have a rank correlation of {correlation:.2f}.")
    report.text(f"std is the standard deviation of a column's importance over seeds. {source}")
    table = stability.to_frame().round(4)
    active = pd.Series(explanation.column_active_share, explanation.columns)
    table["active in rows"] = active.map("{:.0%}".format)
    report.table(table.head(MAX_COLUMNS).reset_index())
    for note in stability.notes():
        report.text(note)


def _describe(split: TableSplit) -> str:
    counts = "{:,} training, {:,} validation and {:,} test rows."
    return f"{counts.format(*(len(part.y) for part in split.parts))} {split.note}".strip()


def _name(trial: Trial) -> str:
    return f"{trial.name} {_settings(trial)}".strip()


def _failure(trial: Trial) -> str:
    return f"{_name(trial)} could not be fitted: {trial.failure}"


def _title(metric: str) -> str:
    return TITLES.get(metric, metric.upper())


def _format_score(value: float) -> str:
    return f"{value:.2f}" if 1 <= abs(value) < 1e4 else as_text(value)


def _settings(trial: Trial) -> str:
    if "members" in trial.settings:
        return f"members={','.join(trial.settings['members'])}"
    return " ".join(f"{key}={as_text(value)}" for key, value in trial.settings.items())
