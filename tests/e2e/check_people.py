"""Real accounts on two machines: a team set up from the manual, a private stack, and a server of one's own."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.lab import ACCOUNTS, lab
from support.waiting import until

ROOT = Path(__file__).parents[2]
AS_OPERATOR = "export MULLIGAN_HOME=/var/lib/mulligan;"
ON_WORKER = "--selector on=worker"

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make accounts and machines")


@pytest.fixture(scope="module")
def machines():
    with lab() as made:
        yield made


@pytest.fixture(scope="module")
def team(machines):
    """Follows "Setting up a team" to the letter, but for `scp`, and a label and a secret for the worker."""
    head, worker = machines
    section = (
        (ROOT / "docs" / "fleet.md").read_text().partition("## Setting up a team")[2].partition("\n## ")[0]
    )
    steps = re.findall(r"As (\w+) on `(\w+)`:\n\n```sh\n(.*?)```", section, re.S)
    assert [step[:2] for step in steps] == [("root", "head"), ("root", "worker"), ("alice", "head")]
    assert sum(len(step[2].splitlines()) for step in steps) <= 10
    on_head, on_worker, first_job = (step[2].strip() for step in steps)
    head("root", f'set -e; scp() {{ cp -p "$1" /proc/{worker.pid}/root/home/root; }}\n{on_head}')
    worker("root", "(umask 077; echo hunter2 > password)")
    flags = "--label on=worker --secret db=file:password --secret-for db=alice"
    worker.start("root", f"{on_worker} {flags}", "Ready")
    assert head("alice", first_job).stdout == "alice\n"
    yield machines
    head("root", f"{AS_OPERATOR} mulligan down")


def run(machine, user, script, flags=ON_WORKER, status=0):
    return machine(user, f"mulligan run {flags} -- sh -c {shlex.quote(script)}", status)


def show(machine, user, job):
    return json.loads(machine(user, f"mulligan show --json {job}").stdout)


def stored_in_temporal(head):
    return b"".join(path.read_bytes() for path in head.folder.glob("var/mulligan/temporal.db*"))


def test_a_job_has_the_account_groups_umask_and_limits_of_its_person(team):
    head, _ = team
    look = shlex.quote("id; umask; ulimit -Sn; ulimit -Ss; echo $HOME")
    done = head(
        "alice",
        f"umask 027; ulimit -Sn 777; ulimit -Ss 4000; sh -c {look} >&2; mulligan run {ON_WORKER} -- sh -c {look}",
    )
    assert "genomics" in done.stdout and done.stderr.startswith(done.stdout)
    assert "your jobs run as bob" in head("bob", "mulligan doctor").stdout


def test_a_job_reads_nothing_of_the_agents_or_another_persons(team):
    head, worker = team
    hold = "cp data out; cp data $MULLIGAN_CHECKPOINT_DIR; cat data; until [ -e /srv/go ]; do sleep 0.1; done"
    submit = f"echo alices-data > data; mulligan submit {ON_WORKER} --cpu 0.1 --input data --output out -- sh -c '{hold}'"
    job = head("alice", submit).stdout.strip()
    until(lambda: head("alice", f"mulligan logs {job}", None).stdout, lambda log: "alices-data" in log)

    def readable_by_bob(copies):
        """Root finds the files, so that nothing rests on bob's not knowing their names."""
        holders = worker("root", "grep -rl --devices=skip alices-data /var/lib/mulligan /srv").stdout.split()
        assert len(holders) >= copies
        files = " ".join([*holders, "/home/root/stack.access", "/home/root/password", "/proc/$PPID/environ"])
        return run(head, "bob", f"for f in {files}; do cat $f > /dev/null 2>&1 && echo $f; done; true").stdout

    assert readable_by_bob(copies=6) == ""
    assert "only to whoever sent it" in head("bob", f"mulligan logs {job}", 2).stderr
    assert "only to whoever sent it" in head("bob", f"mulligan ps {job}", 2).stderr
    assert "cp data out" in head("root", f"{AS_OPERATOR} mulligan ps {job}").stdout
    # The command's own check of the owner is the caller's to get round.
    posing = f"{AS_OPERATOR} MULLIGAN_OWNER=alice mulligan shell {job} -- true"
    assert "lets only whoever sent" in head("root", posing, 2).stderr
    # Her usual home on the worker stays empty, for a stack of her own.
    shutil.copytree(head.folder / "home/alice/.local", worker.folder / "home/alice/team/.local")
    worker("root", "chown -R alice /home/alice")
    entering = f"HOME=~/team mulligan shell {job} -- sh -c 'id -un >/dev/stdout'"
    assert worker("alice", entering).stdout == "alice\n"
    assert "--force" in head("bob", f"mulligan cancel {job}", 2).stderr
    assert head("root", f"{AS_OPERATOR} mulligan logs {job}").stdout == "alices-data\n"
    head("root", "touch /srv/go")
    assert (
        head("alice", f"mulligan wait {job} >&2 && cat $(mulligan fetch {job})/out").stdout == "alices-data\n"
    )
    assert readable_by_bob(copies=5) == ""
    assert "denied" in head("bob", f"mulligan fetch {job}", 3).stderr
    assert b"alices-data" not in stored_in_temporal(head)


def test_knowing_the_digest_of_anothers_inputs_gets_nothing_from_the_nodes_cache(team):
    head, _ = team
    head("alice", "echo only-hers > hers")
    run(head, "alice", "cat hers", f"{ON_WORKER} --input hers")
    newest = head("root", "ls -t /srv/mulligan/people/alice/default/default/lists").stdout.split()[0]
    spec = {
        "command": "cat hers",
        "inputs": ["hers"],
        "inputsDigest": newest,
        "store": "/srv/mulligan/people/bob",
        "nodeSelector": {"on": "worker"},
    }
    record = start_from_node(head, "bob", "borrowed", spec, status=1)
    assert "Its inputs cannot be fetched" in record["message"]


def start_from_node(head, user, job, spec, status=0):
    """Signs a job in JavaScript, and starts it with Temporal's own CLI and the access file."""
    script = f"""
        key=~/.local/share/mulligan/fleet.key
        part() {{ node -p "JSON.parse(fs.readFileSync('$key')).server.$1"; }}
        temporal workflow start --type JobWorkflow --task-queue mulligan.default.jobs --workflow-id {job} >&2 \\
          --input "$(node {ROOT}/examples/sign-job.mjs $key {job} {shlex.quote(json.dumps(spec))})" \\
          --address "$(part address)" --tls-server-name mulligan-stack --tls-ca-data "$(part authority)" \\
          --tls-cert-data "$(part certificate)" --tls-key-data "$(part privateKey)"
        mulligan wait --json {job}
    """
    return json.loads(head(user, script, status).stdout)["jobs"][0]


def test_another_language_signs_as_a_person(team):
    spec = {
        "command": 'echo "\\"$(id -un) $A\\"" > $MULLIGAN_RESULT_FILE',
        "env": {"A": "é"},
        "resources": {"cpu": 0.5},
    }
    assert start_from_node(team[0], "bob", "from-node", spec)["result"] == "bob é"


def test_a_scripts_variables_all_arrive_and_none_is_in_temporal(team):
    head, _ = team
    script = r"printf '#!/bin/sh\n#SBATCH -D /tmp -o /dev/null\necho $HF_TOKEN $PLAIN\n' > job.sh"
    job = head("alice", f"{script}; HF_TOKEN=hf_t0ken PLAIN=pl41n mulligan submit job.sh").stdout.strip()
    assert head("alice", f"mulligan wait {job} >&2; mulligan logs {job}").stdout == "hf_t0ken pl41n\n"
    assert [show(head, user, job)["env"]["PLAIN"] for user in ("alice", "bob")] == ["pl41n", "(sealed)"]
    stored = stored_in_temporal(head)
    assert b"HF_TOKEN" in stored and b"hf_t0ken" not in stored and b"pl41n" not in stored


def test_a_retry_on_another_machine_a_pack_and_a_python_call_are_the_persons_too(team):
    head, _ = team
    jobs = {
        "jobs": [
            {
                "name": "moves",
                "retryPolicy": "elsewhere",
                "command": "cd $MULLIGAN_CHECKPOINT_DIR; hostname >> hosts; [ $MULLIGAN_ATTEMPT = 2 ] && sort -u hosts | wc -l > $MULLIGAN_RESULT_FILE",
            },
            {"name": "packed", "array": 3, "pack": 3, "env": {"A": "1"}, "command": "[ $(id -un)$A = bob1 ]"},
        ]
    }
    policy = {
        "kind": "RetryPolicy",
        "name": "elsewhere",
        "retryLimit": 1,
        "rules": [
            {
                "action": "Retry",
                "onExitCodes": {"operator": "In", "values": [1]},
                "mutate": {"affinity": {"avoidSameNode": True}},
            }
        ],
    }
    head("bob", f"echo {shlex.quote(json.dumps(policy))} | mulligan apply -f -")
    moved, *packed = json.loads(
        head("bob", f"echo {shlex.quote(json.dumps(jobs))} | mulligan run --json -f -").stdout
    )["jobs"]
    assert moved["result"] == 2 and [each["env"] for each in packed] == [{"A": "1"}] * 3
    call = "import os; from mulligan.client import Executor; print(Executor().submit(os.getuid).result())"
    assert head("bob", f"python -c '{call}'").stdout == f"{ACCOUNTS['bob']}\n"


def test_a_job_that_works_in_a_folder_of_the_stacks_machine_runs_on_no_other(team):
    head, worker = team
    worker("root", "echo stale > data")
    operator = f"{AS_OPERATOR} echo fresh > data; export GIVEN=too; mulligan run {ON_WORKER}"
    assert "cannot see the job's files" in head("root", f"{operator} -- cat data", 1).stderr
    assert head("root", f"{operator} --input data -- sh -c 'cat data; echo $GIVEN'").stdout == "fresh\ntoo\n"


def test_a_persons_script_runs_only_where_its_folder_is_the_one_that_they_submitted_from(team):
    head, worker = team
    script = "printf '#!/bin/sh\\nhostname\\n' > where.sh; mulligan run -f where.sh"
    assert "cannot see the job's files" in head("alice", f"{script} {ON_WORKER}", 1).stderr
    key = f"/proc/{head.pid}/root/home/alice/.local/share/mulligan/fleet.key"
    worker("root", f"install -m 600 -o alice {key} ~alice/key")
    assert "not known to see" in worker("alice", f"export MULLIGAN_ACCESS_FILE=key; {script}", 2).stderr
    assert worker("alice", "MULLIGAN_ACCESS_FILE=key mulligan run -- id -un").stdout == "alice\n"


def test_two_people_with_one_client_id_each_get_their_own_job(team):
    job = shlex.quote("{jobs: [{clientId: run-1, command: 'id -u > $MULLIGAN_RESULT_FILE'}]}")
    ran = [
        json.loads(team[0](user, f"echo {job} | mulligan run --json -f -").stdout)["jobs"][0]
        for user in ("bob", "alice", "bob")
    ]
    assert [each["result"] for each in ran[:2]] == [ACCOUNTS["bob"], ACCOUNTS["alice"]] and ran[0][
        "id"
    ] == ran[2]["id"]


def test_a_person_cannot_change_what_everyones_jobs_depend_on(team):
    for document in ("{kind: Settings, sharedFilesystem: true}", "{kind: RetryPolicy, name: default}"):
        assert "Ask an operator" in team[0]("bob", f"echo '{document}' | mulligan apply -f -", 2).stderr
    assert "Ask an operator" in team[0]("bob", "mulligan delete settings", 2).stderr


def test_a_key_is_never_removed_from_the_wrong_list_nor_put_where_it_redirects_a_persons_own_stack(team):
    head, _ = team
    assert "Check MULLIGAN_HOME" in head("root", f"{AS_OPERATOR} mulligan key --remove daemon", 2).stderr
    head("carol", "mkdir -p .local/share/mulligan; touch .local/share/mulligan/temporal.db")
    made = head("root", f"{AS_OPERATOR} mulligan key --for carol").stdout.strip()
    assert "no Temporal server is configured" in head("carol", "mulligan ls", 3).stderr
    head("carol", f"MULLIGAN_ACCESS_FILE={made} mulligan ls; rm -r .local")


def test_a_secret_goes_only_to_its_people(team):
    head, _ = team
    job = shlex.quote('{jobs: [{command: "[ $A = hunter2 ]", secrets: {A: db}}]}')
    head("alice", f"echo {job} | mulligan run -f -")
    done = head("bob", f"echo {job} | mulligan run -f -", 1)
    assert "keeps the secret db to alice" in done.stdout + done.stderr


def test_root_neither_follows_a_persons_link_in_the_store_nor_uses_a_folder_that_another_made(team):
    head, _ = team
    head("root", f"{AS_OPERATOR} mulligan key --for carol; mkdir -m 700 /srv/roots")
    head("bob", "mkdir -m 777 /srv/mulligan/people/carol")
    assert "belongs to another user" in head("carol", "echo x > x; mulligan run --input x -- true", 3).stderr
    head("bob", "rmdir /srv/mulligan/people/carol")
    head(
        "carol",
        "mkdir -m 700 /srv/mulligan/people/carol; ln -s /srv/roots /srv/mulligan/people/carol/default",
    )
    run(head, "carol", "echo a log")
    assert head("root", "ls /srv/roots; rm /srv/mulligan/people/carol/default").stdout == ""


def test_without_an_access_file_nobody_gets_in(team):
    head, worker = team
    for tls in ("", "--tls --tls-disable-host-verification"):
        worker("bob", f"temporal workflow list --address head:7233 --command-timeout 3s {tls}", 1)
    # An access file of another stack.
    worker("bob", "mulligan up --detach --listen 127.0.0.1:7300 && mulligan down")
    swap = "import json, sys; ours, theirs = (json.load(open(each)) for each in sys.argv[1:]); ours['server'].update({k: theirs['server'][k] for k in ('address', 'authority')}); print(json.dumps(ours))"
    worker(
        "root",
        f'python -c "{swap}" ~bob/.local/share/mulligan/stack.access stack.access > forged; chmod 600 forged',
    )
    assert "cannot reach" in worker("root", "MULLIGAN_ACCESS_FILE=forged mulligan ls", 3).stderr
    assert (
        "chmod 600"
        in head(
            "alice",
            "install -m 640 ~/.local/share/mulligan/fleet.key open; MULLIGAN_ACCESS_FILE=open mulligan ls",
            2,
        ).stderr
    )


def test_removing_a_person_stops_their_waiting_jobs_and_nobody_elses_across_a_restart(team):
    head, _ = team
    operator = f"{AS_OPERATOR} mulligan"
    head("root", f"{operator} cordon worker")
    bobs, alices = (
        head(user, f"mulligan submit {ON_WORKER} -- true").stdout.strip() for user in ("bob", "alice")
    )
    head("root", f"{operator} key --remove bob; mulligan down; mulligan up --detach --listen")
    assert re.search("closed the connection.*removed your key", head("bob", "mulligan ls", 3).stderr)
    head("root", f"{operator} uncordon worker")
    ended = json.loads(head("alice", f"mulligan wait --json {bobs} {alices}", 1).stdout)["jobs"]
    assert [(each["state"], each["reason"]) for each in ended] == [
        ("Failed", "fail_refused"),
        ("Succeeded", None),
    ]
    head("root", f"{operator} key --for bob")
    assert run(head, "bob", "id -un").stdout == "bob\n"


def test_a_stack_admits_only_its_owner_on_every_port_and_keeps_its_address(machines):
    _, worker = machines
    started = json.loads(worker("alice", "mulligan up --detach --json").stdout)
    ports = set(re.findall(r":(\d+) ", worker("alice", "ss -Hltnp | grep users:").stdout))
    assert ports == {re.search(r":(\d+)", started[name])[1] for name in ("address", "ui", "web")}
    page = f"curl --silent --output /dev/null --write-out '%{{http_code}}' '{started['web']}'"
    assert [worker(each, page).stdout for each in ("alice", "bob")] == ["303", "403"]
    fetch = f"curl --silent --fail --max-time 20 {started['ui']}/api/v1/namespaces/default/workflows"
    job = worker("alice", "umask 077; mulligan submit -- touch made").stdout.strip()
    until(lambda: worker("alice", fetch, None).stdout, lambda page: job in page)
    assert job in worker("alice", f"temporal workflow list --address {started['address']}").stdout
    assert worker("alice", f"mulligan wait {job} >&2; stat -c %a made").stdout == "600\n"
    assert "ok       privacy" in worker("alice", "mulligan doctor").stdout
    assert worker("bob", fetch, None).returncode in (52, 56)
    worker("bob", f"temporal workflow list --command-timeout 3s --address {started['address']}", 1)
    again = json.loads(worker("alice", "mulligan down; mulligan up --detach --json; mulligan down").stdout)
    # The page has a new token.
    assert again | {"web": started["web"]} == started != again


def test_a_stack_that_can_have_no_namespace_says_what_others_can_do(machines):
    script = "mulligan up --detach && mulligan run -- true && mulligan doctor; mulligan down"
    limited = f"echo 0 > /proc/sys/user/max_user_namespaces; setpriv --bounding-set=-all --inh-caps=-all sh -c '{script}'"
    done = machines[1](
        "carol", f"MULLIGAN_HOME=~/open unshare --user --map-root-user sh -c {shlex.quote(limited)}"
    )
    assert "other users can read" in done.stderr and "warning  privacy" in done.stdout


def test_on_a_server_of_ones_own_a_person_makes_their_key_and_an_operator_can_shut_it_out(machines):
    _, worker = machines
    on_server = "export TEMPORAL_ADDRESS=127.0.0.1:7400;"
    operator = f"{on_server} export MULLIGAN_HOME=/var/lib/own;"
    worker.start("root", "exec temporal server start-dev --headless --ip 127.0.0.1 --port 7400", "Server:")
    worker.start("root", f"{operator} exec mulligan worker", "Ready")
    worker.start("root", f"{operator} mulligan key --shared; exec mulligan node --secret s=env:USER", "Ready")
    whoami = f"{on_server} mulligan run -- id -un"
    line = worker("carol", f"{on_server} mulligan key").stdout
    assert worker("carol", "cat .mulligan/authorized_keys").stdout == line
    assert worker("carol", whoami).stdout == "carol\n"
    with_secret = worker(
        "carol", f"{on_server} echo '{{jobs: [{{command: x, secrets: {{A: s}}}}]}}' | mulligan run -f -", 1
    )
    assert "people that its operator lists" in with_secret.stdout + with_secret.stderr
    # Her key, with another account's name on it.
    for account, said in (("alice", "does not know this key"), ("root", "only if its operator lists")):
        forge = f"(umask 077; sed s/carol/{account}/ .local/share/mulligan/fleet.key > forged); export MULLIGAN_KEY_FILE=forged;"
        assert said in worker("carol", forge + whoami, 1).stderr
    assert "other users can change" in worker("carol", f"chmod g+w .mulligan/*; {whoami}", 1).stderr
    worker("carol", "chmod g-w .mulligan/*")
    worker("root", f"{operator} mulligan key --remove carol")
    assert "operator's list" in worker("carol", whoami, 1).stderr


def test_a_store_that_a_group_shares_works_for_all_of_the_group(machines):
    _, worker = machines
    worker("root", "install -d -m 2775 -g genomics /srv/group")
    settings = "echo '{kind: Settings, store: /srv/group}' | mulligan apply -f -"
    worker(
        "alice",
        f"umask 077; export MULLIGAN_HOME=~/shared; mulligan up --detach --listen 127.0.0.1:7500; {settings}",
    )
    worker("root", "install -m 600 -o carol ~alice/shared/stack.access ~carol/group.access")
    job = "umask 077; echo $USER > in; mulligan run --input in --output out -- cp in out >&2; cat out"
    for user, variable in (
        ("carol", "MULLIGAN_ACCESS_FILE=group.access"),
        ("alice", "MULLIGAN_HOME=~/shared"),
    ):
        assert worker(user, f"export {variable}; {job}").stdout == f"{user}\n"
    worker("alice", "MULLIGAN_HOME=~/shared mulligan down")
