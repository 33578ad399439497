"""The names that Temporal knows. Running workflows and stored histories depend on every one."""

import re

DEFAULT_POOL = "default"

JOB_WORKFLOW = "JobWorkflow"
ARRAY_WORKFLOW = "ArrayWorkflow"
POOL_WORKFLOW = "PoolWorkflow"
ROUND_WORKFLOW = "RoundWorkflow"
NODE_WORKFLOW = "NodeWorkflow"
CONFIG_WORKFLOW = "ConfigWorkflow"
LOG_WORKFLOW = "LogWorkflow"
ROLL_CALL_WORKFLOW = "RollCallWorkflow"

RUN_ATTEMPT = "run_attempt"
STOP_ATTEMPT = "stop_attempt"
READ_LOG = "read_log"
KEEP_ALIVE = "keep_alive"
PREPARE_JOB = "mulligan.prepare_job"
READ_RECORD = "mulligan.read_record"

INBOX_SIGNAL = "inbox"
ANSWER_SIGNAL = "answer"
ENDED_SIGNAL = "ended"
REPRIORITIZE_SIGNAL = "reprioritize"
END_COOLDOWN_SIGNAL = "end_cooldown"
RETRY_SIGNAL = "retry"
PREDECESSOR_SIGNAL = "predecessor_ended"
RESTATE_SIGNAL = "restate"
NODE_DELETED_SIGNAL = "node_deleted"
RECORD_QUERY = "record"
ADVICE_QUERY = "advice"
FLEET_QUERY = "fleet"

CONFIG_MEMO = "config"
RECORD_MEMO = "record"
POLICY_MEMO = "retryPolicy"
SUBMITTED_MEMO = "submittedAt"
AGENT_MEMO = "agent"
SUMMARY_MEMO = "summary"
DECISIONS_MEMO = "decisions"
SCHEDULE_MEMO = "schedule"

STILL_LOADING = "The pool is still loading."


def job_task_queue(pool: str) -> str:
    return f"mulligan.{pool}.jobs"


def pool_task_queue(pool: str) -> str:
    return f"mulligan.{pool}.pool"


def node_task_queue(pool: str, node: str) -> str:
    return f"mulligan.{pool}.node.{node}"


def pool_id(pool: str) -> str:
    return f"mulligan.{pool}.pool"


def config_id(pool: str) -> str:
    return f"mulligan.{pool}.config"


def node_id(pool: str, node: str) -> str:
    return f"mulligan.{pool}.node.{node}"


def round_id(pool: str, number: int, pool_run: str) -> str:
    return f"mulligan.{pool}.round.{number}.{pool_run[-6:]}"


def roll_call_id(pool: str, pool_run: str) -> str:
    return f"mulligan.{pool}.roll-call.{pool_run}"


def schedule_id(pool: str, name: str) -> str:
    return f"mulligan.{pool}.schedule.{name}"


def pack_id(array: str, first: int) -> str:
    return f"{array}.pack-{first}"


def index_id(array: str, index: int) -> str:
    return f"{array}.{index}"


def split_index_id(job: str) -> tuple[str, int] | None:
    parts = re.fullmatch(r"(.+)\.(0|[1-9][0-9]{0,6})", job)
    return (parts[1], int(parts[2])) if parts else None


def is_pack_id(job: str) -> bool:
    return bool(re.fullmatch(r".+\.pack-[0-9]+", job))
