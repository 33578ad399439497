import pytest

from mulligan.engine.attempt.own_oom_report import reports_oom
from mulligan.engine.job.envelope import Envelope, open_input
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.categories import ErrorCategories
from support.specs import load

HEAP = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space\n'


@pytest.mark.parametrize(
    "stderr",
    [
        HEAP + "\tat org.example.deep.Recursion.descend(Recursion.java:17)\n" * 1024,
        "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory\n 1: 0xb8d0a3 node::Abort()\n",
        "_duckdb.OutOfMemoryException: Out of Memory Error: failed to pin block of size 256.0 KiB\n",
        "Traceback (most recent call last):\nMemoryError\n",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.45 GiB\n",
    ],
)
def test_a_runtimes_report_is_recognized(stderr):
    assert reports_oom(stderr, 1)


@pytest.mark.parametrize(
    "stderr",
    [
        "Killed\nout of memory\n",
        "java.lang.OutOfMemoryError: unable to create native thread\n",
        "torch.OutOfMemoryError: CUDA out of memory.\n",
        "    except MemoryError:\nNameError: name 'x' is not defined\n",
        HEAP + "recovered, and going on\n" * 500 + "no such file\n",
    ],
)
def test_what_more_memory_would_not_cure_is_not(stderr):
    assert not reports_oom(stderr, 1)


@pytest.mark.parametrize(
    ("stderr", "has_died"),
    [
        (HEAP, True),
        (f"working... {HEAP}", True),
        (f"\r 40%{HEAP}", True),
        (HEAP.replace("main", "pool-1-thread-2"), True),
        (
            'Exception: java.lang.OutOfMemoryError thrown from the UncaughtExceptionHandler in thread "main"\n',
            True,
        ),
        ("FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory\n", True),
        ("_duckdb.OutOfMemoryException: Out of Memory Error: failed to pin block\n", True),
        ("Out of Memory Error: failed to pin block\n", True),
        ("java.lang.OutOfMemoryError: Java heap space\n", False),
        ("WARN a smaller batch follows Out of Memory Error: failed to pin block\n", False),
        (f"Command error:\n  {HEAP}", False),
        ("Traceback (most recent call last):\nMemoryError\n", False),
    ],
)
def test_after_an_exit_with_0_only_the_death_of_a_runtime_that_sizes_itself_counts(stderr, has_died):
    assert reports_oom(stderr + "the next step\n" * 1000, 0) is has_died


def test_a_users_own_category_comes_first():
    rules = load("{kind: ErrorCategories, categories: [{name: mine, rules: [{onExitCodes: {values: [3]}}]}]}")
    failures = [
        categorize(Ending.EXITED, code, HEAP, each, reports_oom=True)
        for code, each in ((1, rules.change.categories), (3, rules.change.categories), (0, ErrorCategories()))
    ]
    assert [each and (each.category, each.condition) for each in failures] == [
        ("oom", "OOMKilled"),
        ("mine", None),
        ("oom", "OOMKilled"),
    ]


@pytest.mark.parametrize(
    ("resources", "is_stated"), [("{}", False), ("{cpu: 2}", False), ("{memory: 512Mi}", True)]
)
def test_whether_memory_was_stated_outlasts_storing_even_at_the_default_size(resources, is_stated):
    [(spec, _)] = load(f"jobs: [{{command: x, resources: {resources}}}]").jobs
    assert open_input([Envelope(spec=spec).as_input()], "JobWorkflow").spec.states_memory is is_stated
