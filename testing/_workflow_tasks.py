"""Counts the workflow tasks of a test, and keeps a fault of the time-skipping server from hanging it.

That server refuses a task that cancels a timer which fired while the task ran. The workflow then never gets
another task, and no more time is skipped. So here no timer is cancelled: it fires, and the SDK ignores that.
"""

import asyncio
from typing import Any

from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInstance,
    WorkflowInterceptorClassInput,
)


class WorkflowTasks(Interceptor):
    """An interceptor for every worker on the time-skipping server."""

    def __init__(self) -> None:
        self.count = 0

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        watch = self._watch

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                # No interceptor sees timers, but a workflow's event loop is the instance that runs its tasks.
                instance = asyncio.get_running_loop()
                assert isinstance(instance, WorkflowInstance)
                watch(instance)
                return await super().execute_workflow(input)

        return Inbound

    def _watch(self, instance: Any) -> None:
        activate = instance.activate

        def activate_keeping_timers(activation: Any) -> Any:
            self.count += 1
            completion = activate(activation)
            commands = completion.successful.commands
            for position in reversed(range(len(commands))):
                if commands[position].HasField("cancel_timer"):
                    del commands[position]
            return completion

        instance.activate = activate_keeping_timers
