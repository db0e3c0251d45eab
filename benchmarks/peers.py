"""The Faust agents that a worker is measured against: python -m benchmarks.peers KIND ..."""

import asyncio
import json
import sys
import tempfile
import time
from typing import Any

import confluent_kafka
import faust
import msgspec
from faust.types import StreamT

from benchmarks.workload import PARTITIONS
from forewarn.schemas.gate import GateAnswer
from forewarn.streams.asks import Reply, read_ask
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.record import ask_in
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


def table(app: faust.App, broker: Broker, _records: int) -> None:
    """Keeps each prefix in a table and sends each verdict. It is spared the auditor's work."""
    prefixes = app.Table("prefixes", default=list, key_type=bytes)
    verdicts = app.topic(broker.topics.verdicts)

    async def agent(stream: StreamT[bytes]) -> None:
        async for key, value in stream.items():
            event: dict[str, Any] = json.loads(value)
            if event["type"] == "end":
                prefixes.pop(key, None)
                continue
            prefixes[key] = [*prefixes[key], event]
            if event["type"] == "step":
                verdict = {"run_id": event["run_id"], "step": event["step"], "status": "continue"}
                await verdicts.send(key=key, value=json.dumps(verdict).encode())

    app.agent(app.topic(broker.topics.steps))(agent)


def echo(app: faust.App, broker: Broker, _records: int) -> None:
    """Answers each gate call at once, unread, through the quickest producer that we have."""
    producer = confluent_kafka.Producer(broker.client_config() | {"linger.ms": 0})
    reply = msgspec.json.encode(Reply(answer=GateAnswer()))

    async def agent(stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            if ask := read_ask(ask_in(event.message.headers)):
                producer.produce(broker.topics.replies, reply, ask.id.encode(), ask.partition)
                producer.poll(0)

    app.agent(app.topic(broker.topics.steps))(agent)


async def main(kind: str, servers: str, prefix: str, records: str) -> None:
    broker = Broker(servers, prefix, {})
    with tempfile.TemporaryDirectory() as folder:
        settings = tuned_settings(broker) | _FASTEST
        app = faust.App(broker.group(kind), datadir=folder, **settings)
        {"idle": idle, "table": table, "echo": echo}[kind](app, broker, int(records))
        await app.start()
        await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
