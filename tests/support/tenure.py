"""A worker's partitions on a real broker, fed by hand where Faust would feed them."""

import asyncio
import contextlib
import functools
import json

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from forewarn.serving.model_auditor import ModelSettings
from forewarn.serving.store import BundleStore
from forewarn.serving.policy.policy import Policies
from forewarn.streams.kafka.producer import Producer
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import WORKER
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.bundles.router import BundleRouter
from forewarn.streams.worker.progress import read_bookmark
from forewarn.streams.worker.bundles.cache import BundleCache
from forewarn.streams.worker.tenure import Tenure
from forewarn.streams.worker.limits import RunLimits
from tests.support.topics import produce, read_topic


def append(broker, *events):
    records = [(f"{e.fleet}/{e.run_id}", msgspec.json.encode(e)) for e in events]
    produce(broker.servers, broker.topics.steps, records, partition=0)


def output(broker, name):
    return [json.loads(value) for _, value in read_topic(broker.servers, f"t.{name}")]


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():
            await asyncio.sleep(0.01)


class Hands:
    def __init__(self, kit, tenure):
        self.kit, self.broker, self.tenure, self.scanner = kit, kit.broker, tenure, kit.scanner

    async def records(self):
        end = (await self.scanner.extent("t.steps", 0)).stop
        return [record async for record in self.scanner.read("t.steps", 0, 0, end)]

    @property
    def finished(self):
        return self.tenure.positions()[0][0]

    async def take_all(self):
        records = await self.records()
        for record in records:
            await self.tenure.take(record)
        await until(lambda: self.finished == len(records))

    async def commit(self):
        position, place = self.tenure.positions()[0], TopicPartition("t.steps", 0)
        async with AIOKafkaConsumer(
            bootstrap_servers=self.broker.servers,
            group_id=self.broker.group(WORKER),
            enable_auto_commit=False,
        ) as consumer:
            consumer.assign([place])
            await consumer.commit({place: position})
        # Often, since what lies past an unterminated string differs from read to read.
        (metadata,) = {(await self.scanner.committed("t.steps", 0))[1] for _ in range(50)}
        return read_bookmark(metadata)


@contextlib.asynccontextmanager
async def worker(broker, bundle, fleets=None, router=None, erased=None, **patience):
    router = router or BundleRouter(BundleCache(bundle, BundleStore("memory://empty"), ModelSettings()))
    producer, scanner = Producer(broker), Scanner(broker, WORKER)
    settings = (Policies(fleets), RunLimits(**patience), 30)
    kit = Equipment(broker, router, *settings, *[producer] * 3, scanner)
    kit.screen.tombstones.times = {} if erased is None else erased
    tenure = Tenure(kit, [0])
    jobs = [asyncio.create_task(job) for job in (tenure.run(), producer.keep_polling())]
    jobs.append(asyncio.create_task(router.follow(tenure.bundles_in_use)))
    try:
        await until(lambda: tenure.rebuilt)
        yield Hands(kit, tenure)
    finally:
        for job in jobs:
            job.cancel()
        producer.close()
        scanner.close()


def run_async(test):
    @functools.wraps(test)
    def wrapper(**fixtures):
        asyncio.run(test(**fixtures))

    return wrapper
