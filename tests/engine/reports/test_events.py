from mulligan.engine.reports.events import EventReader
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec


def test_events_say_whether_a_failure_will_be_retried_however_seldom_we_look():
    failures = [parse_failure("oom"), parse_failure("exit:3")]
    records = [
        simulate_failures(JobSpec(command="x"), Config(), [], failures[:length]) for length in (1, 1, 2)
    ]
    for seen in (records, records[-1:]):
        reader = EventReader()
        assert [(event.kind, event.will_retry) for record in seen for event in reader.read(record)] == [
            ("started", False), ("failed", True), ("started", False), ("failed", False), ("ended", False)
        ]  # fmt: skip
