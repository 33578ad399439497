"""Where a job starts from: its spec, or the end of its last life."""

from mulligan.engine.attempt.keys import PEOPLE_LABEL
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.job.envelope import Envelope, Progress
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import stored_moment
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.scheduling.shape import Shape, Sizing
from mulligan.engine.spec.job import SECRET_LABEL
from mulligan.engine.spec.matrix import params_of, spellings_of
from mulligan.engine.spec.pod_privileges import privileges_of


def first_params(envelope: Envelope) -> AttemptParams:
    spec = envelope.spec
    needed = [SECRET_LABEL + name for name in spec.secrets.values()]
    if signer_of(envelope.signature):
        needed.append(PEOPLE_LABEL)
    shape = Shape(
        resources=spec.resources,
        replicas=spec.replicas,
        one_per_node=spec.one_per_node,
        nodes=frozenset(spec.nodes),
        excluded_nodes=frozenset(spec.exclude_nodes),
        selector=spec.node_selector | dict.fromkeys(needed, ""),
        tolerations=spec.tolerations,
        needs_containers=spec.image is not None,
        needs_runtime=spec.needs_runtime,
        needs_stack_disk=spec.needs_stack_disk,
        needs_store=spec.needs_store,
        namespace=spec.namespace if spec.image else None,
        privileges=tuple(
            sorted({privilege.value for privilege, _ in privileges_of(spec.pod or {}, spec.annotations)})
        ),
    )
    time_limit = envelope.time_limit or spec.time_limit
    return AttemptParams(shape=shape, time_limit=time_limit, start_window=spec.start_window.first)


def first_record(job_id: str, envelope: Envelope, now: float) -> JobRecord:
    spec = envelope.spec
    swept = envelope.index if spec.matrix else None
    return JobRecord(
        id=job_id,
        name=spec.name,
        index=envelope.index,
        queue=spec.queue,
        job_set_id=spec.job_set_id or job_id,
        priority=spec.priority,
        submitted_at=envelope.submitted_at or stored_moment(now),
        submitted_by=envelope.submitted_by,
        new_time_limit_seconds=envelope.time_limit,
        params=None if swept is None else params_of(spec.matrix, swept),
        spellings=None if swept is None else spellings_of(spec.matrix, swept) or None,
    )


def fresh_start(record: JobRecord, params: AttemptParams) -> Progress:
    """Return the progress of a job that runs again: a new budget, and every node open again."""
    return Progress(
        record=record.but(state=State.QUEUED, reason=None, message=None, cancelled_by=None, result=None),
        params=params.but(shape=params.shape.but(avoid=(), rather_avoid=())),
    )


def revived_job(envelope: Envelope, record: JobRecord) -> Envelope:
    """Return the input with which a job waits again, after a predecessor's failure cancelled it."""
    progress = fresh_start(record, first_params(envelope.but(time_limit=record.new_time_limit_seconds)))
    sizing = Sizing(template=envelope.spec.template_name)
    # What was found in the cache rested on its predecessors, which may now give other files.
    return envelope.but(progress=progress.but(sizing=sizing, awaited=envelope.predecessors), cached={})
