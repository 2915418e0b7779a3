"""The keys of `mtp predict`."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mini_tabpfn.cli.configs.shared import CommandConfig
from mini_tabpfn.errors import UserError
from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.tables.options import ReadOptions, check_kind
from mini_tabpfn.tables.writing import suffix_of

MAX_ESTIMATORS = 1_000  # the estimators' own limit, checked here before torch is loaded
MAX_EXPLAINED_ROWS = 1_000  # each costs some thousands of predictions


@dataclass(kw_only=True)
class Config(CommandConfig):
    """Predict one column of a table, with a pretrained network or a saved model.

    train=FILE        labelled rows: CSV, TSV, gzip, Parquet or xlsx
    target=NAME       the column to predict
    test=FILE         rows to predict; by default those of train= whose target is empty
    out=FILE          .csv, .tsv, .csv.gz or .parquet; by default predictions.csv in the run folder
    overwrite=true    let out= replace a file that exists
    run=FOLDER        a training run (default: the bundled model), or a compare run without train=
    kind=             classification or regression, if auto guesses wrong
    categorical=[a,b] columns whose numbers are codes
    ignore=[a,b]      columns to leave out, such as one that is not known in time
    weight=NAME       the column of train= that says how much each row counts
    class_weight=     balanced: predict as if all classes were equally common
    explain=true      say which columns and training rows made the first explain_rows= answers
    read.*            decimal=, and dates=day_first resolve an ambiguous file
    """

    train: Path | None = None
    test: Path | None = None
    target: str | None = None
    out: Path | None = None
    overwrite: bool = False
    run: Path | None = None
    kind: str = "auto"
    interval: float = 0.9
    categorical: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    weight: str | None = None
    class_weight: str | None = None
    explain: bool = False
    explain_rows: int = 10
    read: ReadOptions
    n_estimators: int | None = None
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_kind(self.kind)
        if self.uses_saved_model:
            if self.train or not self.test:
                raise UserError(f"{self.run} holds a fitted model; give it test=FILE and no train=")
            keys = ("categorical", "ignore", "weight", "class_weight", "n_estimators")
            given = ["kind"] * (self.kind != "auto") + [key for key in keys if getattr(self, key)]
            if given:
                raise UserError(
                    f"{self.run} holds a fitted model, which {given[0]}= cannot change; leave it "
                    "out, or run `mtp compare` again"
                )
        elif not self.train or not self.target:
            raise UserError("give labelled rows as train=FILE and their label as target=COLUMN")
        if self.target in self.ignore:
            raise UserError("the target cannot be in ignore=; leave it out of that list")
        other_roles = [self.target or "", *self.ignore, *self.categorical]
        if self.weight and self.weight.casefold() in map(str.casefold, other_roles):
            raise UserError(
                "weight= cannot name the target, or a column of ignore= or categorical="
            )
        if self.class_weight not in (None, "balanced"):
            raise UserError(
                f"class_weight is {self.class_weight!r}; give balanced, or leave it out"
            )
        if not 0 < self.interval < 1:
            raise UserError(f"interval is {self.interval}; give a share between 0 and 1, as 0.9")
        if not 1 <= self.explain_rows <= MAX_EXPLAINED_ROWS:
            raise UserError(
                f"explain_rows is {self.explain_rows}; give 1 to {MAX_EXPLAINED_ROWS:,}"
            )
        if self.seed < 0:
            raise UserError(f"seed is {self.seed}; give a number from 0 up")
        if self.n_estimators is not None and not 1 <= self.n_estimators <= MAX_ESTIMATORS:
            raise UserError(f"n_estimators is {self.n_estimators}; give 1 to {MAX_ESTIMATORS:,}")
        if self.out:
            suffix_of(self.out)
            for source in filter(None, (self.train, self.test)):
                if source.exists() and self.out.exists() and self.out.samefile(source):
                    raise UserError(f"out={self.out} would overwrite an input; give another name")

    def claim_outputs(self) -> list[Path]:
        """Return `out`, refusing a file that exists and a place that cannot be written."""
        if not self.out:
            return []
        folder = next(parent for parent in self.out.absolute().parents if os.path.lexists(parent))
        if not (folder.is_dir() and os.access(folder, os.W_OK)) or self.out.is_dir():
            raise UserError(f"cannot write {self.out}; give out= a file in a writable folder")
        if os.path.lexists(self.out) and not self.overwrite:
            raise UserError(f"{self.out} exists; give out= another name, or add overwrite=true")
        return [self.out.resolve()]

    @property
    def uses_saved_model(self) -> bool:
        """Whether `run` is a run of `mtp compare`, which holds a fitted model."""
        return self.run is not None and Run.read(self.run).command == "compare"
