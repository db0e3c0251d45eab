"""The webhooks' role: it keeps one sender running for each endpoint of the settings."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.kafka.broker import Broker, BrokerUnavailable
from forewarn.streams.webhooks.endpoint import Endpoint
from forewarn.streams.webhooks.sender import Sender

RELOAD_SECONDS = 1


class Webhooks:
    """Runs in a thread of its own. Any number of copies share each endpoint's partitions."""

    def __init__(self, broker: Broker, endpoints: Callable[[], Mapping[str, Endpoint]]) -> None:
        """Blocks until each new endpoint has its place in the topic, so that none misses a post."""
        self.fault: str | None = None
        """Why the role is not working, if it is not. A dead endpoint is not our fault."""
        self._broker = broker
        self._endpoints = endpoints
        self._stopping = threading.Event()
        self._senders: dict[str, Sender] = {}
        self._jobs: dict[str, Future[None]] = {}
        with contextlib.ExitStack() as undo:
            for name, endpoint in endpoints().items():
                try:
                    endpoint.key()
                except ValueError as error:
                    raise ForewarnError(f"the webhook {name} has no secret: {error}") from None
                self._senders[name] = Sender(broker, name, endpoint)
                undo.callback(self._senders[name].close)
            undo.pop_all()

    def run(self) -> None:
        try:
            for name in self._senders:
                self._start(name)
            while not self._stopping.wait(RELOAD_SECONDS):
                self._follow_settings()
        finally:
            for sender in self._senders.values():
                sender.stop()
            errors = [job.exception() for job in self._jobs.values()]
        for error in filter(None, errors):
            raise error

    def stop(self) -> None:
        self._stopping.set()

    def _follow_settings(self) -> None:
        for name in [name for name, job in self._jobs.items() if job.done()]:
            del self._senders[name]
            self._jobs.pop(name).result()
        wanted, fault = self._endpoints(), None
        for name, sender in self._senders.items():
            if name in wanted:
                sender.endpoint = wanted[name]
            else:
                sender.stop()
        for name in wanted.keys() - self._senders.keys():
            try:
                self._senders[name] = Sender(self._broker, name, wanted[name])
            except BrokerUnavailable as error:
                fault = str(error)
                break
            self._start(name)
        self.fault = fault

    def _start(self, name: str) -> None:
        thread = ThreadPoolExecutor(1, "webhook")
        self._jobs[name] = thread.submit(self._senders[name].run)
        thread.shutdown(wait=False)
