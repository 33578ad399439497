"""Short ways to write specs in tests."""

from textwrap import dedent

from mulligan.client.internal.files.yaml_parser import parse
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec

MI = 1 << 20
GI = 1 << 30


def load(*documents):
    """Each argument is one or more YAML documents, or a whole file's bytes."""
    bundle = Bundle()
    for text in documents:
        for tree in parse("test.yaml", text if isinstance(text, bytes) else dedent(text).encode()):
            bundle.add("test.yaml", tree)
    bundle.raise_errors()
    return bundle


def config_of(*documents):
    return load(*documents).check_config(Config())


def node(name, cpu=8, memory="4Gi", labels=None, taints=(), **more):
    return NodeSpec(
        name=name, resources={"cpu": cpu, "memory": memory, **more}, labels=labels or {}, taints=taints
    )


def shape(cpu=1, memory=64 * MI, gpu=0, **fields):
    return Shape(resources={"cpu": cpu * 1000, "memory": memory} | ({"gpu": gpu} if gpu else {}), **fields)
