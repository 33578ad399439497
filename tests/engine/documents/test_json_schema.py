import re
from pathlib import Path

import jsonschema
from ruamel.yaml import YAML

from mulligan.engine.documents.json_schema import json_schema

ROOT = Path(__file__).parents[3]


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
        "{kind: RetryPolicy, name: a, defaultAction: Again}",
    ):
        assert not validator.is_valid(YAML(typ="safe").load(wrong))
