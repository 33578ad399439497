"""Retry policies: which failures get another try, after how long, and with what changed."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapSerializer,
    WrapValidator,
    field_validator,
    model_validator,
)

from mulligan.engine.model import Number
from mulligan.engine.spec.base import Name, Spec, any_case, error_at
from mulligan.engine.spec.categories import INTERNAL, OOM, Conditions, ExitCodes
from mulligan.engine.spec.durations import Duration, PositiveDuration
from mulligan.engine.spec.quantities import Memory, format_memory, parse_memory

Action = Annotated[Literal["Retry", "Fail"], any_case("Retry", "Fail")]
Growth = Annotated[Literal["exponential", "linear", "none"], any_case("exponential", "linear", "none")]
Count = Annotated[int, Field(ge=0)]


def _grows(factor: float) -> float:
    if factor <= 1:
        raise ValueError(f"a factor of {factor:g} grows nothing. Use a factor above 1, such as 2.")
    return factor


def _parse_ceiling(value: object) -> int | Literal["fit"]:
    return "fit" if str(value).lower() == "fit" else parse_memory(value)


def _parse_avoidance(value: object) -> bool | Literal["prefer"]:
    match str(value).lower():
        case "prefer":
            return "prefer"
        case "true" | "false" as word:
            return word == "true"
    raise ValueError(f"found {value!r}. Write true, false or prefer.")


Factor = Annotated[Number, AfterValidator(_grows)]
MemoryCeiling = Annotated[
    int | Literal["fit"],
    PlainValidator(_parse_ceiling, json_schema_input_type=Literal["fit"] | Memory),
    PlainSerializer(lambda most: most if most == "fit" else format_memory(most), when_used="json"),
]


class Backoff(Spec):
    """The delay before a retry. A field left out comes from the next level: job, rule, policy, defaults."""

    initial_delay: Duration | None = None
    growth: Growth | None = None
    factor: Annotated[Number, Field(ge=1)] | None = None
    max_delay: Duration | None = None
    jitter: Annotated[Number, Field(ge=0, le=1)] | None = None


class _Bump(Spec):
    factor: Factor | None = None
    static: float | None = None

    @model_validator(mode="after")
    def _grows_in_one_way(self) -> Self:
        if (self.factor is None) == (self.static is None):
            raise ValueError("give either factor or static, such as {factor: 2}.")
        if self.static == 0:
            raise error_at("static", message="a step of zero grows nothing. Use a larger one.")
        return self


class MemoryBump(_Bump):
    static: Memory | None = None
    max: MemoryCeiling | None = None


class TimeLimitBump(_Bump):
    static: Duration | None = None
    max: PositiveDuration | None = None


class ResourceBumps(Spec):
    memory: MemoryBump | None = None
    disk: Annotated[MemoryBump | None, Field(exclude_if=lambda value: value is None)] = None


class Affinity(Spec):
    avoid_same_node: Annotated[
        bool | Literal["prefer"],
        PlainValidator(_parse_avoidance, json_schema_input_type=bool | Literal["prefer"]),
    ] = False


class Mutate(Spec):
    resources: ResourceBumps | None = None
    time_limit: TimeLimitBump | None = None
    affinity: Affinity | None = None


class Rule(Spec):
    action: Action
    on_category: Name | None = None
    on_subcategory: Name | None = None
    on_exit_codes: ExitCodes | None = None
    on_conditions: Conditions | None = None
    retry_limit: Count | None = None
    backoff: Backoff | None = None
    mutate: Mutate | None = None

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.on_category or self.on_subcategory or self.on_exit_codes or self.on_conditions):
            raise ValueError(
                "this rule tests nothing. Add onCategory, onSubcategory, onExitCodes or onConditions, "
                "or use the policy's defaultAction."
            )
        return self


class Cooldown(Spec):
    after_failures: Annotated[int, Field(ge=1, le=20)] = 3
    within: PositiveDuration = 600.0
    delay: PositiveDuration = 120.0
    expires_after: PositiveDuration = 300.0


class ElasticMemory(Spec):
    settle_after: PositiveDuration = 60.0


def _switch(value: object) -> object:
    return {"true": {}, "false": False}.get(str(value).lower(), value)


def _off_or_settings(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if (value := _switch(value)) is not False and not isinstance(value, dict | ElasticMemory):
        raise ValueError(f"found {value!r}. Write true, false, or {{settleAfter: 60s}}.")
    return False if value is False else validate(value)


if TYPE_CHECKING:
    ElasticSetting = ElasticMemory | Literal[False]
else:
    ElasticSetting = Annotated[
        ElasticMemory,
        WrapValidator(_off_or_settings, json_schema_input_type=bool | ElasticMemory),
        WrapSerializer(lambda value, dump: value and dump(value)),
    ]

_POLICY_DEFAULTS = {"retry_limit": 0, "default_action": "Fail", "immediate_retries": 0, "learn_memory": False}


class RetryPolicy(Spec):
    """The rules for retrying. A field left out comes from the policy that this extends, else the defaults."""

    model_config = ConfigDict(validate_default=True)

    name: Name
    extends: Name | None = None
    retry_limit: Count | None = None
    default_action: Action | None = None
    backoff: Backoff | None = None
    immediate_retries: Count | None = None
    cooldown: Cooldown | None = None
    learn_memory: bool | None = None
    grow_in_place: Annotated[bool | None, Field(exclude_if=lambda value: value is None)] = None
    elastic_memory: ElasticSetting | None = None
    rules: Annotated[tuple[Rule, ...], Field(max_length=200)] = ()

    @field_validator(*_POLICY_DEFAULTS)
    @classmethod
    def _default_unless_inherited(cls, value: object, info: ValidationInfo) -> object:
        is_settled = value is not None or info.data.get("extends")
        return value if is_settled else _POLICY_DEFAULTS[str(info.field_name)]

    @model_validator(mode="after")
    def _grows_if_elastic(self) -> Self:
        if self.elastic_memory and self.grow_in_place is False:
            raise error_at("growInPlace", message="`elasticMemory` needs it. Remove one of the two.")
        return self


DOUBLING = MemoryBump(factor=2, max="fit")
# This rule covers what a user's categories call an OOM.
FILED_AS_OOM = Rule(action="Retry", on_category=OOM, mutate=Mutate(resources=ResourceBumps(memory=DOUBLING)))
# Budgets are stored by position, so a new rule goes last.
# The OOM rule tests the condition, so it still works when a user's categories give an OOM another name.
BUILT_IN_POLICY = RetryPolicy(
    name="default",
    retry_limit=20,
    grow_in_place=True,
    rules=(
        Rule(
            action="Retry",
            on_conditions=("OOMKilled",),
            mutate=Mutate(resources=ResourceBumps(memory=DOUBLING)),
        ),
        Rule(action="Retry", on_category=INTERNAL),
        FILED_AS_OOM,
        Rule(
            action="Retry",
            on_conditions=("OutOfDisk",),
            mutate=Mutate(resources=ResourceBumps(disk=DOUBLING)),
        ),
    ),
)
ELASTIC_POLICY = BUILT_IN_POLICY.but(name="elastic", learn_memory=True, elastic_memory=ElasticMemory())
BUILT_IN_POLICIES = {each.name: each for each in (BUILT_IN_POLICY, ELASTIC_POLICY)}
