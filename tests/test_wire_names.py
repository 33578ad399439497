"""Every name that Temporal knows. Stored histories and other releases' processes depend on each of them."""

import ast
from collections import defaultdict
from pathlib import Path

from mulligan.activities.temporal import search_attributes
from mulligan.engine import names

ROOT = Path(__file__).parents[1]
LAYERS = ["activities", "client", "worker", "workflows"]
KINDS = {
    "workflow.defn": "WORKFLOW",
    "activity.defn": "ACTIVITY",
    "workflow.signal": "SIGNAL",
    "workflow.query": "QUERY",
    "workflow.update": "UPDATE",
}
RELEASED = {
    "WORKFLOW": "ArrayWorkflow CheckupWorkflow ClusterWorkflow ConfigWorkflow InsideWorkflow JobNumberWorkflow JobSetWorkflow JobWorkflow LogWorkflow MemoryUseWorkflow NodeWorkflow PilotWorkflow PoolWorkflow RollCallWorkflow RoundWorkflow SnapshotPartWorkflow WebhookBacklogWorkflow WebhookWorkflow",
    "ACTIVITY": """
        advise announce call_webhook cancel_jobs check_node deliver end_handover find_ended find_gone end_node_sessions keep_alive keep_cluster_alive mulligan.prepare_job mulligan.read_record mulligan.read_results
        post probe probe_unplaced read_log recall_fleet recall_jobs release report reprioritize_jobs retry_jobs run_attempt
        start_indices start_loose recover_pool read_snapshot_part write_snapshot_part refuse_nodes restate_jobs set_time_limit set_time_limits stop_attempt tell_followers vet
        look_inside start_pilot look_up_pilots stop_pilots look_at_set send_message give_inputs hold_jobs start_set check_pack cancel_in_pack
    """,
    "SIGNAL": "add_followers add_node remove_node leave answer end_cooldown ended flush hold inbox new_inputs node_deleted predecessor_ended reprioritize reprioritized_by restate retry time_limit cancel_indices look unpack",
    "QUERY": "advice cancelled elastic fleet foresee groups has_first_try_by job_sets jobs_on nodes params progress queues record templates unsuccessful version why",
    "UPDATE": "add_ends change until_joined",
    "MEMO": "agent config versionInInput recordIsCut decisions earlierPredecessors inputs keepsUsage laterFollowers needed pilot record retryPolicy schedule stdin submittedAt submittedBy summary usage",
    "PATCH": "adds-followers announces bounds-call-errors bounds-config-memo bounds-payloads commits-cancellation joins-set keeps-usage publishes-wait restates-priority spreads-calls",
    "MARKER": "vets-input",
    "ERROR": "ChangeRefused Detached InputError InvalidJob LogRefused StillLoading",
}


def released(kind):
    return set(RELEASED[kind].split())


def test_the_names_are_those_that_were_released():
    found = defaultdict(set)
    for constant, value in vars(names).items():
        found[constant.rpartition("_")[2]] |= {value} if constant.isupper() else set()
    assert {kind: found[kind] for kind in RELEASED} == {kind: released(kind) for kind in RELEASED}


def test_every_definition_pins_its_name_and_every_name_is_defined():
    defined = defaultdict(set)
    for file in (file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            for decorator in getattr(node, "decorator_list", ()):
                if kind := KINDS.get(ast.unparse(getattr(decorator, "func", decorator))):
                    pinned = [each.value for each in getattr(decorator, "keywords", ()) if each.arg == "name"]
                    assert pinned, f"{file}:{node.lineno} takes its name from Python"
                    defined[kind].add(getattr(names, pinned[0].attr))
    assert defined == {kind: released(kind) for kind in KINDS.values()}


def test_ids_task_queues_and_search_attributes_keep_their_form():
    assert [
        *names.job_task_queues("p"),
        names.pool_task_queue("p", 1),
        names.pool_task_queue("p", 2),
        names.snapshot_part_id("p", "run", "1f"),
        names.node_task_queue("p", "a"),
        names.node_task_queue("p", "a", names.cluster_agent("1f")),
        names.pool_id("p"),
        names.config_id("p"),
        names.node_id("p", "a"),
        names.round_id("p", 7, "0123456789"),
        names.resync_id("p", "run"),
        names.node_query_id("p", "1f"),
        names.schedule_id("p", "nightly"),
        names.webhook_task_queue("p"),
        names.webhook_id("p", "run"),
        names.webhook_backlog_id("p", "team"),
        names.index_id("array", 3),
        names.pack_id("array", 8),
    ] == [
        "mulligan.p.jobs",
        "mulligan.p.jobs.l2",
        "mulligan.p.pool",
        "mulligan.p.pool.r2",
        "mulligan.p.snapshot.run.1f",
        "mulligan.p.node.a",
        "mulligan.p.cluster-1f",
        "mulligan.p.pool",
        "mulligan.p.config",
        "mulligan.p.node.a",
        "mulligan.p.round.7.456789",
        "mulligan.p.roll-call.run",
        "mulligan.p.node-query.1f",
        "mulligan.p.schedule.nightly",
        "mulligan.p.webhooks",
        "mulligan.p.webhook.run",
        "mulligan.p.webhook-backlog.team",
        "array.3",
        "array.pack-8",
    ]
    assert [key.name for key in search_attributes.ALL] == [
        f"Mulligan{each}"
        for each in (
            "Pool",
            "Queue",
            "JobSet",
            "Name",
            "State",
            "Category",
            "Attempts",
            "Owner",
            "Index",
            "WaitsFor",
        )
    ]
