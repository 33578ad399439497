"""What an attempt takes from the store and leaves in it, and what it is told when that goes wrong."""

import math
import re

from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.result import INVALID_RESULT
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.spec.files import Digest, Outputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.output_patterns import shared_folder_of
from mulligan.engine.words import shortened

_MOST_WAIT_BYTES = 1000
_MISSING_FILE = re.compile(r"No such file|No module named|cannot open|not found", re.IGNORECASE)
_BRING_FILES = (
    "It started in an empty folder. To bring files, list them in `inputs` (--input), "
    "or set `sharedFilesystem: true` in Settings if the nodes mount your folder."
)
_ONLY_INPUTS = "It had only its `inputs`. What git ignores is sent only if it is named there itself."


class Kept(Model):
    """What one replica of an attempt left in the store."""

    attempt: int
    rank: int
    outputs: Digest | None = None
    # Written by releases up to 0.5.0.
    checkpoint: Digest | None = None


def unstaged_field(spec: JobSpec) -> str | None:
    """Name a field that lacks what our clients give it, as when another program started the job."""
    if (spec.inputs and not spec.inputs_digest) or any(
        not (each.id or each.digest) for each in spec.producers
    ):
        return "inputs"
    if spec.cache and not spec.sent_from:
        return "cache"
    return "outputs" if (spec.has_files or spec.stdin_digest) and not spec.store else None


def must_fetch(request: AttemptRequest) -> bool:
    """Whether the command must wait: for inputs, a checkpoint, or a note of what a shared folder holds."""
    spec = request.spec
    has_files = spec.inputs_digest or spec.producers or spec.stdin_digest or request.id.number > 1
    return bool(spec.store and (has_files or (spec.outputs and shared_folder_of(spec))))


def keeps_outputs(request: AttemptRequest, outcome: Outcome) -> bool:
    """Whether to store the attempt's outputs. Any attempt that ran may turn out to be the last."""
    is_interrupted = outcome.ending in (
        Ending.DRAINED,
        Ending.RECLAIMED,
        Ending.REQUEUED,
        Ending.OUT_OF_TOUCH,
        Ending.START_TIMEOUT,
    )
    return bool(request.spec.outputs and outcome.started_at and not request.id.rank and not is_interrupted)


def keeps_checkpoint(request: AttemptRequest, outcome: Outcome) -> bool:
    """Whether another attempt may want the checkpoint. A cancelled job can be retried."""
    may_run_again = request.spec.replicas > 1 or not outcome.succeeded
    return bool(outcome.started_at and may_run_again)


def keeps_stream(request: AttemptRequest, outcome: Outcome) -> bool:
    """Whether to store the output that `run` waits for. A killed attempt's is seldom the last."""
    return request.spec.keeps_stdout and outcome.ending is Ending.EXITED and not request.id.rank


def patience_for_store(request: AttemptRequest, outcome: Outcome, *, has_checkpoint: bool) -> float:
    """Return how long an attempt's end waits for a store that is away. A log alone is not waited for."""
    return math.inf if has_checkpoint or keeps_outputs(request, outcome) else 0


def waiting_to_start(request: AttemptRequest, cause: str) -> str:
    return shortened(
        f"Attempt {request.id.number} waits to start, as node {request.node} {cause}", _MOST_WAIT_BYTES
    )


def waiting_to_end(request: AttemptRequest, cause: str) -> str:
    what = "outputs wait" if request.spec.outputs and not request.id.rank else "checkpoint waits"
    text = f"Attempt {request.id.number} has ended, and its {what} for the store. Node {request.node} {cause}"
    return shortened(text, _MOST_WAIT_BYTES)


def with_message(outcome: Outcome, message: str) -> Outcome:
    joined = " ".join(filter(None, (outcome.message, message)))
    # Validation keeps it within its bytes.
    return Outcome.model_validate({**dict(outcome), "message": joined})


def ending_beside_full_disk(request: AttemptRequest, cause: str, *, has_result: bool) -> Ending:
    """Judge an exit with 0, given the disk's part in it. What may be cut short must not pass as its work."""
    keeps_files = request.spec.outputs or has_result
    if cause == "filled":
        return Ending.DISK if keeps_files else Ending.EXITED
    # A command that reports it again, of a disk that is not seen full, may say so in every run.
    is_doubted = cause == "nearby" or request.id.number == 1
    return Ending.DISK_FULL if is_doubted and (keeps_files or request.spec.keeps_stdout) else Ending.EXITED


def with_outputs(outcome: Outcome, outputs: Outputs | None, note: str | None) -> Outcome:
    outcome = outcome.but(outputs=outputs, left_no_outputs=not outputs and outcome.ending is Ending.EXITED)
    return with_message(outcome, note) if note else outcome


def without_outputs(outcome: Outcome, cause: str) -> Outcome:
    """Note that the outputs were not kept, and fail a success, which would imply that they are there."""
    failure = Failure(category=INVALID_RESULT, exit_code=0) if outcome.succeeded else outcome.failure
    return with_outputs(outcome.but(failure=failure), None, f"Its outputs cannot be kept: {cause}")


def with_hint_for_missing_file(spec: JobSpec, outcome: Outcome, stderr_tail: str) -> Outcome:
    began_empty = not (spec.has_own_folder or spec.caller_dir or (spec.working_dir or "").startswith("/"))
    has_failed = outcome.ending is Ending.EXITED and outcome.exit_code
    lacked_a_file = _MISSING_FILE.search(stderr_tail)
    hint = _BRING_FILES if began_empty else _ONLY_INPUTS if spec.has_own_folder else None
    return with_message(outcome, hint) if hint and has_failed and lacked_a_file else outcome
