"""The options for reading tables. Free of pandas, so that `--help` stays quick."""

from dataclasses import dataclass

from mini_tabpfn.errors import UserError

KINDS = ("auto", "classification", "regression")


@dataclass
class ReadOptions:
    """The `read.*` keys. Only a file that is ambiguous or unusual needs any of them."""

    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "day_first" or "month_first"
    gaps: list[str] | None = None  # the words that mean "missing", in place of NA, ? and so on
    encoding: str = "utf-8"  # any other replaces Windows-1252 for files that are not Unicode
    delimiter: str | None = None
    sheet: str | None = None  # by default the first visible one

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"read.decimal is {self.decimal!r}; give a point or a comma")
        if self.dates not in (None, "day_first", "month_first"):
            raise UserError(f"read.dates is {self.dates!r}; give day_first or month_first")


def check_kind(kind: str) -> None:
    """Refuse an unknown value of `kind=`."""
    if kind not in KINDS:
        raise UserError(f"there is no kind {kind!r}; choose from {', '.join(KINDS)}")
