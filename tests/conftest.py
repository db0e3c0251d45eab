import os

import pytest
from hypothesis import settings

from infra.kafka.local import KafkaUnavailable, apache_kafka, fetch_jars, free_port

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FOREWARN_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def kafka_jars():
    try:
        fetch_jars()
    except KafkaUnavailable as cause:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run on Apache Kafka: {cause}")
        pytest.skip(f"not run on Apache Kafka: {cause}")


@pytest.fixture(scope="session")
def kafka(kafka_jars, tmp_path_factory):
    """The address of an Apache Kafka that the tests share, each under its own topic prefix."""
    port = free_port()
    with apache_kafka(tmp_path_factory.mktemp("kafka"), port):
        yield f"127.0.0.1:{port}"
