"""What a test says that its jobs do."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.attempt.variables import process_variables
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.documents.python_job import as_written
from mulligan.engine.spec.base import Spec
from mulligan.engine.spec.durations import Duration
from mulligan.engine.spec.quantities import Memory
from mulligan.testing._scripted_nodes import Behaviour

ExitCode = Annotated[int, Field(ge=0, le=255)]
# A function of an attempt's variables.
ScriptFunction = Callable[[Mapping[str, str]], Any]


class Script(Spec):
    needs: Memory = 0
    ramp: dict[Duration, Memory] = Field(default_factory=dict)
    grows: bool = False
    takes: Duration = 0
    starts_in: Duration = 0
    exits: tuple[ExitCode, ...] = ()
    fails_on: dict[str, ExitCode] = Field(default_factory=dict)
    stderr: str = ""


class Scripted(NamedTuple):
    script: Script
    result: ScriptFunction = lambda _: None
    # A function for the exit code, in place of the script's `exits`.
    exit_code: ScriptFunction | None = None
    stderr: ScriptFunction | None = None


class Scripts:
    def __init__(self) -> None:
        self._by_name: dict[str | None, Scripted] = {}
        self._exits_used: Counter[tuple[str, int]] = Counter()
        self._played: set[str | None] = set()

    def add(self, name: str | None, scripted: Scripted) -> None:
        self._by_name[name] = scripted

    @property
    def unplayed(self) -> list[str]:
        return [name for name in self._by_name if name and name not in self._played]

    def __call__(self, request: AttemptRequest) -> Behaviour:
        self._played.add(request.spec.name)
        scripted = self._by_name.get(request.spec.name) or self._by_name.get(None) or Scripted(Script())
        script, variables = scripted.script, process_variables(request, "", "")
        behaviour = Behaviour(
            exit_code=script.fails_on.get(request.node, 0),
            needs_memory=script.needs,
            ramp=sorted(script.ramp.items()),
            grows=script.grows,
            stderr=str(scripted.stderr(variables) or "") if scripted.stderr else script.stderr,
            seconds_to_start=script.starts_in,
            seconds=script.takes,
        )
        if behaviour.exit_code or behaviour.passed_limit(request):
            return behaviour
        replica = request.id.job, request.id.rank
        self._exits_used[replica] += 1
        exit_code = next(iter(script.exits[self._exits_used[replica] - 1 :]), 0)
        if scripted.exit_code:
            [exit_code] = from_fields(
                Script, {"exits": [as_written(scripted.exit_code(variables) or 0)]}
            ).exits
        if exit_code:
            return replace(behaviour, exit_code=exit_code)
        return replace(behaviour, result=json.dumps(scripted.result(variables)).encode())
