"""Both client libraries, against the embedded broker and, where they should agree, Apache Kafka."""

import asyncio
import contextlib
import socket
import struct
import time

import aiokafka
import pytest
from aiokafka.protocol.produce import ProduceRequest_v3, ProduceResponse_v3
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.structs import OffsetAndMetadata
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from forewarn.streams.kafka import broker as brokers
from forewarn.streams.kafka.producer import RECORD_BYTES, Producer, require_delivery
from tests.support.processes import eventually, fresh_prefix
from tests.support.topics import produce, producer, read_records, read_topic


@pytest.fixture(params=["embedded", "apache-kafka"])
def either(request):
    if request.param == "embedded":
        return request.getfixturevalue("broker")
    return brokers.connect(request.getfixturevalue("kafka"), fresh_prefix(), 1)


def test_librdkafka_writes_reads_seeks_and_commits(either):
    topic, client = either.topics.steps, producer(either.servers, **{"enable.idempotence": True})
    began = round(time.time() * 1000)
    for number in range(3):
        client.produce(topic, b"v%d" % number, b"k", timestamp=began + number, headers={"h": b"1"})
        assert client.flush(30) == 0
    with contextlib.closing(either.consumer("reader")) as consumer:
        assert consumer.get_watermark_offsets(TopicPartition(topic, 0), 10) == (0, 3)
        for moment, offset in ((began - 9, 0), (began + 1, 1), (began + 3, -1)):
            (found,) = consumer.offsets_for_times([TopicPartition(topic, 0, moment)], 10)
            assert found.offset == offset
        consumer.assign([TopicPartition(topic, 0, 1)])
        message = consumer.poll(10)
        assert (message.offset(), message.value(), message.headers()) == (1, b"v1", [("h", b"1")])
        assert consumer.committed([TopicPartition(topic, 0)], 30)[0].offset < 0
        consumer.commit(offsets=[TopicPartition(topic, 0, 2, "note")], asynchronous=False)
        (commit,) = consumer.committed([TopicPartition(topic, 0)], 10)
        assert (commit.offset, commit.metadata[:4]) == (2, "note")  # the client reads past its end
    with contextlib.closing(either.consumer("reader")) as member:
        member.subscribe([topic])
        assert member.poll(30).value() == b"v2"


def test_aiokafka_writes_reads_and_commits_as_a_member(either):
    place = aiokafka.TopicPartition(either.topics.steps, 0)

    async def main():
        options = {"bootstrap_servers": either.servers}
        async with aiokafka.AIOKafkaProducer(**options, enable_idempotence=True) as writer:
            for value in (b"a", b"b"):
                await writer.send_and_wait(place.topic, value, headers=[("h", value)])
        options |= {"group_id": either.group("g"), "auto_offset_reset": "earliest"}
        for offset, value in enumerate((b"a", b"b")):
            reader = aiokafka.AIOKafkaConsumer(place.topic, **options, enable_auto_commit=False)
            async with reader:
                record = await reader.getone()
                assert (record.offset, record.value) == (offset, value)
                assert record.headers == (("h", value),)
                await reader.commit({place: OffsetAndMetadata(offset + 1, "note")})

    asyncio.run(asyncio.wait_for(main(), 90))


def test_only_the_workers_topics_have_partitions_and_no_other_topic_appears():
    with brokers.embedded("t", partitions=3) as broker:
        several = {topic for topic, count in broker.partitions.items() if count == 3}
        assert several == {"t.steps", "t.verdicts", "t.checkpoints"}
        client = producer(broker.servers)
        assert client.list_topics("other", 10).topics["other"].error is not None
        known = client.list_topics(timeout=10).topics
        assert {name: len(topic.partitions) for name, topic in known.items()} == broker.partitions


def test_our_producer_compresses_and_a_record_of_the_largest_size_passes(broker):
    ours, value = Producer(broker), b"x" * (RECORD_BYTES - 200)
    for _ in range(8):
        ours.send("t.steps", b"k", value, require_delivery)
    eventually(lambda: ours.poll() or not len(ours))
    assert sum(file.stat().st_size for file in broker.folder.iterdir()) < 2**20
    produce(broker.servers, "t.steps", [(b"k", value)], **{"message.max.bytes": 2**20})
    assert read_topic(broker.servers, "t.steps") == [(b"k", value)] * 9


def test_a_waiting_fetch_ends_when_a_record_lands_and_holds_up_no_other_request(broker):
    with contextlib.closing(broker.consumer("r", **{"fetch.wait.max.ms": 25_000})) as consumer:
        consumer.assign([TopicPartition("t.steps", 0, 0)])
        assert consumer.poll(0.5) is None
        assert consumer.get_watermark_offsets(TopicPartition("t.steps", 0), 10) == (0, 0)
        assert consumer.poll(0.2) is None
        produce(broker.servers, "t.steps", [(b"k", b"v")])
        assert consumer.poll(10).value() == b"v"


def test_a_join_replaces_the_member_whose_commits_then_fail(broker):
    produce(broker.servers, "t.steps", [(b"k", b"v")])
    quiet = {"heartbeat.interval.ms": 50_000, "session.timeout.ms": 60_000}
    with (
        contextlib.closing(broker.consumer("r", **quiet)) as old,
        contextlib.closing(broker.consumer("r", **quiet)) as new,
    ):
        for consumer in (old, new):
            consumer.subscribe(["t.steps"])
            assert consumer.poll(15).value() == b"v"
        new.commit(asynchronous=False)
        with pytest.raises(KafkaException) as refused:
            old.commit(offsets=[TopicPartition("t.steps", 0, 0)], asynchronous=False)
        assert refused.value.args[0].code() == KafkaError.UNKNOWN_MEMBER_ID
        assert new.committed([TopicPartition("t.steps", 0)], 10)[0].offset == 1


def exchange(broker, request):
    host, port = broker.servers.split(":")
    with socket.create_connection((host, int(port)), 10) as connection:
        connection.sendall(request)
        return connection.recv(2**16)


def framed(key, version, body):
    return struct.pack(">ihhih", len(body) + 10, key, version, 1, -1) + body


def test_a_batch_that_is_sent_again_is_stored_once_and_a_broken_one_not_at_all(broker):
    def send(sequence, end=None):
        builder = DefaultRecordBatchBuilder(2, 0, False, 7, 0, sequence, 2**20)
        builder.append(0, None, b"k", b"v%d" % sequence, [])
        topics = [("t.steps", [(0, bytes(builder.build())[:end])])]
        answer = exchange(broker, framed(0, 3, ProduceRequest_v3(None, -1, 0, topics).encode()))
        return ProduceResponse_v3.decode(answer[8:]).topics[0][1][0][1:3]

    assert [send(0), send(1), send(0), send(2, -1)] == [(0, 0), (0, 1), (0, 0), (2, -1)]
    assert [record.value() for record in read_records(broker.servers, "t.steps")] == [b"v0", b"v1"]


def test_what_is_no_request_closes_only_its_own_connection(broker):
    for request in (b"GET / HTTP/1.1\r\n\r\n", bytes(4), framed(99, 0, b""), framed(1, 4, b"cut")):
        assert exchange(broker, request) == b""
    produce(broker.servers, "t.steps", [(b"k", b"v")])
    assert broker.refusal() is None
