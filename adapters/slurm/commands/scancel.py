"""`scancel`, of jobs that are named."""

from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.client import BlockingClient, InputError

_FLAGS = Flags("quiet/Q")


def main(words: list[str]) -> None:
    """One id that is wrong does not spare the others."""
    _, written = _FLAGS.read(words, anywhere=True)
    if not (ids := [our_id(each) for word in written for each in word.split(",")]):
        raise InputError("name the jobs. `mulligan cancel --set` cancels a job set.")
    client, errors = BlockingClient.connect(), []
    for job_id in ids:
        try:
            client.cancel(job_id)
        except InputError as error:
            errors.append(str(error).replace("add force=True", "use `mulligan cancel --force`"))
    if errors:
        raise InputError("\n".join(errors))
