"""Read the rows of a workbook's sheet with calamine. Error cells keep their text, as in a CSV."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mini_tabpfn.errors import UserError
from mini_tabpfn.tables.rows import Row

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
STYLES = "xl/styles.xml"
UNCALCULATED = "#UNCALCULATED"  # our text for a formula whose value the file does not store
# In a sheet's XML, a cell <c> with a formula <f> and no value <v>. The type "str" is left out,
# since its empty value is a result: the empty text.
FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def sheet_rows(path: Path, sheet: str | None) -> Iterator[Row]:
    """Yield every row of the sheet with this name, or else of the first visible one."""
    with CalamineWorkbook.from_path(path) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        name = sheet or next(iter(visible), "")
        if name not in book.sheet_names:
            raise UserError(f"{path} has no sheet {name!r}; give read.sheet= one of {visible}")
        found = book.get_sheet_by_name(name, load_merged_cells=False)
        grid: Any = found.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [Row(line, list(map(_cell, cells))) for line, cells in enumerate(grid, 1)]
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        with ZipFile(path) as archive:
            sheet_xml = _sheet_xml(archive, name)
            _mark_uncalculated(rows, sheet_xml)
            _pad_codes(rows, sheet_xml, _padded_styles(archive))
    yield from rows


def _cell(value: Any) -> Any:
    if isinstance(value, float):  # a workbook has no integers, and the label 1 must not become 1.0
        return int(value) if value.is_integer() else value
    if type(value) is date:
        return datetime(value.year, value.month, value.day)
    return value.value if isinstance(value, CellError) else value


def _sheet_xml(archive: ZipFile, name: str) -> bytes:
    """Return the file that holds a sheet, inside the ZIP archive that an xlsx workbook is."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")
    (sheet,) = (each for each in sheets if each.get("name") == name)
    (link_id,) = (value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    (target,) = (link.attrib["Target"] for link in links if link.get("Id") == link_id)
    return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _padded_styles(archive: ZipFile) -> dict[int, int]:
    """Return the cell styles whose number format is like 00000, each with its number of digits."""
    if STYLES not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read(STYLES))
    formats = styles.findall("{*}numFmts/{*}numFmt")
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in formats}
    used = [codes.get(each.get("numFmtId"), "") for each in styles.findall("{*}cellXfs/{*}xf")]
    return {style: len(code) for style, code in enumerate(used) if re.fullmatch("00+", code)}


def _pad_codes(rows: list[Row], sheet_xml: bytes, digits_of_style: dict[int, int]) -> None:
    """Give the number 123 as "00123" where the sheet shows it so, as its CSV export would."""
    for style, digits in digits_of_style.items():
        for reference in re.findall(rb'<c r="([A-Z]+)(\d+)"[^>]* s="%d"[^>/]*>' % style, sheet_xml):
            line, column = _place(*reference)
            cells = rows[line - 1].cells if line <= len(rows) else []
            if column <= len(cells) and type(cells[column - 1]) is int:
                cells[column - 1] = str(cells[column - 1]).zfill(digits)


def _place(letters: bytes, line: bytes) -> tuple[int, int]:
    """Return the row and the column of a cell such as AB12, both counted from 1."""
    return int(line), sum((letter - ord("@")) * 26**i for i, letter in enumerate(letters[::-1]))


def _mark_uncalculated(rows: list[Row], sheet_xml: bytes) -> None:
    """Mark the formulas that a program wrote and no spreadsheet ran. Calamine gives them as ""."""
    places = [_place(*reference) for reference in FORMULA_WITHOUT_VALUE.findall(sheet_xml)]
    if not places:
        return
    height, width = map(max, zip(*places, strict=True))
    rows += [Row(line, []) for line in range(len(rows) + 1, height + 1)]
    width = max(width, len(rows[0].cells))
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    for line, column in places:
        rows[line - 1].cells[column - 1] = UNCALCULATED
