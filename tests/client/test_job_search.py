"""Listings, from an index that gives every workflow for any query."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import TypedSearchAttributes

from mulligan.activities.temporal.search_attributes import attributes_of
from mulligan.client.internal.jobs.job_search import JobSearch, Selection
from mulligan.engine.job.record import JobRecord

NOW = datetime.now(UTC)


def workflow(id, pool="p", workflow_type="JobWorkflow", **fields):
    async def memo_value(key, default):
        return default

    record = JobRecord(
        **{"id": id, "name": "n", "queue": "q", "job_set_id": "s", "submitted_at": NOW} | fields
    )
    return SimpleNamespace(
        id=id,
        workflow_type=workflow_type,
        status=WorkflowExecutionStatus.RUNNING,
        start_time=NOW,
        close_time=None,
        typed_search_attributes=TypedSearchAttributes(attributes_of(pool, record)),
        memo_value=memo_value,
    )


def search_of(*pages):
    """Each query gets the next page."""
    remaining = list(pages)

    async def list_workflows(query, **options):
        for each in remaining.pop(0):
            yield each

    async def register_attributes():
        pass

    client = SimpleNamespace(list_workflows=list_workflows)
    return JobSearch(
        SimpleNamespace(name="p", client=client, register_attributes=register_attributes)
    ), remaining


async def listed(workflows, selection, most=None):
    return [each.id async for each in search_of(workflows)[0].listings(selection, most)]


@pytest.mark.parametrize(
    ("field", "selected"), [("name", "name"), ("queue", "queue"), ("job_set_id", "job_set")]
)
async def test_a_database_that_ignores_case_or_quotes_gives_only_the_exact_matches(field, selected):
    values = ["smith", "Smith", "smith'", "'smith", "smíth", "smith%22", 'smith"']
    workflows = [workflow(each, **{field: each}) for each in values]
    workflows += [workflow(f"other {each}", pool="P", **{field: each}) for each in values]
    for each in values:
        assert await listed(workflows, Selection(**{selected: each})) == [each]


async def test_a_limit_counts_only_the_jobs_that_match():
    workflows = [workflow(str(each), job_set_id="sS"[each % 2]) for each in range(10)]
    assert await listed(workflows, Selection(job_set="S"), 3) == ["1", "3", "5"]


async def test_an_array_stands_only_for_its_own_indices_and_packs():
    ids = ["a_%.1", "a_%.pack-2", "A_%.1", "abc.1", "a_%.b.1", "a_%.1.2", "a_%.final", "a_%.01"]
    workflows = [*map(workflow, ids), workflow("a_%.7", workflow_type="ArrayWorkflow")]
    assert await listed(workflows, Selection(array="a_%")) == ["a_%.1", "a_%.pack-2"]


async def test_two_runs_of_one_job_do_not_stand_in_for_a_job_that_is_not_listed_yet():
    search, remaining = search_of([workflow("a"), workflow("a")], [workflow("b")])
    await search.until_listed(["a", "b"])
    assert remaining == []
