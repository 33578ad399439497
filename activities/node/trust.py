"""Which jobs a node runs, and whom it shows their logs."""

from dataclasses import dataclass

from mulligan.activities.node.options import NodeOptions, RefusalError
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.signature import is_authorized, may_read


@dataclass(frozen=True)
class Trust:
    """The key by which a node checks jobs. With none, whoever can reach the Temporal namespace is trusted."""

    key: bytes | None = None
    # The fingerprints of the jobs that were there before there was a key.
    fingerprints: frozenset[str] = frozenset()

    def check(self, request: AttemptRequest, options: NodeOptions) -> None:
        if (
            self.key
            and not options.allow_unsigned
            and not is_authorized(request, self.key, self.fingerprints)
        ):
            raise RefusalError(
                "runs only jobs that were signed with its key, and this one was not. "
                "Submit with its MULLIGAN_HOME or MULLIGAN_KEY_FILE, or start it with --allow-unsigned"
            )

    def lets_read(self, signature: str | None, pool: str, attempt: AttemptId, options: NodeOptions) -> bool:
        return not self.key or options.allow_unsigned or may_read(signature, self.key, pool, attempt)
