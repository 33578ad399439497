"""What a run is told of a job that has ended."""

from mulligan.client import JobRecord, State
from mulligan.engine.reports import job_text
from mulligan.engine.words import printable, shortened, without_escapes

_LOG_LINES = 40
_LINE_BYTES = 400


def has_succeeded(record: JobRecord) -> bool:
    return record.state is State.SUCCEEDED


def setbacks(record: JobRecord) -> list[str]:
    retried = [job_text.what_happened(each) for each in record.attempts[:-1]]
    return [*retried, job_text.ending(record)] if retried and has_succeeded(record) else retried


def failure(record: JobRecord, log: str) -> str:
    lines = [f"Mulligan's {record.id}: {job_text.ending(record)}"]
    if record.attempts:
        tail = without_escapes(log).splitlines()[-_LOG_LINES:]
        lines += [f"The end of `mulligan logs {record.id}`:"]
        lines += [f"  | {shortened(printable(each), _LINE_BYTES)}" for each in tail]
    elif record.state is State.FAILED:
        lines += ["--cores and --set-resources lower what a rule or a group asks for."]
    return "\n".join(lines)
