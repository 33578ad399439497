"""The jobs that `--dependency` makes a script wait for, some of which only the pool can name."""

from collections.abc import Mapping

from mulligan.adapters.slurm.job_ids import among, is_numeric, is_own_number
from mulligan.client import ArrayRecord, Client, this_person
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.job import MOST_PREDECESSORS

# An ended job is known by its plain number for this long.
NUMBERS_LAST = "1d"


async def predecessors(
    client: Client, asked: Mapping[str, list[str]], name: str, *, is_array: bool
) -> dict[str, list[str]]:
    """Return the ids that follow each kind of dependency. `singleton` becomes part of `afterany`."""
    listed: list[str] = []
    if any(is_own_number(each) for ids in asked.values() for each in ids):
        listed = [each.id for each in await client.list_jobs(since=NUMBERS_LAST, brief=True)]
    found = {kind: [among(each, listed) for each in ids] for kind, ids in asked.items()}
    for each in list(found.get("aftercorr", ())):
        if not (is_array and isinstance(await client.get(each), ArrayRecord)):
            found["aftercorr"].remove(each)
            found.setdefault("afterok", []).append(each)
    if found.pop("singleton", None) is not None:
        alike = await client.list_jobs(name=name, unfinished=True, brief=True)
        own = [
            each.id
            for each in sorted(alike, key=lambda each: each.submitted_at, reverse=True)
            if is_numeric(each.id)
            and "." not in each.id
            and user_of(each.submitted_by) == user_of(this_person())
        ]
        # The latest of them wait for the rest.
        found.setdefault("afterany", []).extend(own[: MOST_PREDECESSORS // 2])
    return found
