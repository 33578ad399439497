"""A job as its owner submitted it. Retries never change it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from mulligan.engine.model import Number
from mulligan.engine.spec.base import (
    AS_WRITTEN,
    Argument,
    Name,
    NodeName,
    QueueName,
    Spec,
    SpecError,
    error_at,
)
from mulligan.engine.spec.cron import CronExpression
from mulligan.engine.spec.default_template import default_template
from mulligan.engine.spec.durations import Duration, PositiveDuration
from mulligan.engine.spec.files import MOST_PATHS, Digest, InputPath, OutputPattern, StoreLocation
from mulligan.engine.spec.image import DOCKER, scheme_of
from mulligan.engine.spec.index_ranges import MOST_INDICES, IndexRanges, indices_in, parse_array
from mulligan.engine.spec.interactive import INTERACTIVE_VARIABLE
from mulligan.engine.spec.job_conflicts import conflicts_in
from mulligan.engine.spec.matrix import Matrix, size_of
from mulligan.engine.spec.node import Labels, Runtime, Toleration
from mulligan.engine.spec.policy import Backoff, Growth
from mulligan.engine.spec.process_limits import Limit, LimitName, Umask
from mulligan.engine.spec.producers import Producer, with_producers_apart
from mulligan.engine.spec.quantities import CPU, MEBIBYTE, MEMORY, Amounts
from mulligan.engine.spec.queue import DEFAULT_QUEUE
from mulligan.engine.spec.resources import Resources, names_resource
from mulligan.engine.spec.script import script_in
from mulligan.engine.spec.source import is_absent
from mulligan.engine.spec.start_time import StartTime

DEFAULT_RESOURCES = {CPU: 1000, MEMORY: 512 * MEBIBYTE}
MOST_SPEC_BYTES = 256 * 1024
MOST_REPLICAS = 256
LARGEST_PACK = 1_000
SECRET_LABEL = "secret/"
MOST_PREDECESSORS = 1_000
MOST_NAMED_NODES = 1_000
# In these, one string stands for a list of one.
LIST_FIELDS = (
    *("after", "after_any", "after_failure", "after_each"),
    *("init", "nodes", "exclude_nodes", "inputs", "outputs"),
)


def _parse_command(value: object) -> str | tuple[str, ...]:
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not words or words[0] == "":
        raise ValueError("write a list, such as [python, train.py], or one string for `sh -c`.")
    for position, word in enumerate(words):
        if not isinstance(word, str) or "\0" in word:
            raise error_at(position, message="an argument is text without NUL. Put it in quotes.")
    return str(value) if isinstance(value, str) else tuple(map(str, words))


def _parse_pack(value: object) -> int | Literal["auto"]:
    if str(value).lower() == "auto":
        return "auto"
    if not (re.fullmatch("[0-9]{1,9}", str(value)) and 1 <= int(str(value)) <= LARGEST_PACK):
        raise ValueError(f"found {value!r}. Write auto, or a number of indices from 1 to {LARGEST_PACK}.")
    return int(str(value))


Command = Annotated[
    str | tuple[str, ...],
    PlainValidator(_parse_command, json_schema_input_type=str | list[str | None]),
    PlainSerializer(lambda words: words),
]
PackSize = Annotated[
    int | Literal["auto"], PlainValidator(_parse_pack, json_schema_input_type=int | Literal["auto"])
]
Predecessors = Annotated[tuple[Name, ...], Field(max_length=MOST_PREDECESSORS)]
NodeNames = Annotated[tuple[NodeName, ...], Field(max_length=MOST_NAMED_NODES)]
FailureLimit = Annotated[int, Field(ge=1, le=MOST_INDICES)]
Priority = Annotated[Number, Field(ge=-1e15, le=1e15)]


def argv(command: str | tuple[str, ...]) -> list[str]:
    """Return the arguments that run a command, unless it is an `InlineScript`, which needs a file."""
    return ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)


class StartWindow(Spec):
    initial: PositiveDuration = 300.0
    growth: Growth = "exponential"
    max: PositiveDuration | None = None
    limit: Annotated[int, Field(ge=0, le=100)] = 5

    @property
    def first(self) -> float:
        return min(self.initial, self.max or self.initial)


class SetTerms(Spec):
    """What is written beside `jobs:`, and holds for those jobs together."""

    schedule: CronExpression | None = None
    max_failures: FailureLimit | None = None
    # The same for all those jobs, and no others of the submission.
    document: SkipJsonSchema[str] = ""


class JobSpec(Spec):
    name: Name = "job"
    queue: QueueName = DEFAULT_QUEUE
    job_set_id: Name | None = None
    template: Name | None = None
    command: Command | None = None
    init: Annotated[tuple[Command, ...], Field(max_length=64)] = ()
    start_window: StartWindow = StartWindow()
    resources: Resources = Field(default_factory=DEFAULT_RESOURCES.copy)
    priority: Priority = 0
    time_limit: PositiveDuration | None = None
    grace_period: Duration = 10.0
    env: dict[Argument, Argument] = Field(default_factory=dict)
    working_dir: Argument | None = None
    node_selector: Labels = Field(default_factory=dict)
    tolerations: Annotated[tuple[Toleration, ...], Field(max_length=32)] = ()
    image: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    client_id: Name | None = None
    fail_fast: bool = False
    retry_policy: Name | None = None
    backoff: Backoff | None = None
    replicas: Annotated[int, Field(ge=1, le=MOST_REPLICAS)] = 1
    array: Annotated[int, Field(ge=1, le=MOST_INDICES)] | None = None
    max_parallel: Annotated[int, Field(ge=1)] | None = None
    pack: PackSize | None = None
    after: Predecessors = ()
    after_any: Predecessors = ()
    after_failure: Predecessors = ()
    after_each: Predecessors = ()
    not_before: StartTime | None = None
    nodes: NodeNames = ()
    exclude_nodes: NodeNames = ()
    one_per_node: bool = False
    schedule: CronExpression | None = None
    keep_running_offline: bool = False
    # From a variable to the name that the node's operator gave a secret.
    secrets: Annotated[dict[Argument, NodeName], Field(max_length=32)] = Field(default_factory=dict)
    namespace: Name | None = None
    matrix: Matrix = Field(default_factory=dict)
    inputs: Annotated[tuple[InputPath, ...], Field(max_length=MOST_PATHS)] = ()
    outputs: Annotated[tuple[OutputPattern, ...], Field(max_length=MOST_PATHS)] = ()
    numeric_id: bool = False
    preemptible: bool = False
    # The labels and annotations of the job's pod.
    labels: Labels = Field(default_factory=dict)
    annotations: Annotated[dict[Name, Argument], Field(max_length=64)] = Field(default_factory=dict)
    umask: Umask | None = None
    # The soft limits of its process. Any other is its agent's.
    ulimits: dict[LimitName, Limit] | None = None
    cache: bool = False
    max_failures: FailureLimit | None = None
    # The mappings that were written among `inputs`.
    producers: SkipJsonSchema[Annotated[tuple[Producer, ...], Field(max_length=MOST_PREDECESSORS)]] = ()
    # Whether another job of its submission takes its outputs.
    feeds: SkipJsonSchema[bool] = False
    # With `cache`: the digest of what it runs, and the files of the jobs that it only waits for.
    fingerprint: SkipJsonSchema[Digest | None] = None
    cache_follows: SkipJsonSchema[tuple[Producer, ...]] = ()
    # The folder that its inputs were sent from, where `retry` reads them again.
    sent_from: SkipJsonSchema[Argument | None] = None
    # Whether `retry` has since given it others.
    has_new_inputs: SkipJsonSchema[bool] = False
    # Set only until it is signed.
    set_terms: SkipJsonSchema[SetTerms | None] = None
    # The ranges that were written as `array`, unless they count from 0. `array` is then their size.
    indices: SkipJsonSchema[str | None] = None
    # The submitter sets these two. They are signed, so a change of the settings cannot divert a job's files.
    store: SkipJsonSchema[StoreLocation | None] = None
    inputs_digest: SkipJsonSchema[Digest | None] = None
    # Where `workingDir` starts if a job with an image runs on a machine, and not in a pod.
    caller_dir: SkipJsonSchema[Argument | None] = None
    # A container sees this folder too: `caller_dir` as the shell named it, or the one that a call goes to.
    named_dir: SkipJsonSchema[Argument | None] = None
    # Whether its owner wrote the cpu. Only then does a node limit its libraries' threads.
    states_cpu: SkipJsonSchema[bool] = False
    # Whether its owner wrote the memory. If not, a runtime's own report that it ran out counts as an OOM.
    states_memory: SkipJsonSchema[bool] = True
    # Whether its owner named it. A name that is only its program's says little of what it does.
    states_name: SkipJsonSchema[bool] = True
    # Whether `run` waits for its standard output, which its node then keeps whole.
    keeps_stdout: SkipJsonSchema[bool] = False
    # The list in the store whose one file is the command's standard input.
    stdin_digest: SkipJsonSchema[Digest | None] = None
    # Whether its folder or its store is on the embedded stack's machine, where no other machine can see it.
    needs_stack_disk: SkipJsonSchema[bool] = False
    # Whether a job with an image has its submitter's `umask` and `ulimits`, which a pod may go without.
    inherits_limits: SkipJsonSchema[bool] = False
    # The names in `env` that it only inherits from its `run`, which sends them in case it runs elsewhere.
    inherited: SkipJsonSchema[tuple[Argument, ...]] = ()
    # What was written as `podSpec`.
    pod: SkipJsonSchema[dict[str, JsonValue] | None] = None
    # The values of `env` and of the pod's variables, which are then empty there.
    sealed: SkipJsonSchema[Annotated[str, Field(max_length=3 * MOST_SPEC_BYTES)] | None] = None

    @property
    def template_name(self) -> str:
        if self.template or self.states_name:
            return self.template or self.name
        return default_template(self.name, [self.image, self.working_dir, *argv(self.command or ())])

    @property
    def needs_runtime(self) -> Runtime | None:
        """The one kind of node that can run its image, if only one can."""
        if not self.image:
            return None
        if self.pod or self.namespace:
            return Runtime.POD
        states_limits = (self.umask or self.ulimits) and not self.inherits_limits
        is_for_machines = states_limits or self.is_interactive or scheme_of(self.image) != DOCKER
        return Runtime.PROCESS if is_for_machines else None

    @property
    def is_interactive(self) -> bool:
        return INTERACTIVE_VARIABLE in self.env

    @property
    def needs_store(self) -> bool:
        """Whether any node must use its store. A pod does only for files, not for logs and checkpoints."""
        return bool(self.store and (not self.image or self.has_files or self.stdin_digest))

    @property
    def has_own_folder(self) -> bool:
        """Whether it starts among its inputs alone. A cached job could else read what nobody compares."""
        return bool(self.inputs or self.producers or self.cache)

    @property
    def has_files(self) -> bool:
        return bool(self.inputs or self.producers or self.outputs)

    @property
    def is_in_scheduled_set(self) -> bool:
        return bool(self.set_terms and self.set_terms.schedule)

    @property
    def keeps_unchanged(self) -> bool:
        """Whether its outputs are all that their patterns match, since other jobs may start among them."""
        return self.feeds or self.cache

    @property
    def index_ranges(self) -> IndexRanges:
        return indices_in(self.indices, self.array or 0)

    @property
    def awaited(self) -> dict[str, tuple[str, ...]]:
        """The jobs that it waits for, by the field that names them."""
        named = {
            "inputs": tuple(each.name for each in self.producers if each.name and not each.has_succeeded),
            "afterAny": self.after_any,
            "afterFailure": self.after_failure,
            "afterEach": self.after_each,
            "after": self.after,
        }
        return {field: jobs for field, jobs in named.items() if jobs}

    @field_validator(*LIST_FIELDS, mode="before")
    @classmethod
    def _one_string_is_a_list_of_one(cls, items: object) -> object:
        return [items] if isinstance(items, str) else items

    @model_validator(mode="before")
    @classmethod
    def _with_producers_apart(cls, data: Any) -> Any:
        return with_producers_apart(data) if isinstance(data, dict) else data

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_program(cls, data: Any, info: ValidationInfo) -> Any:
        if not (isinstance(data, dict) and data.get("name") in (None, "")):
            return data
        if info.context == AS_WRITTEN:
            data = {"statesName": False} | data
        if command := data.get("command"):
            first = str(command[0] if isinstance(command, list | tuple) else command)
            if script := script_in(command):
                first = script.program
            if program := re.match(r"\s*(?:\S*/)?([\w.+-]{1,50})", first[:1000]):
                return {**data, "name": program[1]}
        return data

    @model_validator(mode="before")
    @classmethod
    def _noting_a_stated_cpu(cls, data: Any, info: ValidationInfo) -> Any:
        if (
            info.context == AS_WRITTEN
            and isinstance(data, dict)
            and names_resource(data.get("resources"), CPU)
        ):
            return {"statesCpu": True} | data
        return data

    @model_validator(mode="before")
    @classmethod
    def _noting_a_missing_memory(cls, data: Any, info: ValidationInfo) -> Any:
        is_written = info.context == AS_WRITTEN and isinstance(data, dict)
        if is_written and not names_resource(data.get("resources"), MEMORY):
            return {"statesMemory": False} | data
        return data

    @model_validator(mode="before")
    @classmethod
    def _as_large_as_its_matrix(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(matrix := data.get("matrix"), dict) and matrix):
            return data
        if (size := size_of(matrix)) > MOST_INDICES:
            raise error_at(
                "matrix", message=f"it has {size:,} combinations, and an array holds {MOST_INDICES:,}."
            )
        return {**data, "array": data.get("array") or size}

    @model_validator(mode="before")
    @classmethod
    def _as_large_as_its_ranges(cls, data: Any) -> Any:
        written = data.get("array") if isinstance(data, dict) else None
        if isinstance(written, list | tuple):
            written = ",".join(map(str, written)) + "%0"
        if not (isinstance(written, str) and re.search("[0-9] *[-,:%]", written)):
            return data
        try:
            indices, limit = parse_array(written)
        except ValueError as error:
            raise error_at("array", message=str(error)) from None
        if limit and not is_absent(data.get("maxParallel")):
            raise error_at("maxParallel", message="`array` gives it too, after %. Remove one of the two.")
        counts_from_zero = indices[len(indices) - 1] == len(indices) - 1
        sized = {**data, "array": len(indices), "indices": None if counts_from_zero else str(indices)}
        return sized | ({"maxParallel": limit} if limit else {})

    @field_validator("resources")
    @classmethod
    def _with_defaults(cls, resources: Amounts) -> Amounts:
        if resources.get(MEMORY, MEBIBYTE) < MEBIBYTE:
            raise error_at(
                MEMORY, message=f"no job runs in {resources[MEMORY]} bytes. Give a unit, as in 512Mi."
            )
        given = {resource: amount for resource, amount in resources.items() if amount or resource == CPU}
        return DEFAULT_RESOURCES | given

    @field_validator("env", "secrets")
    @classmethod
    def _valid_variable_names(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not re.fullmatch(r"[^=-][^=]*", name):
                raise error_at(name, message="a variable's name cannot be empty, start with '-' or hold '='.")
        return env

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if conflicts := list(conflicts_in(self)):
            raise SpecError(*conflicts)
        # The pod repeats some of the job's other fields. With defaults left out, a later field adds nothing.
        parts = (
            self.model_dump_json(exclude={"pod", "sealed"}, exclude_defaults=True),
            self.model_dump_json(include={"pod"}),
        )
        if (size := max(len(part.encode()) for part in parts)) > MOST_SPEC_BYTES:
            raise ValueError(
                f"the job takes {size // 1024} KiB, over the limit of 256 KiB. Move data to files."
            )
        return self
