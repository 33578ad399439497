"""Makes a request into what a supervisor needs, and the folders that the job is given."""

import json
import os
import sys
import tempfile
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, Batch, BatchedIndex, Launch
from mulligan.activities.node.process.container import PYTHON_SITE, in_container, runs_in_container
from mulligan.activities.node.process.environment import wants_watchdog
from mulligan.activities.node.setup import NodeSetup
from mulligan.engine.attempt.keys import secret_with
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.attempt.signature import result_key
from mulligan.engine.attempt.stored_files import must_fetch
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.attempt.use_reports import first_holding
from mulligan.engine.attempt.variables import armada_variables, command_of, process_variables
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.files import S3, STDIN_FILE
from mulligan.engine.spec.interactive import INTERACTIVE_VARIABLE
from mulligan.engine.spec.job import Command, argv
from mulligan.engine.spec.own_settings import OWN_SETTINGS_VARIABLE
from mulligan.engine.spec.quantities import CPU, MEMORY, disk_in
from mulligan.engine.spec.script import script_in
from mulligan.engine.spec.thread_counts import thread_variables

_OF_THE_MACHINE = ("CUDA_VISIBLE_DEVICES", "HOSTNAME", "TMPDIR", "SLURM_CONF")
_NO_COMMAND = "echo 'This node ignores images, and the job gives no command.' >&2; exit 127"


def make_lasting_folders(request: AttemptRequest, setup: NodeSetup) -> None:
    """Make the checkpoint and log folders, which are in the shared folder if the node has one."""
    _make_writable(setup.dirs.checkpoint(request.id), setup)
    setup.dirs.note_owner_of_logs(request.id)


def _make_writable(folder: Path, setup: NodeSetup) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if setup.has_other_users:
        folder.chmod(0o700)
    if setup.user:
        setup.user.give(folder)


def _argv_of(command: Command, script_file: Path, setup: NodeSetup) -> list[str]:
    if not (script := script_in(command)):
        return argv(command)
    script_file.write_bytes(script.text.encode())
    if setup.user:
        setup.user.give(script_file)
    return script.argv(str(script_file))


def _on_pilot(pilots: dict[str, str], sent: dict[str, str]) -> dict[str, str]:
    """Give a job its `run`'s variables in place of its pilot's, which are from another shell."""
    env = {name: pilots[name] for name in _OF_THE_MACHINE if name in pilots} | sent
    if "TMPDIR" in sent and not Path(sent["TMPDIR"]).is_dir():
        env["TMPDIR"] = tempfile.gettempdir()
    return env


def _account_of_owner(request: AttemptRequest) -> str | None:
    person = signer_of(request.signature)
    return person.account if person else user_of(request.owner)


def working_dir_of(request: AttemptRequest, folder: AttemptDir) -> Path:
    return folder.scratch / (request.spec.caller_dir or "") / (request.spec.working_dir or "")


def launch_for(
    request: AttemptRequest, folder: AttemptDir, setup: NodeSetup, secrets: dict[str, str]
) -> Launch:
    """Build what a supervisor needs to start an attempt, touching only the node's own folder."""
    for writable in (folder.scratch, folder.value.parent):
        _make_writable(writable, setup)
    setup.dirs.note_owner_locally(request.id)
    inherited = setup.inheritance(request.caller)
    variables = inherited.variables()
    withheld: tuple[str, ...] = ("TEMPORAL_", "MULLIGAN_")
    if (request.spec.store or "").startswith(S3):
        # The store's credentials are the agent's own.
        withheld += ("AWS_",)
    env = {
        name: value
        for name, value in (setup.user.environment(variables) if setup.user else variables).items()
        if not name.startswith(withheld)
    }
    own = process_variables(request, str(setup.dirs.checkpoint(request.id)), str(folder.value))
    if sent := {name: own.pop(name) for name in request.spec.inherited if name in own}:
        env = _on_pilot(env, sent) if setup.is_pilot else env | sent
    own.pop(INTERACTIVE_VARIABLE, None)
    own["MULLIGAN_NODE_ADDRESS"] = setup.address
    own["MULLIGAN_NODE_CLIENT"] = str(setup.dirs.client_settings(is_own=not setup.user))
    if not (has_container := runs_in_container(request, setup)):
        own["MULLIGAN_PYTHON"] = sys.executable
        # A last slash tells the module there that the job has no path of its own.
        python_path = (env | own).get("PYTHONPATH")
        own["PYTHONPATH"] = f"{PYTHON_SITE}:{python_path}" if python_path else f"{PYTHON_SITE}/"
    if setup.trust.key and (secret := secret_with(signer_of(request.signature), setup.trust.key)):
        own["MULLIGAN_RESULT_KEY"] = result_key(secret, request.pool, request.id.job).hex()
    # The pool numbers a node's GPUs from 0. An agent that was given some of the machine's keeps to those.
    if (
        len(devices := env.get("CUDA_VISIBLE_DEVICES", "").split(",")) > max(request.gpus, default=0)
        and devices[0]
    ):
        own["CUDA_VISIBLE_DEVICES"] = ",".join(devices[gpu] for gpu in request.gpus)
    stated_cpu = request.spec.resources[CPU] if request.spec.states_cpu else None
    threads = thread_variables(stated_cpu, given := env | own)
    threads = {name: count for name, count in threads.items() if name not in given}
    own[OWN_SETTINGS_VARIABLE] = json.dumps(
        threads | dict.fromkeys((*secrets, *request.spec.matrix, *armada_variables(request)))
    )
    commands = (*request.spec.init, command_of(request) or (() if has_container else _NO_COMMAND))
    holding = first_holding(request.resources[MEMORY], request.growth, is_replica=request.spec.replicas > 1)
    launch = Launch(
        commands=[_argv_of(each, folder.script(position), setup) for position, each in enumerate(commands)],
        start_window=request.start_window,
        env=threads | env | own | secrets,
        cwd=str(working_dir_of(request, folder)),
        memory=request.first_memory_limit,
        millicores=request.resources[CPU],
        time_limit=request.time_limit,
        grace_period=request.spec.grace_period,
        umask=int(request.spec.umask, 8) if request.spec.umask else inherited.umask,
        ulimits={
            name: most if isinstance(most, int) else None
            for name, most in (request.spec.ulimits or {}).items()
        },
        cgroup_parent=None if wants_watchdog(inherited.env) else setup.cgroup_parent,
        log_dir=str(setup.dirs.log(request.id)),
        log_limit=setup.log_limit,
        stdin=str(folder.stdin_folder / STDIN_FILE) if request.spec.stdin_digest else None,
        keeps_stdout=request.spec.keeps_stdout,
        secret_names=list(secrets),
        user=setup.user.ids if setup.user else None,
        lease_counts_sleep=not setup.is_embedded,
        only_agent=os.getpid() if setup.is_pilot else None,
        awaits_fetch=must_fetch(request),
        room_table=str(setup.dirs.room_table),
        holding=list(holding) if request.growth else None,
        disk=disk_in(request.resources),
        scratch=str(folder.scratch),
        also_on_disk=[] if setup.dirs.shared else [str(setup.dirs.checkpoint(request.id))],
        owner=_account_of_owner(request),
        is_interactive=request.spec.is_interactive and not request.id.rank,
    )
    if has_container:
        return in_container(launch, request, folder, setup, defaults=threads | env, own=own | secrets)
    return launch


def batch_of(launches: dict[Path, Launch], position: int, room: int) -> Batch:
    """Put the launches of a pack's indices together, by their folders. All have the same variables' names."""
    shared = next(iter(launches.values()))
    indices = [
        BatchedIndex(
            folder=str(folder),
            changes={
                key: value for key, value in launch.items() if key != "env" and value != shared.get(key)
            },
            variables=dict(launch["env"].items() - shared["env"].items()),
        )
        for folder, launch in launches.items()
    ]
    return Batch(launch=shared, indices=indices, position=position, room=room)
