import asyncio
import contextlib

from forewarn.streams.kafka.broker import connect
from forewarn.streams.roles import WORKER
from forewarn.streams.worker.ownership.faust_driver import App
from tests.support.processes import fresh_prefix
from tests.support.worker import run_async


@run_async
async def test_a_worker_joins_its_group_in_one_rebalance(kafka):
    """With two for each join, workers that start together can take turns at it for ever."""
    broker = connect(kafka, fresh_prefix(), 2)
    app = App(broker, WORKER, broker.topics.steps, asyncio.get_running_loop())
    assigned = asyncio.Event()

    async def agent(stream):
        async for _ in stream:
            pass

    async def on_assigned(*_, **__):
        assigned.set()

    app.agent(app.fetches, name="audit")(agent)
    app.on_partitions_assigned.connect(on_assigned)
    starting = asyncio.create_task(app.start())
    try:
        await asyncio.wait_for(assigned.wait(), 60)
        assert app.consumer._thread._ensure_consumer()._coordinator.generation == 1
    finally:
        starting.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(app.stop(), 10)
