from mulligan.engine.reports.job_text import how_it_ended
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from support.specs import MI

OWN = {"categories": [{"name": "oom", "rules": [{"onTerminationMessage": {"pattern": "OutOfMemory"}}]}]}


def attempts_after(*failures):
    spec = JobSpec.model_validate({"command": "job", "resources": {"memory": "64Mi"}})
    config = Config(categories=ErrorCategories.model_validate(OWN))
    return simulate_failures(spec, config, [], list(map(parse_failure, failures))).attempts


def test_the_built_in_policy_grows_what_a_user_files_under_oom_by_a_rule_after_its_others():
    attempts = attempts_after("exit:1:OutOfMemory", "oom", "evicted")
    assert [(each.memory_bytes // MI, each.rule) for each in attempts] == [
        (64, 2),
        (128, 0),
        (256, 1),
        (256, None),
    ]


def test_only_an_attempt_that_reached_its_limit_is_said_to_be_killed_there():
    own, killed, _ = attempts_after("exit:1:OutOfMemory", "oom")
    assert how_it_ended(own) == "exited with 1 (oom)."
    assert how_it_ended(own.but(exit_code=137, peak_memory_bytes=MI)).startswith("exited with 137 (oom).")
    for each in (killed, killed.but(exit_code=0, peak_memory_bytes=128 * MI)):
        assert how_it_ended(each) == "was killed at its memory limit of 128Mi (oom)."
