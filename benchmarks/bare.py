"""The floor: one workflow with one activity that runs `true`. usage: python bare.py ADDRESS"""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import GrpcCompression
from temporalio.worker import Worker

TASK_QUEUE = "bare"


@activity.defn
async def run_true() -> int:
    return await (await asyncio.create_subprocess_exec("true")).wait()


@workflow.defn
class Bare:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity(run_true, start_to_close_timeout=timedelta(minutes=1))


async def main():
    client = await Client.connect(sys.argv[1], grpc_compression=GrpcCompression.NONE)
    await Worker(
        client, task_queue=TASK_QUEUE, workflows=[Bare], activities=[run_true], max_concurrent_activities=64
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
