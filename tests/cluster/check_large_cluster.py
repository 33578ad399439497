"""500 nodes, whose agent reaches Temporal through an nginx with its default limits."""

import asyncio
import subprocess
from contextlib import contextmanager

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine import names
from mulligan.worker.embedded.server import free_ports
from support.conda import programs_of
from support.waiting import until

NODES = 500
# As root, nginx would look for the group `nobody`, which Debian lacks. As another user it ignores `user`.
CONFIG = """
user root root; daemon off; master_process off; pid nginx.pid; error_log error.log; events {{}}
http {{
  access_log access.log;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {{ listen 127.0.0.1:{port}; http2 on; location / {{ grpc_pass grpc://{upstream}; }} }}
}}
"""


@contextmanager
def nginx(folder, upstream):
    [port] = free_ports(1)
    folder.mkdir()
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, upstream=upstream))
    program = programs_of("nginx", "nginx >=1.25.1,<2") / "nginx"
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as server:
        try:
            until((folder / "nginx.pid").exists)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


async def own_calls_of(address, pool, node):
    """The polls on a node's own task queue, and the calls that its session has open."""
    client = await connect_to({"target_host": address})
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=names.node_task_queue(pool, node)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    session = await client.get_workflow_handle(names.node_id(pool, node)).describe()
    pollers = (await client.workflow_service.describe_task_queue(request)).pollers
    return [*pollers, *session.raw_description.pending_activities]


@pytest.mark.timeout(900)
def test_500_nodes_join_run_jobs_and_leave_through_one_connection(site, tmp_path):
    site.apply("{kind: Settings, nodeLostAfter: 60s}")
    for number in range(NODES):
        site.kubelet.add_node(f"n{number}", labels={"number": str(number)})
    address, pool = (site.user.env[name] for name in ("TEMPORAL_ADDRESS", "MULLIGAN_POOL"))

    def states():
        return [node.state for node in site.nodes().values()]

    with nginx(tmp_path / "nginx", address) as proxy:
        site.host.env["TEMPORAL_ADDRESS"] = proxy
        agent = site.host.start("node", "--kubernetes")
        until(lambda: "Ready" in agent.said(), seconds=240)
        assert f"offers {NODES} nodes" in agent.said()
        jobs = site.submit(
            *({"image": "any", "command": "echo hello", "nodeSelector": {"number": str(each)}} for each in (0, 250, 499))
        )  # fmt: skip
        assert [each["attempts"][0]["node"] for each in site.ended(*jobs)] == ["n0", "n250", "n499"]
        assert site.user("logs", jobs[-1]).stdout == "hello\n"
        assert asyncio.run(own_calls_of(address, pool, "n250")) == []
        calls = (tmp_path / "nginx" / "access.log").read_text
        until(lambda: calls().count("RecordActivityTaskHeartbeat") >= 4)
        assert calls().count("RecordActivityTaskHeartbeat") < NODES / 5
        assert states() == ["Ready"] * NODES
        agent.kill()
        until(states, lambda found: found == ["Away"] * NODES, seconds=240)
