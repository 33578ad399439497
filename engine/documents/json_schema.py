"""JSON Schema of a document as people write it, for editors. The reader has the last word."""

from typing import Any

from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from mulligan.engine.documents import armada
from mulligan.engine.documents.bundle import API_VERSION, KINDS
from mulligan.engine.documents.checker import SET_FIELDS
from mulligan.engine.documents.job_set import SET_TERMS
from mulligan.engine.spec.job import LIST_FIELDS, JobSpec
from mulligan.engine.spec.producers import Producer

# The reader gets every scalar as the text that was typed, so quotes never change what a field takes.
_SCALAR = ["string", "number", "boolean", "null"]
_NUMERAL = {"type": "string", "pattern": "^ *[-+]?[0-9.][-+0-9._eE]* *$"}
_BOOLEAN_WORDS = ["true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0"]


def _in_any_case(choices: list[str]) -> JsonSchemaValue:
    """Allow the choices in any case. The list is what an editor offers."""
    return {"anyOf": [{"enum": choices}, _text_in_any_case(choices)]}


def _text_in_any_case(choices: list[str]) -> JsonSchemaValue:
    spelled = ("".join(f"[{each.upper()}{each.lower()}]" for each in choice) for choice in choices)
    return {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": _SCALAR}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _NUMERAL]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return {"anyOf": [super().float_schema(schema), _NUMERAL]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        bit = {"type": "integer", "minimum": 0, "maximum": 1}
        return {"anyOf": [super().bool_schema(schema), bit, _text_in_any_case(_BOOLEAN_WORDS)]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _in_any_case(schema["expected"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Allow any field that has a default to be left empty."""
        written = self.generate_inner(schema["schema"])
        return (
            written
            if {"type": "null"} in written.get("anyOf", ())
            else {"anyOf": [written, {"type": "null"}]}
        )

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    _, generated = models_json_schema(
        [(model, "validation") for model in (*KINDS.values(), JobSpec, Producer)], schema_generator=_AsWritten
    )
    definitions = generated["$defs"]
    job = definitions["JobSpec"]["properties"]
    for name in map(to_camel, LIST_FIELDS):
        job[name]["anyOf"].append({"type": _SCALAR})
    paths, producer = job["inputs"]["anyOf"][0], {"$ref": "#/$defs/Producer"}
    paths["items"] = {"anyOf": [paths["items"], producer]}
    job["inputs"]["anyOf"].append(producer)
    job["matrix"]["anyOf"][0]["additionalProperties"]["type"] = ["array", *_SCALAR]
    job["array"]["anyOf"] += [{"type": "string", "pattern": "^[0-9][-0-9,:% ]*$"}, {"type": "array"}]
    definitions["JobSet"] = {
        "type": "object",
        "properties": {name: job.pop(name) for name in SET_FIELDS}
        | {name: job[name] for name in SET_TERMS}
        | {"jobs": {"type": "array", "items": {"$ref": "#/$defs/JobSpec"}}},
        "required": ["jobs"],
        "additionalProperties": False,
    }
    for model, name in (("JobSpec", "resources"), ("NodeSpec", "resources"), ("QueueSpec", "maxResources")):
        amounts = definitions[model]["properties"][name]["anyOf"][0]
        for amount in (amounts["additionalProperties"], *amounts["properties"].values()):
            amount["type"] = ["string", "number", "null"]
    for model, emptied in armada.MAY_BE_EMPTY.items():
        for name in emptied:
            definitions[model]["properties"][name]["anyOf"].append({"const": ""})
    for model, fields in armada.FIELDS.items():
        definitions[model]["properties"] |= {name: {"description": "Armada's."} for name in fields.split()}
    kinds = {kind: model.__name__ for kind, model in KINDS.items()} | {"JobSet": "JobSet"}
    common = {"apiVersion": {"enum": [API_VERSION, armada.API_VERSION]}, "kind": _in_any_case(list(kinds))}
    for model in kinds.values():
        definitions[model]["properties"] |= common
    by_kind = [
        {
            "if": {"properties": {"kind": _in_any_case([kind])}, "required": ["kind"]},
            "then": {"$ref": f"#/$defs/{model}"},
        }
        for kind, model in kinds.items()
    ]
    without_kind = {
        "if": {"not": {"anyOf": [{"required": [key]} for key in ("kind", "application", "errorCategories")]}},
        "then": {
            "if": {"required": ["categories"]},
            "then": {"$ref": "#/$defs/ErrorCategories"},
            "else": {"$ref": "#/$defs/JobSet"},
        },
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Mulligan document",
        "type": ["object", "null"],
        "properties": common,
        "allOf": [*by_kind, without_kind],
        "$defs": definitions,
    }
