"""The jobs of each set that did not succeed, since Temporal may forget one while others of its set go on."""

from dataclasses import dataclass, field

from mulligan.engine.model import Model

KEPT_SECONDS = 30 * 86400.0
MOST_A_SET = 100
MOST_JOBS = 2_000


class JobEnded(Model):
    queue: str
    job_set: str
    has_succeeded: bool


@dataclass(slots=True)
class UnsuccessfulJobs:
    # When each job ended, by its queue and set. The set that least lately had one comes first.
    sets: dict[str, dict[str, float]] = field(default_factory=dict)

    def record(self, job: str, ended: JobEnded, now: float) -> None:
        key = f"{ended.queue} {ended.job_set}"
        if ended.has_succeeded:
            if self.sets.get(key, {}).pop(job, None) and not self.sets[key]:
                del self.sets[key]
            return
        jobs = self.sets[key] = {
            each: at for each, at in self.sets.pop(key, {}).items() if at > now - KEPT_SECONDS
        }
        if len(jobs) < MOST_A_SET:
            jobs[job] = now
            while sum(map(len, self.sets.values())) > MOST_JOBS:
                del self.sets[next(iter(self.sets))]

    def of(self, queue: str | None, job_set: str, now: float) -> list[str]:
        return [
            job
            for key, jobs in self.sets.items()
            if key.partition(" ")[2] == job_set and queue in (None, key.partition(" ")[0])
            for job, at in jobs.items()
            if at > now - KEPT_SECONDS
        ]
