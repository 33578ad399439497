"""Which files are a job's outputs, and what is said of the rest."""

import os
import pwd
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from mulligan.activities.store.output_files import list_outputs, scan
from mulligan.activities.store.rights import rights_of
from support.files import make_files, paths_in

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can take another user's rights")


def outputs_after(command, folder, *patterns, **options):
    before = scan(folder, patterns, **options)
    subprocess.run(command, shell=True, cwd=folder, check=True)
    return list_outputs(folder, patterns, before=before, **options)


def test_outputs_are_what_the_job_made_or_changed_even_with_its_size_and_time_put_back(project):
    make_files(project, dict.fromkeys(["out/notes", "out/forged", "out/gone", "out/run", "stale"], "old"))
    os.utime(project / "out/forged", (5, 5))
    command = "cd out; printf new >forged; touch -d @5 forged; rm gone; chmod +x run; touch made"
    # File times are coarse, so the command waits for the clock to move.
    wait = "until touch ../now && [ ../now -nt stale ]; do :; done"
    listed, notes = outputs_after(f"{wait}; {command}", project, "out", "stale", "none", ".mulligan-reply")
    assert (paths_in(listed), listed.removed) == ({"out/forged", "out/run", "out/made"}, ("out/gone",))
    assert notes == ["Nothing matches the output none.", "The job did not change the output stale."]


def test_a_link_is_kept_as_its_content_unless_its_target_is_kept_too(project, tmp_path):
    make_files(tmp_path, {"elsewhere/big": "far", "project/out/input": "sent"})
    command = """cd out; echo 9 >../epoch9; echo 1 >kept; ln -s ../epoch9 last; ln -s "$PWD/../epoch9" best
        ln -s "$PWD/kept" alias; ln -s input same; ln -s ../../elsewhere far; ln -s . loop; ln -s no dead; mkfifo pipe"""
    listed, notes = outputs_after(command, project, "out")
    assert {each.path: each.target for each in listed.links} == {"out/alias": "kept", "out/loop": "."}
    sizes = {each.path.removeprefix("out/"): each.size for each in listed.files}
    assert sizes == {"kept": 2, "last": 2, "best": 2, "same": 4, "far/big": 3}
    assert notes == [
        "Not kept, as a link to nothing that can be read: out/dead.",
        "Not kept, as a pipe, socket or device: out/pipe.",
    ]


def test_in_a_shared_folder_a_link_that_was_there_leads_to_what_the_job_wrote_beyond_it(project, tmp_path):
    make_files(tmp_path, {"big-disk/earlier": ""})
    (project / "results").symlink_to("../big-disk")
    for pattern, name in (("results", "a"), ("results/*", "b")):
        listed, _ = outputs_after(f"touch results/{name}", project, pattern)
        assert paths_in(listed) == {f"results/{name}"}
        assert not any(each.replaces_link for each in listed.entries)


def test_no_link_leads_into_the_reading_process_or_out_of_a_pods_volume(project, tmp_path):
    make_files(tmp_path, {"sidecars/key": ""})
    command = (
        "ln -s /proc/self/environ env; ln -s /proc/self me; ln -s ../sidecars door; ln -s ../sidecars/key key"
    )
    assert paths_in(outputs_after(command, project, "env", "me/environ").listed) == set()
    assert paths_in(list_outputs(project, ["door/*", "key"], within=project).listed) == set()
    assert paths_in(list_outputs(project, ["door/*", "key"]).listed) == {"door/key", "key"}


@needs_root
def test_a_link_is_followed_with_the_jobs_rights_alone():
    nobody, team = pwd.getpwnam("nobody"), 54321
    with tempfile.TemporaryDirectory() as name:
        top = make_files(
            Path(name), dict.fromkeys(["closed/open", "secret", "roots-group", "team", "public"], "")
        )
        for path, mode in (
            (".", 0o755),
            ("closed", 0o700),
            ("secret", 0o600),
            ("roots-group", 0o640),
            ("team", 0o640),
            ("public", 0o644),
        ):
            (top / path).chmod(mode)
        os.chown(top / "team", 0, team)
        (work := top / "work").mkdir()
        work.chmod(0o755)
        for target in ("closed", "closed/open", "secret", "roots-group", "team", "public"):
            (work / Path(target).name).symlink_to(top / target)
        listed, notes = list_outputs(work, [".", "closed/*"], [nobody.pw_uid, nobody.pw_gid, team])
        assert paths_in(listed) == {"public", "team"}
        assert (
            notes[-1] == "Not kept, as a link to nothing that can be read: closed, open, roots-group, secret."
        )


@needs_root
def test_only_the_one_thread_has_the_users_rights_and_only_for_the_while(tmp_path):
    (secret := tmp_path / "secret").touch(0o600)
    seen, groups = [], os.getgroups()
    has_dropped = threading.Event()
    other = threading.Thread(
        target=lambda: has_dropped.wait() and seen.append((secret.read_text(), os.getgroups()))
    )
    other.start()
    with rights_of([65534, 65534, 54321]):
        has_dropped.set()
        other.join()
        with pytest.raises(PermissionError):
            secret.read_text()
    assert seen == [(secret.read_text(), groups)] and os.getgroups() == groups
