"""Enters a job on the lab's worker from its other machine."""

import os

from support.terminal import behaves_as_a_terminal, on_terminal


def is_entered_from_the_login_node(alice, job, program, variables=""):
    (alice.folder / "bytes").write_bytes(data := os.urandom(2 << 20) + b"\n~.\r\n\x04 no end of line")
    script = """sh -c 'cat; echo "$MULLIGAN_JOB_ID $(hostname) $0" >&2; exit 9' '$(id) ;'"""
    said = alice(f"{variables} mulligan shell {job} -- {script} <bytes >copy", status=9)
    assert said == f"{job} worker $(id) ;\n" and (alice.folder / "copy").read_bytes() == data
    enter = f"export HOME={alice.path}; echo pid $$.; {variables} exec mulligan shell {job} -- bash --norc"
    with on_terminal(alice.head.command("alice", enter)) as shell:
        pid = shell.expect(r"pid (\d+)\.")[1]
        behaves_as_a_terminal(shell)
        alice(f"pkill -KILL --parent {pid} --exact {program}")
        assert shell.status() == 3 and "not known how the command ended" in shell.screen()
