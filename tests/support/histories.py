"""Reads Temporal's histories."""

from mulligan.engine import names


async def activities_in(client, workflow_id):
    history = await client.get_workflow_handle(workflow_id).fetch_history()
    scheduled = (event.activity_task_scheduled_event_attributes for event in history.events)
    return [each.activity_type.name for each in scheduled if each.activity_type.name]


async def run_id_of(client, workflow_id):
    return (await client.get_workflow_handle(workflow_id).describe()).run_id


async def revision_of_pool(client):
    return names.revision_of(
        (await client.get_workflow_handle(names.pool_id("default")).describe()).task_queue
    )
