import re
from textwrap import dedent

import pytest

from mulligan.client.internal.files.yaml_files import gather_files, read_files
from mulligan.client.internal.pool.client import raise_all_errors
from mulligan.engine.documents.python_job import Job
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.spec.config import Config

# Each `# !` marks an error on its line.
JOBS = """\
queue: nowhere  # !
jobset: a  # !
jobs:
  - name: first
    comand: x  # !
    priority: high  # !
    resources: {memory: 512m}  # !
    retryPolicy: absent  # !
  - name: second  # !
    timeLimit: soon  # !
    maxParallel: 2  # !
    after: [first, frist]  # !
  - command: x
    array: many  # !
    maxParallel: 2
    retryPolicy: flawed
    after: [nobody]  # !
  - command: x
    command: y  # !
    schedule: CRON_TZ=Mars/Olympus 0 0 * * *  # !
  - priority: low  # !
    podSpec:
      volumez: []  # !
      containers:
        - imag: busybox  # !
          env: 3  # !
"""
CONFIG = """\
kind: RetryPolicy
name: flawed
retryLimit: lots  # !
---
kind: Queue
name: q
retryPolicies: [flawed, absent]  # !
"""
BROKEN = """\
jobs:
  - {name: a, command: x}
   name: y  # !
---
jobs: [{command: x, after: a, priority: high}]  # !
---
jobs: [
---  # !
kind: Queu  # !
"""


def marked(files):
    return [
        f"{name}:{number}"
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if "# !" in line
    ]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).write_text(dedent(text))
        return list(files)

    return write


async def places_of_errors(files, read_config):
    with pytest.raises(InputError) as refusal:
        await raise_all_errors(gather_files(files), read_config, applies=True, submits=True)
    return [line.partition(": ")[0] for line in str(refusal.value).splitlines()]


async def empty_pool():
    return Config()


async def no_server():
    raise UnavailableError("no server")


async def test_every_error_is_reported_once_in_the_order_of_the_lines(write):
    files = {"jobs.yaml": JOBS, "config.yaml": CONFIG}
    assert await places_of_errors(write(files), empty_pool) == marked(files)


async def test_a_file_that_cannot_be_read_or_parsed_hides_no_other_document(write):
    files = {"broken.yaml": BROKEN, "links.yaml": "jobs: [{command: x, after: nobody}]  # !"}
    places = await places_of_errors(["absent.yaml", *write(files)], no_server)
    assert places == ["absent.yaml", *marked(files)]


def test_the_report_is_bounded(write):
    with pytest.raises(InputError) as refusal:
        read_files(write({"many.yaml": "jobs:\n" + f"- {{command: x, {'k' * 900}: 1}}\n" * 50}))
    assert str(refusal.value).splitlines()[20:] == ["and 30 more"]


def test_a_job_in_python_reports_all_its_errors():
    with pytest.raises(InputError) as refusal:
        Job("true", memory="lots", priority="high", max_parallel=2)
    assert re.findall(r"^[\w.]+", str(refusal.value), re.M) == ["resources.memory", "priority", "maxParallel"]


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["cat", "caf\udce9"]},
        {"command": "true", "env": {"PLACE": "caf\udce9"}},
        {"command": "true", "env": {"caf\udce9": "1"}},
        {"command": "true", "working_dir": "/caf\udce9"},
        {"pod_spec": {"containers": [{"image": "x"}], "hostname": "caf\udce9"}},
    ],
)
def test_bytes_that_are_not_text_are_refused_with_their_field(fields):
    with pytest.raises(InputError, match=r"^\S+: it holds bytes that are not UTF-8"):
        Job(**fields)
