"""How long a cluster's topics keep their records."""

import logging

from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.kafka.broker import REQUEST_SECONDS, Broker, lasting

log = logging.getLogger(__name__)


def keep_for(broker: Broker, days: float | None) -> None:
    """Changes only the topics that differ, so those set up by hand need no right to alter."""
    if days is None:
        return
    topics, wanted = broker.topics, lasting(days * 86_400)
    names = [t for t in topics if broker.has(t) and t not in (topics.replies, topics.erasures)]
    admin = AdminClient(broker.client_config())
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in wanted.items()
    ]
    try:
        asked = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        found = admin.describe_configs(asked, request_timeout=REQUEST_SECONDS)
        changes = [
            ConfigResource(ResourceType.TOPIC, topic.name, incremental_configs=entries)
            for topic, config in found.items()
            if config.result()["retention.ms"].value != wanted["retention.ms"]
        ]
        if changes:
            made = admin.incremental_alter_configs(changes, request_timeout=REQUEST_SECONDS)
            for change in made.values():
                change.result()
            log.warning("the topics now keep their records for %g days", days)
    except KafkaException as error:
        raise ForewarnError(
            f"cannot apply `topic_days` ({error.args[0].str()}): it needs the rights "
            "DescribeConfigs and AlterConfigs on the topics"
        ) from None
