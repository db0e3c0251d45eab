"""How a request to Kafka is tried again through an outage."""

from typing import Any

from confluent_kafka import KafkaException
from tenacity import RetryCallState, retry_if_exception_type, stop_after_delay, wait_fixed

from forewarn.streams.kafka.broker import OUTAGE_SECONDS, BrokerUnavailable


def through_outage(failure: str, seconds: float = OUTAGE_SECONDS) -> dict[str, Any]:
    """Tenacity's arguments. In the end it raises BrokerUnavailable with `failure`."""

    def give_up(state: RetryCallState) -> None:
        raise BrokerUnavailable(f"{failure}: {state.outcome and state.outcome.exception()}")

    return {
        "retry": retry_if_exception_type((KafkaException, BrokerUnavailable, TimeoutError)),
        "stop": stop_after_delay(seconds),
        "wait": wait_fixed(0.2),
        "retry_error_callback": give_up,
    }
