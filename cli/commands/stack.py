"""The flags and help of the commands that run a stack or a part of a fleet."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from mulligan.activities.node.cleanup_defaults import KEEP_LOGS, KEEP_SCRATCH
from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    AllowUnsignedFlag,
    CpuFlag,
    FileArguments,
    FilesFlag,
    GpuFlag,
    HealthCheckFlag,
    JsonFlag,
    KeepLogsFlag,
    KeepScratchFlag,
    LogFormatFlag,
    LogLevelFlag,
    MemoryFlag,
    MetricsFlag,
    OnlyPoolFlag,
    PoolFlag,
    SecretsFlag,
    SecretsForFlag,
    SlurmFlag,
    WebhooksFlag,
)
from mulligan.engine.errors import InputError
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


class _WithOptionalAddress(TyperCommand):
    """A command whose `--listen` may stand alone, which Typer has no way to say."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_alone(following: str) -> bool:
            return following.startswith("-") or following.endswith((".yaml", ".yml", ".json"))

        pairs = zip(args, [*args[1:], "-"], strict=False)
        return super().parse_args(
            ctx, [f"{word}=" if word == "--listen" and is_alone(after) else word for word, after in pairs]
        )


@app.command(epilog=examples("up"), cls=_WithOptionalAddress)
def up(
    more: FileArguments = None,
    files: FilesFlag = None,
    detached: Annotated[
        bool, Option("--detach", help="Return once it is ready, and leave it running until `down`.")
    ] = False,
    listen: Annotated[
        str | None,
        Option(
            metavar="[HOST][:PORT]",
            help="Let other machines in, over mutual TLS, and write their access file.",
        ),
    ] = None,
    slurm: SlurmFlag = None,
    allow_unsigned: AllowUnsignedFlag = False,
    secrets: SecretsFlag = None,
    secrets_for: SecretsForFlag = None,
    webhooks: WebhooksFlag = None,
    keep_scratch: KeepScratchFlag = KEEP_SCRATCH,
    keep_logs: KeepLogsFlag = KEEP_LOGS,
    health_check: HealthCheckFlag = None,
    metrics: MetricsFlag = None,
    log_format: LogFormatFlag = "text",
    log_level: LogLevelFlag = "info",
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run Temporal, its UI, the web page, the control worker and local nodes, until Ctrl-C or `down`."""
    from mulligan.cli import session
    from mulligan.cli.args import server_flags
    from mulligan.cli.args.webhook_flags import webhook_urls
    from mulligan.cli.handlers import stack
    from mulligan.worker.embedded.detach import detach
    from mulligan.worker.embedded.launcher import ready_launcher

    telemetry = server_flags.telemetry(log_format, log_level, metrics)
    node_options = server_flags.node_options(
        allow_unsigned, secrets, secrets_for, keep_scratch, keep_logs, health_check
    )
    urls = webhook_urls(webhooks)
    release = detach() if detached else None
    with ready_launcher(even_with_a_fleet=True) as launcher:
        session.execute(
            stack.up(
                (files or []) + (more or []),
                pool,
                telemetry,
                node_options,
                urls,
                release,
                launcher,
                listen=listen,
                slurm=slurm,
                as_json=as_json,
            ),
            serves=True,
        )


@app.command(epilog=examples("down"))
def down(
    node: Annotated[
        str | None, Option(metavar="NAME", help="Instead, drain and stop this machine's node of that name.")
    ] = None,
    pool: OnlyPoolFlag = None,
) -> None:
    """Stop `up` as Ctrl-C would, and wait until it has stopped."""
    from mulligan.cli import session
    from mulligan.cli.handlers import stack

    session.execute(stack.down_node(node, pool) if node is not None else stack.down(pool))


@app.command(epilog=examples("web"))
def web(
    job: Annotated[
        str | None, Argument(metavar="[JOB]", help="Begin at this job.", show_default=False)
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Default: 8244, or else any free one.")
    ] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Serve a page of jobs, sweeps and the fleet, to you alone, until Ctrl-C."""
    from mulligan.cli import session
    from mulligan.cli.handlers import web as handler

    session.execute(handler.web(job, port, pool, as_json=as_json), serves=True)


@app.command(epilog=examples("ui"))
def ui(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="A job's id.", show_default=False)] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Print the address of Temporal's UI, or of a job in it, and open it in a browser."""
    from mulligan.cli import session
    from mulligan.cli.handlers import stack

    session.execute(stack.ui(job, pool, as_json=as_json))


@app.command(epilog=examples("key"))
def key(
    shared: Annotated[
        bool, Option("--shared", help="Make the key that a fleet's nodes and operators share.")
    ] = False,
    accounts: Annotated[
        list[str] | None,
        Option("--for", metavar="ACCOUNT", help="As an operator, make and list a person's key."),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="With --for: write it here.")] = None,
    removed: Annotated[
        list[str] | None, Option("--remove", metavar="ACCOUNT", help="As an operator, shut a person out.")
    ] = None,
    renew: Annotated[
        bool, Option("--renew", help="Accept the nodes' key, after the shared key has changed.")
    ] = False,
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Make your own key, with which nodes run your jobs as you."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import keys

    if (
        len(asked := flags.given(**{"shared": shared, "for": accounts, "remove": removed, "renew": renew}))
        > 1
    ):
        raise InputError(f"--{' and --'.join(asked)} do not go together. Give one.")
    if len(accounts or ()) != 1:
        flags.refuse("goes with one --for", output=output)
    if shared:
        keys.make_shared()
    elif accounts:
        keys.issue(accounts, output)
    elif removed:
        keys.remove(removed)
    else:
        session.execute(keys.make_own(pool, renew=renew))


@app.command(epilog=examples("worker"))
def worker(
    slurm: SlurmFlag = None,
    files: Annotated[
        list[str] | None, Option("--file", "-f", metavar="FILE", help="Take NodeGroups from this file.")
    ] = None,
    secrets: SecretsFlag = None,
    secrets_for: SecretsForFlag = None,
    health_check: HealthCheckFlag = None,
    webhooks: WebhooksFlag = None,
    metrics: MetricsFlag = None,
    log_format: LogFormatFlag = "text",
    log_level: LogLevelFlag = "info",
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Run a pool's control worker against a Temporal server."""
    from mulligan.cli import session
    from mulligan.cli.args import flags, input_files, server_flags
    from mulligan.cli.args.webhook_flags import webhook_urls
    from mulligan.cli.handlers import servers

    telemetry = server_flags.telemetry(log_format, log_level, metrics)
    groups = input_files.groups_in(input_files.read_groups(files or []), slurm)
    if not groups:
        flags.refuse(
            "is for pilots. Add --slurm or a file of groups", secret=secrets, health_check=health_check
        )
    options = server_flags.node_options(False, secrets, secrets_for, KEEP_SCRATCH, KEEP_LOGS, health_check)
    work = servers.worker(pool, telemetry, webhook_urls(webhooks), groups, options)
    session.execute(work, serves=True, observed=True)


@app.command(epilog=examples("node"))
def node(
    name: Annotated[
        str | None,
        Option(
            metavar="TEXT", help="The node's name. Default: the host's. Kubernetes: a prefix for its nodes."
        ),
    ] = None,
    file: Annotated[
        str | None, Option("--file", "-f", metavar="FILE", help="Take the Node from this file.")
    ] = None,
    cpu: CpuFlag = None,
    memory: MemoryFlag = None,
    gpu: GpuFlag = None,
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Any other countable resource.")
    ] = None,
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A label for selectors.")] = None,
    taint: Annotated[
        list[str] | None, Option(metavar="KEY[=VALUE][:EFFECT]", help="Keeps other jobs off.")
    ] = None,
    ignore_images: Annotated[
        bool, Option("--ignore-images", help="Run jobs that name an image as plain processes.")
    ] = False,
    shared_dir: Annotated[
        Path | None, Option(metavar="DIR", help="A shared folder for logs and checkpoints.")
    ] = None,
    log_limit: Annotated[str, Option(metavar="SIZE", help="The most that one attempt's log keeps.")] = "64Mi",
    address: Annotated[
        str | None, Option(metavar="HOST", help="Where a gang's replicas reach this node.")
    ] = None,
    run_as: Annotated[str | None, Option(metavar="USER", help="Run jobs as this user. Needs root.")] = None,
    access: Annotated[
        str | None, Option(metavar="FILE", help="The access file of a stack that listens.")
    ] = None,
    people: Annotated[
        Path | None,
        Option(metavar="FILE", help="The list of people's keys. Default: `people` in MULLIGAN_HOME."),
    ] = None,
    walltime: Annotated[
        str | None,
        Option(
            metavar="TIME", help="How long this machine lasts. It gets only jobs that fit, and drains before."
        ),
    ] = None,
    pilot: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Be a group's pilot, from its ticket. With -, read that and go on in the background.",
        ),
    ] = None,
    kubernetes: Annotated[
        bool, Option("--kubernetes", help="Offer a cluster's nodes instead, and run jobs as pods.")
    ] = False,
    kubeconfig: Annotated[
        Path | None,
        Option(metavar="FILE", help="Kubernetes: default $KUBECONFIG, in-cluster, ~/.kube/config."),
    ] = None,
    context: Annotated[
        str | None, Option(metavar="NAME", help="Kubernetes: the kubeconfig's context.")
    ] = None,
    selector: Annotated[
        str | None, Option(metavar="LABELS", help="Kubernetes: only these nodes, as for kubectl -l.")
    ] = None,
    namespace: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Kubernetes: where pods may go. The first is the default."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="PRIVILEGE", help="Kubernetes: privileged, host-paths or host-namespaces."),
    ] = None,
    checkpoint_claim: Annotated[
        str | None, Option(metavar="NAME", help="Kubernetes: a volume claim for checkpoints.")
    ] = None,
    sample_memory: Annotated[
        bool, Option("--sample-memory", help="Kubernetes: read pods' memory from the kubelets.")
    ] = False,
    store_image: Annotated[
        str | None, Option(metavar="IMAGE", help="Kubernetes: Mulligan's image, to move inputs and outputs.")
    ] = None,
    store_secret: Annotated[
        str | None, Option(metavar="NAME", help="Kubernetes: a Secret with the store's AWS_* variables.")
    ] = None,
    allow_unsigned: AllowUnsignedFlag = False,
    secrets: SecretsFlag = None,
    secrets_for: SecretsForFlag = None,
    keep_scratch: KeepScratchFlag = KEEP_SCRATCH,
    keep_logs: KeepLogsFlag = KEEP_LOGS,
    health_check: HealthCheckFlag = None,
    metrics: MetricsFlag = None,
    log_format: LogFormatFlag = "text",
    log_level: LogLevelFlag = "info",
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Offer this machine, or a Kubernetes cluster, to a pool. What is not given is measured."""
    from mulligan.activities.node.kubernetes.options import ClusterOptions
    from mulligan.cli import session
    from mulligan.cli.args import flags, server_flags
    from mulligan.cli.handlers import servers
    from mulligan.client.internal.pool.key_files import ACCESS_VARIABLE

    if pilot:
        from mulligan.cli.handlers import pilots

        flags.refuse(
            "comes from a pilot's ticket. Remove it",
            name=name,
            file=file,
            cpu=cpu,
            memory=memory,
            gpu=gpu,
            access=access,
        )
        ticket, release = pilots.take_ticket(pilot)
        session.execute(
            pilots.serve(ticket, server_flags.telemetry(log_format, log_level, metrics), release),
            serves=True,
            observed=True,
        )
    if access:
        os.environ[ACCESS_VARIABLE] = access
    fields = flags.given(
        resources=flags.given(cpu=cpu, memory=memory, gpu=gpu) | flags.pairs("--resource", resource),
        labels=flags.pairs("--label", label),
        taints=[flags.taint(each) for each in taint or ()],
        ignoreImages=ignore_images,
    )
    telemetry, most_log = (
        server_flags.telemetry(log_format, log_level, metrics),
        flags.memory("--log-limit", log_limit),
    )
    node_options = server_flags.node_options(
        allow_unsigned, secrets, secrets_for, keep_scratch, keep_logs, health_check, for_pods=kubernetes
    )
    if kubernetes:
        flags.refuse(
            "is for a machine. Remove it, or --kubernetes",
            file=file, cpu=cpu, memory=memory, gpu=gpu, resource=resource, ignore_images=ignore_images,
            shared_dir=shared_dir, address=address, run_as=run_as, health_check=health_check,
            walltime=walltime,
        )  # fmt: skip
        options = ClusterOptions(
            kubeconfig=kubeconfig,
            context=context,
            selector=selector,
            prefix=name,
            namespaces=tuple(namespace or ()),
            allowed=flags.privileges(allow),
            checkpoint_claim=checkpoint_claim,
            samples_memory=sample_memory,
            store_image=store_image,
            store_secret=store_secret,
        )
        if not store_image:
            flags.refuse("needs --store-image", store_secret=store_secret)
        base = flags.node_spec(name or "kubernetes", None, fields)
        work = servers.cluster(
            base, options, pool, telemetry, node_options, log_limit=most_log, people=people
        )
    else:
        flags.refuse(
            "is for a cluster. Add --kubernetes",
            kubeconfig=kubeconfig, context=context, selector=selector, namespace=namespace, allow=allow,
            checkpoint_claim=checkpoint_claim, sample_memory=sample_memory, store_image=store_image,
            store_secret=store_secret,
        )  # fmt: skip
        work = servers.node(
            flags.node_spec(name, file, fields),
            pool,
            telemetry,
            node_options,
            shared_dir=shared_dir,
            log_limit=most_log,
            address=address,
            run_as=run_as,
            people=people,
            walltime=flags.walltime(walltime),
        )
    session.execute(work, serves=True, observed=True)
