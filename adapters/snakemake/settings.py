"""The flags that start with `--mulligan-`."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase


# Snakemake takes these types apart, and does not know `str | None`.
@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    queue: Optional[str] = field(default=None, metadata={"help": "The jobs' queue."})
    retry_policy: Optional[str] = field(
        default=None, metadata={"help": "Their policy, such as elastic. By default, their queue's."}
    )
    start_window: Optional[str] = field(
        default=None, metadata={"help": "How long an attempt may take to start, at first. By default, 5m."}
    )
    pool: Optional[str] = field(default=None, metadata={"help": "The pool. By default, MULLIGAN_POOL."})
    wrapper_memory: str = field(
        default="128Mi", metadata={"help": "Added to each job's memory, for the Snakemake that runs in it."}
    )
