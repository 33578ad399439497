"""What workflows count and log. A replay does neither again. The names here are permanent."""

import logging
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import MetricMeter

from mulligan.engine.job.attempt_record import memory_held
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import Attempt
from mulligan.engine.job.state import State
from mulligan.engine.pool import fleet_figures as fleet
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.reports.events import Event, EventReader
from mulligan.engine.retry.round import Gate, Probe, RoundSummary
from mulligan.engine.scheduling.growing_bookings import ElasticTotals
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY

WAIT_SECONDS = "mulligan_wait_seconds"
ROUND_SECONDS = "mulligan_round_seconds"
BUCKETS = {
    WAIT_SECONDS: [0.1, 0.3, 1, 3, 10, 30, 60, 300, 900, 3600, 14400, 86400],
    ROUND_SECONDS: [0.03, 0.1, 0.3, 1, 3, 10, 30, 100],
}
_NONE_ELASTIC = ElasticTotals()

log = logging.getLogger("mulligan.workflows")


def _meter(pool: str, **labels: str) -> MetricMeter:
    return workflow.metric_meter().with_additional_attributes({"pool": pool, **labels})


class JobTelemetry:
    def __init__(self, envelope: Envelope, job: JobMachine) -> None:
        self._pool, self._job = envelope.pool, job
        self._events: EventReader | None = EventReader(
            len(job.record.attempts) + 1 if envelope.progress else 1
        )
        self._asking_since: float | None = None

    def observe(self) -> None:
        if self._events:
            for event in self._events.read(self._job.record):
                if not workflow.unsafe.is_replaying():
                    self._count(event)
                    self._log(event)
        if self._job.record.state.is_final:
            self._events = None
        is_asking = self._job.phase is Phase.ASKING
        self._asking_since = (self._asking_since or workflow.time()) if is_asking else None

    def _count(self, event: Event) -> None:
        meter, record = _meter(self._pool, queue=event.record.queue), event.record
        if event.kind == "started" and self._asking_since:
            meter.create_histogram_float(WAIT_SECONDS, "From asking for a place to getting one").record(
                max(workflow.time() - self._asking_since, 0)
            )
        elif event.kind == "failed" and (attempt := event.attempt):
            _count_memory(meter, attempt)
            if attempt.decision:
                labels = {"policy": attempt.policy or "", "category": attempt.category or ""}
                meter.create_counter("mulligan_decisions_total", "What followed a failure").add(
                    1, labels | {"decision": attempt.decision.value}
                )
        elif event.kind == "ended":
            if record.attempts and not record.attempts[-1].category:
                _count_memory(meter, record.attempts[-1])
            jobs, whole = (
                meter.create_counter("mulligan_jobs_total", "Jobs that ended"),
                self._job.whole_record,
            )
            if isinstance(whole, PackRecord):
                jobs.add(whole.ended.succeeded, {"state": State.SUCCEEDED.value})
            else:
                jobs.add(1, {"state": record.state.value})

    def _log(self, event: Event) -> None:
        if log.isEnabledFor(logging.INFO):
            record = event.record
            fields: dict[str, object] = {
                "event": f"job_{event.kind}",
                "pool": self._pool,
                "job": record.id,
                "queue": record.queue,
            }
            if event.attempt:
                wanted = {"node", "memory_bytes", "category", "decision", "policy", "delay_seconds"}
                fields |= event.attempt.model_dump(mode="json", include=wanted, exclude_none=True)
                fields |= {"attempt": event.attempt.number}
            else:
                fields |= {"state": record.state.value}
            log.info("%s: %s", record.id, event.message, extra=fields)


def _count_memory(meter: MetricMeter, attempt: Attempt) -> None:
    if attempt.peak_memory_bytes:
        meter.create_counter("mulligan_memory_granted_bytes_total", "Bookings of ended attempts").add(
            memory_held(attempt)
        )
        meter.create_counter("mulligan_memory_used_bytes_total", "Their peaks").add(attempt.peak_memory_bytes)


def report_round(pool: str, summary: RoundSummary, probes: Sequence[tuple[Gate, Probe]]) -> None:
    if workflow.unsafe.is_replaying():
        return
    meter, seconds = _meter(pool), max(workflow.time() - workflow.info().workflow_start_time.timestamp(), 0)
    meter.create_histogram_float(ROUND_SECONDS, "From a round's start to its plans").record(seconds)
    for gate, probe in probes:
        meter.create_counter("mulligan_probe_calls_total", "Batched checks of fit").add(
            probe.calls, {"gate": gate}
        )
    fields = {"event": "round_ended", "pool": pool, "round": summary.id, "seconds": round(seconds, 3)}
    log.info(
        "%s planned its failures.", summary.id, extra=fields | summary.model_dump(mode="json", exclude={"id"})
    )


class PoolGauges:
    def __init__(self, pool: str) -> None:
        meter = _meter(pool)
        self._gauges = [
            meter.create_gauge("mulligan_waiting_jobs", "Jobs that wait for a place"),
            meter.create_gauge("mulligan_running_jobs", "Jobs that hold one"),
            meter.create_gauge("mulligan_memory_booked_bytes", "The memory that they hold"),
            meter.create_gauge("mulligan_elastic_booked_bytes", "What the elastic ones among them hold"),
            meter.create_gauge("mulligan_elastic_used_bytes", "Their peaks, as last reported"),
            meter.create_gauge("mulligan_elastic_limit_bytes", "Their limits"),
        ]
        self._shown: dict[str, tuple[int, ...]] = {}

    def set(self, scheduler: Scheduler) -> None:
        """Set the gauges from each queue's own jobs, so that a sum over queues counts none twice."""
        if workflow.unsafe.is_replaying():
            return
        now: dict[str, tuple[int, ...]] = {}
        for name, leaf in scheduler.queues.leaves.items():
            elastic = scheduler.growth.elastic_by_queue.get(name, _NONE_ELASTIC)
            now[name] = (
                *(leaf.waiting, leaf.running, leaf.used.get(MEMORY, 0)),
                *(elastic.booked_bytes, elastic.used_bytes, elastic.limit_bytes),
            )
        for queue, values in (dict.fromkeys(self._shown, (0,) * len(self._gauges)) | now).items():
            if values != self._shown.get(queue):
                for gauge, value in zip(self._gauges, values, strict=True):
                    gauge.set(value, {"queue": queue})
        self._shown = now


class NodeGauges:
    def __init__(self, pool: str) -> None:
        meter = _meter(pool)
        meanings = {
            fleet.NODES: "Nodes in each state",
            fleet.CAPACITY[CPU]: "Their cores",
            fleet.CAPACITY[MEMORY]: "Their memory",
            fleet.CAPACITY[GPU]: "Their GPUs",
            fleet.TROUBLE: "1 while a node is in a state other than Ready",
        }
        self._gauges = {name: meter.create_gauge_float(name, meaning) for name, meaning in meanings.items()}
        self._shown: dict[fleet.Series, float] = {}
        self._seen: object = None
        self._is_emitted = False

    def set(self, pool: PoolMachine) -> None:
        """Set the gauges if a node has changed. A replay follows too, to know what to set back to zero."""
        nodes, is_replaying = pool.scheduler.fleet.nodes.values(), workflow.unsafe.is_replaying()
        seen = (
            [(each.spec, each.away_since, each.cordoned) for each in nodes],
            pool.learned.health.quarantined,
        )
        if seen == self._seen and (self._is_emitted or is_replaying):
            return
        now = fleet.fleet_figures(pool.scheduler.fleet, pool.learned)
        if not is_replaying:
            for series, value in (dict.fromkeys(self._shown, 0.0) | now).items():
                labels = {"state": series.state} | ({"node": series.node} if series.node else {})
                self._gauges[series.metric].set(value, labels)
        self._seen, self._shown, self._is_emitted = seen, now, not is_replaying
