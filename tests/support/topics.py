"""Other people's Kafka clients."""

import json

import msgspec
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.processes import eventually


def producer(servers, **config):
    return Producer({"bootstrap.servers": servers, "partitioner": "murmur2_random", **config})


def produce(servers, topic, records, partition=-1, **config):
    """Each record is an event, which gets its proper key, or a key and a value."""
    client, errors = producer(servers, **config), []
    for record in records:
        if not isinstance(record, tuple):
            fields = msgspec.to_builtins(record)
            record = (f"{fields.get('fleet', 'default')}/{fields['run_id']}", json.dumps(fields))
        client.produce(topic, record[1], record[0], partition, lambda e, _: errors.append(e))
    assert client.flush(30) == 0
    assert not any(errors)


def read_topic(servers, topic):
    """Every key and value that is on the topic now."""
    return [(message.key(), message.value()) for message in read_records(servers, topic)]


def read_records(servers, topic):
    client = Consumer({"bootstrap.servers": servers, "group.id": "test", "fetch.wait.max.ms": 10})
    numbers = client.list_topics(topic, 10).topics[topic].partitions
    extents = {n: client.get_watermark_offsets(TopicPartition(topic, n), 10) for n in numbers}
    client.assign([TopicPartition(topic, n, low) for n, (low, _) in extents.items()])
    found, total = [], sum(high - low for low, high in extents.values())

    def has_all():
        found.extend(client.consume(100_000, 0.1))
        return len(found) >= total

    eventually(has_all)
    client.close()
    return found
