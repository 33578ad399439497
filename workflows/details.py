"""Writes a workflow's details when the UI asks for them, and not at every change."""

from typing import Any

from temporalio import workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.worker import (
    HandleQueryInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

METADATA_QUERY = "__temporal_workflow_metadata"


class _DetailsQuery(WorkflowInboundInterceptor):
    async def handle_query(self, input: HandleQueryInput) -> Any:
        answer = await super().handle_query(input)
        if input.query == METADATA_QUERY and (details := getattr(workflow.instance(), "details", None)):
            metadata = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
            metadata.current_details = details()
            return RawValue(PayloadConverter.default.to_payload(metadata))
        return answer


class DetailsOnDemand(Interceptor):
    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _DetailsQuery
