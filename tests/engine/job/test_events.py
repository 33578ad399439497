from mulligan.engine.job.events import Narrator
from mulligan.engine.simulation.failure_series import parse_mishap, rehearse
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec


def test_events_say_whether_a_failure_will_be_retried_however_seldom_we_look():
    mishaps = [parse_mishap("oom"), parse_mishap("exit:3")]
    records = [rehearse(JobSpec(command="x"), Config(), [], mishaps[:length]) for length in (1, 1, 2)]
    for seen in (records, records[-1:]):
        narrator = Narrator()
        assert [(event.kind, event.will_retry) for record in seen for event in narrator.read(record)] == [
            ("started", False), ("failed", True), ("started", False), ("failed", False), ("ended", False)
        ]  # fmt: skip
