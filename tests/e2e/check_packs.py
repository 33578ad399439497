"""A large array with no options, as its user meets it: packed, and with each index still a job."""

from support.waiting import until

SIZE = 600
# Late enough to be in one pack, behind the first few jobs, which run alone.
FAILS, HELD, SPARED = 384, 386, 388


def test_an_index_of_a_large_array_is_shown_followed_cancelled_and_retried(mulligan):
    folder = mulligan.folder
    held = "echo early; until [ -e go ]; do sleep 0.05; done; echo late"
    cases = f"{FAILS}) echo oops >&2; [ -e mended ];; {HELD}) {held};; *) echo out $MULLIGAN_INDEX;;"
    command = f"echo $MULLIGAN_INDEX >> starts; case $MULLIGAN_INDEX in {cases} esac"
    mulligan.start("up", until_said="Ready")
    [array] = mulligan("submit", "--array", str(SIZE), "--", "sh", "-c", command).stdout.split()
    failed, running, last = (f"{array}.{index}" for index in (FAILS, HELD, SIZE - 1))
    following = mulligan.start("logs", "--follow", running, until_said="early")
    assert mulligan.until_state(running, "Running")["attempts"][0]["node"] == "local"
    assert "oops" in mulligan.until_state(failed, "Failed")["attempts"][0]["error"]
    until(lambda: running in mulligan("ls", "--state", "running").stdout)

    (folder / "mended").touch()
    mulligan("retry", failed)
    mulligan("wait", failed)
    # The index that waits holds up none of those behind it.
    mulligan("wait", f"{array}.{SPARED}", last)
    mulligan("cancel", running)
    mulligan("wait", array, status=None)
    following.wait(60)

    record = mulligan.json("show", array)
    assert (record["succeeded"], record["failed"], record["cancelled"]) == (SIZE - 1, 0, 1)
    assert "late" not in following.said()
    assert sorted(map(int, (folder / "starts").read_text().split())) == sorted([*range(SIZE), FAILS])
    assert mulligan("logs", f"{array}.300").stdout == "out 300\n"
    listed = until(
        lambda: mulligan.json("ls", "--state", "succeeded", "--limit", "1000")["jobs"],
        lambda jobs: len(jobs) == SIZE - 1,
    )
    assert {each["id"] for each in listed} == {f"{array}.{index}" for index in range(SIZE)} - {running}
    mulligan("show", f"{array}.pack-256")


def test_a_cancelled_array_lists_the_indices_that_had_failed_in_its_packs(mulligan):
    command = "case $MULLIGAN_INDEX in 1) exit 1;; 2) touch reached; sleep 300;; esac"
    mulligan.start("up", until_said="Ready")
    [array] = mulligan("submit", "--array", "4", "--pack", "4", "--", "sh", "-c", command).stdout.split()
    until((mulligan.folder / "reached").exists)
    mulligan("cancel", array)
    mulligan("wait", array, status=None)
    shown = {f"{array}.{index}": mulligan.json("show", f"{array}.{index}")["state"] for index in range(4)}
    until(
        lambda: {each["id"]: each["state"] for each in mulligan.json("ls")["jobs"] if each["id"] != array},
        lambda listed: listed == shown,
    )
