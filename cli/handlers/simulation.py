"""`explain` and `simulate`, which need no server."""

from pathlib import Path
from typing import Any

from mulligan.cli.args import input_files
from mulligan.cli.args.flags import memory
from mulligan.cli.render.replays import plot, print_first_run, print_fleets, print_one_by_one
from mulligan.cli.render.terminal import print_json, print_table, say, tell, warn
from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.client.internal.traces.trace_rows import describe_skipped
from mulligan.engine.documents.bundle import Bundle, from_flags
from mulligan.engine.errors import InputError
from mulligan.engine.job.attempt_record import size_reached
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.simulation.finite_replay import POLICIES, replay_on_nodes
from mulligan.engine.simulation.first_run import first_run
from mulligan.engine.simulation.trace_replay import replay
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.inheritance import source_of_rule
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.spec.source import Origin
from mulligan.engine.words import count

_NEXT = ("number", "node", "memoryBytes", "memoryLimitBytes", "timeLimitSeconds", "startWindowSeconds")
_DECIDED = (
    *_NEXT,
    "exitCode",
    "category",
    "subcategory",
    "policy",
    "rule",
    "decision",
    "delaySeconds",
    "retriesLeft",
)


_LARGEST_NODE = 1 << 42


def explain(files: list[str], words: list[str], fields: dict[str, Any], *, as_json: bool) -> None:
    failures = list(map(parse_failure, words))
    bundle = input_files.read(files, jobs=True, config=True, nodes=True)
    config = bundle.check_config(Config())
    doubts = bundle.doubts(config)
    parents = {each.extends for each in bundle.change.policies if each.extends != each.name}
    policies = [each for each in bundle.change.policies if each.name not in parents]
    if "retryPolicy" not in fields and "queue" not in fields and policies:
        if len(policies) > 1 and failures:
            raise InputError(
                "the files have several policies. Choose with --policy: "
                f"{', '.join(each.name for each in policies)}."
            )
        fields = fields | {"retryPolicy": policies[0].name}
    spec = from_flags(JobSpec, fields | {"command": "job"})
    Bundle(jobs=[(spec, Origin())]).check_jobs(config)
    nodes = [
        node.but(resources={"cpu": 1 << 60, "memory": 1 << 60} | node.resources) for node in bundle.nodes
    ]
    record = simulate_failures(spec, config, nodes, failures)
    decided = [each for each in record.attempts if each.finished_at]
    following = record.attempts[-1] if record.state is State.RUNNING else None
    if as_json:
        print_json(
            {
                "attempts": [_fields(each, _DECIDED) for each in decided],
                "next": following and _fields(following, _NEXT),
                "state": record.state,
                "reason": record.reason,
                "message": record.message,
                "warnings": doubts,
            }
        )
        return
    for doubt in doubts:
        warn(doubt)
    if decided:
        headings = [
            "ATTEMPT",
            "NODE",
            "MEMORY",
            "TIME LIMIT",
            "CATEGORY",
            "RULE",
            "DECISION",
            "DELAY",
            "RETRIES LEFT",
        ]
        print_table(headings, (_explained(each, config) for each in decided))
    say(_verdict(record, following))
    if not nodes and any(each.is_elastic for each in record.attempts):
        tell("Its node's size would cap an elastic job. To see that, give a Node document with -f.")
    elif growth := _growth(record, has_nodes=bool(nodes)):
        tell(growth)
    if unused := len(failures) - len(decided):
        tell(f"The job never comes to the last {count(unused, 'failure')}.")


def _fields(attempt: Attempt, names: tuple[str, ...]) -> dict[str, Any]:
    dumped = attempt.model_dump(mode="json")
    disk = {"diskBytes": attempt.disk_bytes} if attempt.disk_bytes else {}
    return {name: dumped[name] for name in names} | disk


def _rule(name: str, position: int | None, config: Config) -> str:
    if position is None:
        return f"{name} defaultAction"
    source, there = source_of_rule(config.all_policies[name], position, config.policies)
    inherited = "" if (source, there) == (name, position) else f" ({source} rules[{there}])"
    return f"{name} rules[{position}]{inherited}"


def _memory(attempt: Attempt) -> str:
    request = describe_memory(attempt.memory_bytes)
    if attempt.is_elastic:
        return f"{request} (elastic to {describe_memory(attempt.memory_limit_bytes or 0)})"
    return (
        f"{request} (grew to {describe_memory(size_reached(attempt))})"
        if attempt.grew_from_bytes
        else request
    )


def _growth(record: JobRecord, *, has_nodes: bool) -> str | None:
    growing = (each for each in record.attempts if each.memory_limit_bytes and not each.is_elastic)
    if not (first := next(growing, None)):
        return None
    ceiling = first.memory_limit_bytes or 0
    reach = (
        f"up to {describe_memory(ceiling)}"
        if has_nodes or ceiling < _LARGEST_NODE
        else "up to its node's size"
    )
    return (
        f"Attempt {first.number} may grow in place, {reach}, while its node has room. "
        "`oom` is an attempt that could not, and `oom:SIZE` one that got so far."
    )


def _explained(attempt: Attempt, config: Config) -> list[object]:
    category = job_text.category(attempt)
    if attempt.subcategory == "start-timeout":
        category += f" after {format_duration(attempt.start_window_seconds or 0)}"
    if attempt.category == "disk" and attempt.disk_bytes:
        category += f" over {describe_memory(attempt.disk_bytes)}"
    return [
        attempt.number,
        attempt.node,
        _memory(attempt),
        attempt.time_limit_seconds and format_duration(attempt.time_limit_seconds),
        category,
        attempt.policy and _rule(attempt.policy, attempt.rule, config),
        attempt.decision,
        None if attempt.delay_seconds is None else format_duration(attempt.delay_seconds),
        attempt.retries_left,
    ]


def _verdict(record: JobRecord, following: Attempt | None) -> str:
    if following:
        limit = (
            f" and a time limit of {format_duration(following.time_limit_seconds)}"
            if following.time_limit_seconds
            else ""
        )
        limit += f" and {describe_memory(following.disk_bytes)} of disk" if following.disk_bytes else ""
        return f"Attempt {following.number} would run on {following.node} with {_memory(following)}{limit}."
    if record.state is State.FAILED:
        return f"The job would fail ({record.reason}). {record.message}"
    return (
        "The job would succeed."
        if record.state is State.SUCCEEDED
        else f"The job would wait. {record.message}"
    )


def simulate(
    file: str,
    requested: str | None,
    nodes: int | None,
    node_memory: str | None,
    picture: Path | None,
    *,
    as_json: bool,
) -> None:
    if (nodes is None) != (node_memory is None):
        raise InputError("give --nodes and --node-memory together, as in --nodes 4 --node-memory 128Gi.")
    node_bytes = memory("--node-memory", node_memory) if node_memory is not None else 0
    trace = read_trace(file, memory("--requested", requested) if requested else None)
    for warning in trace.warnings:
        warn(warning)
    fleets = (
        {name: replay_on_nodes(trace.rows, nodes, node_bytes, policy) for name, policy in POLICIES.items()}
        if nodes
        else None
    )
    first = None if trace.rows[0].start is None else first_run(trace.rows)
    whole, by_name = replay(trace.rows)
    templates = dict(sorted(by_name.items(), key=lambda item: -item[1].requested_bytes * item[1].seconds))
    if picture:
        plot(picture, whole, templates, first)
    if as_json:
        listed = [{"template": name} | each.model_dump(mode="json") for name, each in templates.items()]
        left_out = {"skipped": trace.skipped, "skippedRows": trace.skipped_rows}
        replays = {"firstRun": first, "onNodes": fleets, "templates": listed}
        print_json(whole.model_dump(mode="json") | left_out | replays)
        return
    skipped = (
        f", and {count(trace.skipped, 'row')} skipped: {describe_skipped(trace)}" if trace.skipped else ""
    )
    say(f"{count(whole.jobs, 'job')}{skipped}\n")
    print_first_run(whole, first)
    if fleets:
        say(f"\nOn {count(nodes or 0, 'node')} of {describe_memory(node_bytes)}:")
        print_fleets(fleets, trace.rows, node_bytes)
    print_one_by_one(whole, templates)
