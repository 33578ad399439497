"""Where outputs land, and how a transfer shows."""

import sys

from mulligan.cli.downloads import folder_name
from mulligan.cli.render import progress


def test_each_id_gets_one_plain_folder_of_its_own():
    ids = ["train-4k2.7", "..", ".", "../up", "/etc", "a/b", "a%2Fb", "a\nb\x1b", "~", "/" * 255, "/" * 254]
    names = [folder_name(each) for each in ids]
    assert names[:7] == ["train-4k2.7", "%2E.", "%2E", "%2E.%2Fup", "%2Fetc", "a%2Fb", "a%252Fb"]
    assert len(set(names)) == len(ids)
    assert all(each.isprintable() and "/" not in each and len(each.encode()) <= 255 for each in names)


def test_off_a_terminal_a_transfer_tells_its_bytes_until_it_ends(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.transfer_meter("sent") as show:
        show(5 << 20, 3 << 29)
    show(10 << 20, 3 << 29)
    assert capsys.readouterr() == ("", "mulligan: 5.0 MiB of 1.5 GiB sent.\n")


def test_on_a_terminal_it_is_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress.transfer_meter("sent") as show:
        show(5 << 20, 10 << 20)
    assert "5.0/10.0 MiB" in capsys.readouterr().err
