"""How long a supervisor waits for its attempt's files."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from mulligan.activities.node.files.attempt_dir import AttemptDir, write_json
from mulligan.worker.supervisor import attempt


@pytest.mark.parametrize(("stalls_at", "ending", "ends_at"), [(999, None, 100), (50, "start-timeout", 60)])
def test_the_start_window_ends_a_download_only_once_it_stalls(
    tmp_path, monkeypatch, stalls_at, ending, ends_at
):
    folder, clock = AttemptDir(tmp_path), SimpleNamespace(now=0)

    def pass_a_second(_):
        clock.now += 1
        if clock.now <= stalls_at and clock.now % 5 == 0:
            folder.fetch_progress.touch()
        if clock.now == 100:
            write_json(folder.fetch, {"state": "done", "message": None})

    monkeypatch.setattr(attempt, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=pass_a_second))
    monkeypatch.setattr(attempt, "Lease", lambda *_, **__: SimpleNamespace(has_ended=lambda: False))
    monkeypatch.setattr(attempt.signal, "signal", lambda *_: None)
    ended = attempt.wait_for_fetch(folder, {"start_window": 10}, log=Mock())
    assert (ended and ended[0], clock.now) == (ending, ends_at)
