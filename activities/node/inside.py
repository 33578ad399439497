"""Answers `ps` and `shell`: it checks who asks, and passes the question to the attempt's supervisor."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from temporalio import activity
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.files.door import InsideAsk
from mulligan.activities.node.guard import account_noted_in, check_person, has_note
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.setup import NodeSetup
from mulligan.engine import names
from mulligan.engine.attempt.inside import Inside, InsideAnswer, InsideQuery, PodPlace, objection
from mulligan.engine.attempt.keys import Person
from mulligan.engine.attempt.sealing import NONCE_BYTES, sealed_answer
from mulligan.engine.attempt.signature import secret_of_asker
from mulligan.engine.pods.manifest import pod_name
from mulligan.engine.spec.pod import Json, table, tables

_LOOKUP_SECONDS, _START_SECONDS, _ANSWER_SECONDS = 8.0, 2.0, 10.0
_POLL_INTERVAL = 0.02
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class InsideActivities:
    def __init__(self, setup: NodeSetup, pods: Callable[[], Iterable[Json]] | None = None) -> None:
        """A cluster's agent gives `pods`, which lists its own."""
        self._setup, self._pods = setup, pods

    @activity.defn(name=names.LOOK_INSIDE_ACTIVITY)
    async def look(self, query: InsideQuery) -> InsideAnswer:
        setup, key = self._setup, self._setup.trust.key
        secret = key and secret_of_asker(query, key)
        if key and not (secret or setup.options().allow_unsigned):
            self._refuse("lets only holders of its key look inside a job. Set MULLIGAN_KEY_FILE")
        if person := Person.parse(query.asker) if secret else None:
            try:
                await check_person(setup, person, _LOOKUP_SECONDS)
            except RefusalError as refusal:
                self._refuse(str(refusal))
        folder, inside = setup.dirs.attempt(query.id), Inside(state="starting")
        # Until the note is there, nobody knows whose job will come under this id.
        if has_note(folder.path.parent):
            owner, asker = account_noted_in(folder.path.parent), person.account if person else None
            if why := objection(query, owner=owner, asker=asker, is_operator=bool(secret and not person)):
                self._refuse(why)
            inside = await self._look(query, folder)
        answer = InsideAnswer(data=inside.model_dump_json().encode())
        return sealed_answer(answer, secret, query, os.urandom(NONCE_BYTES)) if secret else answer

    async def _look(self, query: InsideQuery, folder: AttemptDir) -> Inside:
        if folder.result.exists():
            return Inside(state="ended")
        if self._pods:
            return _pod_among(self._pods(), pod_name(query.id))
        if query.purpose != "processes" and sys.platform != "linux":
            self._refuse("does not run Linux, which it takes to enter a job")
        if (started := read_json(folder.started)) and not started.get("answers_asks"):
            return Inside(state="older")
        try:
            fields = await _ask_supervisor(
                folder, InsideAsk(purpose=query.purpose), has_started=bool(started)
            )
        except FileNotFoundError:
            return Inside(state="starting")
        except OSError as error:
            self._refuse(f"cannot write to the job's folder: {error.strerror}")
        if door := fields.get("door"):
            address = self._setup.address
            host = socket.gethostname() if address in _LOOPBACK else address
            door |= {"host": host, "python": sys.executable, "slurm_job": self._setup.slurm_job}
        return Inside.model_validate(fields)

    def _refuse(self, why: str) -> NoReturn:
        message = f"node {self._setup.spec.name} {why}."
        raise ApplicationError(message, type=names.LOG_REFUSED_ERROR, non_retryable=True)


async def _ask_supervisor(folder: AttemptDir, ask: InsideAsk, *, has_started: bool) -> dict[str, Any]:
    folder.asks.mkdir(0o700, exist_ok=True)
    question = folder.asks / f"{os.urandom(8).hex()}.ask"
    answer = question.with_suffix(".answer")
    give_up = time.monotonic() + (_ANSWER_SECONDS if has_started else _START_SECONDS)
    try:
        write_json(question, ask)
        while not (fields := read_json(answer)):
            if folder.result.exists():
                return {"state": "ended"}
            if time.monotonic() >= give_up:
                if has_started:
                    raise ApplicationError("The attempt's supervisor did not answer.")
                return {"state": "starting"}
            await asyncio.sleep(_POLL_INTERVAL)
        return dict(fields)
    finally:
        for file in (question, answer):
            with suppress(OSError):
                file.unlink()


def _pod_among(pods: Iterable[Json], name: str) -> Inside:
    pod = next((each for each in pods if each["metadata"]["name"] == name), None)
    if not pod or table(pod, "status").get("phase") != "Running":
        return Inside(state="starting")
    main = pod["spec"]["containers"][0]
    secrets = (each["name"] for each in tables(main, "env") if table(each, "valueFrom", "secretKeyRef"))
    place = PodPlace(
        namespace=pod["metadata"]["namespace"],
        name=name,
        container=main["name"],
        secret_variables=tuple(secrets),
    )
    return Inside(state="running", pod=place)
