"""What teams use, against one `mulligan up`: the examples, the client, schedules, terminals, metrics and the UI."""

import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from mulligan.client import BlockingClient, InputError, Job, JobFailedError, WaitTimeoutError
from support.browser import chromium
from support.program import PROGRAM, hog, mulligan_in
from support.server import temporal_on_path
from support.waiting import is_alive, pid_in, until

EXAMPLES = Path(__file__).parents[2] / "examples"
ODD_NAME = "<b>x</b> [a](http://e.invalid) **y** `z` it's www.e.invalid"
POLICY = """
    kind: RetryPolicy
    name: moving
    retryLimit: 1
    backoff: {initialDelay: 1s, jitter: 0}
    rules: [{action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2}}, affinity: {avoidSameNode: true}}}]
"""
NODES = [
    {"kind": "Node", "name": name, "resources": {"cpu": 4, "memory": memory}}
    for name, memory in (("a", "4Gi"), ("b", "8Gi"))
]


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with mulligan_in(tmp_path_factory.mktemp("teams")) as program:
        up = program.start(
            "up",
            "-f",
            program.file(*NODES, POLICY),
            "--metrics",
            str(port),
            "--log-format",
            "json",
            until_said="Ready",
        )
        program.address, program.ui = re.search(r"Temporal +(\S+)\nUI +(\S+)", up.said()).groups()
        program.metrics = f"http://127.0.0.1:{port}/metrics"
        yield program


@pytest.fixture(scope="module")
def client(mulligan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", mulligan.env)
        yield BlockingClient.connect()


@pytest.fixture(scope="module")
def grown(client):
    return client.run(Job(hog(80), name="train", memory="64Mi", retry_policy="moving"))


def output_of(mulligan, *command, **env):
    done = subprocess.run(
        command, cwd=mulligan.folder, env=mulligan.env | env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("submit.py", "squares: [1, 4, 9]\nfailed: 3 no such input\n"),
        ("watch.py", "failed, will retry: attempt 1 on a exited with 75"),
        ("pipeline/main.py", "There are 1229 primes"),
    ],
)
def test_each_example_script_runs(mulligan, script, said):
    assert said in output_of(mulligan, sys.executable, EXAMPLES / script)


def test_the_example_tests_pass_in_a_project_of_their_own(mulligan):
    project = shutil.copytree(EXAMPLES, mulligan.folder / "project")
    assert "2 passed" in output_of(mulligan, sys.executable, "-m", "pytest", project)


def test_stages_run_in_order_and_the_last_has_the_result(mulligan):
    jobs = mulligan.json("run", "-f", EXAMPLES / "stages.yaml")["jobs"]
    assert [job["result"] for job in jobs] == [None] * 5 + [5050]
    assert {job["submittedBy"].partition("@")[2] for job in jobs} == {socket.gethostname()}


def test_temporals_own_cli_can_start_a_job(mulligan):
    env = {"TEMPORAL_ADDRESS": mulligan.address, "PATH": temporal_on_path(mulligan.folder)}
    assert '"result":42' in output_of(mulligan, EXAMPLES / "any-language.sh", **env)


def test_the_client_reads_logs_reprioritizes_and_cancels(client, tmp_path):
    job = client.submit(Job(f"echo é; echo $$ > {tmp_path}/pid; sleep 600"))
    pid = pid_in(tmp_path / "pid")
    assert (next(client.follow_logs(job)), client.logs(job), client.reprioritize(job, -3)) == (
        "é\n",
        "é\n",
        True,
    )
    with pytest.raises(WaitTimeoutError):
        client.wait(job, timeout=0.1)
    assert client.cancel(job)
    assert ([event.kind for event in client.events(job)], client.get(job).priority) == (
        ["started", "ended"],
        -3,
    )
    assert not (is_alive(pid) or client.cancel(job))
    with pytest.raises(InputError, match="no job 'nothing'"):
        client.wait("nothing")
    with pytest.raises(InputError, match=r"jobs\[1\]\.queue: there is no queue"):
        client.submit_many([Job("true"), Job("true", queue="nowhere")])
    with pytest.raises(JobFailedError, match=r"invalid-result.*it is a link"):
        client.run(Job('echo 1 > one; ln -s "$PWD/one" "$MULLIGAN_RESULT_FILE"'))


def test_a_schedule_starts_jobs_and_can_be_replaced_listed_and_deleted(mulligan, client):
    client.apply({"kind": "Queue", "name": "timed"})
    mulligan("submit", EXAMPLES / "nightly.yaml")
    mulligan("delete", "schedule", "nightly")
    client.submit(Job("false", name="nightly", queue="timed", schedule="@yearly"))
    client.submit(Job("echo 7 > $MULLIGAN_RESULT_FILE", name="nightly", queue="timed", schedule="@every 1s"))
    [schedule] = until(
        lambda: mulligan.json("get", "schedules")["schedules"], lambda found: found and found[0]["lastJobId"]
    )
    assert "in use by" in mulligan("delete", "queue", "timed", status=2).stderr
    mulligan("delete", "schedule", "nightly")
    record = client.wait(schedule["lastJobId"])
    assert (schedule["schedule"], record.result, record.job_set_id) == ("@every 1s", 7, "nightly")
    assert mulligan.json("get", "schedules") == {"schedules": []}


def on_a_terminal(mulligan, *arguments, until_drawn):
    ours, theirs = pty.openpty()
    env = mulligan.env | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    with subprocess.Popen(
        [PROGRAM, *arguments], env=env, stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        drawn = b""
        while not re.search(until_drawn, drawn.decode(errors="replace")):
            drawn += os.read(ours, 1 << 16)
        process.terminate()
    os.close(ours)
    return drawn.decode(errors="replace")


def test_top_and_wait_draw_on_a_terminal(mulligan, client, grown):
    job = client.submit(Job("[ $MULLIGAN_INDEX = 0 ] || sleep 600", array=3))
    assert "━" in on_a_terminal(mulligan, "wait", job, until_drawn="1/3")
    screen = on_a_terminal(mulligan, "top", until_drawn=rf"{grown.id} .*oom .*retry.* 128Mi in 1s")
    assert "2 running, 0 waiting, 2 nodes" in screen
    client.cancel(job)


def test_metrics_and_logs_tell_of_a_retry(mulligan, grown):
    metrics = build_opener(ProxyHandler({})).open(mulligan.metrics).read().decode()

    def value(name, *labels):
        [found] = [
            line
            for line in metrics.splitlines()
            if line.startswith(name + "{") and all(each in line for each in labels)
        ]
        return float(found.split()[-1])

    default = 'queue="default"'
    assert value("mulligan_decisions_total", 'policy="moving"', 'decision="retry"', default) == 1
    assert value("mulligan_probe_calls_total", 'gate="nodes"') == 1
    assert (
        0
        < value("mulligan_memory_used_bytes_total", default)
        < value("mulligan_memory_granted_bytes_total", default)
    )
    assert value("mulligan_round_seconds_count") >= 1 < value("mulligan_wait_seconds_count", default)
    assert value("mulligan_waiting_jobs", default) == 0
    lines = map(json.loads, (mulligan.home / "stack" / "stack.log").read_text().splitlines())
    assert [(line["event"], line.get("decision")) for line in lines if line.get("job") == grown.id] == [
        ("job_started", None), ("job_failed", "retry"), ("job_started", None), ("job_ended", None)
    ]  # fmt: skip


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1400, "height": 1000})


def test_the_ui_tells_the_story_filters_and_cancels(mulligan, client, grown, page, tmp_path):
    def details():
        page.get_by_role("tab", name="User Metadata").click()
        return page.frame_locator("iframe[src*='render']").last.locator("body")

    workflows = f"{mulligan.ui}/namespaces/default/workflows"
    page.goto(f"{workflows}/{grown.id}")
    for label in ("attempt 2 on node b, 128Mi", "requeue delay 1s after oom"):
        expect(page.get_by_text(label).first).to_be_attached()
    story = details()
    expect(story).to_contain_text(
        re.compile("Attempt 1 on node a, 64Mi: oom .*Decision: retry in 1s, by policy moving")
    )
    page.goto(mulligan.ui + story.get_by_role("link", name="this round").get_attribute("href"))
    expect(details()).to_contain_text(
        re.compile(r"1 failure, 2 probed shapes and 2 probe calls.*128Mi memory in queue default: fits", re.S)
    )
    page.goto(f"{workflows}/mulligan.default.pool")
    expect(details()).to_contain_text(re.compile(r"default: 0 waiting.*b: Ready", re.S))

    job = client.submit(Job(f"echo $$ > {tmp_path}/pid; sleep 600 # <i>*", name=ODD_NAME))
    pid = pid_in(tmp_path / "pid")
    query = f'MulliganName="{ODD_NAME}" AND MulliganState="Running" AND MulliganAttempts=1 AND MulliganPool="default"'
    until(lambda: mulligan.json("ls", "--name", ODD_NAME, "--state", "running")["jobs"])
    page.goto(f"{workflows}?query={quote(query)}")
    page.get_by_role("link", name=job).click()
    expect(details()).to_contain_text("sleep 600 # <i>*")
    summary = page.frame_locator("iframe[src*='render']").first.locator("body")
    expect(summary).to_contain_text(f"{ODD_NAME} in queue default")
    assert summary.locator("a, b, strong").count() == 0
    page.get_by_role("button", name="Request Cancellation").click()
    page.get_by_role("button", name="Confirm").click()
    assert (client.wait(job, timeout=60).state, is_alive(pid)) == ("Cancelled", False)
