"""A store in an S3 bucket. A slow link is waited for as long as the store answers."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from mulligan.activities.store.backend import CHUNK_BYTES, NoSuchObjectError, StoredObject
from mulligan.engine.spec.files import S3

_PARTS_AT_ONCE = 2
# How long a call that sends no file may hear nothing. It is tried twice.
_SILENCE_SECONDS = 20.0
# Buffers on the way take a whole part at once, so its answer can be many minutes in coming. Meanwhile
# another call asks at intervals whether the store is still there.
_UPLOAD_SILENCE_SECONDS = 900.0
_PROBE_INTERVAL = 10.0
# The largest transfer takes two days at 1 Mbit/s.
_ABANDONED_SECONDS = 3 * 86400.0
_PIECE_BYTES = 64 << 10
_MISSING = ("404", "NoSuchKey")
_CONNECTING = threading.Lock()


class _Clients(NamedTuple):
    prompt: Any
    patient: Any


@lru_cache(1)
def _connect(_variables: frozenset[tuple[str, str]]) -> _Clients:
    """Make clients with the AWS tools' own chain of credentials. It is slow, so all stores share them."""
    session = botocore.session.get_session()

    def client(silence: float, tries: int) -> Any:
        config = Config(
            connect_timeout=silence,
            read_timeout=silence,
            retries={"mode": "standard", "total_max_attempts": tries},
            max_pool_connections=32,
            # Not every S3 server knows the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return session.create_client("s3", region_name=os.environ.get("AWS_REGION") or None, config=config)

    return _Clients(client(_SILENCE_SECONDS, 2), client(_UPLOAD_SILENCE_SECONDS, 4))


def _clients() -> _Clients:
    with _CONNECTING:
        try:
            return _connect(frozenset(each for each in os.environ.items() if each[0].startswith("AWS_")))
        except ValueError as error:
            raise OSError(str(error)) from None


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError | NoCredentialsError):
            # The credentials' file may have been renewed by the next call.
            _connect.cache_clear()
        raise OSError(str(error)) from None
    except (KeyError, ResponseParserError) as error:
        raise OSError(f"its answer is not that of an S3 server ({error!r})") from None


def _start(call: Callable[[], Any]) -> Future[Any]:
    """Start a call on a thread that can be abandoned."""
    answer: Future[Any] = Future()

    def run() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer


def _began_at(upload: dict[str, str], initiated: datetime | None) -> float:
    """Return when an upload began. SeaweedFS gives only the times of its parts."""
    if initiated:
        return initiated.timestamp()
    parts = _clients().prompt.list_parts(**upload).get("Parts", ())
    return min((each["LastModified"].timestamp() for each in parts), default=time.time())


class Bucket:
    def __init__(self, location: str, prefix: str) -> None:
        self._name, _, self._prefix = f"{location.removeprefix(S3)}/{prefix}".partition("/")

    def find(self, key: str) -> StoredObject | None:
        with _as_os_errors():
            try:
                found = _clients().prompt.head_object(**self._at(key))
            except ClientError as error:
                if error.response["Error"]["Code"] in _MISSING:
                    return None
                if error.response["Error"]["Code"] == "403":
                    error.args = (f"{error}. Check the credentials, and their right s3:ListBucket",)
                raise
            return StoredObject(key, found["ContentLength"], found["LastModified"].timestamp())

    def listing(self, folder: str) -> Iterator[StoredObject]:
        for each in self._list("list_objects_v2", "Contents", folder):
            key = each["Key"].removeprefix(self._prefix)
            yield StoredObject(key, each["Size"], each["LastModified"].timestamp())

    def write(self, key: str, chunks: Iterator[bytes]) -> None:
        first, second = next(chunks, b""), next(chunks, None)
        with _as_os_errors():
            if second is None:
                self._answer(key, _start(partial(_clients().patient.put_object, **self._at(key), Body=first)))
            else:
                self._write_parts(key, chain((first, second), chunks))

    def sync(self, keys: Sequence[str]) -> None:
        """Do nothing: S3 answers a write once it is durable."""

    def chunks(self, key: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        chunk = bytearray()
        with _as_os_errors():
            for piece in self._pieces(key, start, end):
                chunk += piece
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        if chunk:
            yield bytes(chunk)

    def remove(self, keys: Iterable[str]) -> None:
        with _as_os_errors():
            for key in keys:
                _clients().prompt.delete_object(**self._at(key))

    def remove_unfinished(self, folder: str) -> None:
        for each in self._list("list_multipart_uploads", "Uploads", folder):
            upload = {"Bucket": self._name, "Key": each["Key"], "UploadId": each["UploadId"]}
            with _as_os_errors():
                if _began_at(upload, each.get("Initiated")) < time.time() - _ABANDONED_SECONDS:
                    _clients().prompt.abort_multipart_upload(**upload)

    def write_as_large(self, key: str, content: bytes) -> None:
        with _as_os_errors():
            _clients().prompt.abort_multipart_upload(**self._begin_parts(key))
            self._write_parts(key, iter([content]))

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    def _list(self, call: str, field: str, folder: str) -> Iterator[dict[str, Any]]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        with _as_os_errors():
            pages = _clients().prompt.get_paginator(call)
            for page in pages.paginate(Bucket=self._name, Prefix=prefix):
                yield from page.get(field, ())

    def _answer(self, key: str, upload: Future[Any]) -> Any:
        """Wait for an upload's answer. Give up if the store stops answering other calls."""
        while not wait([upload], _PROBE_INTERVAL).done:
            try:
                self.find(key)
            except OSError:
                if not upload.done():
                    raise
        return upload.result()

    def _begin_parts(self, key: str) -> dict[str, str]:
        begun = _clients().prompt.create_multipart_upload(**self._at(key))
        return self._at(key) | {"UploadId": begun["UploadId"]}

    def _write_parts(self, key: str, chunks: Iterator[bytes]) -> None:
        (prompt, patient), upload = _clients(), self._begin_parts(key)

        def abort() -> None:
            with suppress(BotoCoreError, ClientError):
                prompt.abort_multipart_upload(**upload)

        def send(number: int, chunk: bytes) -> dict[str, object]:
            sent = patient.upload_part(**upload, PartNumber=number, Body=chunk)
            return {"PartNumber": number, "ETag": sent["ETag"]}

        # An interrupted command exits without waiting for this thread.
        atexit.register(abort)
        try:
            parts, sending = [], deque[Future[Any]]()
            for number, chunk in enumerate(chunks, 1):
                sending.append(_start(partial(send, number, chunk)))
                if len(sending) == _PARTS_AT_ONCE:
                    parts.append(self._answer(key, sending.popleft()))
            parts += [self._answer(key, each) for each in sending]
            complete = partial(patient.complete_multipart_upload, **upload, MultipartUpload={"Parts": parts})
            self._answer(key, _start(complete))
        except Exception:
            abort()
            raise
        finally:
            atexit.unregister(abort)

    def _pieces(self, key: str, start: int, end: int | None) -> Iterator[bytes]:
        """Yield an object's bytes as they come. A download that breaks goes on from where it was."""
        same_object: dict[str, str] = {}
        while True:
            wanted = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else {}
            try:
                found = _clients().prompt.get_object(**self._at(key), **wanted, **same_object)
            except ClientError as error:
                if error.response["Error"]["Code"] in _MISSING:
                    raise NoSuchObjectError from None
                raise
            began_at, same_object = start, {"IfMatch": found["ETag"]}
            try:
                with closing(found["Body"]) as body:
                    for piece in body.iter_chunks(_PIECE_BYTES):
                        start += len(piece)
                        yield piece
                return
            except BotoCoreError:
                if start == began_at:
                    raise
