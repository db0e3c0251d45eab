"""Checks the broker, the history, the bundles and the gateway. It creates nothing."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from forewarn.client import connected
from forewarn.doctor.results import Result
from forewarn.history.query import query
from forewarn.history.store import FolderInUse, NoHistory
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.topics import Topics
from forewarn.schemas.wording import counted
from forewarn.settings import Settings
from forewarn.streams.kafka import broker
from forewarn.streams.kafka.address import Address

_COUNT = "SELECT count() AS steps FROM steps"


async def check_stores(settings: Settings) -> AsyncIterator[Result]:
    checks = {"broker": _broker, "history": _history}
    if settings.bundles:
        checks["bundles"] = _bundles
    if settings.url:
        checks["gateway"] = _gateway
    for part, check in checks.items():
        try:
            yield await check(settings)
        except ForewarnError as error:
            yield Result(part, "answers", "failed", str(error))


async def _broker(settings: Settings) -> Result:
    if not settings.kafka:
        with broker.embedded(settings.topic_prefix):
            detail = f"embedded: `forewarn up` keeps its log in {settings.broker_folder}"
            return Result("broker", "answers", "ok", detail)
    counts = await asyncio.to_thread(broker.inspect, settings.kafka, settings.topic_prefix)
    servers = Address.parse(settings.kafka).servers
    topics = Topics.with_prefix(settings.topic_prefix)
    if missing := [topic for topic in topics if topic not in counts]:
        detail = f"Kafka at {servers} lacks {', '.join(missing)}: `forewarn up` creates them"
        return Result("broker", "answers", "warning", detail)
    detail = f"Kafka at {servers}, with {counted(counts[topics.steps], 'partition')} of steps"
    return Result("broker", "answers", "ok", detail)


async def _history(settings: Settings) -> Result:
    if settings.url:
        async with connected(settings.url, settings) as client:
            name, row = settings.url, await client.query(_COUNT)
    else:
        try:
            with settings.open_history(create=False) as history:
                name, row = history.name, query(history, _COUNT)
        except NoHistory as error:
            return Result(
                "history", "answers", "warning", f"{error.lack}: `forewarn up` creates it"
            )
        except FolderInUse:
            detail = "another process has its folder open: check it through that one, with --url"
            return Result("history", "answers", "warning", detail)
    steps = counted(msgspec.json.decode(row)["steps"], "step")
    return Result("history", "answers", "ok", f"{name} holds {steps}")


async def _bundles(settings: Settings) -> Result:
    store = settings.open_store()
    standing = {p.fleet: p for p in await asyncio.to_thread(store.promotions)}
    with tempfile.TemporaryDirectory() as scratch:
        for bundle in {b for p in standing.values() for b in (p.bundle, p.shadow) if b}:
            await asyncio.to_thread(store.fetch, bundle, Path(scratch))
    detail = f"{store.location} has promotions of {counted(len(standing), 'fleet')}"
    return Result("bundles", "answers", "ok", detail)


async def _gateway(settings: Settings) -> Result:
    async with connected(settings.url or "", settings) as client:
        faults = await client.faults()
    if faults:
        detail = "; ".join(f"{role}: {fault}" for role, fault in faults.items())
        return Result("gateway", "healthy", "failed", detail)
    return Result("gateway", "healthy", "ok", f"{settings.url} says that steps are being audited")
