"""Finds the nodes that fail jobs which then succeed elsewhere."""

from dataclasses import dataclass, field

from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.spec.settings import Quarantine

_MOST_BLAMES = 5_000


@dataclass(slots=True)
class NodeHealth:
    # When each blaming job failed there. Failures up to `forgiven_at` do not count.
    blames: dict[str, float] = field(default_factory=dict)
    forgiven_at: float = 0
    until: float | None = None

    @property
    def reason(self) -> str:
        jobs = list(self.blames)
        more = f" and {len(jobs) - 3} more" if len(jobs) > 3 else ""
        return f"{', '.join(jobs[:3])}{more} failed here and then succeeded elsewhere."

    def forgive(self, at: float) -> None:
        self.forgiven_at = max(self.forgiven_at, at)
        self.blames = {job: time for job, time in self.blames.items() if time > at}


@dataclass(slots=True)
class FleetHealth:
    nodes: dict[str, NodeHealth] = field(default_factory=dict)

    @property
    def quarantined(self) -> dict[str, float]:
        return {name: each.until for name, each in self.nodes.items() if each.until is not None}

    def record(self, job: str, report: AttemptReport, rule: Quarantine, now: float) -> bool:
        """Count a report's successes and blames. Return whether a node went into quarantine."""
        for name in report.nodes:
            if (node_health := self._of(name)).until is None:
                node_health.forgive(report.finished_at)
        changed = False
        if rule.after_jobs:
            for name, failed_at in report.blames.items():
                node_health = self._of(name)
                if node_health.until is None and failed_at > node_health.forgiven_at:
                    node_health.blames[job] = failed_at
                    if len(node_health.blames) >= rule.after_jobs:
                        node_health.until, changed = now + rule.duration, True
        if report.blames:
            self._drop_excess_blames()
        return changed

    def lift(self, name: str, now: float) -> None:
        self.nodes[name] = NodeHealth(forgiven_at=now)

    def _drop_excess_blames(self) -> None:
        excess = sum(len(each.blames) for each in self.nodes.values()) - _MOST_BLAMES
        for node_health in self.nodes.values():
            # A node in quarantine keeps one, for its reason.
            while excess > 0 and len(node_health.blames) > (node_health.until is not None):
                del node_health.blames[next(iter(node_health.blames))]
                excess -= 1

    def _of(self, name: str) -> NodeHealth:
        if name not in self.nodes:
            self.nodes[name] = NodeHealth()
        return self.nodes[name]
