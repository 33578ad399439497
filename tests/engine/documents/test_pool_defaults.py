import pytest

from mulligan.engine.documents.pool_defaults import as_stated, with_defaults
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.thread_counts import thread_variables
from support.specs import config_of, load

CONFIG = config_of(
    "{kind: Settings, preemptiblePriorityClasses: [spot]}",
    "{kind: Queue, name: lab, keepRunningOffline: true}",
    "{kind: Queue, name: lab.strict, keepRunningOffline: false}",
)


def submitted(fields, queue="default"):
    """The same from a file as through a workflow's JSON."""
    [(spec, _)] = load(f"{{queue: {queue}, jobs: [{{{fields}}}]}}").jobs
    assert with_defaults(spec, CONFIG) == with_defaults(JobSpec.model_validate(as_stated(spec)), CONFIG)
    return with_defaults(spec, CONFIG)


@pytest.mark.parametrize(
    ("fields", "inherited", "threads"),
    [
        ("", {}, None),
        ("resources: {memory: 1Gi}", {}, None),
        ("resources: {cpu: 1}", {}, "1"),
        ("resources: {cpu: 100m}", {}, "1"),
        ("resources: {cpu: 4.5}", {}, "4"),
        ("resources: {cpu: 4}", {"OMP_NUM_THREADS": "2"}, "2"),
    ],
)
def test_only_a_job_that_states_its_cpu_gets_thread_counts(fields, inherited, threads):
    assert (
        thread_variables(inherited | submitted(f"command: x, {fields}").env).get("MKL_NUM_THREADS") == threads
    )


def test_the_nearest_queue_gives_the_default_and_a_job_has_the_last_word():
    cases = [("", "lab.x"), ("keepRunningOffline: false", "lab"), ("", "lab.strict"), ("", "default")]
    found = [submitted(f"command: x, {fields}", queue).keep_running_offline for fields, queue in cases]
    assert found == [True, False, False, False]


def test_a_priority_class_can_make_a_pod_preemptible():
    pod = "podSpec: {priorityClassName: %s, containers: [{name: a, image: x}]}"
    assert [submitted(pod % name).preemptible for name in ("spot", "firm")] == [True, False]
