"""The shipped unit file, unchanged. The server, the control worker and the client are on the host."""

import shlex
from itertools import count

import pytest

from cgroup2.guest import ROOT, TEMPORAL_ADDRESS
from support.program import HARD_LIMIT, PROGRAM, mulligan_in
from support.server import bare_server
from support.specs import MI

UNIT = "mulligan-node.service"
LOG = "/tmp/node.log"
HUNGRY = "dd if=/dev/zero of=/dev/null bs=100M count=1"
_numbers = count()


class Node:
    def __init__(self, guest):
        self.guest, self.greeting = guest, None

    def show(self, name):
        return self.guest(f"systemctl show --value -p {name} {UNIT}")

    def after(self, command):
        """Runs the command, and waits for what the next agent says when it has joined."""
        self.guest(f"lines=$(wc -l < {LOG}); {command}; echo $((lines + 1)) > /tmp/next")
        self.greeting = self.guest.until(f"tail -n +$(cat /tmp/next) {LOG} | grep Ready")
        return self.greeting


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with bare_server(tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture(scope="module")
def guest(boot, address):
    return boot({TEMPORAL_ADDRESS: address})


@pytest.fixture(scope="module")
def user(address, tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("host"), TEMPORAL_ADDRESS=address) as program:
        program.start("worker", until_said="Ready")
        program("apply", "-f", program.file(HARD_LIMIT))
        yield program


@pytest.fixture(scope="module")
def unit(guest, user):
    settings = f"TEMPORAL_ADDRESS={TEMPORAL_ADDRESS}\nMULLIGAN_NODE_FLAGS=--name a --cpu 4 --allow-unsigned\nPATH={PROGRAM.parent}:/usr/bin"
    guest(f"mkdir /etc/mulligan; echo {shlex.quote(settings)} > /etc/mulligan/node.env")
    guest(
        f"cp {shlex.quote(str(ROOT))}/deploy/{UNIT} /etc/systemd/system; systemctl enable --no-reload {UNIT}"
    )
    guest(f"touch {LOG}; journalctl --follow -o cat -t mulligan-node >> {LOG} 2>&1 &")
    yield Node(guest)
    guest(f"systemctl stop {UNIT}")


@pytest.fixture
def node(unit):
    """The running unit. Tests share an agent where they can, since one takes a minute or more to start."""
    if unit.show("ActiveState") != "active":
        unit.after(f"systemctl start {UNIT}")
    return unit


def submit(user, command):
    return user.submit({"jobs": [{"command": command, "resources": {"memory": "64Mi"}}]})[0]


def held(user, guest, first=":"):
    """Starts a job that runs until its gate exists. Each of its starts adds its pid to GATE.pid."""
    gate = f"/tmp/gate{next(_numbers)}"
    job = submit(user, f"{first}; echo $$ >> {gate}.pid; until [ -e {gate} ]; do sleep 1; done")
    guest.until(f"test -s {gate}.pid")
    return job, gate


def attempts(user, job, *fields):
    [record] = user.json("wait", job)["jobs"]
    return [tuple(attempt[field] for field in fields) for attempt in record["attempts"]]


def assert_the_kernel_kills_and_the_retry_succeeds(user, guest):
    kills = "sed -n 's/^oom_kill //p' /proc/vmstat"
    earlier = int(guest(kills))
    assert attempts(user, submit(user, HUNGRY), "category", "memoryEnforcement") == [
        ("oom", "cgroup-v2"),
        (None, "cgroup-v2"),
    ]
    assert int(guest(kills)) > earlier


def test_the_agent_has_cgroups_and_no_privileges(guest, user, node):
    assert "Node a" in node.greeting and "limited by cgroups" in node.greeting
    assert guest(f"ps -o user= --ppid {node.show('MainPID')}") == "mulligan"


def test_an_attempt_has_the_weight_of_its_cpu(user, node):
    command = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.weight > $MULLIGAN_RESULT_FILE"
    ids = user.submit({"jobs": [{"command": command, "resources": {"cpu": 2.5, "memory": "64Mi"}}]})
    assert user.json("wait", *ids)["jobs"][0]["result"] == 250


def test_an_oom_is_retried_and_does_not_stop_the_unit(guest, user, node):
    invocation = node.show("InvocationID")
    assert_the_kernel_kills_and_the_retry_succeeds(user, guest)
    assert (node.show("ActiveState"), node.show("InvocationID")) == ("active", invocation)


@pytest.mark.parametrize(
    "restart",
    [
        f"systemctl daemon-reload; systemctl reload {UNIT}",
        f"kill -9 $(pgrep --parent $(systemctl show --value -p MainPID {UNIT}))",
    ],
    ids=["reload", "crash"],
)
def test_an_attempt_outlives_its_agent_and_the_next_agent_has_cgroups(guest, user, node, restart):
    job, gate = held(user, guest)
    assert "limited by cgroups" in node.after(restart)
    assert (
        int(guest(f"cat /sys/fs/cgroup$(cut -d: -f3 /proc/$(cat {gate}.pid)/cgroup)/memory.max")) == 64 * MI
    )
    guest(f"touch {gate}")
    assert attempts(user, job, "exitCode", "memoryEnforcement") == [(0, "cgroup-v2")]
    assert len(guest(f"cat {gate}.pid").split()) == 1
    assert_the_kernel_kills_and_the_retry_succeeds(user, guest)


def test_a_job_that_takes_its_memory_at_once_grows_in_place_while_its_agent_is_frozen(guest, user, node):
    gate = f"/tmp/gate{next(_numbers)}"
    command = f"echo $$ > {gate}.pid; until [ -e {gate} ]; do sleep 1; done; {HUNGRY}; touch {gate}.done"
    [job] = user.submit(
        {"jobs": [{"command": command, "resources": {"memory": "32Mi"}, "retryPolicy": "elastic"}]}
    )
    guest.until(f"test -s {gate}.pid")
    agent = guest(f"pgrep --parent {node.show('MainPID')}")
    guest(f"kill -STOP {agent}; touch {gate}")
    guest.until(f"test ! -e /proc/$(cat {gate}.pid)")
    guest(f"kill -CONT {agent}; test -e {gate}.done")
    assert attempts(user, job, "grewFromBytes", "memoryEnforcement") == [(32 * MI, "cgroup-v2")]


def test_a_stop_drains_attempts_with_their_grace_and_a_start_without_delegation_has_the_watchdog(
    guest, user, node
):
    """These are one test because a job hears of its drain from the next agent, which is slow to start."""
    jobs = [held(user, guest), held(user, guest, "trap 'sleep 5; touch /tmp/saved; exit 1' TERM")]
    cgroup = node.show("ControlGroup")
    guest(f"systemctl stop {UNIT}")
    assert node.show("Result") == "success"
    guest(f"test -e /tmp/saved; test ! -e /sys/fs/cgroup{cgroup}")
    for _, gate in jobs:
        guest(f"test ! -e /proc/$(cat {gate}.pid); touch {gate}")
    folder = f"/run/systemd/system/{UNIT}.d"
    guest(f"mkdir {folder}; printf '[Service]\\nDelegate=no\\n' > {folder}/off.conf; systemctl daemon-reload")
    try:
        assert "limited by the watchdog" in node.after(f"systemctl start {UNIT}")
        for job, _ in jobs:
            assert attempts(user, job, "subcategory", "memoryEnforcement") == [
                ("drained", "cgroup-v2"),
                (None, "watchdog"),
            ]
    finally:
        guest(f"systemctl stop {UNIT}; rm -r {folder}; systemctl daemon-reload")
