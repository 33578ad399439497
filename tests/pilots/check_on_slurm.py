"""Pilots on a real Slurm, for an account that is not root, with memory limits enforced."""

import os
import re

import pytest

from support.conda import programs_of
from support.entering import is_entered_from_the_login_node
from support.images import build_image, root_with
from support.waiting import until

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make accounts and machines"),
    pytest.mark.timeout(600),
]
STRICT = "{kind: RetryPolicy, name: default, retryLimit: 0}"
# Each attempt notes its start. The first waits to be stopped.
ONCE_MORE = "echo $MULLIGAN_NODE >>starts; [ $MULLIGAN_ATTEMPT != 1 ] || sleep 1000"
LOGGING = """
    #!/bin/sh
    echo "$(date +%s.%N) $(basename "$0") $*" >>$HOME/calls
    [ ! -e "$HOME/refuse" ] || [ "$(basename "$0")" != sbatch ] || exec /usr/bin/sbatch "$@" --account=closed
    exec /usr/bin/$(basename "$0") "$@"
"""


def hog(mebibytes):
    return f"""python -c 'import time; held = b"x" * ({mebibytes} << 20); time.sleep(0.5)'"""


def causes(record):
    return [each["subcategory"] or each["category"] for each in record["attempts"]]


def log_calls(alice):
    for command in ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct"):
        alice.write(f"logging/{command}", LOGGING, 0o755)
    return "export PATH=$HOME/logging:$PATH;"


def test_a_job_that_outlasts_its_pilots_goes_on_from_its_checkpoint_or_says_what_it_needs(alice):
    alice.write("strict.yaml", STRICT)
    alice('mulligan up --detach -f strict.yaml --slurm "--time 1"')
    saving = """cd $MULLIGAN_CHECKPOINT_DIR; trap 'echo saved >>n; exit 1' TERM; [ -e n ] || { sleep 1000 & wait; }; cat n"""
    saver, endless = alice.submit(saving), alice.submit("sleep 1000")
    assert causes(alice.finished(saver)) == ["drained", None] and alice(f"mulligan logs {saver}").endswith(
        "saved\n"
    )
    record = until(lambda: alice.json(f"show {endless}"), lambda each: len(causes(each)) > 2, 150)
    assert causes(record)[:2] == ["walltime"] * 2 and "or a checkpoint" in record["attempts"][1]["message"]
    assert "TIMEOUT" not in [state for _, state, *_ in alice.pilots()]


def test_run_is_enough_by_itself_and_gives_what_the_command_gives_by_hand(alice):
    alice("mulligan slurm ours; mkdir project; seq 100000 >project/numbers")
    command = """bash -c 'greet; sort -r numbers; echo "$WORD ${SLURM_JOB_ID-none} [$CUDA_VISIBLE_DEVICES]"; exit 3'"""
    setting = "cd project; greet() { echo hello; }; export -f greet; export WORD='a b' PATH=$HOME/ours:$PATH;"
    alice(f"{setting} {command} >../by-hand", status=3)
    alice(f"{setting} mulligan run --slurm '--account lab' -- {command} >../by-pilot", status=3)
    assert alice.read("by-pilot") == alice.read("by-hand") != ""
    assert alice.queue() == [] and [row[2:5] for row in alice.pilots()] == [["1", "1448M", "4:00:00"]]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--partition nowhere", "Invalid partition name specified"),
        ("--account closed", "Invalid account or account/partition combination"),
        ("--time 5:00:00", "--time is 5h, and partition short allows 4h"),
        ("--partiton short", "unrecognized option"),
        ("--array 1-9", "remove --array"),
    ],
)
def test_a_mistake_in_the_flags_is_reported_at_once_and_starts_nothing(alice, flags, said):
    assert said in alice(f"mulligan up --detach --slurm '{flags}'", status=2)
    assert not (alice.folder / ".local/share/mulligan/temporal.db").exists()


def test_the_limits_of_a_qos_are_learned_though_no_partition_shows_them(alice):
    alice.head(
        "root",
        "sacctmgr -i add qos small maxtresperjob=cpu=3 maxwall=2:00:00 && sacctmgr -i modify user alice set qos+=small",
    )
    alice.head(
        "root",
        "sacctmgr -i add qos week maxwall=7-0 flags=PartitionTimeLimit && sacctmgr -i modify user alice set qos+=week",
    )
    assert "worker" in alice("mulligan run --slurm '--qos week --time 7-0' -- hostname")
    alice("mulligan up --detach --slurm '--qos small'")
    [group] = alice.json("nodes")["groups"]
    assert (group["resources"]["cpu"], group["walltimeSeconds"]) == ("3", 7200)
    assert "the most on a suitable node is 3 cpu" in alice("mulligan run --cpu 4 -- true", status=1)
    assert len(alice.pilots()) == 1


def test_a_job_grows_in_its_pilot_and_then_gets_a_larger_one_before_slurm_kills_anything(alice):
    alice("mulligan up --detach --slurm ''")
    grown, outgrown = (
        alice.finished(alice.submit(hog(400))),
        alice.finished(alice.submit(hog(1500), "--memory 400Mi")),
    )
    assert causes(grown) == [None] and grown["attempts"][0]["memoryEnforcement"] == "watchdog"
    assert set(causes(outgrown)[:-1]) == {"oom"} and outgrown["state"] == "Succeeded"
    assert "kernel" not in str(outgrown["attempts"])
    assert alice.finished(alice.submit("true", "--memory 7Gi"))["reason"] == "unschedulable"
    alice("mulligan down")
    assert {state for _, state, *_ in alice.pilots()} == {"CANCELLED"}
    assert "oom-kill" not in alice("cat .local/share/mulligan/pilots/*/groups/*/logs/*")


def test_a_job_is_paused_until_its_neighbour_frees_the_room(alice):
    alice.write(
        "group.yaml", "{kind: NodeGroup, name: small, slurm: '', maxPilots: 1, resources: {memory: 1Gi}}"
    )
    alice.write("jobs.yaml", f"""
        jobs:
          - {{name: holder, command: 'touch held; until [ -e go ]; do sleep 0.1; done', resources: {{memory: 700Mi}}, workingDir: {alice.path}}}
          - name: grower
            command: [python, -c, 'import time; held = [b"x" * (10 << 20) for _ in range(60) if not time.sleep(0.02)]']
            resources: {{memory: 200Mi}}
    """)  # fmt: skip
    page = alice.json(f"up --detach -f {alice.path}/group.yaml")["web"]
    holder, grower = alice("mulligan submit jobs.yaml 2>/dev/null").split()
    until(lambda: "paused for memory" in alice(f"mulligan why {grower}"))
    assert "is paused" in alice(f"mulligan shell {grower}", status=2)
    fleet = alice(f"curl --silent --fail --location --cookie '' '{page.replace('/?', '/fleet?')}'")
    [slurm_job] = alice("squeue --me --noheader --states running --format %i").split()
    assert re.search(f'<tr id="pilot-.*Running.*<td>{slurm_job}</td>', fleet), fleet
    assert re.search(f"Paused for memory: <a[^>]*>{grower}</a>", fleet), fleet
    alice("mulligan slurm ours")
    is_entered_from_the_login_node(alice, holder, "srun", "PATH=$HOME/ours:$PATH")
    alice("touch go")
    record = alice.finished(grower)
    assert causes(record) == [None] and record["attempts"][0]["pausedSeconds"] > 0


@pytest.mark.parametrize(
    "ending",
    [
        "scancel {}",
        "scancel --full --signal KILL {}",
        "sbatch --partition owners --exclusive --wrap true",
        "scontrol suspend {}",
    ],
    ids=["cancelled", "killed", "preempted", "suspended"],
)
def test_the_jobs_of_a_pilot_that_ends_move_at_no_cost_and_without_waiting_for_a_lease(alice, ending):
    alice.write("strict.yaml", STRICT + "\n---\n{kind: Settings, nodeLostAfter: 1h}")
    alice("mulligan up --detach -f strict.yaml --slurm ''")
    job = alice.submit(ONCE_MORE)
    until(lambda: alice.read("starts"))
    alice.head("root", f"cd /srv; {ending.format(*alice.queue())}")
    assert causes(alice.finished(job)) == ["drained", None] and len(set(alice.read("starts").split())) == 2


def test_a_pilot_has_only_the_gpus_that_its_jobs_ask_for(alice):
    alice.head("bob", "cd /srv; sbatch --gres gpu:1 --wrap 'sleep 1000'")
    try:
        alice("mulligan up --detach --slurm ''")
        assert alice("mulligan run --gpu 1 -- printenv CUDA_VISIBLE_DEVICES 2>/dev/null") == "1\n"
        assert alice("mulligan run --cpu 2 -- printenv CUDA_VISIBLE_DEVICES 2>/dev/null") == "\n"
        assert [row[-1] for row in alice.pilots()] == ["gres:gpu:1", "N/A"]
    finally:
        alice.head("bob", "scancel --me")


def test_many_jobs_take_few_calls_and_the_pilots_then_leave_their_logs_and_their_cost(alice):
    alice(f"{log_calls(alice)} mulligan up --detach --slurm ''")
    array = alice.submit("echo index $MULLIGAN_INDEX", "--array 60")
    alice(f"mulligan wait {array}")
    until(alice.queue, lambda jobs: not jobs)
    until(lambda: alice.json("nodes"), lambda seen: not (seen["nodes"] or seen["groups"][0]["pilots"]))
    times = [float(line.split()[0]) for line in alice.read("calls").splitlines()]
    assert len(times) <= 5 + (times[-1] - times[0]) / 3 and len(alice.pilots()) <= 3
    assert alice(f"mulligan logs {array}.59") == "index 59\n"
    [account] = until(
        lambda: alice.json("usage")["pilots"],
        lambda rows: (
            rows
            and rows[0]["pilots"]
            == len(
                [
                    each
                    for each in alice("sacct -nXP -o WorkDir,NodeList").splitlines()
                    if each.startswith(alice.path + "/") and "None" not in each
                ]
            )
        ),
    )
    rows = [each.split("|") for each in alice("sacct -nXP -o WorkDir,CPUTimeRAW").split()]
    charged = sum(int(seconds) for folder, seconds in rows if folder.startswith(alice.path + "/"))
    assert account["cpuHoursCharged"] * 3600 == pytest.approx(charged, rel=0.1)
    assert 0 < account["cpuHoursBooked"] < account["cpuHoursCharged"]


def test_a_failing_sbatch_pauses_the_group_and_why_has_slurms_words(alice):
    alice(f"{log_calls(alice)} mulligan up --detach --slurm ''; touch refuse")
    job = alice.submit("true")
    assert "Invalid account" in until(lambda: alice(f"mulligan why {job}"), lambda said: "is paused" in said)
    alice("rm refuse")
    assert alice.finished(job)["state"] == "Succeeded"


def test_a_home_that_the_compute_nodes_lack_is_named_as_the_cause(alice):
    own = "export MULLIGAN_HOME=/home/alice/only-here;"
    try:
        job = alice(
            f"{own} mulligan up --detach --slurm '' >&2 2>/dev/null; mulligan submit -- true 2>/dev/null"
        ).split()[0]
        until(lambda: "may not mount /home/alice/only-here" in alice(f"{own} mulligan why {job}"))
    finally:
        alice(f"{own} mulligan down")


def test_a_pilot_whose_stack_has_died_exits_and_the_next_stack_starts_no_second_for_a_queued_one(alice):
    kill = 'kill -KILL $(pgrep -f "worker.embedded $HOME/" | grep -vx $$)'
    alice("mulligan up --detach --slurm ''")
    alice.finished(alice.submit("true"))
    alice(kill, status=None)
    until(alice.queue, lambda jobs: not jobs)
    assert [state for _, state, *_ in alice.pilots()] == ["COMPLETED"]
    up = "mulligan up --detach --slurm '--begin now+1hour'"
    alice(up)
    job = alice.submit("true")
    [queued] = until(alice.queue)
    alice(kill, status=None)
    alice(up)
    until(lambda: f"Slurm's job {queued}, has yet to start: BeginTime" in alice(f"mulligan why {job}"))
    assert alice.queue() == [queued]
    alice(kill, status=None)
    alice("mulligan down")
    assert alice.queue() == []


def test_a_stack_in_a_job_is_found_from_a_login_node_which_never_opens_its_home(alice):
    alice(
        """sbatch --partition long --nodelist worker --mem 1G --wrap 'exec mulligan up --slurm "--time 30"'"""
    )
    until(lambda: "Ready" in alice("cat slurm-*.out", status=None))
    assert "runs on worker" in alice("mulligan up", status=2)
    assert "already up, on worker" in alice("mulligan up --detach --slurm '--time 30'")
    alice("mkdir here; echo 7 >here/in")
    assert (
        alice("cd here; export N=6; mulligan run -- sh -c 'echo $((N * $(cat in))) | tee out' 2>/dev/null")
        == "42\n"
    )
    assert alice.read("here/out") == "42\n"
    running = alice.submit(ONCE_MORE)
    until(lambda: alice.read("starts"))
    assert "The stack on worker has stopped" in alice("mulligan down")
    until(alice.queue, lambda jobs: not jobs)
    alice("mulligan up --detach --slurm ''")
    assert causes(alice.finished(running)) == ["drained", None]


def test_the_end_of_the_stacks_own_job_leaves_no_pilot(alice):
    stack = alice(
        """sbatch --parsable --partition long --mem 1G --wrap 'exec mulligan up --slurm "--begin now+1hour"'"""
    ).strip()
    until(lambda: "Ready" in alice("cat slurm-*.out", status=None))
    alice.submit("true")
    until(alice.queue, lambda jobs: len(jobs) == 2)
    alice(f"scancel {stack}")
    until(alice.queue, lambda jobs: not jobs)
    assert not (alice.folder / ".local/share/mulligan/stack/host.json").exists()


def test_a_stack_keeps_other_machines_from_its_home_and_stops_dead_if_one_has_taken_it(alice):
    alice("mulligan up --detach", on=alice.worker)
    assert "lets no other machine in" in alice("mulligan ls", status=3)
    assert "runs on worker" in alice("mulligan run -- true", status=2)
    pid = re.search(r"\d+", alice("""pgrep -f "worker.[e]mbedded $HOME/" """))[0]
    alice(f"kill -STOP {pid}")
    claim = alice.folder / ".local/share/mulligan/stack/host.json"
    claim.write_text('"head"')
    alice(f"kill -CONT {pid}")
    until(lambda: not alice("""pgrep -f "$HOME/.local/share/mulligan/[t]emporal.db" """, status=None))
    assert claim.read_text() == '"head"' and alice("mulligan run -- echo mine 2>/dev/null") == "mine\n"


def test_a_control_workers_pilots_go_on_through_its_restart(alice):
    fleet = "export TEMPORAL_ADDRESS=localhost:7400;"
    start = f"export HOME={alice.path}; cd; {fleet}"
    server = alice.head.start(
        "alice", f"{start} exec temporal server start-dev --ip 0.0.0.0 --port 7400 --headless", "7400"
    )
    try:
        until(
            lambda: "pilots need the pool's key" in alice(f"{fleet} mulligan worker --slurm ''", status=None)
        )
        alice(f"{fleet} mulligan key --shared")
        worker = alice.head.start("alice", f"{start} exec mulligan worker --slurm ''", "Ready")
        job = alice(
            f"{fleet} mulligan submit -- sh -c 'cd {alice.path}; echo a >>starts; until [ -e go ]; do sleep 0.1; done' 2>/dev/null"
        ).strip()
        until(lambda: alice.read("starts"))
        worker.terminate()
        worker.wait()
        worker = alice.head.start("alice", f"{start} exec mulligan worker --slurm ''", "Ready")
        alice(f"{fleet} touch go; mulligan wait {job}")
        until(alice.queue, lambda jobs: not jobs)
        assert alice.read("starts") == "a\n" and len(alice.pilots()) == 1
        worker.terminate()
    finally:
        server.terminate()


def test_a_run_has_its_own_variables_and_none_of_ups_also_in_an_image(alice):
    programs = programs_of("apptainer", "apptainer")
    image = build_image(programs, alice.folder / "tools.sif", root_with(alice.folder / "root", "sh", "dd"))
    alice(f"PATH=$PATH:{programs} OF_UP=1 mulligan up --detach --slurm ''")
    command = """sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1 2>&-; echo "$OF_RUN ${OF_UP-unset} $PWD"; test -e /usr/bin/python3'"""
    for flags, status in (("", 0), (f"--image {image.relative_to(alice.folder)}", 1)):
        said = alice(
            f"OF_RUN='a,b' APPTAINER_UNSQUASH=1 mulligan run --memory 64Mi {flags} -- {command} 2>/dev/null",
            status,
        )
        assert said == f"a,b unset {alice.path}\n"


def test_waiting_jobs_outlast_down_and_never_fall_to_the_login_node(alice):
    group = "{{kind: NodeGroup, name: {}, slurm: '{}', resources: {{memory: {}}}}}"
    alice.write(
        "groups.yaml",
        group.format("a-large", "--begin now+1hour", "4Gi") + "\n---\n" + group.format("small", "", "1Gi"),
    )
    alice("mulligan up --detach -f groups.yaml")
    large, slow = (
        alice.submit("hostname >large", "--memory 3Gi"),
        alice.submit(f"trap 'sleep 4' TERM; {ONCE_MORE}"),
    )
    until(lambda: alice.read("starts"))
    alice("mulligan down")
    assert "2 jobs from the last start" in alice("mulligan run -- true", status=2)
    alice("sed -i 's/--begin now+1hour//' groups.yaml; mulligan up --detach -f groups.yaml")
    assert [alice.finished(each)["state"] for each in (large, slow)] == ["Succeeded"] * 2
    alice("mulligan down")
    assert alice.read("large") + alice("mulligan run -- hostname 2>/dev/null") == "worker\nhead\n"
