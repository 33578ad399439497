"""The value of `--export`, which `sbatch` and `srun` read alike."""

import re
from collections.abc import Mapping

# A comma parts variables, except in quotes.
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")


def export_list(text: str, environ: Mapping[str, str]) -> tuple[bool, dict[str, str]]:
    """Return whether all variables are to be sent, and those that are named."""
    entries: list[str] = _ENTRY.findall(text or "ALL")
    named: dict[str, str] = {}
    for entry in (each for each in entries if each.upper() not in ("ALL", "NONE", "NIL")):
        name, has_value, value = entry.partition("=")
        if has_value:
            named[name] = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        elif name in environ:
            named[name] = environ[name]
    return "ALL" in map(str.upper, entries), named
