import shutil
from types import SimpleNamespace

from mulligan.activities.node.files.log_files import read_log
from mulligan.activities.node.files.stream_files import STREAM, StreamWriter, sealed_size


def finish(writer):
    writer.close()
    writer.seal()


def test_the_limit_cuts_standard_error_alone(tmp_path):
    writer = StreamWriter(tmp_path, 1000)
    for _ in range(10):
        writer.write(b"O" * 900, is_stderr=False)
        writer.write(b"E" * 200, is_stderr=True)
    finish(writer)
    data, _ = read_log(tmp_path / STREAM, 0, 1 << 20)
    assert (data.count(b"O"), data.count(b"E"), sealed_size(tmp_path / STREAM)) == (9000, 1000, len(data))


def test_a_stream_stops_unsealed_once_it_is_larger_than_the_room_that_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    writer = StreamWriter(tmp_path, 1000)
    for _ in range(20):
        writer.write(bytes(1 << 20), is_stderr=False)
    finish(writer)
    assert (writer.is_too_large, writer.size, sealed_size(tmp_path / STREAM)) == (True, 16 << 20, None)


def test_a_second_writer_goes_on_from_the_bytes_that_were_noted(tmp_path):
    first = StreamWriter(tmp_path, 1000)
    for data, is_stderr in ((b"oo", False), (b"ee", True), (b"again", False)):
        first.write(data, is_stderr=is_stderr)
    first.close()
    second = StreamWriter(tmp_path, 1000, kept=4)
    second.write(b"again", is_stderr=False)
    finish(second)
    assert (read_log(tmp_path / STREAM, 0, 99), sealed_size(tmp_path / STREAM)) == ((b"ooeeagain", [2, 4]), 9)
