import pytest

from mulligan.engine.retry.failure import Ending, categorize
from support.specs import config_of

RULES = config_of("""
    defaultSubcategory: unknown
    categories:
      - name: flaky
        rules:
          - {onExitCodes: {operator: In, values: [75]}, subcategory: tempfail}
          - {onTerminationMessage: {pattern: '(?i)connection reset'}, hint: Check the proxy.}
      - name: killed
        rules: [{onExitCodes: {operator: NotIn, values: [1, 137]}}]
""").categories


@pytest.mark.parametrize(
    ("ending", "exit_code", "stderr", "expected"),
    [
        (Ending.EXITED, 75, "Connection reset", ("flaky", "tempfail", None)),
        (Ending.EXITED, 1, "oh: CONNECTION RESET\n", ("flaky", None, None)),
        (Ending.EXITED, 137, "Killed: out of memory", ("uncategorized", "unknown", None)),
        (Ending.OOM, 0, "", ("oom", None, "OOMKilled")),
        (Ending.OOM, 2, "", ("killed", None, "OOMKilled")),
        (Ending.TIMEOUT, 137, "", ("timeout", None, "DeadlineExceeded")),
        (Ending.DRAINED, 0, "", ("internal", "drained", None)),
        (Ending.DRAINED, 143, "connection reset", ("internal", "drained", None)),
        (Ending.LOST, None, "", ("internal", "lease-expired", None)),
    ],
)
def test_users_rules_come_first_then_the_built_in_ones(ending, exit_code, stderr, expected):
    failure = categorize(ending, exit_code, stderr, RULES)
    assert (failure.category, failure.subcategory, failure.condition) == expected


@pytest.mark.parametrize(("ending", "exit_code"), [(Ending.EXITED, 0), (Ending.CANCELLED, 143)])
def test_a_success_or_a_cancellation_is_no_failure(ending, exit_code):
    assert categorize(ending, exit_code, "connection reset", RULES) is None


def test_disabled_categories_match_nothing():
    assert categorize(Ending.EXITED, 75, "", RULES.but(enabled=False)).category == "uncategorized"
