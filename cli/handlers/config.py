"""`apply`, `get` and `delete`."""

import sys
from typing import Any, Literal

from mulligan.cli.args import flags, input_files
from mulligan.cli.args.webhook_flags import warn_of_missing_urls
from mulligan.cli.handlers.schedules import get_schedules
from mulligan.cli.pool_files import accept_for_pool
from mulligan.cli.render.terminal import print_columns, print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.files.yaml_files import gather_files
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.owners import change_config
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import configured_server
from mulligan.client.internal.submit import schedules
from mulligan.engine.documents.bundle import Bundle, kind_of, title_of
from mulligan.engine.errors import InputError
from mulligan.engine.model import timestamp
from mulligan.engine.pool.status import shown
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.config import Change, Document, Removal

ConfigKind = Literal["policy", "queue", "settings", "categories"]

_CONFIG_KINDS: dict[str, ConfigKind] = {
    "settings": "settings",
    "categories": "categories",
    "errorcategories": "categories",
    "policy": "policy",
    "policies": "policy",
    "retrypolicy": "policy",
    "retrypolicies": "policy",
    "queue": "queue",
    "queues": "queue",
}


def _plain(kind: str) -> str:
    return kind.lower().replace("-", "")


def _config_kind(kind: str, *others: str) -> ConfigKind:
    if _plain(kind) not in _CONFIG_KINDS:
        raise InputError(
            f"unknown kind {kind!r}. "
            f"{suggest(kind, ['settings', 'categories', 'policies', 'queues', *others])}"
        )
    return _CONFIG_KINDS[_plain(kind)]


async def apply_and_tell(pool: PoolClient, bundle: Bundle) -> None:
    if documents := bundle.change.documents:
        await change_config(pool, bundle.change)
        tell(f"Applied {', '.join(map(title_of, documents))}. This stays applied in pool {pool.name}.")


async def apply(files: list[str], pool: str, *, as_json: bool) -> None:
    bundle = await accept_for_pool(gather_files(files), pool, config=True)
    if not (documents := bundle.change.documents):
        where = ", ".join(files) or "no file given"
        raise InputError(
            f"{where}: there is nothing to apply. Give -f a file with Settings, "
            "Queue, RetryPolicy or ErrorCategories."
        )
    async with pool_named(pool) as client:
        input_files.check_config(bundle, await client.config())
        await change_config(client, bundle.change)
    if not configured_server():
        warn_of_missing_urls(pool, (each.webhook for each in bundle.change.queues))
    if as_json:
        print_json(
            {"applied": [{"kind": kind_of(each), "name": getattr(each, "name", None)} for each in documents]}
        )
    else:
        say("\n".join(f"{title_of(each)} applied" for each in documents))


async def get(kind: str, name: str | None, pool: str, *, as_json: bool) -> None:
    if state := _STATES.get(_plain(kind)):
        return await state(name, pool, as_json=as_json)
    wanted = None if kind == "all" else _config_kind(kind, "jobsets", "usage", "schedules")
    async with pool_named(pool) as client:
        config = await client.config()
    sections: dict[ConfigKind, tuple[str, list[Document]]] = {
        "settings": ("settings", [config.settings]),
        "categories": ("categories", [config.categories]),
        "policy": ("policies", list(config.all_policies.values())),
        "queue": ("queues", list(config.all_queues.values())),
    }
    chosen = dict([sections[wanted]] if wanted else sections.values())
    if name:
        known = {
            each.name: each for documents in chosen.values() for each in documents if hasattr(each, "name")
        }
        if name not in known:
            raise InputError(
                f"there is no {wanted or 'document'} {name!r}. "
                f"{suggest(name, known, 'Leave the name out to see all.')}"
            )
        chosen = {key: [known[name]] for key, documents in chosen.items() if known[name] in documents}
    written = {key: list(map(_as_written, documents)) for key, documents in chosen.items()}
    if as_json:
        print_json(
            {key: each[0] if key in ("settings", "categories") else each for key, each in written.items()}
        )
    else:
        from ruamel.yaml import YAML

        YAML().dump_all([each for documents in written.values() for each in documents], sys.stdout)
    return None


def _as_written(document: Document) -> dict[str, Any]:
    return {"kind": kind_of(document)} | document.model_dump(mode="json", exclude_none=True)


async def delete(kind: str, name: str | None, pool: str, *, queue: str | None, force: bool) -> None:
    if (singular := _plain(kind).removesuffix("s")) != "schedule":
        flags.refuse("is for a schedule. Leave it out", queue=queue, force=force)
    if singular in ("schedule", "node"):
        return await _delete_named(singular, name, pool, queue=queue, force=force)
    removal = Removal(kind=_config_kind(kind, "schedule", "node"), name=name or "")
    if bool(name) != (removal.kind in ("policy", "queue")):
        raise InputError(f"`delete {kind}` takes {'no' if name else 'a'} name.")
    change = Change(removals=(removal,))
    async with pool_named(pool) as client:
        after = (await client.config()).changed(change)
        if user := await _user_of(
            removal,
            JobClient(client),
            still_there=name in (after.all_policies if removal.kind == "policy" else after.all_queues),
        ):
            raise InputError(f"{removal.kind} {name!r} is in use by {user}")
        await change_config(client, change)
    say(f"{removal.kind} {name} deleted" if name else f"{removal.kind} reset")
    return None


async def _delete_named(kind: str, name: str | None, pool: str, *, queue: str | None, force: bool) -> None:
    if not name:
        raise InputError(f"`delete {kind}` takes a name.")
    async with pool_named(pool) as client:
        if kind == "node":
            await client.delete_node(name)
        else:
            found = await schedules.find(client.client, pool, name, queue, force=force)
            await client.client.get_schedule_handle(found.id).delete()
    say(f"{kind} {name} deleted")


async def _user_of(removal: Removal, jobs: JobClient, *, still_there: bool) -> str | None:
    """Name what still uses a document to be deleted, unless a built-in one of its name takes its place."""
    if still_there or not removal.name:
        return None
    is_policy = removal.kind == "policy"
    if job := await (jobs.search.user_of_policy if is_policy else jobs.search.user_of_queue)(removal.name):
        return f"job {job}. Wait for it, or cancel it."
    for schedule in await schedules.listings(jobs.pool.client, jobs.pool.name):
        if removal.name in (
            (schedule.retry_policy, *schedule.retry_policies) if is_policy else [schedule.queue]
        ):
            return f"schedule {schedule.name}. Delete that first."
    return None


def _priority(value: float | None) -> str | None:
    return None if value is None else f"{value:g}"


async def _get_job_sets(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await client.job_sets() if name in (None, each.job_set_id)]
    if as_json:
        print_json({"jobSets": found})
        return
    print_columns(
        found,
        {
            "QUEUE": lambda each: each.queue,
            "SET": lambda each: each.job_set_id,
            "WAITING": lambda each: each.waiting,
            "RUNNING": lambda each: each.running,
            "TOP PRIORITY": lambda each: _priority(each.top_priority),
            "BACKOFF DEADLINE": lambda each: each.backoff_deadline and timestamp(each.backoff_deadline),
        },
    )


async def _get_usage(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await client.queues() if name in (None, each.name)]
    if as_json:
        print_json({"usage": found})
        return
    print_columns(
        found,
        {
            "QUEUE": lambda each: each.name,
            "WAITING": lambda each: each.waiting,
            "RUNNING": lambda each: each.running,
            "SHARE": lambda each: f"{each.dominant_share:.0%}",
            "TOP PRIORITY": lambda each: _priority(each.top_priority),
            "IN USE": lambda each: ",".join(
                f"{resource}={shown(resource, used)}" for resource, used in each.used.items()
            ),
        },
    )


_STATES = {
    "jobsets": _get_job_sets,
    "jobset": _get_job_sets,
    "usage": _get_usage,
    "schedules": get_schedules,
    "schedule": get_schedules,
}
