"""Has mypy check the keywords of `Model.but` against the model's fields, as for `dataclasses.replace`."""

from collections.abc import Callable

from mypy.plugin import MethodSigContext, Plugin
from mypy.types import CallableType, FunctionLike, Instance, TypeVarType, get_proper_type

# mypy keeps this signature on each class that is built as a dataclass is, pydantic's models included.
_REPLACE = "__mypy-replace"


def _signature_of_but(context: MethodSigContext) -> FunctionLike:
    model = get_proper_type(
        context.type.upper_bound if isinstance(context.type, TypeVarType) else context.type
    )
    symbol = model.type.get(_REPLACE) if isinstance(model, Instance) else None
    fields = get_proper_type(symbol.type) if symbol else None
    if not isinstance(fields, CallableType):
        return context.default_signature
    return fields.copy_modified(
        ret_type=context.default_signature.ret_type, name=context.default_signature.name
    )


class ModelCopies(Plugin):
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        return _signature_of_but if fullname.startswith("mulligan.") and fullname.endswith(".but") else None


def plugin(version: str) -> type[Plugin]:
    return ModelCopies
