"""The variables that `--export` sends."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mulligan.adapters.environment import Exported, exported
from mulligan.adapters.slurm.script.options import Options

# A comma parts variables, except in quotes.
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


class Exports(NamedTuple):
    sent: Exported
    sends_all: bool


def exports_of(options: Options, environ: Mapping[str, str]) -> Exports:
    entries: list[str] = _ENTRY.findall(options.text("export") or "ALL")
    sends_all = "ALL" in map(str.upper, entries)
    named: dict[str, str] = {}
    for entry in (each for each in entries if each.upper() not in ("ALL", "NONE", "NIL")):
        name, has_value, value = entry.partition("=")
        value = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        if sends_all and has_value and environ.get(name, value) != value:
            options.warn("export", f"with ALL, your own {name} wins over this one, as sbatch's manual says.")
            named[name] = environ[name]
        elif has_value or name in environ:
            named[name] = value if has_value else environ[name]
    return Exports(exported(environ if sends_all else {}, named), sends_all)
