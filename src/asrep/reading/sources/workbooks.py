"""Spreadsheets. A sheet is written out as CSV, so that it is understood just as its export would be."""

from dataclasses import replace
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from asrep.errors import InputError
from asrep.reading.sources import delimited, layout
from asrep.reading.sources.table import EmptyFileError, ReadOptions, Session, Table, listed, shown


def open_workbook(session: Session, path: Path, name: str, options: ReadOptions) -> Table:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = _choose_sheet(workbook, name, options)
            rows = _rows(sheet)
    except (CalamineError, OSError) as error:
        raise InputError(f"{name} is not a workbook that can be opened: {error}") from error
    above = sheet.start[0] if sheet.start else 0  # empty rows, which calamine leaves out
    blank = max(above, min(options.skip_rows, len(rows)))
    rows = [[] for _ in range(blank)] + rows[max(0, options.skip_rows - above) :]
    separator = "," if options.log or sheet.width > 1 else layout.WHOLE_LINE
    copy = delimited.write_rows(session, rows)
    return delimited.open_delimited(session, copy, name, replace(options, separator=separator))


def _choose_sheet(workbook: CalamineWorkbook, name: str, options: ReadOptions) -> CalamineSheet:
    if options.sheet is not None:
        if options.sheet not in workbook.sheet_names:
            raise InputError(
                f"{name} has no sheet {shown(options.sheet)}, only {listed(workbook.sheet_names)}."
            )
        return workbook.get_sheet_by_name(options.sheet)
    visible = [
        workbook.get_sheet_by_name(sheet.name)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in visible if sheet.height]
    if not sheets:
        raise EmptyFileError(f"{name} is empty.")
    sheets = [sheet for sheet in sheets if layout.named_row(_rows(sheet, 50), options) is not None] or sheets
    if len(sheets) > 1:
        raise InputError(
            f"{name} has several sheets that could be meant: {listed([sheet.name for sheet in sheets])}. "
            f"Save the one you want by itself{options.or_pass('--sheet NAME')}."
        )
    return sheets[0]


def _rows(sheet: CalamineSheet, count: int | None = None) -> list[layout.Row]:
    return [list(map(_text, row)) for row in sheet.to_python(nrows=count)]


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # A spreadsheet keeps 15 digits, so a longer id has lost some, and must not pass for exact.
        return str(int(cell)) if abs(cell) < 1e15 else f"{cell:.15e}"
    return str(cell).strip().replace("\r", "")
