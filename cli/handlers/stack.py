"""The commands of the embedded stack: `up`, `down` and `ui`."""

import asyncio
import os
import stat
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing

from mulligan.activities.node.dirs import NodeDirs, mulligan_home
from mulligan.activities.node.options import NodeOptions, Secret
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.tasks import background, logging_failures
from mulligan.cli.args import input_files
from mulligan.cli.args.webhook_flags import warn_of_missing_urls
from mulligan.cli.browser import open_in_browser
from mulligan.cli.handlers.config import apply_and_tell
from mulligan.cli.render.terminal import print_json, say, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import (
    configured_server,
    connect_to,
    first_that_answers,
    plain_errors,
)
from mulligan.client.internal.pool.key_files import fleet_key_file, read_key_file
from mulligan.client.internal.pool.stack_files import StackAddress, StackFiles, is_locked
from mulligan.client.internal.views.temporal_ui import ui_url
from mulligan.engine.attempt.folder_names import safe_name
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.reports.findings import of_privacy
from mulligan.engine.words import count
from mulligan.web.server import WebServer
from mulligan.worker.embedded.detach import Release
from mulligan.worker.embedded.home_claim import HomeInUseError
from mulligan.worker.embedded.hosted_pool import stop_left_pilots
from mulligan.worker.embedded.launcher import Launcher
from mulligan.worker.embedded.listener import last_access, listening, parse_listen
from mulligan.worker.embedded.stack_client import AdmissionRequest, ToldToStopError, stack_session
from mulligan.worker.embedded.up_clients import (
    is_listening,
    like_running_up,
    present_clients,
    present_groups,
    repeats_earlier_up,
    stop_ups,
    stop_ups_elsewhere,
)
from mulligan.worker.host import warnings_about
from mulligan.worker.node_agent import check_secrets_are_private, obstacle_to_people
from mulligan.worker.node_ending import stop_node
from mulligan.worker.pilots.groups import KnownGroup, learn_groups
from mulligan.worker.telemetry import TelemetryOptions


async def up(
    files: list[str],
    pool: str,
    telemetry: TelemetryOptions,
    node_options: NodeOptions,
    webhooks: dict[str, Secret],
    release: Release | None,
    launcher: Launcher,
    *,
    listen: str | None,
    slurm: str | None,
    as_json: bool,
) -> None:
    """Run the embedded stack. With `release`, go on in the background once it is ready."""
    bundle = input_files.read(files, config=True, nodes=True)
    if server := configured_server():
        fix = "unset TEMPORAL_ADDRESS"
        if (
            (file := fleet_key_file())
            and (access := read_key_file(file).server)
            and access.address == server["target_host"]
        ):
            fix = f"use another MULLIGAN_HOME, or do without the access file {file}"
        warn(f"other commands will use {server['target_host']}, not this stack, until you {fix}.")
    for warning in warnings_about(*bundle.nodes):
        warn(warning)
    stack = StackFiles(mulligan_home())
    groups, inherited = input_files.groups_in(bundle, slurm), InheritedEnvironment.of_this_process()
    if release and (host := stack.other_host()) and await _answers_elsewhere(stack):
        async with pool_named(pool) as client:
            if bundle.nodes or {each.name for each in groups} - {each.name for each in await client.groups()}:
                raise HomeInUseError(stack, host)
            await apply_and_tell(client, bundle)
        tell(f"The stack was already up, on {host}, and keeps its flags. Stop it with `mulligan down`.")
        return
    wanted = None if listen is None else parse_listen(listen)
    if wanted and not os.geteuid():
        check_secrets_are_private(node_options := _for_people(node_options, stack))
    request = AdmissionRequest(
        command="up",
        pool=pool,
        nodes=tuple(bundle.nodes),
        groups=await learn_groups(groups, inherited, present_groups(stack)),
        inheritance=inherited,
        telemetry=telemetry,
        node_options=node_options,
        listen=listen,
        webhooks=webhooks,
    )
    if release:
        request = like_running_up(stack, request)
    async with (
        stack_session(stack.home, request, launcher, tell) as stack_client,
        AsyncExitStack() as resources,
    ):
        if telemetry.metrics and telemetry.metrics != stack_client.stack.metrics:
            raise InputError("--metrics: the stack was started without that. Stop its other commands first.")
        if (privacy := of_privacy(stack_client.stack.open_because)).fix:
            warn(f"{privacy.message} {privacy.fix}")
        is_repeat = release and repeats_earlier_up(stack, stack_client.name, request)
        if wanted and not is_repeat:
            if is_listening(stack, but_for=stack_client.name):
                raise InputError("--listen: another `up` listens already, for every pool. Leave it out.")
            await resources.enter_async_context(listening(stack, stack_client.stack, wanted))
        if not is_listening(stack) and (last := last_access(stack)):
            warn(
                f"without --listen, nobody gets in at {last.address}. "
                f"If you mean that, remove {stack.access}."
            )
        access = last_access(stack) if request.listen is not None else None
        listens_at = access.address if access else None
        # A repeated `up` exits, and its page would go with it.
        page = None if is_repeat else await _serve_page(resources, pool, stack_client.stack)
        await _apply_and_describe(
            stack_client.stack, pool, bundle, request.groups, listens_at, page, as_json=as_json
        )
        if not release:
            tell("Ready. Press Ctrl-C to stop.")
        elif is_repeat:
            tell("The stack was already up. Stop it with `mulligan down`. `mulligan web` serves its page.")
            return
        else:
            tell("Ready. Stop it with `mulligan down`.")
            release(stack.log)
        try:
            await stack_client.watch_stack()
        except ToldToStopError:
            tell("Stopping, as `mulligan down` asked.")


async def _serve_page(resources: AsyncExitStack, pool: str, stack: StackAddress) -> str:
    server = resources.enter_context(closing(WebServer(pool, temporal=stack.address)))

    async def serve() -> None:
        with logging_failures("The web page has stopped, and jobs go on", Exception):
            await server.serve()

    await resources.enter_async_context(background(serve()))
    return server.url()


async def _answers_elsewhere(stack: StackFiles) -> bool:
    entrance = stack.read_entrance()
    return bool(entrance and await asyncio.to_thread(first_that_answers, entrance.addresses))


def _for_people(options: NodeOptions, stack: StackFiles) -> NodeOptions:
    """Have root's own nodes run people's jobs, if those can reach their folders."""
    if obstacle := obstacle_to_people(stack.home.parent):
        warn(f"this machine will run no person's jobs: {obstacle}.")
        return options
    for folder in (*reversed(stack.home.parents), stack.home):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o711)
    stack.make_private()
    stack.home.chmod(stack.home.stat().st_mode | stat.S_IXGRP | stat.S_IXOTH)
    return options.but(people_file=str(stack.people))


async def _apply_and_describe(
    stack: StackAddress,
    pool: str,
    bundle: Bundle,
    groups: Sequence[KnownGroup],
    listens_at: str | None,
    page: str | None,
    *,
    as_json: bool,
) -> None:
    client = PoolClient(await connect_to({"target_host": stack.address}), pool)
    with plain_errors(client.client):
        config = input_files.check_config(bundle, await client.config())
        warn_of_missing_urls(pool, config.webhooks)
        await apply_and_tell(client, bundle)
        nodes = [node.name for node in await client.nodes()]
    access_file = str(StackFiles(mulligan_home()).access) if listens_at else None
    if as_json:
        listener = {"listen": listens_at, "accessFile": access_file} if listens_at else {}
        grouped = {"groups": [each.spec.name for each in groups]} if groups else {}
        print_json(
            {"address": stack.address, "ui": stack.ui, "web": page, "pool": pool, "nodes": nodes}
            | listener
            | grouped
        )
        return
    say(f"Temporal  {stack.address}\nUI        {stack.ui}\nPool      {pool}")
    if nodes or not groups:
        say(f"Nodes     {', '.join(nodes)}")
    for group in groups:
        say(f"Group     {group.describe()}")
    if listens_at:
        say(f"Listens   {listens_at}\nAccess    {access_file}")
    if page:
        say(f"Web page  {page}")


async def down(pool: str | None) -> None:
    stack = StackFiles(mulligan_home())
    if host := stack.other_host():
        has_stopped = await stop_ups_elsewhere(stack, host, pool)
        tell(
            f"The stack on {host} has stopped."
            if has_stopped
            else f"The stack goes on, on {host}, for other commands."
        )
        if has_stopped:
            await _stop_pilots_left_in(stack)
        return
    clients = present_clients(stack)
    if not (clients or is_locked(stack.lock)):
        tell(f"No embedded stack runs in {stack.home}.")
        await _stop_pilots_left_in(stack)
        return
    ups = [each for each in clients if each.request.command == "up" and pool in (None, each.request.pool)]
    await stop_ups(stack, [each.files for each in ups])
    if not (left := [each.request for each in present_clients(stack)]):
        tell("The stack has stopped.")
        await _stop_pilots_left_in(stack)
        return
    tell("Stopped `up`." if ups else f"No `up` runs{f' pool {pool}' if pool else ''}.")
    if runs := sum(each.command == "run" for each in left):
        tell(f"The stack goes on for {count(runs, '`mulligan run` command')}, and stops after the last.")
    if pools := sorted({each.pool for each in left if each.command == "up"}):
        tell(f"The stack goes on for the `up` of pool {', '.join(pools)}.")


async def _stop_pilots_left_in(stack: StackFiles) -> None:
    found = await stop_left_pilots(stack.home)
    left = [each for each in found if each.state != "ended"]
    if ended := len(found) - len(left):
        tell(f"Cleared {count(ended, 'pilot')} that the stack had left.")
    if left:
        causes = "\n".join(f"{each.order.name}: {each.words or 'it is still ending.'}" for each in left)
        raise UnavailableError(
            f"{count(len(left), 'pilot')} may still run. `mulligan down` tries again.\n{causes}"
        )


async def down_node(name: str, pool: str | None) -> None:
    folders = mulligan_home().glob(f"nodes/{safe_name(pool) if pool else '*'}/{safe_name(name)}")
    found = [NodeDirs(each) for each in folders]
    if any((each.root / "embedded").exists() for each in found):
        raise InputError(
            f"node {name} belongs to the embedded stack. Use `mulligan drain`, or `mulligan down` alone."
        )
    await asyncio.gather(*map(stop_node, found))
    tell(f"Node {name} has stopped." if found else f"No node named {name} runs on this machine.")


async def ui(job: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        url = await ui_url(JobClient(client), job)
    if as_json:
        print_json({"url": url})
        return
    say(url)
    open_in_browser(url).join()
