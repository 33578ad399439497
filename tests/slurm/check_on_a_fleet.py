"""What scripts get on two machines that Slurm has no match for: retries, drains, and keys."""

import os
import subprocess
from pathlib import Path

import pytest

from support.slurm_site import AS_OPERATOR

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make accounts and machines")


def build_ranks(alice, flavour):
    source = Path(__file__).with_name("ranks.c")
    subprocess.run([f"mpicc.{flavour}", source, "-o", alice.folder / "ranks"], check=True)


def test_srun_starts_a_program_of_open_mpi_as_one_job_on_two_nodes(alice):
    build_ranks(alice, "openmpi")
    said = alice("script -N 2 --ntasks-per-node=2 <<<'mkdir sub; cd sub; srun -D .. ./ranks | sort'; cat out")
    assert said.splitlines() == [
        "status 0",
        *(f"rank {each} of 4, sum 6, 2 on its host" for each in range(4)),
    ]


def test_ranks_of_open_mpi_are_tasks_like_any_others(alice):
    build_ranks(alice, "openmpi")
    alice.write("job.sh", """
        #!/bin/bash
        echo given | srun -m cyclic -o of-%t bash -c 'echo $(cat) $(hostname | by_place) $("$0")' ./ranks
        cat of-*
    """)  # fmt: skip
    assert alice("job -N 2 --ntasks-per-node=2 job.sh; cat out").splitlines() == [
        "status 0",
        *(
            f"given {host} rank {at} of 4, sum 6, 2 on its host"
            for at, host in enumerate(2 * ["FIRST", "SECOND"])
        ),
    ]


@pytest.mark.parametrize("flavour", ["openmpi", "mpich"])
@pytest.mark.parametrize("how", ["exit", "abort"])
def test_a_rank_that_gives_up_ends_the_others_that_wait_for_it(alice, flavour, how):
    build_ranks(alice, flavour)
    said = alice(f"script -N 2 --ntasks-per-node=2 <<<'srun ./ranks {how} || touch failed'; ls failed")
    assert said == "status 0\nfailed\n" and "sum" not in alice.read("out")


@pytest.mark.parametrize("flavour", ["openmpi", "mpich"])
def test_the_ranks_of_a_cancelled_job_can_save_their_work_together(alice, flavour):
    build_ranks(alice, flavour)
    alice("""
        id=$(submit -N 2 -o out --wrap 'trap : TERM; srun ./ranks save; echo $? >ended')
        await test -e begun; scancel $id; await test -s ended
    """)
    assert (alice.read("ended"), alice.read("out").count("of 2, sum 1")) == ("0\n", 2)


def test_a_step_of_open_mpi_runs_on_the_second_node_alone(alice):
    build_ranks(alice, "openmpi")
    said = alice("script -N 2 --ntasks-per-node=2 <<<'srun -N1 -n2 -r1 ./ranks | sort'; cat out")
    assert said.splitlines() == ["status 0", *(f"rank {each} of 2, sum 1, 2 on its host" for each in (0, 1))]


def test_mpirun_counts_the_tasks_of_nodes_that_share_a_host(alice):
    build_ranks(alice, "openmpi")
    said = alice("script -N 3 --ntasks-per-node=2 <<<'mpirun.openmpi ./ranks | cut -d, -f1 | sort'; cat out")
    assert said.splitlines() == ["status 0", *(f"rank {each} of 6" for each in range(6))]


def test_one_task_reads_a_large_input_that_the_others_ignore(alice):
    alice.write("job.sh", """
        #!/bin/bash
        for reader in 0 3; do
          export reader
          seq 500000 | srun bash -c '
            if [ $SLURM_PROCID = $reader ]; then cksum; touch read-$reader; else await test -e read-$reader; fi'
        done
    """)  # fmt: skip
    said = alice("job -N 2 --ntasks-per-node=2 job.sh; cat out")
    assert said == "status 0\n" + 2 * alice("seq 500000 | cksum")


def test_an_oom_on_the_second_node_retries_the_whole_job(alice):
    said = alice("""
        export MULLIGAN_SBATCH_RETRY_POLICY=hard
        script -N 2 --mem=100M <<<'srun bash -c "[ \\$SLURM_NODEID = 0 ] || hog 130M; echo \\$SLURM_MEM_PER_NODE"'
        cat out
    """)
    assert said == "status 0\n200\n200\n" and alice.causes() == [["oom", None]]


def test_a_node_that_is_stopped_warns_the_tasks_on_every_node_first(alice, machines):
    alice.write("task", """
        trap 'touch saved-$SLURM_PROCID; await test -e saved-$((1 - SLURM_PROCID)); exit' USR1
        [ "$SLURM_RESTART_COUNT" ] && exit
        touch begun-$SLURM_PROCID; sleep 300 & wait
    """)  # fmt: skip
    alice(
        "submit -N 2 --signal=USR1@200 <<<$'#!/bin/bash\\nsrun bash task'; await test -e begun-0 -a -e begun-1"
    )
    machines[0]("root", f"{AS_OPERATOR} mulligan drain worker; mulligan uncordon worker")
    assert alice.causes() == [["drained", None]]
    assert alice("echo saved-*") == "saved-0 saved-1\n"


def test_a_longer_limit_reaches_every_node_of_a_running_job(alice):
    alice.write("job.sh", """
        #!/bin/bash
        #SBATCH -N 2
        touch begun
        srun bash -c 'until [ $SECONDS -gt 24 ]; do sleep 0.2; done'
        scontrol show job $SLURM_JOB_ID | grep -o 'TimeLimit=[^ ]*' >limit
    """)  # fmt: skip
    alice(
        "id=$(mulligan submit --time-limit 20s job.sh); await test -e begun; scontrol update job=$id TimeLimit=5"
    )
    assert alice.causes() == [[None]] and alice.read("limit") == "TimeLimit=00:05:00\n"


def test_a_job_that_cannot_read_its_owners_key_is_told_so(alice, machines):
    key = "~/.local/share/mulligan/fleet.key"
    machines[1]("alice", f"mv {key} ~")
    try:
        assert alice("job -w worker --wrap 'sbatch --wrap true'") == "status 1\n"
    finally:
        machines[1]("alice", f"mv ~/fleet.key {key}")
    assert "must be able to read their key on this node" in alice.read("out")


def test_a_script_that_ends_with_sstat_succeeds(alice):
    said = alice("script <<<'sstat -nP --format=JobID,MaxRSS -j $SLURM_JOB_ID'; sed s/$id/ID/ out")
    assert said == "status 0\nID.batch|\n"


def test_seff_tells_what_a_job_used(alice):
    said = alice("script -c 2 --mem=400M <<<'hog 100M' >/dev/null; seff $id")
    told = dict(line.split(": ", 1) for line in said.splitlines())
    assert (told["State"], told["Cores per node"]) == ("COMPLETED (exit code 0)", "2")
    assert 100 <= float(told["Memory Utilized"].removesuffix(" MB")) < 200
    assert told["Memory Efficiency"].endswith("% of 400.00 MB")
