"""Event Hubs and MSK, by what their documents say. No test reaches either."""

import base64
from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.topics import Topics
from forewarn.streams.kafka import topics
from forewarn.streams.kafka.address import Address
from forewarn.streams.kafka.broker import connect
from forewarn.streams.kafka.producer import Producer, require_delivery
from tests.support.processes import eventually, fresh_prefix

TOPICS = Topics.with_prefix("f")


def test_event_hubs_needs_only_its_connection_string():
    string = "Endpoint=sb://n.servicebus.windows.net/;SharedAccessKeyName=a;SharedAccessKey=b+c/d="
    address = Address.parse(f"sasl_ssl://$ConnectionString:{string}@n.servicebus.windows.net:9093")
    config = address.librdkafka
    assert (address.compression, config["sasl.mechanism"]) == ("none", "PLAIN")
    assert config["sasl.password"] == string and config["socket.keepalive.enable"]
    assert max(config["metadata.max.age.ms"], config["connections.max.idle.ms"]) < 240_000


def test_iam_signs_a_token_for_the_hosts_region(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    host = "boot-a.c1.kafka-serverless.eu-west-1.amazonaws.com:9098"
    config = Address.parse(f"sasl_ssl://{host}?mechanism=aws-msk-iam").librdkafka
    signed = base64.urlsafe_b64decode(config["oauth_cb"]("")[0] + "==").decode()
    assert config["sasl.mechanism"] == "OAUTHBEARER"
    assert signed.startswith(
        "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:1?compression=zip", "takes as its compression"),
        ("sasl_ssl://a:1?mechanism=aws-msk-iam", "needs the option `region`"),
        ("sasl_ssl://u:p@a:1?mechanism=aws-msk-iam", "has no USER:PASSWORD@"),
        ("sasl_ssl://u:p@a:1?mechanism=oauthbearer", "a `token_url`"),
        ("sasl_ssl://u:p@a:1?token_url=http://login.example", "with https://"),
        ("sasl_ssl://u:p@a:1?scope=x", "takes the options"),
    ],
)
def test_a_wrong_address_is_named(text, cause):
    with pytest.raises(ForewarnError, match=cause):
        Address.parse(text)


class Strict:
    """It takes ten topics, and no `segment.ms`."""

    def __init__(self):
        self.made = {}

    def create_topics(self, requests, **_):
        jobs = {request.topic: Future() for request in requests}
        for request in reversed(requests):
            if "segment.ms" in request.config or len(self.made) == 10:
                jobs[request.topic].set_exception(KafkaException(KafkaError(44, "not allowed")))
            else:
                self.made[request.topic] = request.config
                jobs[request.topic].set_result(None)
        return jobs


def test_a_service_with_limits_lacks_only_shadows():
    assert topics.create(service := Strict(), TOPICS, 2, TOPICS) == {
        "f.shadow-verdicts": "not allowed"
    }
    assert service.made["f.replies"] == {"retention.ms": "600000"}


@pytest.mark.parametrize(("option", "is_plain"), [("", False), ("?compression=none", True)])
def test_the_compression_reaches_the_brokers_disk(kafka, tmp_path_factory, option, is_plain):
    broker = connect(kafka + option, fresh_prefix(), 1)
    (producer := Producer(broker)).send(broker.topics.steps, b"k", b"step" * 999, require_delivery)
    eventually(lambda: producer.poll(0.1) or not len(producer))
    (segment,) = tmp_path_factory.getbasetemp().glob(
        f"kafka*[0-9]/log/{broker.topics.steps}-0/*.log"
    )
    assert (b"step" * 999 in segment.read_bytes()) == is_plain
