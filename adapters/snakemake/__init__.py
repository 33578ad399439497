"""`snakemake --executor mulligan`. Snakemake looks for the three names below.

Every Snakemake process imports every plugin, each job's wrapper too. So the client is imported only by a run
that uses it.
"""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_mulligan.executor import SnakemakeExecutor as Executor
from snakemake_executor_plugin_mulligan.settings import ExecutorSettings

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # A command shows in more places than a job's variables do.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
