import json
import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from mulligan.engine.documents.json_schema import json_schema
from mulligan.engine.errors import InputError
from mulligan.engine.spec.base import Spec, written_names
from support.specs import load

ROOT = Path(__file__).parents[3]

# Between them they hold every model, so every field can be tried in its place.
DOCUMENTS = {
    "job": "jobs: [{command: x, startWindow: {}, backoff: {}, tolerations: [{key: a}]}]",
    "array": "jobs: [{command: x, array: 9, image: a}]",
    "settings": "{kind: Settings, quarantine: {}}",
    "node": "{kind: Node, name: a, taints: [{key: a}]}",
    "queue": "{kind: Queue, name: a, properties: {}}",
    "categories": """{kind: ErrorCategories, categories: [{name: a, rules: [
        {onExitCodes: {values: [1]}, onPodError: {pattern: a}, onPodEvents: {reason: a}}]}]}""",
    "policy": """{kind: RetryPolicy, name: a, retryLimit: 1, cooldown: {}, elasticMemory: {}, rules: [
        {action: Retry, onCategory: a, mutate: {
            resources: {memory: {factor: 2}}, timeLimit: {factor: 2}, affinity: {}}},
        {action: Retry, onCategory: a, mutate: {resources: {memory: {static: 1Gi}}, timeLimit: {static: 1}}}]}""",
}
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    2,
    0.5,
    2.0,
    -1,
    "",
    "a",
    "/a",
    "2",
    " 2",
    "+2",
    "2.0",
    "1e1",
    "1_0",
    "1-3",
]
SCALARS += [
    "True",
    "false",
    "yes",
    "OFF",
    "90s",
    "4Gi",
    "AUTO",
    "FIT",
    "Prefer",
    "END",
    "oomkilled",
    "@daily",
]
ITEMS = [None, True, 2, "2", "a", "oomkilled", ["a", 2, None]]
VALUES = [*SCALARS, [], {}, *([each] for each in ITEMS), *({"a": each} for each in ITEMS), {"cpu": None}]


def mappings_in(written, read):
    """Yields each mapping of a document, with the model that it was read as."""
    if isinstance(read, Spec):
        yield written, type(read)
        for name, field in zip(written_names(type(read)), type(read).model_fields, strict=True):
            if name in written:
                yield from mappings_in(written[name], getattr(read, field))
    elif isinstance(read, tuple):
        for pair in zip(written, read, strict=True):
            yield from mappings_in(*pair)


def is_read(document):
    """A value that is dropped with a warning does not count as read."""
    try:
        return not load(json.dumps(document)).warnings
    except InputError:
        return False


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_the_schema_allows_whatever_the_reader_takes_in_any_field(kind):
    validator, bundle = jsonschema.Draft202012Validator(json_schema()), load(DOCUMENTS[kind])
    document, refused = YAML(typ="safe").load(DOCUMENTS[kind]), {}
    [read] = [*(spec for spec, _ in bundle.jobs), *bundle.nodes, *bundle.change.documents]
    for mapping, model in list(mappings_in(document.get("jobs", [document])[0], read)):
        sound = dict(mapping)
        for name in written_names(model):
            for mapping[name] in VALUES:
                if is_read(document) and not validator.is_valid(document):
                    refused.setdefault(f"{model.__name__}.{name}", []).append(mapping[name])
            mapping.clear()
            mapping.update(sound)
    assert not refused, str(refused)


def test_the_schema_takes_the_manuals_documents_and_refuses_mistakes():
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    validator = jsonschema.Draft202012Validator(schema)
    texts = [path.read_text() for path in (ROOT / "examples").rglob("*.yaml")]
    for page in (ROOT / "docs").glob("*.md"):
        texts += re.findall(r"```yaml\n((?:kind|jobs|queue):.*?)```", page.read_text(), re.S)
    texts.append("{kind: retrypolicy, name: 7, rules: [{action: RETRY, onCategory: oom, backoff: null}]}")
    texts.append("jobs: [{command: [sleep, 1], env: {A: true}, after: a}, {podSpec: {containers: []}}]")
    for document in (each for written in texts for each in YAML(typ="safe", pure=True).load_all(written)):
        validator.validate(document)
    for wrong in (
        "jobs: [{comand: x}]",
        "{kind: Queu, name: a}",
        "{kind: Queue}",
        "jobs: [{timeLimit: soon}]",
        "jobs: [{replicas: many}]",
        "jobs: [{failFast: maybe}]",
        "{kind: RetryPolicy, name: a, defaultAction: Again}",
    ):
        assert not validator.is_valid(YAML(typ="safe").load(wrong))
