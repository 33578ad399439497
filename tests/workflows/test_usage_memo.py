"""What a plain job leaves in its history."""

from mulligan.client import Job
from mulligan.engine import names


async def test_a_plain_job_keeps_its_usage_and_updates_its_attributes_only_as_its_state_changes(
    mulligan_fleet,
):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(takes="5s")
    record = await mulligan_fleet.run(Job("x"))
    events = (await mulligan_fleet.client.temporal.get_workflow_handle(record.id).fetch_history()).events
    updates = (each.upsert_workflow_search_attributes_event_attributes for each in events)
    changed = [each.search_attributes.indexed_fields for each in updates if each.ByteSize()]
    assert [each["MulliganState"].data for each in changed] == [b'"Running"', b'"Succeeded"']
    memos = (each.workflow_properties_modified_event_attributes.upserted_memo for each in events)
    assert [name for each in memos for name in each.fields] == [names.USAGE_MEMO]
