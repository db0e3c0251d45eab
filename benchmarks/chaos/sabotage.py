"""`forewarn`, with acknowledgements moved before delivery. Nothing else is changed or delayed."""

from unittest import mock

from confluent_kafka import Consumer, TopicPartition

from forewarn.cli import main
from forewarn.streams.kafka.consumer import BatchConsumer
from forewarn.streams.kafka.record import Record
from forewarn.streams.worker.partition import Partition

_read = BatchConsumer._read


def read_and_commit(role: BatchConsumer, consumer: Consumer) -> list[Record]:
    if records := _read(role, consumer):
        ends = {(record.topic, record.partition): record.offset + 1 for record in records}
        offsets = [TopicPartition(*place, end) for place, end in ends.items()]
        consumer.commit(offsets=offsets, asynchronous=True)
    return records


if __name__ == "__main__":
    with (
        # A record counts as finished once it is taken.
        mock.patch.object(Partition, "finished", property(lambda p: p.order.position)),
        mock.patch.object(BatchConsumer, "_read", read_and_commit),
    ):
        main(prog_name="forewarn")
