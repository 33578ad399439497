"""The policies of the manual and the examples, as they are written there."""

import re
from pathlib import Path

import pytest

from mulligan.engine.retry.lint import lost_node_doubts
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.spec.config import Config
from support.specs import MI, load

ROOT = Path(__file__).parents[3]
BLOCKS = [
    block
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
]
EXAMPLES = [path.read_text() for path in sorted((ROOT / "examples").rglob("*.yaml"))]


def test_every_documented_policy_retries_a_lost_node():
    configs = [load(text).check_config(Config()) for text in BLOCKS + EXAMPLES if "kind: RetryPolicy" in text]
    policies = [(policy, config) for config in configs for policy in config.policies.values()]
    assert {policy.name for policy, _ in policies} >= {"sturdy", "ml", "calm", "elsewhere"}
    assert [doubt.message for each in policies for doubt in lost_node_doubts(*each)] == []


@pytest.mark.parametrize(
    ("failure", "subcategory"),
    [
        (
            '1:Exception in thread "main" java.lang.OutOfMemoryError: Java heap space\n\tat Main.main(Main.java:3)\n',
            "jvm",
        ),
        (
            '1:Traceback (most recent call last):\n  File "main.py", line 1, in <module>\nMemoryError\n',
            "python",
        ),
        ("1:numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.45 GiB for an array\n", "python"),
        (
            "134:terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n",
            "cpp",
        ),
        ("1:java.lang.OutOfMemoryError: unable to create native thread\n", None),
        ("1:torch.OutOfMemoryError: CUDA out of memory.\n", None),
        ("1:    except MemoryError:\nValueError: no\n", None),
    ],
)
def test_the_recipes_double_memory_only_where_that_helps(failure, subcategory):
    bundle = load(*(block for block in BLOCKS if "roomy" in block))
    config = bundle.check_config(Config())
    assert (len(bundle.jobs), bundle.warnings, bundle.doubts(config)) == (3, [], [])
    attempts = simulate_failures(bundle.jobs[0][0], config, [], [parse_failure(f"exit:{failure}")]).attempts
    assert (attempts[0].subcategory, [each.memory_bytes // MI for each in attempts]) == (
        subcategory,
        [256, 512] if subcategory else [256],
    )
