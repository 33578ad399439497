"""The flags of `submit` that hold for all its jobs, those of files too."""

from typing import NamedTuple, Self

from mulligan.cli.args import command_job, flags
from mulligan.client.internal.files.schedule_checks import check_zone
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.spec.job import SetTerms
from mulligan.engine.spec.job_conflicts import conflicts_in


class SetFlags(NamedTuple):
    job_set: str | None
    after: tuple[str, ...]
    secrets: dict[str, str]
    schedule: str | None

    @classmethod
    def parse(cls, job_set: str | None, after: list[str], secrets: list[str], schedule: str | None) -> Self:
        named = flags.pairs("--secret", [each if "=" in each else f"{each}={each}" for each in secrets])
        fields = flags.given(jobSetId=job_set, after=after, secrets=named, schedule=schedule)
        [(spec, origin)] = command_job.bundle_of(["true"], fields).jobs
        if spec.schedule:
            check_zone(spec.schedule, origin)
        return cls(spec.job_set_id, spec.after, spec.secrets, spec.schedule)

    def apply_to(self, bundle: Bundle) -> None:
        for position, (spec, origin) in enumerate(bundle.jobs):
            spec = spec.but(
                job_set_id=self.job_set or spec.job_set_id,
                after=(*spec.after, *self.after),
                secrets=spec.secrets | self.secrets,
            )
            if self.schedule and origin.file:
                terms = (spec.set_terms or SetTerms()).but(schedule=self.schedule, document=origin.file)
                spec = spec.but(set_terms=terms)
            elif self.schedule:
                spec = spec.but(schedule=self.schedule)
            bundle.errors.add(origin, *conflicts_in(spec))
            bundle.jobs[position] = spec, origin
        bundle.raise_errors()
