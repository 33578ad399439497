"""The template of a job that nobody named. Its program's or its file's name would fit unrelated work too."""

import hashlib
import re
from collections.abc import Iterable

# Runs of one kind differ in a seed or a sample's number, but `step1.py` is not `step2.py`.
_CODE_FILE = re.compile(r"\.(py|sh|bash|r|pl|rb|jl|js|mjs|ts|jar|m|sql|ipynb|smk|nf|do)\W*$", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_DIGEST = re.compile(r"-[0-9a-f]{6}$")
_LONGEST_NAME = 50
NEXTFLOW_PREFIX = "nf-"
_NEXTFLOW_TASK = re.compile(rf"({NEXTFLOW_PREFIX}.+?)(_\(.*)?", re.DOTALL)


def default_template(name: str, work: Iterable[str | None]) -> str:
    """Name a template after a job, and after the texts that say what it runs and where."""
    words = " ".join(filter(None, work)).split()
    kept = (word if _CODE_FILE.search(word[-20:]) else _NUMBER.sub("0", word) for word in words)
    digest = hashlib.blake2s(" ".join(kept).encode(errors="replace"), digest_size=3).hexdigest()
    return f"{name[:_LONGEST_NAME]}-{digest}"


def name_in(template: str) -> str:
    return _DIGEST.sub("", template)


def nextflow_process(name: str) -> str | None:
    """Return the template of a task of Nextflow, which is named `nf-PROCESS_(TAG)`."""
    return found[1] if (found := _NEXTFLOW_TASK.fullmatch(name)) else None
