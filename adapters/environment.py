"""The submitter's environment, which scripts and pipelines expect to find in their jobs."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mulligan.activities.node.files.redaction import is_named_like_a_secret
from mulligan.engine.errors import is_text
from mulligan.engine.spec.own_settings import without_own_settings

# These describe the submitter's own shell, machine or job.
_NOT_THE_JOBS = re.compile(
    r"(MULLIGAN|TEMPORAL|SLURMD?|SSH|PMI)_.*|_|PWD|OLDPWD|SHLVL|HOSTNAME|"
    r"CUDA_VISIBLE_DEVICES|XDG_RUNTIME_DIR|-.*|"
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s:]*:[^/@\s]+@")
# A path is where a secret is, and not one itself.
_HARMLESS_VALUE = re.compile(r"/[\w./-]*|[0-9]{0,3}|true|false", re.IGNORECASE)


class Exported(NamedTuple):
    variables: dict[str, str]
    # The likely secrets, which stay behind where there is no key to seal them with.
    withheld: list[str]

    def warning(self, how_to_send: str) -> str | None:
        message = f"{', '.join(self.withheld)}: not sent, since there is no key to seal a job's variables."
        return f"{message} {how_to_send}" if self.withheld else None


def exported(environ: Mapping[str, str], named: Mapping[str, str], *, is_sealed: bool) -> Exported:
    """Choose the variables to send: all of `named`, and what is safe to send of the rest."""
    rest = {
        name: value
        for name, value in without_own_settings(environ).items()
        if name not in named and not _NOT_THE_JOBS.fullmatch(name) and is_text(name + value)
    }
    safe = {name: value for name, value in rest.items() if is_sealed or not _is_likely_secret(name, value)}
    return Exported({**named, **safe}, sorted(rest.keys() - safe.keys()))


def _is_likely_secret(name: str, value: str) -> bool:
    if is_named_like_a_secret(name) and not _HARMLESS_VALUE.fullmatch(value):
        return True
    return bool(_URL_WITH_PASSWORD.search(value))
