"""The broker that the roles share: a Kafka cluster, or the embedded one."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import make_private_folder
from forewarn.schemas.topics import Topics
from forewarn.streams.embedded.config import PARTITIONS, Config, Limits
from forewarn.streams.embedded.process import started
from forewarn.streams.kafka import topics as cluster
from forewarn.streams.kafka.address import CODECS, PLAIN, Address, Security
from forewarn.streams.kafka.topics import REQUEST_SECONDS as REQUEST_SECONDS

CONNECT_SECONDS = 8
SESSION_SECONDS = 10
"""How long a dead role's partitions wait for another."""
OUTAGE_SECONDS = 300
"""A role that cannot reach the broker for this long exits. It has acknowledged nothing."""

log = logging.getLogger(__name__)
_CLIENT_LOG = logging.getLogger("librdkafka")


class BrokerUnavailable(ForewarnError):
    """Kafka did not answer, or did not take a record. Trying again may help."""


@dataclass(frozen=True)
class Broker:
    servers: str
    prefix: str
    partitions: dict[str, int]
    """Each topic's number of partitions."""
    security: Security = PLAIN
    compression: str = CODECS[0]
    folder: Path | None = None
    """Where the embedded broker keeps its log. None for a cluster."""
    refusal: Callable[[], str | None] = lambda: None
    """Says why no more agents' events may be taken now, if so. It costs nothing to call."""
    fetch_wait_ms: ClassVar[int] = 100

    @property
    def topics(self) -> Topics:
        return Topics.with_prefix(self.prefix)

    def has(self, topic: str) -> bool:
        return topic in self.partitions

    def group(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def home(self, topic: str, key: bytes) -> int:
        """A key's partition, as Java's producer picks it."""
        return confluent_kafka.murmur2(key, self.partitions[topic])

    def client_config(self) -> dict[str, Any]:
        return _client_config(Address(self.servers, self.security))

    def keep_for(self, days: float) -> None:
        with AdminClient(self.client_config()) as admin:
            cluster.keep_for(admin, self.partitions, self.topics, days)

    def partition_counts(self) -> dict[str, int]:
        """As they are now."""
        with AdminClient(self.client_config()) as admin:
            return partition_counts(admin, self.servers, self.topics)

    def consumer(self, role: str, **config: Any) -> confluent_kafka.Consumer:
        """A consumer in a role's group, which commits only when it is told to."""
        settings = {
            "group.id": self.group(role),
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_uncommitted",  # as Faust reads
            "fetch.wait.max.ms": self.fetch_wait_ms,
            "fetch.queue.backoff.ms": 20,
            "session.timeout.ms": SESSION_SECONDS * 1000,
            "heartbeat.interval.ms": 1000,
            # A look-up of offsets asks the leader that it remembers, even a dead one, until then.
            "metadata.max.age.ms": 10_000,
            "topic.metadata.refresh.interval.ms": 5_000,
        }
        return confluent_kafka.Consumer(self.client_config() | settings | config)


def connect(where: str, prefix: str, partitions: int) -> Broker:
    """Reaches a cluster, and creates the topics that it lacks with `partitions` each."""
    topics, address = Topics.with_prefix(prefix), Address.parse(where)
    servers = address.servers
    with signed_in(address, topics) as (admin, counts):
        if missing := [topic for topic in topics if topic not in counts]:
            partitions = counts.get(topics.steps) or counts.get(topics.verdicts, partitions)
            expected = set(topics) - _create(admin, missing, partitions, topics)
            counts = Retrying(
                retry=retry_if_result(lambda found: not expected <= found.keys()),
                stop=stop_after_delay(REQUEST_SECONDS),
                wait=wait_fixed(0.1),
                retry_error_callback=lambda _: {},
            )(partition_counts, admin, servers, topics)
            if not counts:
                raise BrokerUnavailable(f"Kafka did not finish creating {', '.join(missing)}")
    return Broker(servers, prefix, _matching(counts, topics), address.security, address.compression)


@contextlib.contextmanager
def embedded(
    prefix: str,
    folder: Path | None = None,
    partitions: int = PARTITIONS,
    limits: Limits | None = None,
) -> Iterator[Broker]:
    """Starts a broker on loopback, with its log in `folder` or else in a temporary one.

    A folder keeps the number of partitions that it was made with.
    """
    with contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            make_private_folder(folder)
        except OSError as error:
            raise ForewarnError(f"cannot use the folder {folder}: {error.strerror}") from None
        config = Config(str(folder), prefix, partitions, limits or Limits())
        child = stack.enter_context(started(config))
        servers, counts = f"127.0.0.1:{child.status.port}", dict(child.status.partitions)
        yield Broker(servers, prefix, counts, folder=folder, refusal=lambda: child.status.refusal)


def partition_counts(admin: AdminClient, servers: str, topics: Topics) -> dict[str, int]:
    """Of the topics that exist."""
    try:
        known = admin.list_topics(timeout=CONNECT_SECONDS).topics
    except KafkaException:
        raise BrokerUnavailable(
            f"cannot reach Kafka at {servers}: no answer within {CONNECT_SECONDS} s"
        ) from None
    return {name: len(t.partitions) for name, t in known.items() if name in topics and t.partitions}


def _matching(counts: dict[str, int], topics: Topics) -> dict[str, int]:
    steps, verdicts = counts.get(topics.steps), counts.get(topics.verdicts)
    if steps and verdicts and steps != verdicts:
        raise ForewarnError(
            f"{topics.steps} has {steps} partitions and {topics.verdicts} has {verdicts}: "
            "a worker needs the same number in both"
        )
    return counts


def _client_config(address: Address) -> dict[str, Any]:
    return address.librdkafka | {"client.id": "forewarn", "logger": _CLIENT_LOG}


@contextlib.contextmanager
def signed_in(address: Address, topics: Topics) -> Iterator[tuple[AdminClient, dict[str, int]]]:
    """With the partitions of the topics that exist.

    No client may be left to the garbage collector, which can run on the client's own thread, in
    the midst of a callback. That ends the process.
    """
    if address.security.tokens:
        address.security.tokens.get()
    errors: list[KafkaError] = []
    config: dict[str, Any] = {**_client_config(address), "error_cb": errors.append}
    with AdminClient(config) as admin:
        _await_answer(admin, address, errors)
        yield admin, _matching(partition_counts(admin, address.servers, topics), topics)


def _await_answer(admin: AdminClient, address: Address, errors: list[KafkaError]) -> None:
    """The client keeps trying after a refusal, and tells the cause only to a callback."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(KafkaException):
            admin.list_topics(timeout=0.5)
            return
        admin.poll(0)
        for error in errors:
            if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
                cause = error.str().partition(": ")[2].partition(" (after")[0]
                raise ForewarnError(f"cannot sign in to Kafka at {address.servers}: {cause}")
    dropped = any("Disconnected" in error.str() for error in errors)
    advice = ". It hangs up, so it may want another protocol, such as sasl_ssl://" * dropped
    raise BrokerUnavailable(
        f"cannot reach Kafka at {address.servers}: no answer within {CONNECT_SECONDS} s{advice}"
    )


def _create(admin: AdminClient, names: list[str], partitions: int, topics: Topics) -> set[str]:
    """Returns the optional ones that were refused."""
    refused = cluster.create(admin, names, partitions, topics)
    if refused:
        message = (
            f"Kafka would not create the topics ({next(iter(refused.values()))}). "
            f"Create these with {partitions} partitions each: {', '.join(refused)}. "
            "`forewarn doctor` prints the commands"
        )
        if refused.keys() - topics.optional:
            raise ForewarnError(message)
        log.warning("%s. Until then and a restart, nothing is written to them", message)
    return set(refused)
