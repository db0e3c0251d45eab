import pytest

from forewarn.streams.kafka import broker as brokers


@pytest.fixture
def broker():
    # One partition, so that the tests can speak of offsets.
    with brokers.embedded("t", partitions=1) as embedded:
        yield embedded
