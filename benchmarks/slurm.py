"""Slurm on loopback, tuned for throughput. It needs Debian's slurm-wlm and munge, and root."""

import asyncio
import os
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager

from rigs import SLOTS, new_rig, until

from mulligan.activities.tasks import for_each
from mulligan.worker.embedded.server import free_ports

CONFIG = """
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,default_queue_depth=1000
NodeName={host} NodeAddr=127.0.0.1 CPUs={slots} RealMemory=20000 State=UNKNOWN
PartitionName=p Nodes={host} Default=YES MaxTime=INFINITE State=UP
"""


def why_skipped():
    if missing := [each for each in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(each)]:
        return f"{', '.join(missing)} not installed"
    return "its daemons need root" if os.geteuid() else None


async def _output(*command, env):
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return (await process.communicate())[0].decode()


@asynccontextmanager
async def slurm():
    with new_rig() as rig:
        folder, host = rig.folder, socket.gethostname().partition(".")[0]
        key = folder / "munge.key"
        folder.chmod(0o755)
        for name in ("state", "spool"):
            (folder / name).mkdir()
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        (folder / "slurm.conf").write_text(
            CONFIG.format(host=host, folder=folder, slots=SLOTS, ports=free_ports(2))
        )
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        files = {
            "key-file": key,
            "socket": "munge.socket",
            "pid-file": "munge.pid",
            "seed-file": "munge.seed",
        }
        rig.start(
            "munged", "munged", "--foreground", *(f"--{flag}={folder / name}" for flag, name in files.items())
        )
        await until(lambda: asyncio.to_thread((folder / "munge.socket").exists))
        rig.start("slurmctld", "slurmctld", "-D", env=env)
        rig.start("slurmd", "slurmd", "-D", env=env)

        async def is_idle():
            return "idle" in await _output("sinfo", "--noheader", env=env)

        def completed():
            return (folder / "completed").read_text().count("JobState=COMPLETED")

        async def run(count, *, as_array=False):
            goal, submit = completed() + count, ["sbatch", "--wrap=true", f"--chdir={folder}"]
            batches = [[f"--array=0-{count - 1}"]] if as_array else [[]] * count
            answers = await for_each(batches, lambda flags: _output(*submit, *flags, env=env))
            assert all("Submitted" in each for each in answers), set(answers)
            async with asyncio.timeout(600):
                while completed() < goal:
                    await asyncio.sleep(0.01 if count == 1 else 0.1)

        await until(is_idle)
        rig.run = run
        await run(3)
        yield rig
