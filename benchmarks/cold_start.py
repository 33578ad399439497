"""`mulligan run -- true` with no stack running, beside the start of its server alone."""

import statistics

import rigs
from rigs import timed

from mulligan.client.internal.pool.connection import connect_to
from mulligan.worker.embedded.binary import temporal_program
from mulligan.worker.embedded.server import free_ports, server_command, server_environment

REPEATS = 7


async def server_alone(rig):
    """Until it answers a call."""
    port, ui_port = free_ports(2)
    command = server_command(await temporal_program(print), rig.folder / "alone.db", port, ui_port)

    async def answers():
        return await (await connect_to({"target_host": f"127.0.0.1:{port}"})).count_workflows()

    rig.start("server", *command, env=server_environment())
    await rigs.until(answers, pause=0.02)


async def measure():
    """Each time in a new home."""
    alone, whole = [], []
    for _ in range(REPEATS):
        with rigs.new_rig() as rig:
            alone.append(await timed(server_alone(rig)))
        with rigs.new_rig() as rig:
            env = rigs.plain_environment() | {"MULLIGAN_HOME": str(rig.folder)}
            whole.append(await timed(rigs.run_command("run", "--", "true", env=env)))
    server, run = statistics.median(alone), statistics.median(whole)
    return {"serverSeconds": server, "runSeconds": run, "runOverServer": run / server}
