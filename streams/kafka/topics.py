"""The topics of a cluster: what each should be like, and making them so as far as is allowed."""

import logging
from collections.abc import Collection

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from forewarn.schemas.topics import Topics

log = logging.getLogger(__name__)

REQUEST_SECONDS = 10
REPLY_SECONDS = 600
_SEGMENT = "segment.ms"
"""Kafka deletes only whole segments, so they should end in time. Managed services refuse this."""


def config_of(topic: str, topics: Topics, days: float | None = None) -> dict[str, str]:
    if topic == topics.erasures:
        return {"cleanup.policy": "compact"}
    if (seconds := REPLY_SECONDS if topic == topics.replies else (days or 0) * 86_400) == 0:
        return {}
    kept = max(1, round(1000 * seconds))
    return {"retention.ms": str(kept), _SEGMENT: str(min(kept, 86_400_000))}


def create(
    admin: AdminClient,
    names: Collection[str],
    partitions: int,
    topics: Topics,
    *,
    trial: bool = False,
) -> dict[str, str]:
    """Returns why each was refused that was.

    The optional ones come last and one by one, since a service may limit the number of topics.
    """

    def ask(some: Collection[str], without: str = "") -> dict[str, str]:
        requests = [
            NewTopic(
                name,
                1 if name == topics.erasures else partitions,
                config={k: v for k, v in config_of(name, topics).items() if k != without},
            )
            for name in some
        ]
        if not requests:
            return {}
        asked = admin.create_topics(requests, request_timeout=REQUEST_SECONDS, validate_only=trial)
        errors = {name: error.args[0] for name, job in asked.items() if (error := job.exception())}
        return {
            n: e.str() for n, e in errors.items() if e.code() != KafkaError.TOPIC_ALREADY_EXISTS
        }

    refused: dict[str, str] = {}
    needed = [name for name in names if name not in topics.optional]
    for some in (needed, *([name] for name in topics.optional if name in names)):
        refused |= ask(ask(some), without=_SEGMENT)
    return refused


def command_to_create(topic: str, partitions: int, topics: Topics) -> str:
    config = config_of(topic, topics).items()
    options = "".join(f" --config {name}={value}" for name, value in config if name != _SEGMENT)
    count = 1 if topic == topics.erasures else partitions
    return f"kafka-topics.sh --create --topic {topic} --partitions {count}{options}"


def describe(admin: AdminClient, names: Collection[str]) -> dict[str, dict[str, str]]:
    """Their settings. Raises KafkaException."""
    asked = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    found = admin.describe_configs(asked, request_timeout=REQUEST_SECONDS)
    return {
        topic.name: {name: entry.value for name, entry in job.result().items()}
        for topic, job in found.items()
    }


def keep_for(admin: AdminClient, names: Collection[str], topics: Topics, days: float) -> None:
    """Changes only those that differ. What a cluster refuses is its operator's to set."""
    wanted = config_of(topics.steps, topics, days)

    def alter(changed: Collection[str], name: str) -> None:
        entries = [ConfigEntry(name, wanted[name], incremental_operation=AlterConfigOpType.SET)]
        asked = [
            ConfigResource(ResourceType.TOPIC, t, incremental_configs=entries) for t in changed
        ]
        for job in admin.incremental_alter_configs(asked, request_timeout=REQUEST_SECONDS).values():
            job.result()

    setting = "retention.ms"
    try:
        found = describe(admin, [t for t in names if t not in (topics.replies, topics.erasures)])
        if changed := [t for t, config in found.items() if config.get(setting) != wanted[setting]]:
            alter(changed, setting)
            log.warning("the topics now keep their records for %g days", days)
            alter(changed, setting := _SEGMENT)
    except KafkaException as error:
        log.log(
            logging.INFO if setting == _SEGMENT else logging.ERROR,
            "`topic_days` cannot set %s=%s on the topics (%s): see `forewarn doctor`",
            *(setting, wanted[setting], error.args[0].str()),
        )
