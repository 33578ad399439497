"""Jobs with an image on machines, under the real Apptainer: as root with cgroups, and as plain accounts."""

import ctypes
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from mulligan.client import Executor
from support.conda import programs_of
from support.files import found_in
from support.images import build_image, registry_on_loopback, root_with
from support.lab import ACCOUNTS, lab
from support.program import HARD_LIMIT, PROGRAM, mulligan_in
from support.terminal import on_terminal
from support.waiting import is_alive, pid_in, until

NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 8, "memory": "4Gi", "gpu": 2}}
HARD = HARD_LIMIT | {"name": "hard"}
AS_OPERATOR = "export MULLIGAN_HOME=/var/lib/mulligan;"
AWKWARD = "a,b=c \"d\" 'e' $HOME `id` $(id) \\n \\u000A \\\né\n"
HOG = "dd if=/dev/zero bs=150M count=1 status=none | sleep 0.7"
# The shell dies at once. Its child then needs a program of the image that nothing has read yet.
SAVER = """
    sh -c 'trap "echo term >> terms; sleep 1.5; ls /bin/ls > saved; exit" TERM
           echo $$ > pid; while :; do sleep 0.05; done' 2> /dev/null
    echo unreachable
"""

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount images and make accounts here")


@pytest.fixture(scope="module")
def programs():
    return programs_of("apptainer", "apptainer")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    made = root_with(tmp_path_factory.mktemp("image") / "root", "sh", "cat", "dd", "env", "id", "ls", "sleep")
    (made / "marker").write_text("in the image\n")
    return made


@pytest.fixture(scope="module")
def sif(programs, root):
    return build_image(programs, root.with_name("tools.sif"), root)


@pytest.fixture
def registry():
    with registry_on_loopback() as served:
        yield served


@pytest.fixture(scope="module")
def stack(tmp_path_factory, programs):
    path = f"{programs}:{os.environ['PATH']}"
    with mulligan_in(tmp_path_factory.mktemp("stack"), PATH=path, APPTAINER_NOHTTPS="1") as program:
        (secret := program.folder / "secret").write_text("hunter2 $x\n")
        settings = {"kind": "Settings", "store": str(program.folder / "store")}
        file = program.file(NODE, HARD, settings)
        program.start("up", "-f", file, "--secret", f"db=file:{secret}", until_said="Ready")
        yield program


@pytest.fixture
def mulligan(stack, tmp_path):
    """Works in a folder that Apptainer does not bind by itself, under a name that `--bind` cannot take."""
    with mulligan_in(tmp_path / 'a,b:"c', **stack.env | {"APPTAINER_NO_MOUNT": "tmp,cwd"}) as program:
        program.home = stack.home
        yield program


def helpers_under(*words):
    """Lists Apptainer's processes whose arguments or open files have one of the words."""
    found = []
    for each in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):
            if each.info["name"].startswith(("squashfuse", "starter", "apptainer")):
                texts = [
                    *each.cmdline(),
                    *(str(file.readlink()) for file in Path(f"/proc/{each.pid}/fd").iterdir()),
                ]
                found += [each] if any(str(word) in text for word in words for text in texts) else []
    return found


def attempts_of(mulligan, job):
    return mulligan.json("show", job)["attempts"]


def test_a_command_has_the_image_the_callers_folder_its_own_output_and_its_exit_code(mulligan, sif):
    (mulligan.folder / "my.sif").symlink_to(sif)
    script = "cat /marker; pwd; umask; echo here > made; echo oops >&2; exit 7"
    earlier = os.umask(0o027)
    try:
        done = mulligan("run", "--image", "my.sif", "--", "sh", "-c", script, status=7)
    finally:
        os.umask(earlier)
    assert done.stdout == f"in the image\n{mulligan.folder}\n0027\n"
    assert done.stderr.startswith("oops\n") and "WARNING" not in done.stderr and "INFO" not in done.stderr
    assert (mulligan.folder / "made").read_text() == "here\n"
    assert not helpers_under(sif) and not found_in(mulligan.home, "work.container")


def test_variables_arrive_exactly_and_the_jobs_own_win_over_the_images(mulligan, registry, root):
    config = {"Env": ["PATH=/opt/tools:/bin", "MINE=image", "ITS=image", "EMPTY=image"], "Cmd": ["env", "-0"]}
    own = {"MINE": AWKWARD, "EMPTY": "", "odd.name": "x", "HOME": "/else/where", "APPEND_PATH": "/no"}
    job = {"image": registry.push("variables:1", root, **config), "env": own, "secrets": {"DB": "db"}}
    host = {"ITS": "host", "HOSTS": "a $b\n", "PYTHONPATH": "/host/lib", "VIRTUAL_ENV": "/host"}
    [record] = json.loads(mulligan("run", "--json", "-f", mulligan.file({"jobs": [job]}), **host).stdout)[
        "jobs"
    ]
    seen = dict(each.split("=", 1) for each in mulligan("logs", record["id"]).stdout.split("\0")[:-1])
    wanted = own | {"ITS": "image", "HOSTS": "a $b\n", "DB": "***", "CUDA_VISIBLE_DEVICES": ""}
    assert {name: seen.get(name) for name in wanted} == wanted
    assert seen["PATH"].startswith("/opt/tools:/bin:") and "/no" not in seen["PATH"].split(":")
    assert "/host" not in seen["PYTHONPATH"] and not seen.keys() & {"VIRTUAL_ENV", "MULLIGAN_PYTHON"}


def test_an_image_with_no_command_runs_its_entry_point_which_reads_standard_input(mulligan, registry, root):
    name = registry.push("entry:1", root, Entrypoint=["sh", "-c"], Cmd=["echo it said; cat"])
    command = [PROGRAM, "run", "--stdin", "--image", f"docker://{name}"]
    said = subprocess.check_output(command, input=b"from the caller\n", env=mulligan.env, cwd=mulligan.folder)
    assert said == b"it said\nfrom the caller\n"


def test_an_image_among_the_inputs_runs_scripts_and_keeps_outputs_a_result_and_a_checkpoint(mulligan, sif):
    (mulligan.folder / "own.sif").write_bytes(sif.read_bytes())
    script = """#!/bin/sh
        [ -e $MULLIGAN_CHECKPOINT_DIR/half ] || { echo half > $MULLIGAN_CHECKPOINT_DIR/half; exit 3; }
        cat prepared $MULLIGAN_CHECKPOINT_DIR/half > out; echo '{"done": 1}' > $MULLIGAN_RESULT_FILE; echo logged
    """
    policy = {"kind": "RetryPolicy", "name": "again", "defaultAction": "Retry", "retryLimit": 1}
    job = {"image": "own.sif", "inputs": "own.sif", "outputs": "out", "retryPolicy": "again"}
    job |= {"init": ["cat /marker > prepared"], "command": script, "backoff": {"initialDelay": "0.1s"}}
    [record] = mulligan.json("run", "-f", mulligan.file(policy, {"jobs": [job]}))["jobs"]
    assert (record["result"], len(record["attempts"])) == ({"done": 1}, 2)
    [out] = found_in(mulligan.folder, "out")
    assert out.read_text() == "in the image\nhalf\n"
    assert mulligan.json("show", record["id"])["image"] == "own.sif"


def test_packs_gangs_and_matrices_run_in_an_image_that_is_pulled_once(mulligan, stack, registry, root):
    name = registry.push("many:1", root)
    sweep = {"name": "sweep", "matrix": {"rate": [1, 2, 3, 4]}, "pack": 2}
    sweep["command"] = ["dd", "if=/marker", "of=rate-${rate}"]
    gang = {"name": "gang", "replicas": 2, "command": "cat /marker > rank-$MULLIGAN_RANK", "timeLimit": "2s"}
    common = {"image": name, "resources": {"memory": "48Mi"}, "retryPolicy": "hard"}
    registry.flowing.clear()
    run = mulligan.start("run", "-f", mulligan.file({"jobs": [sweep | common, gang | common]}))
    until(lambda: "many" in registry.pulls)
    job = until(lambda: re.search(r"gang-\w+", stack("ls").stdout))[0]
    until(
        lambda: stack("why", job).stdout, lambda why: f"is pulling docker://{name}" in " ".join(why.split())
    )
    registry.flowing.set()
    assert run.wait(60) == 0, run.said()
    made = {each.name: each.read_text() for each in mulligan.folder.glob("ra*")}
    assert made == dict.fromkeys(
        ["rate-1", "rate-2", "rate-3", "rate-4", "rank-0", "rank-1"], "in the image\n"
    )
    assert registry.pulls.count("many") == 1 and len(attempts_of(stack, job)) == 1
    assert [each for each in found_in(stack.folder / "store", "*log*") if job in str(each)]


@pytest.mark.parametrize("scheme", ["docker", "oras"])
def test_a_tag_is_pulled_again_only_once_it_has_moved(mulligan, registry, programs, tmp_path, scheme):
    def push(text):
        (root := root_with(tmp_path / text / "root", "sh", "cat")).joinpath("marker").write_text(text)
        if scheme == "docker":
            return registry.push("docker:latest", root)
        return registry.push_file("oras:latest", build_image(programs, root.with_name("a.sif"), root))

    def run(name):
        said = mulligan("run", "--image", f"{scheme}://{name}", "--", "cat", "/marker").stdout
        return said, registry.pulls.count(scheme)

    assert [run(name := push("old")), run(name), run(push("new"))] == [("old", 1), ("old", 1), ("new", 2)]


def test_an_image_that_is_not_there_fails_the_job_with_the_cause(mulligan, registry):
    jobs = [{"image": each, "command": "true"} for each in (f"{registry.address}/absent:1", "absent.sif")]
    records = mulligan.json("run", "-f", mulligan.file({"jobs": jobs}), status=1)["jobs"]
    [pulled], [file] = (each["attempts"] for each in records)
    assert "absent:1 cannot be pulled" in pulled["message"] and "manifest unknown" in pulled["message"]
    assert f"has no image {mulligan.folder}/absent.sif." in file["message"]
    assert "no node can pull from ftp://" in mulligan("submit", "--image", "ftp://x", status=2).stderr


def test_a_registry_that_is_away_costs_no_retry(mulligan, registry, root):
    job = {"image": registry.push("away:1", root), "command": "cat /marker", "startWindow": {"initial": "1s"}}
    registry.is_away = True
    try:
        [job] = mulligan.submit({"jobs": [job]})
        first = until(lambda: attempts_of(mulligan, job), lambda each: each and each[0]["message"])[0]
    finally:
        registry.is_away = False
    assert (first["subcategory"], "503 Service Unavailable" in first["message"]) == ("start-timeout", True)
    mulligan.until_state(job, "Succeeded")


def test_a_pull_whose_supervisor_is_killed_leaves_no_half_image(mulligan, registry, root):
    name, cached = registry.push("halted:1", root), found_in(mulligan.home, "*.sif")
    registry.flowing.clear()
    [job] = mulligan.submit({"jobs": [{"image": name, "command": "cat /marker"}]})
    until(lambda: "halted" in registry.pulls)
    [pull] = helpers_under(name)
    pull.parent().kill()
    until(lambda: not is_alive(pull.pid))
    assert found_in(mulligan.home, "*.sif") <= cached
    registry.flowing.set()
    mulligan.until_state(job, "Succeeded")
    assert mulligan("logs", job).stdout == "in the image\n"
    assert not found_in(mulligan.home, "work.container")


def test_a_stop_gives_one_sigterm_and_keeps_the_image_mounted_for_the_grace_period(mulligan, sif):
    job = {"image": str(sif), "command": SAVER, "workingDir": str(mulligan.folder), "secrets": {"DB": "db"}}
    [job] = mulligan.submit({"jobs": [job]})
    pid = pid_in(mulligan.folder / "pid")
    assert psutil.Process(pid).environ()["DB"] == "hunter2 $x" and helpers_under(sif)
    assert not [
        each for each in psutil.process_iter(["cmdline"]) if "hunter2 $x" in str(each.info["cmdline"])
    ]
    mulligan("cancel", job)
    mulligan.until_state(job, "Cancelled")
    assert [(mulligan.folder / each).read_text() for each in ("terms", "saved")] == ["term\n", "/bin/ls\n"]
    assert not helpers_under(sif)


def test_what_a_command_leaves_running_keeps_its_image_for_a_while_and_is_then_killed(mulligan, sif):
    late = "(sleep 2.5; cat /marker > late) & (sleep 1000; : > never) & exit 7"
    job = {"image": str(sif), "command": late, "workingDir": str(mulligan.folder), "timeLimit": "4s"}
    [record] = mulligan.json("run", "-f", mulligan.file({"jobs": [job]}), status=1)["jobs"]
    [attempt] = record["attempts"]
    assert (mulligan.folder / "late").read_text() == "in the image\n"
    assert attempt["exitCode"] == 7 and "Killed what the command left running" in attempt["message"]
    assert not (mulligan.folder / "never").exists() and not helpers_under(sif)


def from_a_shell(mulligan, folder, *arguments):
    """Submits a job after a `cd`, which keeps the links in a folder's name. Returns what the job printed."""
    command = ["sh", "-c", 'cd "$0" && exec "$@"', folder, PROGRAM, "submit", *arguments]
    env = {name: value for name, value in mulligan.env.items() if name != "APPTAINER_NO_MOUNT"}
    job = subprocess.check_output(command, env=env, text=True).strip()
    mulligan("wait", job)
    return mulligan("logs", job).stdout


def test_a_folder_of_the_system_stays_the_images(mulligan, sif, root):
    said = from_a_shell(mulligan, "/bin", "--image", sif, "--", "sh", "-c", "ls; ls /usr/bin/* 2>&-; true")
    assert sorted(said.split()) == sorted(each.name for each in (root / "bin").iterdir())


@pytest.mark.parametrize("below", [".", "raw"])
def test_a_bind_over_the_link_by_which_the_user_came_is_where_the_job_starts(mulligan, sif, tmp_path, below):
    files = {name: tmp_path / name / below / "id" for name in ("old", "new")}
    for name, file in files.items():
        file.parent.mkdir(parents=True)
        file.write_text(f"{name}\n")
    (link := tmp_path / "current").symlink_to("old")
    flags = "--image", sif, "--env", f"APPTAINER_BIND={tmp_path / 'new'}:{link}"
    said = from_a_shell(mulligan, link / below, *flags, "--", "sh", "-c", "cat id; echo written > id")
    assert [said, *(each.read_text() for each in files.values())] == ["new\n", "old\n", "written\n"]


@pytest.mark.parametrize(
    "bind",
    [
        "APPTAINER_BIND=/srv,{data}:{data}/:ro",
        "APPTAINER_MOUNT=type=bind,src={data},dst={data},ro",
        "APPTAINER_BIND={link}:{link}:ro",
        "APPTAINER_BIND={link}:{data}:ro",
        "APPTAINER_BIND=..:{data}:ro",
    ],
)
def test_a_job_cannot_write_in_a_folder_whose_parent_is_bound_read_only(mulligan, sif, tmp_path, bind):
    (work := tmp_path / "data" / "work").mkdir(parents=True)
    (work / "old").write_text("kept\n")
    (link := tmp_path / "link").symlink_to(work.parent)
    flags = "--image", sif, "--workdir", link / "work", "--env", bind.format(data=work.parent, link=link)
    flags += "--env", f"HOME={work}"
    done = mulligan("run", *flags, "--", "sh", "-c", "cat old; echo lost > old || exit 9", status=9)
    assert done.stdout == "kept\n" and "Read-only file system" in done.stderr


def test_a_folder_that_is_bound_through_a_link_can_be_written_under_both_names(mulligan, sif, tmp_path):
    (work := tmp_path / "data" / "work").mkdir(parents=True)
    (link := tmp_path / "link").symlink_to(work.parent)
    flags = "--image", sif, "--workdir", work, "--env", f"APPTAINER_BIND={link}"
    mulligan(
        "run", *flags, "--", "sh", "-c", f"echo a >> new; echo b >> {work}/new; echo c >> {link}/work/new"
    )
    assert (work / "new").read_text() == "a\nb\nc\n"


def test_a_container_grows_in_place_or_is_retried_with_more(mulligan, sif):
    job = {"image": str(sif), "command": HOG, "resources": {"memory": "100Mi"}}
    file = mulligan.file({"jobs": [job | {"name": "grows"}, job | {"name": "dies", "retryPolicy": "hard"}]})
    grown, retried = (each["attempts"] for each in mulligan.json("run", "-f", file)["jobs"])
    assert [each["category"] for each in grown + retried] == [None, "oom", None]
    assert grown[0]["memoryEnforcement"].startswith("cgroup") and grown[0]["peakMemoryBytes"] > 150 << 20


def test_only_a_job_with_gpus_gets_their_libraries(mulligan, sif, tmp_path):
    (shim := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho the driver")
    shim.chmod(0o755)
    path = f"{tmp_path}:{mulligan.env['PATH']}"
    look = "sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"; /usr/bin/nvidia-smi 2> /dev/null; true'
    said = [
        mulligan("run", "--image", sif, *gpus, "--", *look, PATH=path).stdout for gpus in ([], ["--gpu", "2"])
    ]
    assert said == ["[]\n", "[0,1]\nthe driver\n"]


def test_a_call_runs_in_the_images_python_with_large_values(stack, programs, tmp_path, monkeypatch):
    root = root_with(tmp_path / "root", "sh")
    (root / "marker").write_text("in the image")
    (root / "bin" / "python3").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    (root / "bin" / "python3").chmod(0o755)
    image = build_image(programs, tmp_path / "python.sif", root)
    monkeypatch.setattr(os, "environ", stack.env)
    env = {"APPTAINER_BIND": f"{sys.prefix},{sys.base_prefix},/lib", "APPTAINER_NO_MOUNT": "tmp,cwd"}
    with Executor(image=str(image), env=env, working_dir=str(tmp_path)) as executor:
        data = os.urandom(100_000)
        call = executor.submit(lambda sent: (Path("/marker").read_text(), Path.cwd(), sent), data)
        assert call.result(60) == ("in the image", tmp_path, data)


def test_show_and_doctor_tell_of_images(mulligan, sif):
    job = mulligan.json("run", "--image", sif, "--", "id")["jobs"][0]["id"]
    shown = mulligan.json("show", job)
    assert (shown["image"], shown["workingDir"]) == (str(sif), str(mulligan.folder))
    assert "a: jobs with an image run through Apptainer." in mulligan("doctor").stdout


@pytest.fixture(scope="module")
def machines(programs, sif):
    """On `head` any account may use FUSE, as on a cluster. On `worker` images are unpacked."""
    with lab() as (head, worker):
        head(
            "root",
            "mount -t tmpfs tmpfs /mnt && mknod -m 666 /mnt/fuse c 10 229 && mount -B /mnt/fuse /dev/fuse",
        )
        (copy := head.folder.parent / "srv" / "tools.sif").write_bytes(sif.read_bytes())
        copy.chmod(0o644)
        yield head, worker


def with_apptainer(programs, script):
    return f"export PATH=$PATH:{programs} APPTAINER_NOHTTPS=1; {script}"


@pytest.fixture(params=["mounted", "unpacked"])
def alice(request, machines, programs):
    machine = machines[request.param == "unpacked"]
    home = machine.folder / "home" / "alice"
    (home / "hard.yaml").write_text(json.dumps(HARD))

    unpack = "APPTAINER_UNSQUASH=1" if request.param == "unpacked" else ""

    def call(script, status=0):
        return machine("alice", with_apptainer(programs, f"export TMPDIR=~/tmp {unpack}; {script}"), status)

    call.home, call.is_mounted = home, request.param == "mounted"
    call("mkdir tmp; mulligan up --detach -f hard.yaml")
    yield call
    call("mulligan down")


def test_a_plain_account_has_the_watchdog_a_grace_period_and_nothing_left_after_a_kill(alice):
    flags = "--image /srv/tools.sif --retry-policy hard"
    attempts = json.loads(alice(f"mulligan run --json {flags} --memory 120Mi -- sh -c '{HOG}'").stdout)[
        "jobs"
    ][0]["attempts"]
    assert [(each["category"], each["memoryEnforcement"]) for each in attempts] == [
        ("oom", "watchdog"),
        (None, "watchdog"),
    ]

    job = alice(f"mulligan submit {flags} --workdir $HOME -- sh -c {shlex.quote(SAVER)}").stdout.strip()
    first = psutil.Process(pid_in(alice.home / "pid"))
    helpers = [each for each in helpers_under("/srv/tools.sif") if each.name().startswith("squashfuse")]
    assert bool(helpers) == alice.is_mounted != bool(found_in(alice.home, "marker"))
    (alice.home / "pid").unlink()
    next(each for each in first.parents() if each.name() == "starter").parent().send_signal(signal.SIGKILL)
    until(lambda: not any(is_alive(each.pid) for each in (first, *helpers)))

    pid_in(alice.home / "pid")
    alice(f"mulligan cancel {job}; mulligan wait {job}", None)
    assert [(alice.home / each).read_text() for each in ("terms", "saved")] == ["term\n", "/bin/ls\n"]
    assert not helpers_under("/srv/tools.sif") and not found_in(alice.home, "marker")
    assert not list(alice.home.glob("tmp/*"))


@pytest.mark.parametrize("alice", ["mounted"], indirect=True)
def test_on_a_clusters_linked_folders_a_job_reads_and_writes_what_apptainer_does_by_hand(alice, machines):
    machines[0]("root", "install -d -o alice /srv/gpfs && ln -s gpfs /srv/scratch")
    alice("""
        cd /srv/gpfs; for each in shared me/work me/work/sub me/other; do mkdir -p $each; echo $each > $each/id; done
        ln -s /srv/scratch/shared me/work/data; ln -s /srv/scratch/me ~/full; ln -s ../../srv/scratch/me ~/short
    """)

    def said(folder, bind, program, script):
        command = f"cd {folder}; APPTAINER_BIND={bind} {program} sh -c {shlex.quote(script)}"
        return alice(command, None).stdout.split()

    by_hand, as_a_job = "apptainer exec /srv/tools.sif", "mulligan run --image /srv/tools.sif"
    look = "cat sub/id; true >> sub/id && echo written"
    for folder, bind, script, wanted in [
        ("~/full/work", "/srv/scratch", "cat ../other/id", "me/other"),
        ("/srv/scratch/me/work", "$PWD/sub:$PWD/sub:ro", look, "me/work/sub"),
        ("/srv/scratch/me/work", "/srv/gpfs/shared:$PWD/sub", look, "shared written"),
        # Apptainer does not show a bind that is aimed through this link.
        ("~/full/work", "/srv/scratch,/srv/gpfs/shared:$PWD/sub:ro", look, "me/work/sub written"),
    ]:
        both = [said(folder, bind, each, script) for each in (by_hand, f"{as_a_job} --")]
        assert both == [wanted.split()] * 2, (folder, bind)

    # By hand, Apptainer does not find these folders.
    for folder, bind, flags, wanted in [
        ("~/short/work", "", "", "me/work"),
        ("/srv/gpfs/me/work/data", "/srv/gpfs", "", "shared"),
        ("/srv/gpfs/me/work/data", "/srv/gpfs", "--workdir ../me/other", "me/other"),
    ]:
        assert said(folder, bind, f"{as_a_job} {flags} --", "cat id") == [wanted], folder


@pytest.mark.parametrize("alice", ["mounted"], indirect=True)
def test_a_command_that_has_exited_is_not_run_again_for_a_stop_that_meets_only_what_it_left(alice):
    once = """
        echo ran >> runs
        (until read -r _ _ state supervisor _ < /proc/$PPID/stat; [ $state = T ]; do sleep 0.02; done
         kill $supervisor && sleep 1.5 && cat /marker >> runs; sleep 1000) &
    """
    ran = alice(f"mulligan run --json --image /srv/tools.sif -- sh -c {shlex.quote(once)}")
    [attempt] = json.loads(ran.stdout)["jobs"][0]["attempts"]
    assert attempt["exitCode"] == 0 and "Killed what the command left running" in attempt["message"]
    assert (alice.home / "runs").read_text() == "ran\nin the image\n"


@pytest.fixture(scope="module")
def team(machines, programs):
    """Yields `head`, with a stack that root runs for people, and a registry on its loopback."""
    head, _ = machines

    def serve_on_head():
        with Path(f"/proc/{head.pid}/ns/net").open() as network:
            assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
        return held.enter_context(registry_on_loopback())

    with ExitStack() as held:
        with ThreadPoolExecutor(1) as thread:
            registry = thread.submit(serve_on_head).result()
        start = "mulligan up --detach --listen && mulligan key --for bob"
        settings = "echo '{kind: Settings, store: /srv/store}' | mulligan apply -f -"
        head("root", with_apptainer(programs, f"{AS_OPERATOR} {start} && {settings}"))
        held.callback(head, "root", f"{AS_OPERATOR} mulligan down")
        yield head, registry


def test_a_person_pulls_and_runs_as_themselves_and_nobody_else_can_read_the_image(team, root):
    head, registry = team
    flags = f"--env APPTAINER_NOHTTPS=1 --image {registry.push('team:1', root)}"
    said = head("bob", f"umask 027; mulligan run {flags} -- sh -c 'id -u; umask; : > made'").stdout
    assert said == f"{ACCOUNTS['bob']}\n0027\n"
    [image] = head("root", "find /var/lib/mulligan -name '*.sif'").stdout.split()
    assert "Permission denied" in head("carol", f"cat {image}", 1).stderr


def test_a_pull_outlasts_its_agent_on_a_node_with_another_user_and_a_shared_folder(team, programs, root):
    head, registry = team
    head("root", "mkdir /srv/shared")
    flags = "--name other --label on=other --run-as carol --shared-dir /srv/shared"
    node = f"MULLIGAN_HOME=/var/lib/other exec mulligan node --access /var/lib/mulligan/stack.access {flags}"
    agent = head.start("root", with_apptainer(programs, node), "Ready")
    registry.flowing.clear()
    flags = (
        f"--selector on=other --env APPTAINER_NOHTTPS=1 --image {registry.push('other:1', root)} --input a"
    )
    script = "id -u > $MULLIGAN_CHECKPOINT_DIR/id; cat $MULLIGAN_CHECKPOINT_DIR/id a"
    submit = f"{AS_OPERATOR} echo sent > a; mulligan submit {flags} -- sh -c '{script}'"
    job = head("root", submit).stdout.strip()
    until(lambda: "other" in registry.pulls)
    agent.kill()
    head.start("root", with_apptainer(programs, node), "Ready")
    registry.flowing.set()
    logged = head("root", f"{AS_OPERATOR} mulligan wait {job} > /dev/null && mulligan logs {job}").stdout
    assert (logged.split()[-2:], registry.pulls.count("other")) == ([str(ACCOUNTS["carol"]), "sent"], 1)


def test_a_containers_curve_reaches_its_peak(mulligan, sif):
    command = "dd if=/dev/zero bs=50M count=1 status=none | sleep 1.5"
    (job,) = mulligan.json("run", "--image", str(sif), "--", "sh", "-c", command)["jobs"]
    (curve,) = mulligan.json("show", job["id"])["curves"]
    peak = job["attempts"][0]["peakMemoryBytes"]
    assert max(each["memoryBytes"] for each in curve["points"]) == peak > 50 << 20


def test_a_shell_sees_the_image_and_leaves_an_interactive_job_there_to_its_own_end(mulligan, sif):
    flags = "--interactive", "--image", str(sif), "--env", "WORD=a b"
    with on_terminal([PROGRAM, "run", *flags], env=mulligan.env, cwd=mulligan.folder) as own:
        job = own.ask("echo $MULLIGAN_JOB_ID $(cat /marker)", r"(shell-\w+) in the image")[1]
        script = "echo $WORD $(cat /marker); sleep 1000"
        beside = mulligan.start("shell", job, "--", "sh", "-c", script, until_said="a b in the image")
        own.type("exit 4\n")
        assert (own.status(), beside.wait(30)) == (4, 129) and "mulligan:" not in own.screen()
