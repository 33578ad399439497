"""A job gives what one run by hand gives, though its first attempts fail."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from oracle.examples import example_of, seeds
from oracle.folders import Before, differences, named_outputs
from oracle.runs import run
from support.program import mulligan_in
from support.server import bare_server
from support.waiting import until

AGAIN = """
    kind: RetryPolicy
    name: again
    retryLimit: 2
    backoff: {initialDelay: 0s}
    rules: [{action: Retry, onExitCodes: {values: [75]}}]
"""
# So that the failures of one example do not slow the next.
NO_QUARANTINE = {"kind": "Settings", "quarantine": {"afterJobs": 0}}


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("embedded")) as mulligan:
        mulligan.start("up", until_said="Ready.")
        mulligan("apply", "-f", mulligan.file(AGAIN, NO_QUARANTINE))
        yield mulligan.env


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (key := folder / "key").touch(0o600)
    key.write_text(os.urandom(32).hex())
    with bare_server(folder) as address:
        env = {"TEMPORAL_ADDRESS": address, "MULLIGAN_KEY_FILE": str(key)}
        with mulligan_in(folder / "servers", **env) as servers, mulligan_in(folder / "user", **env) as user:
            servers.start("worker")
            servers.start("node", "--name", "a", "--cpu", "2")
            user("apply", "-f", user.file(AGAIN, NO_QUARANTINE | {"store": str(folder / "store")}))
            until(lambda: "Ready" in user("nodes").stdout)
            yield user.env


@pytest.mark.parametrize("seed", seeds(12))
def test_a_job_gives_what_a_run_by_hand_gives_and_changes_nothing_else(seed, embedded, fleet, tmp_path):
    example = example_of(seed, tmp_path / "names")
    ways = {"in-place": embedded, "in-a-copy": embedded, "on-a-fleet": fleet}
    by_hand = example.make_project(tmp_path / "by-hand")
    expected = run(example, ["sh", "-c", example.script(runs_in_place=True)], by_hand, embedded)

    def compare(way):
        project, runs_in_place = example.make_project(tmp_path / way), way == "in-place"
        before = Before(project, example.outputs)
        flags = ["--retry-policy=again", "--cpu=100m", "--memory=64Mi", f"--name={way}-{seed}"]
        flags += [f"--output={each}" for each in example.outputs]
        flags += [] if runs_in_place else ["--input=."]
        flags += [] if example.stdin is None else ["--stdin"]
        command = ["mulligan", "run", *flags, "--", "sh", "-c", example.script(runs_in_place=runs_in_place)]
        got = run(example, command, project, ways[way])
        said = f"{way}, with {example.outputs}:\n{got.stderr}"
        assert f"ttempt {example.failures + 1} " in got.stderr, said
        assert (got.status, got.stdout) == (expected.status, expected.stdout), said

        if runs_in_place:
            assert named_outputs(project, ["."]) == named_outputs(by_hand, ["."]), said
        else:
            assert differences(before, by_hand) == {}, said

    with ThreadPoolExecutor() as threads:
        list(threads.map(compare, ways))
