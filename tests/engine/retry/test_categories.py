import random

import pytest
import re2

from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.errors import InputError
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.categories import ErrorCategories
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


def document_of(*patterns):
    return {
        "categories": [
            {"name": f"c{number}", "rules": [{"onTerminationMessage": {"pattern": pattern}}]}
            for number, pattern in enumerate(patterns)
        ]
    }


def test_a_stored_document_is_read_without_compiling_and_a_bad_pattern_in_it_matches_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(re2, "compile")
        stored = ErrorCategories.model_validate(document_of("(?=x)", "x"))
    assert categorize(Ending.EXITED, 1, "(?=x)", stored).category == "c1"


@pytest.mark.parametrize(
    ("test", "field"),
    [("onTerminationMessage", "pattern"), ("onPodError", "pattern"), ("onPodEvents", "regexp")],
)
def test_a_written_pattern_that_does_not_compile_is_refused_where_it_stands(test, field):
    with pytest.raises(InputError, match=rf"rules\[0\]\.{test}\.{field}: .*no look-around"):
        from_fields(ErrorCategories, {"categories": [{"name": "c", "rules": [{test: {field: "(?=x)"}}]}]})


def test_patterns_that_are_too_costly_together_are_refused_at_the_first_that_passes_the_limit():
    patterns = [f"{number}" + ".{1000}" * 40 for number in range(400)]
    with pytest.raises(InputError, match=r"categories\[15\].*over 5,000,000 RE2 instructions"):
        from_fields(ErrorCategories, document_of(*patterns))
    assert len(from_fields(ErrorCategories, document_of(*patterns[:15] * 2)).categories) == 30


def test_a_whole_configuration_of_the_longest_plain_patterns_is_accepted_and_matches():
    choose = random.Random(1).choices
    patterns = ["".join(map(chr, choose(range(0x20000, 0x2A000), k=2000))) for _ in range(64)]
    rules = from_fields(ErrorCategories, document_of(*patterns))
    assert categorize(Ending.EXITED, 1, patterns[-1], rules).category == "c63"
