"""Statuses that a real kubelet reported. `make test-kubelet RECORD=1` writes them."""

import json
import time
from pathlib import Path
from unittest.mock import ANY

import pytest

from mulligan.engine.pods.outcome import attempt_outcome, read_pod
from mulligan.engine.scheduling.growth import GrowthTerms
from support.pods import request_of
from support.specs import GI, MI, config_of


def reported(name):
    return json.loads((Path(__file__).with_name("reported") / f"{name}.json").read_text())


def outcome_of(pod, fields="image: x", rules="{categories: []}", **changes):
    request = request_of(fields, **changes)
    ended = read_pod(pod, request, 0, time.time() + 1e9)
    return ended and attempt_outcome(ended, request, config_of(rules).categories)


def elastic(request):
    return GrowthTerms(request=request, booking=32 * MI, ceiling=4 * GI, settle_after=60)


@pytest.mark.parametrize(
    ("name", "ending", "exit_code"),
    [
        ("oom", "oom", 137),
        ("killed", "exited", 137),
        ("missing-image", "start-timeout", None),
        ("failed-init", "exited", 3),
        ("sidecar", "exited", 0),
        ("evicted", "disk", ANY),
        ("evicted-for-memory", "evicted", ANY),
        ("not-admitted", "lease-returned", None),
        ("rebooted", "lease-expired", None),
    ],
)
def test_each_is_read_as_what_happened(name, ending, exit_code):
    outcome = outcome_of(reported(name))
    assert (outcome.ending, outcome.exit_code) == (ending, exit_code)


def test_a_container_that_the_kubelet_cannot_find_is_lost_too():
    pod = reported("rebooted")
    pod["status"]["containerStatuses"][0]["state"] = {
        "terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}
    }
    assert outcome_of(pod).ending == "lease-expired"


def test_a_kill_is_never_guessed_to_be_an_oom_unless_a_rule_says_so():
    outcome = outcome_of(pod := reported("killed"))
    assert outcome.failure.category == "uncategorized" and "reports some OOMs so" in outcome.message
    rules = "categories: [{name: oom, rules: [{onExitCodes: {values: [137]}}]}]"
    assert outcome_of(pod, rules=rules).failure.category == "oom"


def test_an_elastic_pod_that_is_evicted_for_memory_has_run_out_only_if_it_is_over_its_request():
    over, within = (
        outcome_of(reported("evicted-for-memory"), growth=elastic(each)) for each in (64 * MI, 2 * GI)
    )
    assert (over.ending, within.ending) == ("oom", "reclaimed") and 500 * MI < over.peak_memory < 2 * GI
    assert over.enforcement == "kubernetes"
    again = elastic(2 * GI).but(keeps_request=True)
    assert outcome_of(reported("evicted-for-memory"), growth=again).ending == "evicted"
    assert outcome_of(reported("evicted"), growth=elastic(64 * MI)).ending == "disk"


def test_a_pod_has_not_ended_until_its_outputs_are_sent_and_no_success_lacks_them():
    pod, fields = reported("kept-outputs"), "{image: x, outputs: [out.txt]}"
    assert (outcome_of(pod, fields).exit_code, outcome_of(pod, fields).outputs.files) == (3, 1)
    [sidecar], [main] = pod["status"]["initContainerStatuses"], pod["status"]["containerStatuses"]
    pod["status"]["phase"], main["state"]["terminated"]["exitCode"] = "Succeeded", 0
    sidecar["state"]["terminated"] |= {"message": "", "reason": "OOMKilled", "exitCode": 137}
    assert outcome_of(pod, fields).failure.category == "invalid-result"
    pod["status"]["phase"], main["state"]["terminated"]["exitCode"] = "Running", 3
    sidecar["state"] = {"running": {"startedAt": main["state"]["terminated"]["startedAt"]}}
    assert outcome_of(pod, fields, time_limit=1) is None


def test_a_pod_whose_inputs_are_damaged_is_refused_without_waiting_out_its_start_window():
    pod = reported("kept-outputs")
    failed = {"terminated": {"exitCode": 65, "message": "Its inputs cannot be fetched."}}
    pod["status"] = {
        "phase": "Pending",
        "initContainerStatuses": [{"name": "mulligan-files", "lastState": failed}],
    }
    outcome = outcome_of(pod)
    assert (outcome.ending, outcome.message) == ("refused", "Its inputs cannot be fetched.")
