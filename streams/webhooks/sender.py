"""Posts to one endpoint, in the topic's order, and gives up into dead letters."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Coroutine
from typing import Any

import aiohttp
import msgspec
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_result,
    stop_after_delay,
    wait_exponential,
)

from forewarn.schemas.masking import NO_MASK
from forewarn.schemas.records import ExplainedIntervention, Intervention, Notice
from forewarn.streams import metrics as shared_metrics
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.producer import Producer, require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.webhooks import metrics
from forewarn.streams.webhooks.endpoint import Endpoint
from forewarn.streams.webhooks.feed import Feed
from forewarn.streams.webhooks.post import Failure, new_session, post

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60
RETRY_SECONDS = 180
"""With one more pause and post, this stays under Kafka's poll interval of 300 s."""
STOP_SECONDS = 5
"""At a stop, the time for a post that is under way. The rest wait in the topic."""

_INTERVENTION = msgspec.json.Decoder(ExplainedIntervention)
_NOTICE = msgspec.json.Decoder(Notice)
_TICK_SECONDS = 0.05


class _OutOfTime(Exception):
    pass


class Sender:
    """Runs in a thread of its own. Another thread may replace `endpoint`, and call `stop`."""

    def __init__(self, broker: Broker, name: str, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._broker = broker
        self._name = name
        self._feed = Feed(broker, name)
        self._producer = Producer(broker)
        self._deadline = math.inf
        self._failing = False

    def stop(self) -> None:
        if not self._stopping:
            self._deadline = time.monotonic() + STOP_SECONDS

    def run(self) -> None:
        metrics.FAILING.labels(self._name).set(0)
        with asyncio.Runner() as runner:
            session = runner.run(new_session())
            try:
                while not self._stopping:
                    self._forward(runner, session)
            except _OutOfTime:
                log.warning("the webhook %s stopped with posts still waiting", self._name)
            finally:
                runner.run(session.close())
                metrics.FAILING.remove(self._name)
                self.close()

    def close(self) -> None:
        self._feed.close()
        self._producer.close()

    @property
    def _stopping(self) -> bool:
        return self._deadline < math.inf

    def _forward(self, runner: asyncio.Runner, session: aiohttp.ClientSession) -> None:
        if (record := self._feed.read()) is None:
            return
        decoder = _NOTICE if record.topic == self._broker.topics.notices else _INTERVENTION
        try:
            item = decoder.decode(record.value)
        except (ValueError, RecursionError):
            pass  # the recorder makes it a dead letter
        else:
            if self.endpoint.wants(item) and (
                cause := runner.run(self._in_time(self._deliver(session, item)))
            ):
                self._bury(record, cause)
        self._feed.done(record)

    async def _in_time(self, delivery: Coroutine[Any, Any, str | None]) -> str | None:
        task = asyncio.create_task(delivery)
        while not task.done():
            if time.monotonic() > self._deadline:
                task.cancel()
                await asyncio.wait([task], timeout=1)
                raise _OutOfTime
            await asyncio.wait([task], timeout=_TICK_SECONDS)
        return task.result()

    async def _deliver(
        self, session: aiohttp.ClientSession, record: Intervention | Notice
    ) -> str | None:
        """Returns why it gave up, if it did."""
        backoff = wait_exponential(FIRST_PAUSE_SECONDS)

        async def send() -> Failure | None:
            return self._noted(await post(session, self.endpoint, record))

        def pause(state: RetryCallState) -> float:
            asked: float = state.outcome.result().retry_after if state.outcome else 0
            return min(max(backoff(state) * random.uniform(1, 1.25), asked), LONGEST_PAUSE_SECONDS)

        trying = AsyncRetrying(
            self._wait,
            retry=retry_if_result(lambda failure: failure is not None and not failure.final),
            stop=stop_after_delay(RETRY_SECONDS),
            wait=pause,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        failure: Failure | None = await trying(send)
        tries = trying.statistics["attempt_number"]
        return failure.cause + (f", after {tries} tries" if tries > 1 else "") if failure else None

    async def _wait(self, seconds: float) -> None:
        """New settings for the endpoint end the wait."""
        began, endpoint = time.monotonic(), self.endpoint
        while (waited := time.monotonic() - began) < seconds and self.endpoint == endpoint:
            if self._stopping:
                raise _OutOfTime
            await asyncio.sleep(min(_TICK_SECONDS, seconds - waited))

    def _noted(self, failure: Failure | None) -> Failure | None:
        if failure and not self._failing:
            log.warning("the webhook %s is failing: %s", self._name, failure.cause)
        self._failing = failure is not None
        metrics.FAILING.labels(self._name).set(self._failing)
        metrics.POSTS.labels(self._name, "failed" if failure else "delivered").inc()
        return failure

    def _bury(self, record: Record, cause: str) -> None:
        topic = self._broker.topics.dead_letters
        letter = record.dead_letter([f"the webhook {self._name} did not get it: {cause}"], NO_MASK)
        letter.id += f"/webhooks/{self._name}"
        self._producer.send(
            topic, letter.id.encode(), msgspec.json.encode(letter), require_delivery
        )
        while len(self._producer):
            if time.monotonic() > self._deadline:
                raise _OutOfTime
            self._producer.poll(0.01)
        shared_metrics.DEAD_LETTERS.inc()
        metrics.GIVEN_UP.labels(self._name).inc()
