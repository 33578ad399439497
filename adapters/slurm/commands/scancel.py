"""`scancel`, of jobs that are named."""

import re

from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.job_ids import our_id
from mulligan.client import BlockingClient, InputError
from mulligan.engine.spec.index_ranges import parse_array

_FLAGS = Flags("quiet/Q")


def main(words: list[str]) -> None:
    """Cancel the named jobs. One id that is wrong does not spare the others."""
    _, written = _FLAGS.read(words, anywhere=True)
    if not (ids := [each for word in written for each in _ids_in(word)]):
        raise InputError("name the jobs. `mulligan cancel --set` cancels a job set.")
    client, errors = BlockingClient.connect(), []
    for job_id in ids:
        try:
            client.cancel(job_id)
        except InputError as error:
            errors.append(str(error).replace("add force=True", "use `mulligan cancel --force`"))
    if errors:
        raise InputError("\n".join(errors))


def _ids_in(written: str) -> list[str]:
    """Expand a list of ids, which may hold ranges as `squeue` prints them: `31000000_[2-9]`."""
    ids = []
    for entry in re.findall(r"(?:\[[^]]*\]|[^,])+", written):
        if not (ranges := re.fullmatch(r"([0-9]+)_\[(.*)\]", entry)):
            ids.append(our_id(entry))
            continue
        try:
            ids += (our_id(f"{ranges[1]}_{index}") for index in parse_array(ranges[2]).indices)
        except ValueError as error:
            raise InputError(f"{entry[:60]}: {error}") from None
    return ids
