"""How one job's outputs become another's inputs: the note that says where they are, and who needs it."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Sequence

from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.errors import MulliganError
from mulligan.engine.model import Model
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.index_ranges import indices_in
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.producers import Producer

# A memo names what a job needs by this much of each digest. Two that begin alike only keep more.
MARK_LENGTH = 12
_TIME_OF_RUN = re.compile(r"-[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}Z")


class HandoverError(MulliganError):
    """Other jobs' outputs are not there, or do not fit in one folder."""


class OutputsNote(Model):
    """A job's note in the store of its outputs, which may be none. The latest attempt's counts."""

    outputs: Outputs | None = None
    # It had `cache`, or fed another job.
    is_step: bool = False


class Inputs(Model):
    """All that one job's files come from."""

    job: str
    index: int | None = None
    sent: str | None = None
    producers: tuple[Producer, ...] = ()
    working_dir: str = ""
    # What `inputs` names by its path.
    named: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: JobSpec, job: str, index: int | None) -> "Inputs":
        return cls(
            job=job,
            index=index,
            sent=spec.inputs_digest,
            producers=spec.producers,
            working_dir=spec.working_dir or "",
            named=spec.inputs if spec.producers else (),
        )

    def id_of(self, producer: Producer) -> str:
        """Return a producer's id. In a schedule, that is of the same run as this job."""
        if not (named := str(producer.id)).endswith(names.ANY_RUN):
            return named
        return named.removesuffix(names.ANY_RUN) + "".join(_TIME_OF_RUN.findall(self.job)[-1:])

    def jobs_of(self, producer: Producer) -> Iterator[tuple[str, str]]:
        """Yield each job that a producer stands for, with the folder in which its outputs arrive."""
        job, folder = self.id_of(producer), self.folder_of(producer)
        if producer.by_index and self.index is not None:
            yield names.index_id(job, self.index), folder
        elif producer.indices:
            for index in indices_in(producer.indices, 0):
                yield names.index_id(job, index), posixpath.join(folder, str(index))
        else:
            yield job, folder

    def folder_of(self, producer: Producer) -> str:
        folder = posixpath.normpath(posixpath.join(self.working_dir, producer.into))
        return "" if folder == "." else folder


def is_of_a_schedule(job: str) -> bool:
    return bool(_TIME_OF_RUN.search(job))


def notes_of(job: str) -> str:
    """Return the folder of a job's notes. That of an array's job is inside its array's."""
    whole, index = names.split_index_id(job) or (job, None)
    return hashlib.sha256(whole.encode()).hexdigest()[:32] + ("" if index is None else f"/{index}")


def note_name(attempt: AttemptId) -> str:
    """Name an attempt's note, so that the latest sorts last even if an id is used again."""
    return f"{round(attempt.submitted_at.timestamp() * 1000):015}-{attempt.number:09}"


def marks_of(spec: JobSpec, set_run: str) -> list[str]:
    """List what the store must keep of other jobs while this one is open."""
    inputs, others = Inputs(job=set_run), (*spec.producers, *spec.cache_follows)
    return list(dict.fromkeys(_mark_of(each.but(id=inputs.id_of(each))) for each in others))


def marks_of_set(specs: Sequence[JobSpec]) -> list[str]:
    """List what the store must keep while a schedule has these jobs. Their own outputs are their runs'."""
    sent = [spec.inputs_digest[:MARK_LENGTH] for spec in specs if spec.inputs_digest]
    earlier = (each for spec in specs for each in spec.producers if each.digest or each.has_succeeded)
    return list({*sent, *map(_mark_of, earlier)})


def _mark_of(producer: Producer) -> str:
    return (producer.digest or notes_of(str(producer.id)))[:MARK_LENGTH]
