"""Gives a pod's text the types of its fields, which only Kubernetes' schema knows."""

import re
from typing import Any

from lightkube.models.core_v1 import PodSpec
from msgspec import inspect

from mulligan.engine.spec.pod import Json

_POD_SPEC = inspect.type_info(PodSpec)
# These are the booleans of YAML as kubectl reads it.
_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def typed_pod(spec: Json) -> Json:
    """Give a pod's fields their types. An unknown or ill-typed one stays, for the API server to name."""
    return dict(_typed(spec, _POD_SPEC))


def _typed(value: Any, kind: inspect.Type | None) -> Any:
    for each in kind.types if isinstance(kind, inspect.UnionType) else (kind,):
        match value, each:
            case dict(), inspect.StructType(fields=fields):
                kinds = {field.encode_name: field.type for field in fields}
                return {key: _typed(inner, kinds.get(key)) for key, inner in value.items()}
            case list(), inspect.ListType(item_type=item_type):
                return [_typed(inner, item_type) for inner in value]
            case str(), inspect.BoolType():
                return _TRUTHS.get(value.lower(), value)
            case str(), inspect.IntType() if re.fullmatch(r"-?[1-9][0-9]{0,18}|0", value):
                return int(value)
            case str(), inspect.IntType() if re.fullmatch(r"0o?[0-7]{1,20}", value):
                return int(value, 8)
    return value
