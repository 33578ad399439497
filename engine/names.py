"""The names that Temporal knows. Running workflows and stored histories depend on every one."""

import re

DEFAULT_POOL = "default"
# Temporal makes the id of a schedule's run from the schedule's own, a dash and the time.
ANY_RUN = "-*"

JOB_WORKFLOW = "JobWorkflow"
ARRAY_WORKFLOW = "ArrayWorkflow"
JOB_SET_WORKFLOW = "JobSetWorkflow"
POOL_WORKFLOW = "PoolWorkflow"
ROUND_WORKFLOW = "RoundWorkflow"
NODE_WORKFLOW = "NodeWorkflow"
CLUSTER_WORKFLOW = "ClusterWorkflow"
CHECKUP_WORKFLOW = "CheckupWorkflow"
CONFIG_WORKFLOW = "ConfigWorkflow"
INSIDE_WORKFLOW = "InsideWorkflow"
JOB_NUMBER_WORKFLOW = "JobNumberWorkflow"
LOG_WORKFLOW = "LogWorkflow"
MEMORY_USE_WORKFLOW = "MemoryUseWorkflow"
PILOT_WORKFLOW = "PilotWorkflow"
RESYNC_WORKFLOW = "RollCallWorkflow"
SNAPSHOT_PART_WORKFLOW = "SnapshotPartWorkflow"
WEBHOOK_WORKFLOW = "WebhookWorkflow"
WEBHOOK_BACKLOG_WORKFLOW = "WebhookBacklogWorkflow"

RUN_ATTEMPT_ACTIVITY = "run_attempt"
STOP_ATTEMPT_ACTIVITY = "stop_attempt"
SET_TIME_LIMIT_ACTIVITY = "set_time_limit"
CHECK_PACK_ACTIVITY = "check_pack"
READ_LOG_ACTIVITY = "read_log"
LOOK_INSIDE_ACTIVITY = "look_inside"
CHECK_NODE_ACTIVITY = "check_node"
START_PILOT_ACTIVITY = "start_pilot"
LOOK_UP_PILOTS_ACTIVITY = "look_up_pilots"
STOP_PILOTS_ACTIVITY = "stop_pilots"
KEEP_ALIVE_ACTIVITY = "keep_alive"
KEEP_CLUSTER_ALIVE_ACTIVITY = "keep_cluster_alive"
END_NODE_SESSIONS_ACTIVITY = "end_node_sessions"
PREPARE_JOB_ACTIVITY = "mulligan.prepare_job"
READ_RECORD_ACTIVITY = "mulligan.read_record"
READ_RESULTS_ACTIVITY = "mulligan.read_results"
POST_ACTIVITY = "post"
RELEASE_ACTIVITY = "release"
END_HANDOVER_ACTIVITY = "end_handover"
DELIVER_ACTIVITY = "deliver"
FIND_GONE_ACTIVITY = "find_gone"
RECOVER_POOL_ACTIVITY = "recover_pool"
WRITE_PART_ACTIVITY = "write_snapshot_part"
READ_PART_ACTIVITY = "read_snapshot_part"
REQUEST_RESENDS_ACTIVITY = "restate_jobs"
REFUSE_NODES_ACTIVITY = "refuse_nodes"
PROBE_ACTIVITY = "probe"
PROBE_UNPLACED_ACTIVITY = "probe_unplaced"
REPORT_ACTIVITY = "report"
START_INDICES_ACTIVITY = "start_indices"
START_UNPACKED_ACTIVITY = "start_loose"
ESTIMATE_ACTIVITY = "advise"
CANCEL_IN_PACK_ACTIVITY = "cancel_in_pack"
CANCEL_JOBS_ACTIVITY = "cancel_jobs"
REPRIORITIZE_JOBS_ACTIVITY = "reprioritize_jobs"
SET_TIME_LIMITS_ACTIVITY = "set_time_limits"
RETRY_JOBS_ACTIVITY = "retry_jobs"
GIVE_INPUTS_ACTIVITY = "give_inputs"
HOLD_JOBS_ACTIVITY = "hold_jobs"
START_SET_ACTIVITY = "start_set"
VALIDATE_ACTIVITY = "vet"
FIND_ENDED_ACTIVITY = "find_ended"
TELL_FOLLOWERS_ACTIVITY = "tell_followers"
RECALL_FLEET_ACTIVITY = "recall_fleet"
RECALL_JOBS_ACTIVITY = "recall_jobs"
ANNOUNCE_ACTIVITY = "announce"
HAND_OVER_ACTIVITY = "call_webhook"
SEND_MESSAGE_ACTIVITY = "send_message"
LOOK_AT_SET_ACTIVITY = "look_at_set"

INBOX_SIGNAL = "inbox"
ANSWER_SIGNAL = "answer"
ENDED_SIGNAL = "ended"
REPRIORITIZE_SIGNAL = "reprioritize"
REPRIORITIZED_BY_SIGNAL = "reprioritized_by"
TIME_LIMIT_SIGNAL = "time_limit"
END_COOLDOWN_SIGNAL = "end_cooldown"
RETRY_SIGNAL = "retry"
INPUTS_SIGNAL = "new_inputs"
CANCEL_INDICES_SIGNAL = "cancel_indices"
LOOK_SIGNAL = "look"
UNPACK_SIGNAL = "unpack"
HOLD_SIGNAL = "hold"
PREDECESSOR_SIGNAL = "predecessor_ended"
ADD_FOLLOWERS_SIGNAL = "add_followers"
RESEND_SIGNAL = "restate"
NODE_DELETED_SIGNAL = "node_deleted"
ADD_NODE_SIGNAL = "add_node"
REMOVE_NODE_SIGNAL = "remove_node"
LEAVE_SIGNAL = "leave"
FLUSH_SIGNAL = "flush"
RECORD_QUERY = "record"
PARAMS_QUERY = "params"
CANCELLED_QUERY = "cancelled"
PROGRESS_QUERY = "progress"
FORESEE_QUERY = "foresee"
ESTIMATE_QUERY = "advice"
FLEET_QUERY = "fleet"
NODES_QUERY = "nodes"
GROUPS_QUERY = "groups"
QUEUES_QUERY = "queues"
JOB_SETS_QUERY = "job_sets"
TEMPLATES_QUERY = "templates"
WHY_QUERY = "why"
ELASTIC_QUERY = "elastic"
JOBS_ON_QUERY = "jobs_on"
UNSUCCESSFUL_QUERY = "unsuccessful"
VERSION_QUERY = "version"
FIRST_TRY_QUERY = "has_first_try_by"

CHANGE_UPDATE = "change"
UNTIL_JOINED_UPDATE = "until_joined"
ADD_ENDS_UPDATE = "add_ends"

ANNOUNCES_PATCH = "announces"
BOUNDS_CALL_ERRORS_PATCH = "bounds-call-errors"
ADDS_FOLLOWERS_PATCH = "adds-followers"
BOUNDS_PAYLOADS_PATCH = "bounds-payloads"
BOUNDS_CONFIG_MEMO_PATCH = "bounds-config-memo"
COMMITS_CANCELLATION_PATCH = "commits-cancellation"
KEEPS_USAGE_PATCH = "keeps-usage"
PUBLISHES_WAIT_PATCH = "publishes-wait"
RESENDS_PRIORITY_PATCH = "restates-priority"
SPREADS_CALLS_PATCH = "spreads-calls"
JOINS_SET_PATCH = "joins-set"
VALIDATION_MARKER = "vets-input"

# The types of application errors.
INVALID_JOB_ERROR = "InvalidJob"
INPUT_ERROR = "InputError"
CHANGE_REFUSED_ERROR = "ChangeRefused"
LOG_REFUSED_ERROR = "LogRefused"
DETACHED_ERROR = "Detached"

CONFIG_MEMO = "config"
VERSION_IN_INPUT_MEMO = "versionInInput"
RECORD_MEMO = "record"
RECORD_IS_CUT_MEMO = "recordIsCut"
POLICY_MEMO = "retryPolicy"
INPUTS_MEMO = "inputs"
STDIN_MEMO = "stdin"
NEEDED_MEMO = "needed"
FOLLOWERS_MEMO = "laterFollowers"
EARLIER_MEMO = "earlierPredecessors"
SUBMITTER_MEMO = "submittedBy"
SUBMITTED_MEMO = "submittedAt"
USAGE_MEMO = "usage"
KEEPS_USAGE_MEMO = "keepsUsage"
PILOT_MEMO = "pilot"
AGENT_MEMO = "agent"
SUMMARY_MEMO = "summary"
DECISIONS_MEMO = "decisions"
SCHEDULE_MEMO = "schedule"

# The key, in the details of a session's termination, of why the pool refused the node.
REFUSAL_DETAIL = "refusal"
# A failed query has no type, so this is its whole message.
STILL_LOADING_ERROR = "StillLoading"
_CLUSTER_AGENT = "cluster-"
_VERSION_MARK = " mulligan/"


def job_task_queue(pool: str) -> str:
    return f"mulligan.{pool}.jobs"


def job_task_queues(pool: str) -> tuple[str, str]:
    """Name a pool's job queues. New work goes to the first; stored jobs and schedules may use the second."""
    return job_task_queue(pool), f"{job_task_queue(pool)}.l2"


def pool_task_queue(pool: str, revision: int) -> str:
    """Name the task queue that only workers of this revision poll. Revision 1 has no suffix."""
    return f"mulligan.{pool}.pool" + (f".r{revision}" if revision > 1 else "")


def revision_of(pool_task_queue: str) -> int:
    suffix = re.search(r"\.r([0-9]+)$", pool_task_queue)
    return int(suffix[1]) if suffix else 1


def cluster_agent(identity: str) -> str:
    """Name a cluster's agent. The prefix tells a job that it serves all its nodes from one task queue."""
    return _CLUSTER_AGENT + identity


def is_cluster_agent(agent: str) -> bool:
    return agent.startswith(_CLUSTER_AGENT)


def cluster_task_queue(pool: str, agent: str) -> str:
    return f"mulligan.{pool}.{agent}"


def node_task_queue(pool: str, node: str, agent: str = "") -> str:
    return cluster_task_queue(pool, agent) if is_cluster_agent(agent) else f"mulligan.{pool}.node.{node}"


def webhook_task_queue(pool: str) -> str:
    return f"mulligan.{pool}.webhooks"


def pool_id(pool: str) -> str:
    return f"mulligan.{pool}.pool"


def config_id(pool: str) -> str:
    return f"mulligan.{pool}.config"


def node_id(pool: str, node: str) -> str:
    return f"mulligan.{pool}.node.{node}"


def pilot_id(pool: str, pilot: str) -> str:
    return f"mulligan.{pool}.pilot.{pilot}"


def cluster_session_id(pool: str, agent: str, nonce: str) -> str:
    return f"mulligan.{pool}.{agent}.{nonce}"


def round_id(pool: str, number: int, pool_run: str) -> str:
    return f"mulligan.{pool}.round.{number}.{pool_run[-6:]}"


def resync_id(pool: str, pool_run: str) -> str:
    return f"mulligan.{pool}.roll-call.{pool_run}"


def snapshot_part_id(pool: str, pool_run: str, digest: str) -> str:
    return f"mulligan.{pool}.snapshot.{pool_run}.{digest}"


def node_query_id(pool: str, nonce: str) -> str:
    return f"mulligan.{pool}.node-query.{nonce}"


def worker_identity(process: str, version: str) -> str:
    """Return the identity under which Temporal lists a control worker among a task queue's pollers."""
    return f"{process}{_VERSION_MARK}{version}"


def split_worker_identity(identity: str) -> tuple[str, str]:
    process, _, version = identity.partition(_VERSION_MARK)
    return process, version or "unknown"


def webhook_id(pool: str, job_run: str) -> str:
    return f"mulligan.{pool}.webhook.{job_run}"


def webhook_backlog_id(pool: str, webhook: str) -> str:
    return f"mulligan.{pool}.webhook-backlog.{webhook}"


def memory_use_id(pool: str, nonce: str) -> str:
    return f"mulligan.{pool}.memory-use.{nonce}"


def job_number_id(number: int) -> str:
    """Return the workflow id for a job number. It names no pool, as job ids are unique in a namespace."""
    return f"mulligan-number.{number}"


def schedule_id(pool: str, name: str) -> str:
    return f"mulligan.{pool}.schedule.{name}"


def set_run_id(pool: str, nonce: str) -> str:
    return f"mulligan.{pool}.set.{nonce}"


def pack_id(array: str, first: int) -> str:
    return f"{array}.pack-{first}"


def index_id(array: str, index: int) -> str:
    return f"{array}.{index}"


def split_index_id(job: str) -> tuple[str, int] | None:
    parts = re.fullmatch(r"(.+)\.(0|[1-9][0-9]{0,6})", job)
    return (parts[1], int(parts[2])) if parts else None


def is_pack_id(job: str) -> bool:
    return bool(re.fullmatch(r".+\.pack-[0-9]+", job))
