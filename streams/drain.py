"""Lets the roles finish what the embedded broker holds, so that history is whole after a stop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaException, TopicPartition

from forewarn.streams.kafka.broker import Broker

log = logging.getLogger(__name__)

DRAIN_SECONDS = 10
_LOOK_SECONDS = 0.05
_TRY_SECONDS = 1


async def drain(broker: Broker, readers: Mapping[str, Sequence[str]]) -> None:
    """Waits until each group has committed all of its topics. What is left waits in the log."""
    deadline = time.monotonic() + DRAIN_SECONDS
    with contextlib.ExitStack() as stack:
        groups = {
            stack.enter_context(contextlib.closing(broker.consumer(group))): [
                TopicPartition(topic, n)
                for topic in topics
                for n in range(broker.partitions[topic])
            ]
            for group, topics in readers.items()
        }

        def is_finished() -> bool:
            # Commits first: a role that had reached the later ends has nothing left to write.
            commits = [
                (consumer, commit)
                for consumer, places in groups.items()
                for commit in consumer.committed(places, _TRY_SECONDS)
            ]
            for consumer, commit in commits:
                first, end = consumer.get_watermark_offsets(commit, _TRY_SECONDS)
                if max(first, commit.offset) < end:
                    return False
            return True

        while time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if await asyncio.to_thread(is_finished):
                    return
            await asyncio.sleep(_LOOK_SECONDS)
    log.warning("some records are not finished, and wait in the broker for the next start")
