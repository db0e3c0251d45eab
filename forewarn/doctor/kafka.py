"""Checks a Kafka cluster: its topics, their settings, and the user's rights. It creates nothing."""

from collections.abc import Collection, Iterator

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from forewarn.doctor.results import Result
from forewarn.schemas.topics import Topics
from forewarn.schemas.wording import counted
from forewarn.settings import Settings
from forewarn.streams.kafka import broker
from forewarn.streams.kafka import topics as cluster
from forewarn.streams.kafka.address import Address
from forewarn.streams.kafka.producer import RECORD_BYTES
from forewarn.streams.kafka.rights import Right, rights_of
from forewarn.streams.roles import ROLES


def check_kafka(settings: Settings) -> Iterator[Result]:
    address, topics = Address.parse(settings.kafka or ""), Topics.with_prefix(settings.topic_prefix)
    with broker.signed_in(address, topics) as (admin, counts):
        yield _topics(admin, address.servers, counts, topics, settings.partitions)
        if counts:
            yield _settings(admin, counts, topics, settings.topic_days)
            yield _rights(admin, counts, settings.topic_prefix)


def _topics(
    admin: AdminClient, servers: str, counts: dict[str, int], topics: Topics, partitions: int
) -> Result:
    if not (missing := [topic for topic in topics if topic not in counts]):
        detail = f"Kafka at {servers}, with {counted(counts[topics.steps], 'partition')} of steps"
        return Result("broker", "answers", "ok", detail)
    partitions = counts.get(topics.steps) or counts.get(topics.verdicts, partitions)
    if not (refused := cluster.create(admin, missing, partitions, topics, trial=True)):
        detail = f"Kafka at {servers} lacks {', '.join(missing)}: `forewarn up` creates them"
        return Result("broker", "answers", "warning", detail)
    are_needed = bool(refused.keys() - topics.optional)
    detail = (
        f"this user sees {counted(len(refused), 'topic' if are_needed else 'optional topic')} "
        f"missing, and may not create any ({next(iter(refused.values()))}). If they exist, it "
        "needs Describe on them. If not, run: "
    )
    detail += "; ".join(cluster.command_to_create(topic, partitions, topics) for topic in refused)
    return Result("broker", "answers", "failed" if are_needed else "warning", detail)


def _settings(
    admin: AdminClient, names: Collection[str], topics: Topics, days: float | None
) -> Result:
    try:
        found = cluster.describe(admin, names)
    except KafkaException as error:
        detail = f"they are unchecked ({error.args[0].str()}): that needs DescribeConfigs"
        return Result("broker", "settings", "warning", detail)
    commands, loses = [], False
    for topic, config in found.items():
        changes, policy = {}, "compact" if topic == topics.erasures else "delete"
        if config.get("cleanup.policy", policy) != policy:
            changes["cleanup.policy"] = policy
        if int(config.get("max.message.bytes") or RECORD_BYTES) < RECORD_BYTES:
            changes["max.message.bytes"] = str(2**20)
        loses |= bool(changes) and topic != topics.erasures
        kept = cluster.config_of(topic, topics, days).get("retention.ms")
        if kept and topic != topics.replies and config.get("retention.ms") != kept:
            changes["retention.ms"] = kept
        if changes:
            listed = ",".join(f"{name}={value}" for name, value in changes.items())
            commands.append(f"kafka-configs.sh --alter --topic {topic} --add-config {listed}")
    if not commands:
        return Result("broker", "settings", "ok", "the topics have the settings that they need")
    detail = f"run: {'; '.join(commands)}"
    return Result("broker", "settings", "failed" if loses else "warning", detail)


def _rights(admin: AdminClient, names: Collection[str], prefix: str) -> Result:
    """A group shows only whether it may be described, which `Read` implies."""
    needs = {role: list(rights_of(role, prefix)) for role in ROLES}
    asked = admin.describe_topics(
        TopicCollection(list(names)),
        include_authorized_operations=True,
        request_timeout=broker.REQUEST_SECONDS,
    )
    allowed = {name: job.result() for name, job in asked.items() if not job.exception()}

    def has(right: Right) -> bool:
        if right.kind == "group":
            group = [ConsumerGroupTopicPartitions(right.name.replace("*", "x"))]
            jobs = admin.list_consumer_group_offsets(group, request_timeout=broker.REQUEST_SECONDS)
            return not any("AUTHORIZATION" in repr(job.exception()) for job in jobs.values())
        operations = right.name in allowed and allowed[right.name].authorized_operations
        return not operations or right.operation.upper() in {one.name for one in operations}

    lacks = {role: [r for r in rights if not has(r)] for role, rights in needs.items()}
    able = [role for role in ROLES if not lacks[role]]
    if len(able) == len(ROLES):
        return Result("broker", "rights", "ok", "this user may run every role")
    told = (
        f"The {role} needs {', '.join(f'{r.operation} on the {r.kind} {r.name}' for r in rights)}"
        for role, rights in lacks.items()
        if rights
    )
    detail = ". ".join([f"this user may run {', '.join(able) or 'no role'}", *told])
    return Result("broker", "rights", "warning" if able else "failed", detail)
