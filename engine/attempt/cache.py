"""When two jobs are the same work, so that the second may take what the first left."""

import hashlib
import hmac
import json
import re
from collections.abc import Iterable

from pydantic import JsonValue

from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.attempt.keys import derived
from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.model import Model, moment
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.matrix import combination

_WHAT_RUNS = {"command", "init", "image", "pod", "secrets", "working_dir", "outputs", "stdin_digest"}
# These differ from one terminal or login to the next, and say nothing of the work.
_OF_A_SESSION = re.compile(
    r"TERM(_PROGRAM(_VERSION)?|_SESSION_ID)?|COLORTERM|TMUX(_PANE)?|STY|DISPLAY|WINDOWID|GPG_TTY|TMPDIR|"
    r"KRB5CCNAME|DBUS_SESSION_BUS_ADDRESS|WT_SESSION|(XDG_SESSION|VSCODE|ITERM|KITTY|GNOME_TERMINAL|KONSOLE)_.*"
)


class CachedWork(Model):
    """What a job that succeeded left for its equals."""

    job: str
    outputs: Outputs | None = None
    result: JsonValue = None

    @property
    def message(self) -> str:
        return f"It did not run: it took the outputs and the result of {self.job}, which was the same work."

    def as_outcome(self, now: float) -> Outcome:
        return Outcome(
            ending=Ending.EXITED,
            exit_code=0,
            message=self.message,
            finished_at=moment(now),
            result=self.result,
            outputs=self.outputs,
            left_no_outputs=not self.outputs,
            cached_from=self.job,
        )


def fingerprint_of(spec: JobSpec, others: object, secret: bytes | None) -> str:
    """Digest all that decides a job's work, but for its files. The secret keeps variables from guesses."""
    passing = set(filter(_OF_A_SESSION.fullmatch, spec.inherited))
    variables = {name: value for name, value in spec.env.items() if name not in passing}
    terms = [spec.model_dump(mode="json", include=_WHAT_RUNS), variables, others]
    key = derived(secret, "cache") if secret else b""
    return hmac.new(key, json.dumps(terms, sort_keys=True).encode(), hashlib.sha256).hexdigest()


def cache_key(spec: JobSpec, index: int | None, lists: Iterable[FileList]) -> str:
    """Name one job's work. A file counts by its name, its content and whether it is a program."""
    params = None if index is None else [index, combination(spec.matrix, index)]
    files = [
        sorted(
            (each.path, each.digest or "", each.target or "", each.mode & 0o100) for each in listed.entries
        )
        for listed in lists
    ]
    return hashlib.sha256(json.dumps([spec.fingerprint, params, files], sort_keys=True).encode()).hexdigest()
