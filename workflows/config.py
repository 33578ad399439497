"""A pool's configuration, apart from its working state."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.pool.messages import Configured
from mulligan.engine.spec.config import Change, Config, config_memo, fits_in_memo
from mulligan.workflows.common import history_is_long, post
from mulligan.workflows.webhook import share_config


@workflow.defn(name=names.CONFIG_WORKFLOW)
class ConfigWorkflow:
    @workflow.init
    def __init__(self, pool: str, config: Config) -> None:
        self._pool = pool
        self._config = config
        self._has_outgrown_memo = False

    @workflow.run
    async def run(self, pool: str, config: Config) -> None:
        await workflow.wait_condition(
            lambda: (self._has_outgrown_memo or history_is_long()) and workflow.all_handlers_finished()
        )
        workflow.continue_as_new(args=[pool, self._config], memo=config_memo(self._config))

    @workflow.update(name=names.CHANGE_UPDATE)
    async def change(self, change: Change) -> int:
        """Apply a change and tell the pool, so that a job submitted next is placed under the new version."""
        self._config = self._changed(change)
        if fits_in_memo(self._config) or not workflow.patched(names.BOUNDS_CONFIG_MEMO_PATCH):
            workflow.upsert_memo({names.CONFIG_MEMO: self._config})
        else:
            self._has_outgrown_memo = True
        share_config(self._config)
        version = self._config.version
        await post(self._pool, Configured(config=self._config.but(earlier_categories={})))
        return version

    @change.validator
    def validate(self, change: Change) -> None:
        self._changed(change)

    @workflow.query(name=names.VERSION_QUERY)
    def version(self) -> int:
        return self._config.version

    def _changed(self, change: Change) -> Config:
        try:
            return self._config.changed(change)
        except InputError as error:
            raise ApplicationError(str(error), type=names.CHANGE_REFUSED_ERROR) from None
