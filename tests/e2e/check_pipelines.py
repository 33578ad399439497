"""Pipelines on a fleet whose nodes share nothing with each other or their submitter, but for a store."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from mulligan.client import BlockingClient, InputError, Job
from support.files import make_files
from support.program import Mulligan, mulligan_in, shared_key
from support.server import bare_server, temporal_on_path
from support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with bare_server(folder) as address, ExitStack() as machines:
        env = {"TEMPORAL_ADDRESS": address, **shared_key(folder)}
        control = machines.enter_context(mulligan_in(folder / "control", **env))
        control.start("worker")
        for name in "ab":
            machines.enter_context(mulligan_in(folder / name, **env)).start(
                "node", "--name", name, "--cpu", "16"
            )
        until(lambda: control("nodes", status=None).stdout.count("Ready") == 2)
        control(
            "apply",
            control.file({"kind": "Settings", "store": str(folder / "store"), "roundInterval": "100ms"}),
        )
        yield env


@pytest.fixture
def user(fleet, tmp_path):
    """Its files of jobs and the list `ran` lie outside its project."""
    program = Mulligan(tmp_path, **fleet)
    program.folder = tmp_path / "project"
    program.folder.mkdir()
    (ran := tmp_path / "ran").touch()

    def pipeline(*jobs, **terms):
        noting = [
            job | {"command": f"echo {job['name']}$MULLIGAN_INDEX >> {ran}; {job['command']}"} for job in jobs
        ]
        (file := tmp_path / f"{tmp_path.name[-20:]}.yaml").write_text(json.dumps({"jobs": noting, **terms}))
        return str(file)

    def take_ran():
        names = sorted(ran.read_text().split())
        ran.write_text("")
        return names

    program.pipeline, program.take_ran = pipeline, take_ran
    return program


@pytest.fixture
def client(user, monkeypatch):
    monkeypatch.setattr(os, "environ", user.env)
    monkeypatch.chdir(user.folder)
    return BlockingClient.connect()


def as_result(command):
    return f"""printf '"%s"' "$({command} | xargs)" > $MULLIGAN_RESULT_FILE"""


def three_steps(**more):
    return [
        {"name": "prep", "inputs": ["prep.sh"], "command": "sh prep.sh > raw", "outputs": ["raw"]} | more,
        {"name": "fit", "inputs": ["fit.sh", {"from": "prep"}], "command": "sh fit.sh > model"}
        | {"matrix": {"n": [1, 2]}, "outputs": ["model"]}
        | more,
        {"name": "score", "inputs": [{"from": "fit"}], "array": 2, "command": "rev model > score"}
        | {"outputs": ["score"]}
        | more,
        {
            "name": "pick",
            "inputs": ["pick.sh", {"from": "score", "into": "s"}],
            "command": as_result("sh pick.sh"),
        }
        | more,
    ]


PROJECT = {"prep.sh": "echo x", "fit.sh": "echo $(cat raw)$n", "pick.sh": "grep . s/*/score"}
ALL_STEPS = ["fit0", "fit1", "pick", "prep", "score0", "score1"]


def test_a_cached_pipeline_hands_files_on_and_runs_again_only_what_changed_and_what_follows(user):
    make_files(user.folder, PROJECT)
    file = user.pipeline(*three_steps(cache=True))

    def run():
        return user.json("run", "-f", file)["jobs"]

    first = run()
    assert (first[-1]["result"], user.take_ran()) == ("s/0/score:1x s/1/score:2x", ALL_STEPS)
    os.utime(user.folder / "prep.sh", (1, 1))
    again = run()
    assert (user.take_ran(), again[-1]["result"]) == ([], first[-1]["result"])
    assert [(job["cachedFrom"], job["attempts"]) for job in again] == [(job["id"], []) for job in first]
    assert (user.folder / again[1]["id"] / "model").read_text() == "x1\n"

    make_files(user.folder, {"fit.sh": "echo $(cat raw)$((n * n))"})
    assert run()[-1]["result"] == "s/0/score:1x s/1/score:4x"
    # The first model came out as before, which only its node could find.
    assert user.take_ran() == ["fit0", "fit1", "pick", "score1"]


def test_retry_sends_mended_code_and_the_rest_of_the_pipeline_finishes(user, tmp_path):
    make_files(user.folder, PROJECT | {"fit.sh": "[ $n = 1 ] && echo old"})
    _, fit, _, pick = ids = user("submit", user.pipeline(*three_steps())).stdout.split()
    user("wait", *ids, status=1)
    assert user.take_ran() == ["fit0", "fit1", "prep", "score0"]

    make_files(user.folder, {"fit.sh": "echo new", "pick.sh": "cat s/*/score"})
    project, user.folder = user.folder, tmp_path
    assert f"since they came from {project}" in user("retry", fit).stderr
    user("wait", *ids, status=1)
    user.folder = project
    user("retry", fit, "--same-inputs")
    user("wait", *ids, status=1)
    assert user.take_ran() == ["fit1", "fit1"]

    said = user("retry", fit).stderr
    assert "changed fit.sh" in said and "changed pick.sh" in said
    user("wait", *ids)
    assert (user.json("show", pick)["result"], user.take_ran()) == ("dlo wen", ["fit1", "pick", "score1"])
    had = [each["inputsDigest"] for each in user.json("show", f"{fit}.1")["attempts"]]
    assert had[0] == had[1] == had[2] != had[3]


def test_a_retry_during_a_sweep_gives_the_mended_code_to_all_that_have_yet_to_start(user, client, tmp_path):
    make_files(user.folder, {"step.sh": "false"})
    alone = {"cpu": 16, "nodes": ["a"], "inputs": ["step.sh"], "outputs": ["out"]}
    # Indices start in any order. The first to start fails, and the second holds the node.
    first = f"if mkdir {tmp_path}/first; then sh step.sh; exit; fi"
    second = f"if mkdir {tmp_path}/second; then until [ -e {tmp_path}/go ]; do sleep 0.1; done; fi"
    sweep, last = client.submit_many(
        [
            Job(f"{first}; {second}; sh step.sh > out || true", name="sweep", array=3, **alone),
            Job(as_result("{ cat */out; sh step.sh; }"), inputs=["step.sh", {"from": "sweep"}]),
        ]
    )
    states = until(
        lambda: [each.state for each in client.results(sweep)],
        lambda states: sorted(states) == ["Failed", "Queued", "Running"],
    )
    failed, waiting = states.index("Failed"), states.index("Queued")
    make_files(user.folder, {"step.sh": "echo new$MULLIGAN_INDEX"})
    client.retry(sweep)
    until(lambda: client.get(f"{sweep}.{failed}").state == "Queued")
    (tmp_path / "go").touch()
    assert client.wait(last).result == "new{} new{} new".format(*sorted([failed, waiting]))


def test_what_was_found_in_the_cache_is_looked_up_again_once_a_step_before_it_is_mended(user, client):
    make_files(user.folder, {"step.sh": "echo old"})
    jobs = [
        Job(f"[ ! -e {user.folder}/closed ]", name="gate"),
        Job("sh step.sh > out", name="step", after=["gate"], inputs=["step.sh"], outputs=["out"], cache=True),
        Job(as_result("cat out"), inputs=[{"from": "step"}], cache=True),
    ]
    client.wait_many(client.submit_many(jobs))
    (user.folder / "closed").touch()
    gate, _, last = client.wait_many(client.submit_many(jobs))
    (user.folder / "closed").unlink()
    make_files(user.folder, {"step.sh": "echo new"})
    client.retry(gate.id)
    assert client.wait(last.id).result == "new"


def test_work_that_went_on_from_the_checkpoint_of_other_code_is_not_cached(user, client):
    step = "[ -e $MULLIGAN_CHECKPOINT_DIR/s ] || echo {} > $MULLIGAN_CHECKPOINT_DIR/s; cat $MULLIGAN_CHECKPOINT_DIR/s"
    make_files(user.folder, {"step.sh": step.format(1) + "; exit 1"})
    job = Job("sh step.sh > $MULLIGAN_RESULT_FILE", inputs=["step.sh"], cache=True)
    failed = client.wait(client.submit(job))
    make_files(user.folder, {"step.sh": step.format(2)})
    client.retry(failed.id)
    assert (client.wait(failed.id).result, client.run(job).result) == (1, 2)


def test_jobs_and_arrays_are_held_at_their_max_failures_and_retry_releases_them_with_mended_code(user):
    make_files(user.folder, {"job.sh": "false"})
    job = {"inputs": ["job.sh"], "command": "sh job.sh"}
    file = user.pipeline(
        job | {"name": "sweep", "array": 5, "maxParallel": 1, "maxFailures": 2},
        job | {"name": "late", "notBefore": "1h"},
        job | {"name": "wide", "array": 2, "notBefore": "1h"},
        {"name": "alarm", "command": "true", "afterFailure": ["late"]},
        maxFailures=2,
    )
    sweep, late, wide, alarm = user("submit", file).stdout.split()
    assert "brings back the 6 jobs" in user("wait", sweep, late, wide, alarm, status=1).stderr
    assert user.take_ran() == ["alarm", "sweep0", "sweep1"]
    assert {user.json("show", each)["reason"] for each in (sweep, late, wide)} == {"held"}
    assert [each["count"] for each in user.json("failures")["failures"] if sweep in each["example"]] == [2]
    assert user.json("failures", sweep, "--since", "2999-01-01") == {"failures": []}

    make_files(user.folder, {"job.sh": "true"})
    user("retry", sweep)
    user("wait", sweep)
    assert user.take_ran() == [f"sweep{index}" for index in range(5)]
    assert [user.json("show", each)["state"] for each in (late, wide)] == ["Queued"] * 2
    user("cancel", late, wide)


def test_a_scheduled_file_runs_on_demand_with_its_own_files_and_shows_its_outcomes(user):
    make_files(user.folder, PROJECT | {"prep.sh": "false"})
    user("submit", "--schedule", "@yearly", "--set", "yearly", user.pipeline(*three_steps()))
    user("schedule", "pause", "yearly")

    def outcomes():
        [listed] = user.json("get", "schedules", "yearly")["schedules"] or [{"lastRuns": [], "paused": True}]
        assert listed["paused"]
        return [each["state"] for each in listed["lastRuns"]]

    run = user("schedule", "trigger", "yearly").stdout.strip()
    user("wait", run, status=1)
    until(outcomes, lambda states: states == ["Failed"])
    make_files(user.folder, PROJECT)
    user("retry", run)
    assert user.json("wait", run)["jobs"][-1]["result"] == "s/0/score:1x s/1/score:2x"
    until(outcomes, lambda states: states == ["Succeeded"])
    assert user.take_ran() == sorted([*ALL_STEPS, "prep"])
    user("delete", "schedule", "yearly")


def test_an_earlier_job_feeds_one_by_its_id_or_its_record_and_rivals_for_a_name_are_refused(client):
    one, other = (Job(f"echo {word} > out", outputs=["out"]) for word in ("one", "other"))
    one, other = client.wait_many(client.submit_many([one, other]))
    both = [one.outputs, {"from": other.id, "into": "second"}]
    assert client.run(Job(as_result("cat out second/out"), inputs=both)).result == "one other"
    clash = client.wait(client.submit(Job("true", inputs=[{"from": one.id}, {"from": other.id}])))
    assert clash.reason == "fail_refused" and f"{one.id} and {other.id} differ on out" in clash.message
    made = client.run(Job("mkdir d; touch d/left d/bad", outputs=["d"]))
    cleaned = client.run(Job("rm d/bad; echo log > log; touch d/new", inputs=[made.outputs], outputs=["d"]))
    for taken in (cleaned.outputs, {"from": cleaned.id}):
        assert client.run(Job(as_result("ls d"), inputs=[taken])).result == "left new"
    with pytest.raises(InputError, match="no longer has"):
        client.submit(Job("true", inputs=[one.outputs.but(digest="0" * 64)]))


def test_a_dry_run_lists_the_jobs_and_leaves_nothing(user):
    make_files(user.folder, PROJECT | {"prep.sh": "echo never sent"})
    listed = user.json("submit", "--dry-run", "--set", "dry", user.pipeline(*three_steps()))
    assert [(job["name"], job["after"]) for job in listed["jobs"]][1:3] == [
        ("fit", ["prep"]),
        ("score", ["fit"]),
    ]
    assert user.json("ls", "--set", "dry")["jobs"] == []
    store = Path(user.json("get", "settings")["settings"]["store"])
    assert not any(b"never sent" in each.read_bytes() for each in store.rglob("files/*/*"))
    giant = user.pipeline({"name": "giant", "command": "true", "resources": {"cpu": 999}})
    assert "it would fail as unschedulable" in user("submit", "--dry-run", giant, status=2).stderr
    (user.folder / "fit.sh").unlink()
    assert "there is no fit.sh" in user("submit", "--dry-run", user.pipeline(*three_steps()), status=2).stderr


def test_another_language_keeps_outputs_or_is_told_at_once_what_it_lacks(user, fleet):
    store, temporal = user.json("get", "settings")["settings"]["store"], temporal_on_path(user.folder)

    def execute(job, **fields):
        spec = json.dumps({"command": "echo kept > out", "outputs": ["out"]} | fields)
        sign = ["node", EXAMPLES / "sign-job.mjs", fleet["MULLIGAN_KEY_FILE"], job, spec]
        start = ["temporal", "workflow", "execute", "--type", "JobWorkflow", "--workflow-id", job]
        start += [
            "--task-queue",
            "mulligan.default.jobs",
            "--input",
            subprocess.check_output(sign, text=True),
        ]
        return subprocess.run(start, env=user.env | {"PATH": temporal}, capture_output=True, text=True).stdout

    assert f'Add "store": "{store}"' in execute("foreign-1")
    assert "spec.inputs: it takes one of Mulligan's own clients" in execute(
        "foreign-2", store=store, inputs=["a"]
    )
    execute("foreign-3", store=store)
    follower = {"name": "next", "inputs": [{"from": "foreign-3"}], "command": as_result("cat out")}
    assert user.json("run", "-f", user.pipeline(follower))["jobs"][0]["result"] == "kept"


def test_every_example_runs_on_the_fleet(user):
    examples = shutil.copytree(EXAMPLES, user.folder, dirs_exist_ok=True)
    env = user.env | {"PATH": f"{Path(sys.executable).parent}:{temporal_on_path(user.folder)}"}
    commands = {
        "mulligan run --json -f stages.yaml": '"result": 5050',
        "mulligan submit nightly.yaml && mulligan logs -f $(mulligan schedule trigger nightly)": "report-",
        "python submit.py": "squares: [1, 4, 9]",
        "python watch.py": "ended: succeeded on attempt 2",
        "python pipeline/main.py": "There are 1229 primes",
        "./any-language.sh": '"result":42',
    } | {
        f"cd demo && mulligan run --json -f {each.name}": "Succeeded" for each in examples.glob("demo/*.yaml")
    }
    running = [
        subprocess.Popen(each, shell=True, cwd=examples, env=env, stdout=subprocess.PIPE, text=True)
        for each in commands
    ]
    for process, expected in zip(running, commands.values(), strict=True):
        assert expected in process.communicate(timeout=150)[0] and not process.returncode, process.args


@pytest.fixture
def shared_disk(user):
    settings = user.json("get", "settings")["settings"]
    user("apply", user.file({"kind": "Settings", "sharedFilesystem": True, "roundInterval": "100ms"}))
    yield
    user("apply", user.file({"kind": "Settings"} | settings))


def test_the_same_file_works_on_a_shared_disk_with_no_store(user, shared_disk):
    make_files(user.folder, {"raw": "stale", "fit.sh": PROJECT["fit.sh"], "pick.sh": PROJECT["pick.sh"]})
    steps = three_steps()
    # It finds its output in place, and leaves it as it is.
    steps[0] = {"name": "prep", "command": "[ -e raw ]", "outputs": ["raw"]}
    assert user.json("run", "-f", user.pipeline(*steps))["jobs"][-1]["result"].endswith("s/1/score:2elats")


def test_a_later_job_never_starts_among_only_a_part_of_what_one_left_in_its_folder(user, shared_disk, client):
    make_files(user.folder, {"data/old": "o", "data/.gitkeep": ""})
    adding, counting = client.run(Job("touch data/new", outputs=["data"])), as_result("ls data")
    idle = client.submit(Job("until [ -e go ]; do sleep 0.1; done", outputs=["data"]))
    sources = (adding.outputs, {"from": adding.id}, {"from": idle})
    takers = client.submit_many([Job(counting, inputs=[each]) for each in sources])
    (user.folder / "go").touch()
    for record in client.wait_many(takers):
        assert record.reason == "fail_refused" and "data/old, since a job in your folder" in record.message
    assert client.run(Job(counting, inputs=["data/old", {"from": adding.id}])).result == "new old"
    in_turn = client.run(Job("touch $MULLIGAN_INDEX.txt", outputs=["*.txt"], array=2, max_parallel=1))
    assert client.run(Job(as_result("ls */*"), inputs=[{"from": in_turn.id}])).result == "0/0.txt 1/1.txt"
    resumed = client.run(Job("touch 2.txt", outputs=["*.txt"], array=2, max_parallel=1))
    assert "lack 0.txt" in client.wait(client.submit(Job("true", inputs=[{"from": resumed.id}]))).message
