import json
from datetime import UTC, datetime

import pytest

from mulligan.cli.render.results import print_as_csv, print_as_json, print_as_table
from mulligan.client import Job, JobRecord
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.reports.result_table import result_table
from support.specs import load


def table_of(*results, params=None):
    shared = {
        "name": "n",
        "queue": "q",
        "job_set_id": "s",
        "submitted_at": datetime.now(UTC),
        "params": params,
    }
    return result_table([JobRecord(id=str(n), result=each, **shared) for n, each in enumerate(results)])


@pytest.mark.parametrize(
    ("field", "order"),
    [("x", [1e-05, "0.10", 9, 10, "a", "b", None]), ("-x", [10, 9, "0.10", 1e-05, "b", "a", None])],
)
def test_numbers_sort_as_numbers_and_missing_values_come_last(field, order):
    table = table_of(*({"x": each} for each in (None, "b", 10, "0.10", "a", 9, 1e-05)))
    assert [row.values["x"] for row in table.sorted_by(field).rows] == order


def test_names_that_clash_each_keep_a_column():
    table = table_of({"id": 1, "rate": 2}, [3], params={"rate": 4, "state": 5})
    assert table.columns == ["id", "state", "rate", "params.state", "result.id", "result.rate", "result"]
    assert [table.rows[0].values.get(each) for each in table.columns] == ["0", "Queued", 4, 5, 1, 2, None]


def test_no_cell_is_a_formula_or_a_terminal_command(capsys):
    print_as_csv(table_of(*({"@k": each} for each in (-1.5, "-1+1", " =A1", "\t=A1"))))
    cells = [line.split(",")[2] for line in capsys.readouterr().out.splitlines()]
    assert cells == ["'@k", "-1.5", "'-1+1", "' =A1", "\\t=A1"]
    print_as_table(table_of({"\x1b[2J": "a\nb"}))
    assert capsys.readouterr().out.split() == ["ID", "STATE", "\\x1b[2J", "0", "Queued", "a\\nb"]


def test_a_nested_field_can_be_sorted_by():
    table = table_of({"val": {"loss": 2}}, {"val": {"loss": 1}})
    assert [row.record.id for row in table.sorted_by("val.loss").rows] == ["1", "0"]


TYPED = ["4021e57", "402157e1", "007", "1.10", "1e-3", "1E3", "0.00001", "1_000", "true", "0x10", "-0", "null", "0.1000000000000000001"]  # fmt: skip


def swept(values):
    [(spec, _)] = load(f"jobs: [{{command: x, matrix: {{v: [{', '.join(values)}]}}}}]").jobs
    assert spec == spec_of(Job("x", matrix={"v": values}))
    records = (first_record("j", Envelope(spec=spec, index=each), 0) for each in range(len(values)))
    return result_table([JobRecord.model_validate_json(each.model_dump_json()) for each in records])


@pytest.mark.parametrize(("show", "separator"), [(print_as_csv, ","), (print_as_table, None)])
def test_a_swept_value_is_shown_as_it_was_typed(capsys, show, separator):
    show(swept(TYPED))
    assert [line.split(separator)[2] for line in capsys.readouterr().out.splitlines()[1:]] == TYPED


def test_a_swept_number_stays_one_in_json_and_in_sorting_and_a_commit_stays_text(capsys):
    print_as_json(swept(["4021e57", "0.01", "1e-3"]).sorted_by("v"))
    assert [(each["params"]["v"], each.get("spellings")) for each in json.loads(capsys.readouterr().out)["results"]] == [
        (0.001, {"v": "1e-3"}), (0.01, None), ("4021e57", None),
    ]  # fmt: skip
