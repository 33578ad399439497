"""Prints a table of results: for a terminal, a spreadsheet or a program."""

import csv
import sys
from collections.abc import Iterable

from mulligan.cli.render.terminal import print_json, print_table
from mulligan.engine.attempt.result import NOT_FINITE
from mulligan.engine.reports.result_table import ResultTable, cell_text, is_numeral
from mulligan.engine.words import printable

# Some spreadsheets read the full-width forms as the plain ones.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def print_as_table(table: ResultTable) -> None:
    """Print results for a terminal. A user's names keep their case, since `--sort` takes them as they are."""
    print_table(
        ["ID", "STATE", *map(_on_one_line, table.columns[2:])],
        ([_on_one_line(row.values.get(column)) for column in table.columns] for row in table.rows),
    )


def print_as_csv(table: ResultTable) -> None:
    print_rows_as_csv(table.columns, (map(row.values.get, table.columns) for row in table.rows))


def print_rows_as_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_inert, headings))
    writer.writerows(map(_inert, row) for row in rows)
    sys.stdout.flush()


def print_as_json(table: ResultTable) -> None:
    results = [
        {"id": record.id, "state": record.state, "params": record.params, "result": record.result}
        | ({"spellings": record.spellings} if record.spellings else {})
        for record, _ in table.rows
    ]
    print_json({"results": results})


def _on_one_line(value: object) -> str:
    return printable(cell_text(value)).replace("\n", "\\n")


def _inert(value: object) -> str:
    """Put an apostrophe before a cell that looks like a formula, so that a spreadsheet takes it for text."""
    text = printable(cell_text(value))
    is_number = is_numeral(text) or text in NOT_FINITE
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) and not is_number else text
