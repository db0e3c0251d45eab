"""Starts roles in this process, and stops them in an order that loses nothing."""

import asyncio
import contextlib
import gc
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from forewarn.front import Front, GatewayParts
from forewarn.gateway.messages import Bundles
from forewarn.history import retention
from forewarn.history.store import History
from forewarn.monitor import Monitor
from forewarn.reloading import Reloader
from forewarn.schemas.errors import ForewarnError
from forewarn.serving.bundle import Bundle
from forewarn.serving.policy.policy import Policies
from forewarn.settings import Settings
from forewarn.streams.acting.controller import Controller
from forewarn.streams.drain import drain
from forewarn.streams.embedded.config import DAY_SECONDS, Limits
from forewarn.streams.erasures import Eraser
from forewarn.streams.ingest import Ingest
from forewarn.streams.kafka import broker as brokers
from forewarn.streams.recorder import Recorder
from forewarn.streams.replies import Replies
from forewarn.streams.roles import CONTROLLER, GATEWAY, RECORDER, ROLES, WEBHOOKS, WORKER
from forewarn.streams.watch import Watch
from forewarn.streams.webhooks.role import Webhooks
from forewarn.streams.worker.agent import Worker
from forewarn.streams.worker.bundles.cache import BundleCache
from forewarn.streams.worker.bundles.router import BundleRouter
from forewarn.streams.worker.spending import Spending

_T = TypeVar("_T")

_DRIFT = "drift"
_ERASER = "eraser"
_GATE = "gate"


class _Role(Protocol):
    @property
    def fault(self) -> str | None: ...

    def stop(self) -> None: ...


class System:
    """Roles that are running."""

    def __init__(
        self, url: str, broker: brokers.Broker, history: History | None, bundle: Bundle | None
    ) -> None:
        self.url = url
        self.broker = broker
        self.history = history
        self.bundle = bundle
        self.router: BundleRouter | None = None
        self.grpc: str | None = None
        self._roles: dict[str, _Role] = {}
        self._jobs: list[asyncio.Future[None]] = []

    def faults(self) -> dict[str, str]:
        return {name: fault for name, role in self._roles.items() if (fault := role.fault)}

    async def supervise(self, job: Awaitable[_T]) -> _T:
        """Awaits a job, but raises as soon as a role fails."""
        task = asyncio.ensure_future(job)
        try:
            watched: list[asyncio.Future[Any]] = [task, *self._jobs]
            await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            for role in self._jobs:
                if role.done():
                    role.result()
                    raise ForewarnError("a role stopped by itself")
            return task.result()
        finally:
            task.cancel()

    async def settle(self, seconds: float) -> None:
        """Waits until no role has a fault, or the time is up."""
        deadline = time.monotonic() + seconds
        # A gateway's fault is the workers', which may be yet to start elsewhere.
        excused = set() if WORKER in self._roles else {GATEWAY}
        while time.monotonic() < deadline:
            outage = self.router and self.router.outage  # waiting would not end it
            if all(role in excused or fault == outage for role, fault in self.faults().items()):
                return
            await self.supervise(asyncio.sleep(0.05))

    @contextlib.asynccontextmanager
    async def _role(self, name: str, role: _Role, job: Awaitable[None]) -> AsyncIterator[None]:
        self._roles[name] = role
        self._jobs.append(future := asyncio.ensure_future(job))
        try:
            yield
        finally:
            self._jobs.remove(future)
            role.stop()
            await future


@contextlib.asynccontextmanager
async def running(
    settings: Settings,
    roles: Collection[str] = ROLES,
    reloader: Reloader | None = None,
    *,
    temporary_log: bool = False,
) -> AsyncIterator[System]:
    """With `temporary_log`, an embedded broker leaves the data folder's open runs alone."""
    if not settings.kafka and set(roles) != set(ROLES):
        raise ForewarnError("--role needs --kafka: the embedded broker serves one process")
    async with contextlib.AsyncExitStack() as stack:
        # Whatever can be refused comes first, and the quickest first.
        front = stack.enter_context(contextlib.closing(Front(settings)))
        if url := settings.otlp_endpoint:
            from forewarn.streams.telemetry.export import exporting

            stack.enter_context(exporting(url, roles, settings.trace_share, settings.evaluations))
        elif settings.evaluations != "none":
            raise ForewarnError(
                "`evaluations` needs `otlp_endpoint`, the collector to send them to"
            )
        store = settings.open_store()
        bundle = settings.load_bundle() if WORKER in roles else None
        policies, endpoints = Policies(settings.fleets), settings.webhooks
        model = replace(settings.model, meter=(spending := Spending(policies)))
        if bundle is not None:
            await stack.enter_async_context(bundle.connected(model))
        history = None
        if RECORDER in roles or (GATEWAY in roles and (settings.clickhouse or settings.data)):
            history = stack.enter_context(settings.open_history())
        if settings.kafka:
            broker = brokers.connect(settings.kafka, settings.topic_prefix, settings.partitions)
        else:
            folder = None if temporary_log else settings.broker_folder
            limits = Limits(keep_seconds=min(1, settings.topic_days or 1) * DAY_SECONDS)
            broker = stack.enter_context(
                brokers.embedded(settings.topic_prefix, folder, limits=limits)
            )
        system = System(front.url, broker, history, bundle)
        threads = stack.enter_context(ThreadPoolExecutor(2 * len(ROLES), "role"))

        def adopt(edited: Settings) -> None:
            nonlocal endpoints
            policies.fleets, endpoints = edited.fleets, edited.webhooks

        if reloader is not None:
            stack.callback(asyncio.create_task(reloader.watch(settings, adopt)).cancel)

        async def start_thread(name: str, role: _Role, run: Callable[[], None]) -> None:
            job = asyncio.wrap_future(threads.submit(run))
            await stack.enter_async_context(system._role(name, role, job))

        if history is not None and RECORDER in roles:
            if settings.kafka and settings.topic_days:
                broker.keep_for(settings.topic_days)
            retention.keep_for(history, settings.history_days)
            eraser = Eraser(broker, history)
            await stack.enter_async_context(system._role(_ERASER, eraser, eraser.run()))
            recorder = Recorder(broker, history, eraser, settings.masking, settings.keep_secrets)
            await start_thread(RECORDER, recorder, recorder.run)
        if CONTROLLER in roles:
            webhooks = Webhooks(broker, lambda: endpoints)
            await start_thread(WEBHOOKS, webhooks, webhooks.run)
            controller = Controller(broker, policies)
            await start_thread(CONTROLLER, controller, controller.run)
        if bundle is not None:
            cache = BundleCache(bundle, store, model)
            router = system.router = BundleRouter(
                cache, shadowing=broker.has(broker.topics.shadow_verdicts)
            )
            stack.push_async_callback(router.close)
            await router.start()
            seconds, mask = settings.audit_seconds, settings.masking
            worker = Worker(broker, router, policies, settings.limits, seconds, mask)
            spending.follow(broker, lambda: worker.partitions)
            await stack.enter_async_context(system._role(WORKER, worker, worker.run()))
        if not settings.kafka:
            readers = {role.group: role.topics for role in (recorder, controller)}
            readers[WORKER] = [broker.topics.steps]
            stack.push_async_callback(lambda: system.supervise(drain(broker, readers)))
        if history is not None and RECORDER in roles:
            monitor = Monitor(broker, history, settings)  # it stops before the drain
            await start_thread(_DRIFT, monitor, monitor.run)
        parts = None
        if GATEWAY in roles:
            # A gate call changes threads many times, and would wait 5 ms for a busy one at each.
            sys.setswitchinterval(0.0005)
            watch = Watch(broker, stall_seconds=2 * settings.audit_seconds)
            await start_thread(GATEWAY, watch, watch.run)
            ingest = Ingest(broker, settings.masking)
            stack.callback(ingest.close)
            stack.callback(asyncio.create_task(ingest.keep_polling()).cancel)
            replies = Replies(broker, ingest)
            await start_thread(_GATE, replies, replies.run)
            parts = GatewayParts(ingest, replies, watch, history, policies)

        def bundles() -> Bundles:
            auditor = settings.auditor_folder
            told = Bundles(store.location, str(auditor.absolute()) if auditor else None, None)
            if system.router is not None:
                told.fleets, told.fault = system.router.statuses, system.router.fault
            return told

        await stack.enter_async_context(front.serving(system.faults, bundles, parts))
        system.grpc = front.grpc
        # Modules and weights last as long as the process, and a run's objects hold no cycles.
        gc.freeze()
        gc.set_threshold(50_000)
        yield system
