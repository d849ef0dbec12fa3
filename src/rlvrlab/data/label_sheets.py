"""The spreadsheets that people label problems in."""

import csv
import io
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlvrlab.core.errors import UserError, first_line
from rlvrlab.core.files import write_text
from rlvrlab.core.records import Problem
from rlvrlab.data import files, golds
from rlvrlab.data.csv_rows import HEADER_WITHIN
from rlvrlab.data.image_store import write_image
from rlvrlab.data.image_values import ENDING
from rlvrlab.data.layouts import Layout
from rlvrlab.data.options import Columns, DataSource
from rlvrlab.data.rows import BadRow, Rows

HEADER = "id", "prompt", "answer"
IMAGES = "images"  # the column, and the folder beside the sheet, where any problem has them
THUMBNAIL = 240  # pixels
PREFIX = "p-"  # or a spreadsheet would take an id such as 12e4... for a number
TEXT = "@"  # the cell format that keeps 025 and 1/2 as they were typed
LONGEST_CELL = 32_000
NOT_LABELS = ".", "~$", "readme"  # how the names of hidden, lock and note files start

_ID = re.compile(PREFIX + "([0-9a-f]{16})")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WAS_RETYPED = re.compile(rf"\d\d?(-|\. ){_MONTH}(-\d+)?|{_MONTH}-\d\d|#(name\?|value!|ref!|div/0!)", re.IGNORECASE)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_RETYPE = "Format the column as text, and type the answer again."


def key(problem: Problem) -> str:
    """Kept repeats of a prompt share their label."""
    return problem.id.partition("-")[0]


def write_request(problems: Sequence[Problem], path: Path) -> None:
    """Writes a workbook and a CSV. One that exists stays, since it may be half filled in."""
    from openpyxl import Workbook
    from openpyxl.styles import Alignment

    asked = {key(problem): problem for problem in problems}
    rows = [list(HEADER), *([PREFIX + id, _shown(problem.text), ""] for id, problem in asked.items())]
    if any(problem.images for problem in problems):
        rows[0].append(IMAGES)
        for row, problem in zip(rows[1:], asked.values(), strict=True):
            row.append("\n".join(f"{IMAGES}/{write_image(each, path.parent / IMAGES).name}" for each in problem.images))
    if not path.with_suffix(".csv").exists():
        text = io.StringIO()
        # The apostrophe stops a spreadsheet from running a prompt as a formula.
        csv.writer(text).writerows(
            ["'" * cell.lstrip().startswith(tuple("=+-@")) + cell for cell in row] for row in rows
        )
        write_text(path.with_suffix(".csv"), "\ufeff" + text.getvalue())
    if path.exists():
        return
    book = Workbook()
    sheet = book.worksheets[0]
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column, value or None)
            cell.data_type, cell.number_format, cell.alignment = "s", TEXT, Alignment(wrap_text=True, vertical="top")
    for letter, width in zip("ABCD", (21, 100, 24, 32), strict=True):
        sheet.column_dimensions[letter].width = width
    for number, problem in enumerate(asked.values(), 2):
        _add_thumbnails(sheet, number, problem)
    sheet.freeze_panes = "A2"
    book.save(partial := path.with_name(f".{path.name}.partial"))
    partial.replace(path)


def _add_thumbnails(sheet: Any, row: int, problem: Problem) -> None:
    from openpyxl.drawing.image import Image as Picture

    for column, image in enumerate(problem.images, len(HEADER) + 2):
        cell, picture = sheet.cell(row, column), Picture(io.BytesIO(image.thumbnail(THUMBNAIL)))
        sheet.add_image(picture, cell.coordinate)
        sheet.column_dimensions[cell.column_letter].width = THUMBNAIL / 7 + 1  # in characters
        sheet.row_dimensions[row].height = THUMBNAIL * 0.75 + 4  # in points


def _shown(prompt: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", prompt[:LONGEST_CELL]) + " [cut short]" * (len(prompt) > LONGEST_CELL)


def read_folder(folder: Path) -> dict[str, str | None]:
    """Each problem's answer by `key`; None where every row for it is blank."""
    answers: dict[str, str | None] = {}
    places: dict[str, str] = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        is_image = re.fullmatch(ENDING, path.suffix.lower())  # copied along with its sheet
        if is_image or any(part.lower().startswith(NOT_LABELS) for part in path.relative_to(folder).parts):
            continue
        layout = Layout(Columns())
        layout.images.folders = [path.parent]
        for place, row in _workbook_rows(path, layout) if path.suffix.lower() == ".xlsx" else _text_rows(path):
            try:
                id, answer = _id_and_answer(row, layout)
            except BadRow as error:
                raise UserError(f"{place}: {error}") from None
            if answer and answers.get(id) not in (None, answer):
                raise UserError(f"{place} answers {answer!r:.40}, and {places[id]} {answers[id]!r:.40}. Keep one.")
            if not answers.get(id):
                answers[id], places[id] = answer, place
    return answers


def _id_and_answer(row: Any, layout: Layout) -> tuple[str, str | None]:
    """A row without one of our ids is matched by its prompt."""
    if not isinstance(row, dict) or not layout.names_an_answer(row):
        raise BadRow("there is no answer column. Name it answer.")
    written = next((golds.as_text(cell) for name, cell in row.items() if name.strip().lower() == "id"), None)
    found = _ID.fullmatch((written or "").strip().lower())
    if not found and (written or "").startswith(PREFIX):
        raise BadRow(f"the id {written!r:.40} was changed. Copy it again from the request.")
    cells = {name: cell for name, cell in row.items() if not (found and _is_shown(name, layout))}
    problem = layout.problem(cells | {"prompt": found[0]} if found else cells)
    if _WAS_RETYPED.fullmatch(problem.answer or ""):
        raise BadRow(f"a spreadsheet seems to have turned the answer into {problem.answer}. {_RETYPE}")
    return found[1] if found else problem.id, problem.answer


def _is_shown(column: str, layout: Layout) -> bool:
    return layout.names_a_prompt([column]) or column.strip().lower() == IMAGES


def _text_rows(path: Path) -> Rows:
    layout = Layout(Columns())
    layout.prompts = [*layout.prompts, "id"]  # either marks the header
    return files.read(DataSource(path=str(path)), layout, lambda note: print(note, file=sys.stderr))


def _workbook_rows(path: Path, layout: Layout) -> Rows:
    from openpyxl import load_workbook

    try:
        book = load_workbook(path)
    except Exception as error:  # zip, XML and openpyxl each have their own
        raise UserError(f"{path} cannot be read as a workbook ({first_line(error)}). Save it again as .xlsx.") from None
    any_header = False
    for sheet in book.worksheets:
        names: list[str] = []
        for number, cells in enumerate(sheet.iter_rows(), 1):
            place, texts = f"{path}, sheet {sheet.title}, row {number}", [_text(cell.value) for cell in cells]
            if not names and number <= HEADER_WITHIN and sum(map(bool, texts)) > 1 and layout.names_an_answer(texts):
                names, any_header = texts, True
            elif names and any(texts) and texts != names:
                for name, cell in zip(names, cells, strict=True):
                    if layout.names_an_answer([name]) and not _is_as_typed(cell):
                        raise UserError(f"{place}: the answer has become a date, fraction or formula. {_RETYPE}")
                yield place, {name: text for name, text in zip(names, texts, strict=True) if name}
    if not any_header:
        raise UserError(f"{path} has no header with an answer column. Restore it: {', '.join(HEADER)}.")


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _is_as_typed(cell: Any) -> bool:
    is_plain = cell.data_type in "nb" and not re.search(r"[%/]", cell.number_format)
    return cell.value is None or cell.data_type == "s" or is_plain
