"""A Faust agent that does nothing: python -m benchmarks.idle_agent SERVERS PREFIX RECORDS."""

import asyncio
import sys
import tempfile
import time
from typing import Any

import faust
from faust.types import StreamT

from benchmarks.workload import PARTITIONS
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.worker.ownership.faust_driver import tuned_settings

# With the worker's own settings, these gave stock Faust its best rates.
_FASTEST: dict[str, Any] = {
    "stream_buffer_maxsize": 32_768,
    "broker_max_poll_records": 5_000,
    "broker_check_crcs": False,
    "topic_allow_declare": True,
    "topic_partitions": PARTITIONS,
}


def idle(app: faust.App, broker: Broker, records: int) -> None:
    """Does nothing with a record. Prints its records a second, after the first tenth."""

    async def agent(stream: StreamT[bytes]) -> None:
        seen, skipped, began = 0, records // 10, 0.0
        async for _ in stream:
            seen += 1
            if seen == skipped:
                began = time.monotonic()
            elif seen == records:
                print((records - skipped) / (time.monotonic() - began), flush=True)

    app.agent(app.topic(broker.topics.steps))(agent)


async def main(servers: str, prefix: str, records: str) -> None:
    broker = Broker(servers, prefix, {})
    with tempfile.TemporaryDirectory() as folder:
        settings = tuned_settings(broker) | _FASTEST
        app = faust.App(broker.group("idle"), datadir=folder, **settings)
        idle(app, broker, int(records))
        await app.start()
        await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
