"""The umask and the resource limits that a job's process starts with."""

import re
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator

UNLIMITED = "unlimited"
# As `prlimit` names them.
LimitName = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "stack"]


def _parse_umask(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch("0?[0-7]{3}", value)):
        raise ValueError(f'found {value!r}. Write three octal digits, such as "027".')
    return str(value)[-3:]


def _parse_limit(value: object) -> int | str:
    if value != UNLIMITED and not re.fullmatch("[0-9]{1,18}", str(value)):
        raise ValueError(
            f"found {value!r}. Write {UNLIMITED}, or a whole number of bytes, seconds or things."
        )
    return UNLIMITED if value == UNLIMITED else int(str(value))


Umask = Annotated[str, PlainValidator(_parse_umask, json_schema_input_type=str | int)]
Limit = Annotated[
    int | str,
    PlainValidator(_parse_limit, json_schema_input_type=int | Literal["unlimited"]),
    PlainSerializer(lambda limit: limit),
]
