"""Carries an erasure into an embedded broker's log while no worker is running."""

from functools import partial

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from forewarn.schemas.tombstones import Tombstone
from forewarn.serving.policy.policy import Policies
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer, require_delivery
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.roles import WORKER
from forewarn.streams.worker.bundles.router import BundleRouter
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.jobs import Jobs
from forewarn.streams.worker.limits import RunLimits
from forewarn.streams.worker.pipeline import Pipeline
from forewarn.streams.worker.recovery.rebuild import rebuild
from forewarn.streams.worker.stages.emit import Positions


async def erase_from_log(
    broker: Broker, router: BundleRouter, limits: RunLimits, decoder: Decoder
) -> int:
    """Replaces each checkpoint, after which the broker drops every finished record at its stop.

    It audits and decides nothing. Returns how many records no worker has read, which stay.
    """
    producer, scanner, jobs = Producer(broker), Scanner(broker, WORKER), Jobs()
    topics = broker.topics
    context = WorkerContext(
        broker, router, Policies(), limits, 0, decoder, scanner, *[producer] * 3
    )
    pipeline, unread = Pipeline(context, jobs), 0

    jobs.start(producer.keep_polling())
    try:
        for digest, time in decoder.tombstones.times.items():
            value = msgspec.json.encode(Tombstone(digest, time))
            producer.send(topics.erasures, digest.encode(), value, require_delivery)
        for number in range(broker.partitions[topics.steps]):
            partition, checkpoints = await rebuild(context, number, jobs)
            await checkpoints.write(pipeline)
            await pipeline.commit([partition], partial(commit_alone, broker))
            unread += (await scanner.extent(topics.steps, number)).stop - partition.finished
        return unread
    finally:
        jobs.cancel()
        producer.close()
        scanner.close()


async def commit_alone(broker: Broker, positions: Positions) -> None:
    """For the workers' group, while it has no member. confluent-kafka cannot write a bookmark."""
    offsets = {TopicPartition(broker.topics.steps, n): at for n, at in positions.items()}
    options = {"group_id": broker.group(WORKER), "enable_auto_commit": False}
    async with AIOKafkaConsumer(bootstrap_servers=broker.servers, **options) as consumer:
        consumer.assign(list(offsets))
        await consumer.commit(offsets)
