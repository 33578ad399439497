"""A real S3 server, over a link that is slow, breaks or goes dead."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from mulligan.activities.store import bucket
from mulligan.activities.store.store import CHUNK_BYTES, Store, StoreAwayError, StoredFileError, store_error
from support.s3 import BUCKET, KEY_ID, NO_LIST_KEY_ID, SECRET, s3_server

PARTS = [os.urandom(CHUNK_BYTES), os.urandom(CHUNK_BYTES), b"end"]


class Link:
    """Passes connections on to a server. `on_bytes` sees each piece, and may hold it up or raise."""

    def __init__(self, endpoint):
        self._port, self.on_bytes = int(endpoint.rpartition(":")[2]), lambda piece, is_upward: None
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, is_upward):
        with source, suppress(OSError):
            try:
                while piece := source.recv(64 << 10):
                    self.on_bytes(piece, is_upward)
                    target.sendall(piece)
            finally:
                target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def store(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    files = {"AWS_CONFIG_FILE": tmp_path / "config", "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}
    for name, value in (server | files).items():
        monkeypatch.setenv(name, str(value))
    return Store(f"s3://{BUCKET}/team", "n", tmp_path.name)


@pytest.fixture
def link(store, server, monkeypatch):
    store.write("warm", b"up")
    link = Link(server["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.listener.getsockname()[1]}")
    monkeypatch.setattr(bucket, "_SILENCE_SECONDS", 2)
    monkeypatch.setattr(bucket, "_PROBE_INTERVAL", 0.5)
    with link.listener:
        yield link


def unfinished(store):
    return list(store._backend._list("list_multipart_uploads", "Uploads", ""))


def test_objects_are_written_listed_read_in_part_and_removed(store):
    store.write("a/large", iter(PARTS))
    store.write("a/empty", b"")
    store.write("ab/other", b"1")
    assert {each.key: each.size for each in store.listing("a")} == {
        "a/large": 2 * CHUNK_BYTES + 3,
        "a/empty": 0,
    }
    assert b"".join(store.chunks("a/large")) == b"".join(PARTS) and store.read_small("a/empty") == b""
    assert store.read("a/large", 2 * CHUNK_BYTES, 2 * CHUNK_BYTES + 2) == b"en"
    store.remove(["a/large", "a/never"])
    assert not store.find("a/large")
    with pytest.raises(StoredFileError):
        store.read_small("a/large")


def test_an_upload_may_take_far_longer_than_a_silent_store_is_waited_for(store, link):
    link.on_bytes = lambda piece, is_upward: time.sleep(len(piece) / 1e6 * is_upward)
    store.write("large", iter(PARTS))
    assert b"".join(store.chunks("large")) == b"".join(PARTS)


def test_a_store_that_goes_dead_during_an_upload_is_noticed(store, link):
    is_dead, is_over = threading.Event(), threading.Event()

    def hang(piece, _):
        if is_dead.is_set() or len(piece) > 10_000:
            is_dead.set()
            is_over.wait()

    link.on_bytes = hang
    with pytest.raises(StoreAwayError, match="timeout"):
        store.write("large", PARTS[0])
    is_over.set()


def test_a_download_that_keeps_breaking_goes_on_from_where_it_was(store, link):
    store.write("large", iter(PARTS))
    sizes = []

    def cut(piece, _):
        sizes.append(len(piece))
        if sum(sizes) > 3 << 20:
            sizes.clear()
            raise ConnectionResetError

    link.on_bytes = cut
    assert b"".join(store.chunks("large")) == b"".join(PARTS)


def test_an_interrupted_sender_leaves_no_parts_and_those_of_a_killed_one_go_when_old(
    store, tmp_path, monkeypatch
):
    program = f"""
import os, sys, threading
from mulligan.activities.store.store import *
has_begun = threading.Event()
def chunks():
    yield from [bytes(CHUNK_BYTES)] * 3
    has_begun.set()
    threading.Event().wait()
store = Store({store.location!r}, "n", {tmp_path.name!r})
threading.Thread(target=store.write, args=("large", chunks()), daemon=True).start()
has_begun.wait()
"""
    subprocess.run([sys.executable, "-c", f"{program}sys.exit()"], check=True)
    assert not unfinished(store)
    subprocess.run([sys.executable, "-c", f"{program}os._exit(0)"], check=True)
    store.remove_unfinished()
    assert len(unfinished(store)) == 1
    monkeypatch.setattr(bucket, "_ABANDONED_SECONDS", -60)
    store.remove_unfinished()
    assert not unfinished(store)


async def test_a_profile_gives_the_keys_and_renewed_ones_are_read(store, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert "profile (lab) could not be found" in await store_error(store)
    for secret, works in (("expired", False), (SECRET, True)):
        (tmp_path / "credentials").write_text(
            f"[lab]\naws_access_key_id={KEY_ID}\naws_secret_access_key={secret}"
        )
        assert (await store_error(store) is None) == works


async def test_the_trial_leaves_nothing_and_fails_without_a_right_that_a_node_needs(store, monkeypatch):
    assert await store_error(store, as_node=True) is None
    assert not list(store.listing("")) and not unfinished(store)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", NO_LIST_KEY_ID)
    assert "AccessDenied" in await store_error(store, as_node=True)
