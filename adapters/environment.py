"""The submitter's environment, which scripts and pipelines expect to find in their jobs."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mulligan.engine.errors import is_text

# These describe the submitter's own shell, machine or job.
_NOT_THE_JOBS = re.compile(
    r"(MULLIGAN|TEMPORAL|SLURMD?|SSH)_.*|_|PWD|OLDPWD|SHLVL|HOSTNAME|CUDA_VISIBLE_DEVICES|XDG_RUNTIME_DIR|-.*|"
)
_NAME_OF_A_SECRET = re.compile(
    r"(^|_)(PAT|PASS|PWD|AUTH|AUTHORIZATION|KEY)(_|$)|TOKEN(?!IZER|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
# A path is where a secret is, and not one itself.
_HARMLESS_VALUE = re.compile(r"/[\w./-]*|[0-9]{0,3}|true|false", re.IGNORECASE)


class Exported(NamedTuple):
    variables: dict[str, str]
    # A job's variables are stored in Temporal, so likely secrets stay behind.
    withheld: list[str]

    def warning(self, how_to_send: str) -> str | None:
        message = f"{', '.join(self.withheld)}: not sent, since a job's variables are stored in Temporal."
        return f"{message} {how_to_send}" if self.withheld else None


def exported(environ: Mapping[str, str], named: Mapping[str, str]) -> Exported:
    """Choose the variables to send: all of `named`, and what is safe to send of the rest."""
    rest = {
        name: value
        for name, value in environ.items()
        if name not in named and not _NOT_THE_JOBS.fullmatch(name) and is_text(name + value)
    }
    safe = {name: value for name, value in rest.items() if not _is_likely_secret(name, value)}
    return Exported({**named, **safe}, sorted(rest.keys() - safe.keys()))


def _is_likely_secret(name: str, value: str) -> bool:
    if _NAME_OF_A_SECRET.search(name) and not _HARMLESS_VALUE.fullmatch(value):
        return True
    return bool(_URL_WITH_PASSWORD.search(value))
