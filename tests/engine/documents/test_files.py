import json
import re
from pathlib import Path

import pytest

from mulligan.client.internal.files.yaml_files import read_files
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.spec.config import Config
from support.specs import MI, load

CLEAN = """\
jobSetId: été
jobs:
  - name: 訓練
    command: [echo, 007, 1.10, true, null, "😀"]
    env: {VERSION: 1.10, DEBUG: yes}
    resources: {cpu: 0.5, memory: 64Mi}
"""
AS_JSON = {
    "jobSetId": "été",
    "jobs": [
        {
            "name": "訓練",
            "command": ["echo", "007", "1.10", True, None, "😀"],
            "env": {"VERSION": "1.10", "DEBUG": "yes"},
            "resources": {"cpu": 0.5, "memory": "64Mi"},
        }
    ],
}


def jobs_of(*documents):
    return [job for job, _ in load(*documents).jobs]


def test_scalars_reach_the_job_as_typed():
    [job] = jobs_of(CLEAN)
    assert job.command == ("echo", "007", "1.10", "true", "null", "😀")
    assert job.env == {"VERSION": "1.10", "DEBUG": "yes"}
    assert job.resources == {"cpu": 500, "memory": 64 * MI}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n---\n# nothing\n---\n{CLEAN}---\n".encode(),
        json.dumps(AS_JSON).encode(),
        json.dumps(AS_JSON, indent="\t", ensure_ascii=False).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "empty documents", "json", "json with tabs"],
)
def test_a_file_as_people_save_it_gives_the_same_job(saved):
    assert jobs_of(saved) == jobs_of(CLEAN)


def test_a_merge_key_yields_to_the_fields_beside_it():
    first, second = jobs_of("jobs: [&a {name: a, command: x, priority: 3}, {<<: *a, name: b}]")
    assert second == first.but(name="b")


def test_a_job_survives_being_stored():
    [job] = jobs_of(
        "jobs: [{command: [./bin/fit, 1], timeLimit: 90m, backoff: "
        "{jitter: 0}, resources: {nvidia.com/gpu: 2}}]"
    )
    envelope = Envelope(pool="p", spec=job)
    assert Envelope.model_validate(json.loads(json.dumps(envelope.as_input()))) == envelope
    assert (job.name, job.resources) == ("fit", {"cpu": 1000, "memory": 512 * MI, "gpu": 2})


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("jobs:\n  - command: x\n    timeLimt: 1h", 3, "unknown field 'timeLimt'. Did you mean 'timeLimit'?"),
        ("jobs:\n  - command: x\n    time_limit: 1h", 3, "Did you mean 'timeLimit'?"),
        ("jobs:\n  - command: x\n    resources:\n      memory: 512m", 4, "512Mi"),
        ("jobs:\n  - command: x\n    resources: {memory: 512}", 3, "Give a unit"),
        ("jobs:\n  - command: x\n    resources: {mem: 1Gi}", 3, "Did you mean 'memory'?"),
        ("jobs:\n  - command: x\n    priority: high", 3, "Write a number"),
        ("jobs:\n  - command: x\n    priority: .nan", 3, "number"),
        ("jobs:\n  - command: x\n    schedule: daily", 3, "five fields"),
        ("jobs:\n  - command: x\n    schedule: 0 24 * * *", 3, "bad hour"),
        ("jobs:\n  - command: x\n    schedule: 0 0 L * *", 3, "no L or #"),
        ("jobs:\n  - command: x\n    schedule: '@daily'\n    after: y", 4, "stands alone"),
        ("jobs:\n  - name: x", 2, "no command"),
        ("jobs:\n  - command: x\n    command: y", 3, "given twice"),
        ('jobs:\n  - command: x\n    name: "a\\e[2Jb"', 3, "printable"),
        ("jobs:\n  - command: [a,\n      {b: c}]", 3, "Put it in quotes"),
        ("jobs:\n  - command: x\n   name: y", 3, "not valid YAML"),
        ("jobs: []\nqueu: a", 2, "Did you mean 'queue'?"),
        ("jobs: [{command: x}]\nqueue: a..b", 2, "not a valid name"),
        ("name: a\nkind: Queu", 2, "Did you mean 'Queue'?"),
        ("kind: Queue\napiVersion: v2\nname: a", 2, "mulligan/v1"),
        (("kind: Queue\nname: a\n---\nkind: "
"Queue\nname: a\npriorityFactor: 2"), 4, "also declared at test.yaml:1"),
        (("kind: Queue\nname: "
"a\nproperties:\n  application.unschedasks.backoff: -4"), 4, "greater than or equal to 0"),
        ("kind: Queue\nname: a\nproperties:\n  application.unschedasks.backoff: xyz", 4, "whole number"),
        (("kind: Queue\nname: "
"a\nproperties:\n  application.unschedasks.backoff.delay: 0s"), 4, "longer than zero"),
        ("kind: RetryPolicy\nname: a\nrules:\n  - {action: Retry}", 4, "tests nothing"),
        ("kind: RetryPolicy\nname: a\nrules:\n  - {action: Again, onCategory: oom}", 4, "'Retry' or 'Fail'"),
        (("kind: RetryPolicy\nname: a\nrules:\n- action: Retry\n  onCategory: "
"oom\n  mutate: {timeLimit: {factor: 1}}"), 6, "above 1"),
        ("categories:\n- name: a\n  rules:\n  - onTerminationMessage: {pattern: '(?=x)'}", 4, "RE2"),
        ("jobs:\n- podSpec:\n    containers:\n    - name: a\n      imag: b", 5, "Did you mean 'image'?"),
        (("jobs:\n- podSpec:\n    containers:\n    - image: "
"b\n      resources:\n        limits: {memory: 1m}"), 6, "1Mi"),
        ("- a\n- b", 1, "a document is a mapping"),
    ],
)  # fmt: skip
def test_an_error_names_its_line_and_its_fix(text, line, said):
    with pytest.raises(InputError) as refusal:
        load(text.encode())
    assert str(refusal.value).startswith(f"test.yaml:{line}: ")
    assert said in str(refusal.value)


def test_a_missing_policy_or_queue_is_named_with_its_line():
    bundle = load("queue: nope\njobs:\n  - command: x\n    retryPolicy: defualt")
    with pytest.raises(InputError) as refusal:
        bundle.check_jobs(Config())
    assert (
        "test.yaml:4: jobs[0].retryPolicy: there is no retry policy 'defualt'. Did you mean 'default'?"
        in str(refusal.value)
    )
    assert "test.yaml:1: queue: there is no queue 'nope'" in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "too large",
        ),
        ("jobs: " + "[" * 5000, "nest"),
        ("jobs: &a [*a]", "holds itself"),
        ("#" * (17 * MI), "16 MiB"),
        ("jobs: [{command: " + "x" * 300_000 + "}]", "256 KiB"),
    ],
    ids=["alias bomb", "deep", "cycle", "large file", "large job"],
)
def test_input_past_a_limit_is_refused(tmp_path, content, said):
    (tmp_path / "big.yaml").write_text(content)
    with pytest.raises(InputError, match=said):
        read_files([str(tmp_path / "big.yaml")])


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "empty.yaml").write_text("# nothing yet\n---\n")
    with pytest.raises(InputError, match="empty"):
        read_files([str(tmp_path / "empty.yaml")])


def test_a_file_that_is_not_text_is_refused():
    with pytest.raises(InputError, match=r"test.yaml:2: not text.*UTF-8"):
        load("jobs:\n- command: echo é".encode("latin-1"))


def test_a_pod_becomes_a_job_and_each_idle_field_warns_once():
    bundle = load("""
        jobs:
          - &job
            namespace: research
            labels: {team: vision}
            priority: 1.5
            annotations: {armadaproject.io/failFast: "true"}
            podSpecs:
              - restartPolicy: OnFailure
                activeDeadlineSeconds: 60
                tolerations: [{key: gpu, operator: Exists, effect: ""}]
                containers:
                  - name: fit
                    image: python
                    imagePullPolicy: Always
                    args: [sleep, 1]
                    env: [{name: A, value: 1}]
                    resources: {requests: {cpu: 250m, memory: 32Mi}, limits: {memory: 48Mi}}
          - *job
    """)
    job = bundle.jobs[0][0]
    assert (job.name, job.command, job.env, job.image) == ("fit", ("sleep", "1"), {"A": "1"}, "python")
    assert (job.labels, job.annotations) == ({"team": "vision"}, {})
    assert (job.resources, job.time_limit, job.fail_fast, job.priority) == (
        {"cpu": 250, "memory": 48 * MI},
        60,
        True,
        1.5,
    )
    assert [warning.split(": ")[:2] for warning in bundle.warnings] == [
        ["test.yaml:9", "jobs[0].podSpecs[0].restartPolicy"],
    ]


def test_what_armada_ignores_or_has_deprecated_loads_with_one_warning_each():
    bundle = load("""
        queue: default
        namespace: research
        jobs:
          - &job
            queue: other
            priorityClassName: armada-default
            restartPolicy: Never
            queueTtlSeconds: 60
            requiredNodeLabels: {zone: east}
            podSpec: {containers: [{image: busybox}]}
          - *job
    """)
    assert [(job.queue, job.node_selector) for job, _ in bundle.jobs] == [("default", {"zone": "east"})] * 2
    lines = sorted(int(warning.split(":")[1]) for warning in bundle.warnings)
    assert lines == [3, 6, 7, 8, 9, 10]


@pytest.mark.parametrize(
    ("text", "kind", "said"),
    [
        ("{apiVersion: batch/v1, kind: Job, spec: {}}", "Job", "`spec.template.spec`"),
        ("{apiVersion: batch/v1, kind: CronJob}", "CronJob", "`spec.jobTemplate.spec.template.spec`"),
        ("{kind: Pod, spec: {}}", "Pod", "`spec`"),
        ("{apiVersion: v1, kind: ConfigMap, data: {}}", "ConfigMap", "kubectl"),
        ("{apiVersion: v1, kind: Node, metadata: {}}", "Node", "kubectl"),
        ("jobs: [{apiVersion: v1, kind: Pod, spec: {}}]", "Pod", "`spec`"),
        ("jobs: [{podSpec: {apiVersion: v1, kind: Pod, spec: {}}}]", "Pod", "`spec`"),
    ],
)
def test_a_kubernetes_manifest_is_named_with_how_to_write_it(text, kind, said):
    with pytest.raises(InputError) as refusal:
        load(text)
    [error] = str(refusal.value).splitlines()
    assert f"a Kubernetes {kind}," in error and said in error and "podSpec" in error


def test_armadas_gang_becomes_one_job_with_replicas():
    member = "{command: x, annotations: {armadaproject.io/gangId: g, armadaproject.io/gangCardinality: 2}}"
    assert [job.replicas for job in jobs_of(f"jobs: [{member}, {member}]")] == [2]
    with pytest.raises(InputError, match="has 1 jobs"):
        load(f"jobs: [{member}]")


def test_armadas_configuration_loads_with_its_own_meaning():
    bundle = load("""
        apiVersion: armadaproject.io/v1beta1
        kind: RetryPolicy
        name: p
        retryLimit: 3
        rules: [{action: retry, onCategory: oom, retryLimit: 0}]
        ---
        apiVersion: armadaproject.io/v1beta1
        kind: Queue
        name: q
        permissions: [{verbs: [submit]}]
        ---
        application:
          errorCategories:
            enabled: true
            categories:
              - name: infra
                action: Delete
                rules: [{onPodError: {pattern: x}}, {onConditions: [OOMKilled]}]
    """)
    [rule] = bundle.change.policies[0].rules
    assert (rule.action, rule.retry_limit) == ("Retry", None)
    assert [rule.on_conditions for rule in bundle.change.categories.categories[0].rules] == [
        None,
        ("OOMKilled",),
    ]
    assert [warning.split(": ")[1].rpartition(".")[2] for warning in bundle.warnings] == [
        "permissions",
        "action",
    ]


def test_every_document_in_the_manual_loads():
    root = Path(__file__).parents[3]
    pages = [root / "README.md", *root.glob("docs/*.md")]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    whole = [block for block in blocks if re.search("^(kind|jobs):", block, re.M)]
    assert len(whole) >= 7
    assert [load(block).warnings for block in whole] == [[]] * len(whole)
