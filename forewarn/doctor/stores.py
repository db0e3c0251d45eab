"""Checks the broker, the history, the bundles and the gateway. It creates nothing."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from forewarn.client import connected
from forewarn.doctor.clickhouse import check_rights
from forewarn.doctor.kafka import check_kafka
from forewarn.doctor.results import Result
from forewarn.history.address import Address
from forewarn.history.grants import to_begin
from forewarn.history.query import query
from forewarn.history.store import FolderInUse, NoHistory
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.wording import counted
from forewarn.settings import Settings
from forewarn.streams.kafka import broker

_COUNT = "SELECT count() AS steps FROM steps"


async def check_stores(settings: Settings) -> AsyncIterator[Result]:
    checks = {"broker": _broker, "history": _history}
    if settings.bundles:
        checks["bundles"] = _bundles
    if settings.url:
        checks["gateway"] = _gateway
    for part, check in checks.items():
        try:
            async for result in check(settings):
                yield result
        except ForewarnError as error:
            yield Result(part, "answers", "failed", str(error))


async def _broker(settings: Settings) -> AsyncIterator[Result]:
    if settings.kafka:
        for result in await asyncio.to_thread(list[Result], check_kafka(settings)):
            yield result
    else:
        with broker.embedded(settings.topic_prefix):
            detail = f"embedded: `forewarn up` keeps its log in {settings.broker_folder}"
        yield Result("broker", "answers", "ok", detail)


async def _history(settings: Settings) -> AsyncIterator[Result]:
    if settings.url:
        async with connected(settings.url, settings) as client:
            yield _holding(settings.url, await client.query(_COUNT))
        return
    try:
        with settings.open_history(create=False) as history:
            for result in check_rights(history) if settings.clickhouse else ():
                yield result
            yield _holding(history.name, query(history, _COUNT))
    except NoHistory as error:
        detail = f"{error.lack}: `forewarn up` creates it"
        if settings.clickhouse:
            detail += f", if its user has these: {to_begin(Address.of(settings.clickhouse))}"
        yield Result("history", "answers", "warning", detail)
    except FolderInUse:
        detail = "another process has its folder open: check it through that one, with --url"
        yield Result("history", "answers", "warning", detail)


def _holding(name: str, row: bytes) -> Result:
    steps = counted(msgspec.json.decode(row)["steps"], "step")
    return Result("history", "answers", "ok", f"{name} holds {steps}")


async def _bundles(settings: Settings) -> AsyncIterator[Result]:
    store = settings.open_store()
    standing = {p.fleet: p for p in await asyncio.to_thread(store.promotions)}
    with tempfile.TemporaryDirectory() as scratch:
        for bundle in {b for p in standing.values() for b in (p.bundle, p.shadow) if b}:
            await asyncio.to_thread(store.fetch, bundle, Path(scratch))
    detail = f"{store.location} has promotions of {counted(len(standing), 'fleet')}"
    yield Result("bundles", "answers", "ok", detail)


async def _gateway(settings: Settings) -> AsyncIterator[Result]:
    async with connected(settings.url or "", settings) as client:
        faults = await client.faults()
    if faults:
        detail = "; ".join(f"{role}: {fault}" for role, fault in faults.items())
        yield Result("gateway", "healthy", "failed", detail)
    else:
        yield Result(
            "gateway", "healthy", "ok", f"{settings.url} says that steps are being audited"
        )
