"""How a command finds the bundles that workers serve."""

import asyncio
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forewarn.schemas.errors import ForewarnError

if TYPE_CHECKING:
    from forewarn.gateway.messages import Bundles
    from forewarn.serving.manifest import Manifest
    from forewarn.serving.store import BundleStore, Promotion
    from forewarn.settings import Settings

TAKE_UP_SECONDS = 120


class Served(NamedTuple):
    store: "BundleStore"
    auditor: Path | None
    """What serves a fleet that has no promotion. None is the default bundle."""


def locate(settings: "Settings") -> Served:
    """With a URL, that process says where they are, unless `bundles` and `auditor` do."""
    told = asyncio.run(_ask(settings.url, settings)) if settings.url else None
    auditor = settings.auditor_folder
    if auditor is None and told and told.auditor:
        auditor = Path(told.auditor)
        if not auditor.is_dir():
            raise ForewarnError(
                f"{settings.url} audits with {auditor}, which is not visible from here: "
                "name a copy of it with --auditor"
            )
    return Served(_store(settings, told), auditor)


def serving_manifest(settings: "Settings", fleet: str) -> "Manifest":
    """Of the bundle that the fleet's new runs get."""
    from forewarn.serving.bundle import DEFAULT_BUNDLE, read_manifest

    store, auditor = locate(settings)
    if (record := store.promotions(fleet)) and record[-1].bundle:
        return store.manifest(record[-1].bundle)
    return read_manifest(auditor or DEFAULT_BUNDLE)


def locate_store(settings: "Settings") -> "BundleStore":
    """For a command that has no use for the workers' own auditor."""
    return _store(settings, asyncio.run(_ask(settings.url, settings)) if settings.url else None)


def await_workers(settings: "Settings", promotion: "Promotion") -> None:
    """With a URL, returns once the worker of that process, if it has one, has taken it up."""
    deadline = time.monotonic() + TAKE_UP_SECONDS
    while settings.url and (told := asyncio.run(_ask(settings.url, settings))).fleets is not None:
        taken = told.fleets.get(promotion.fleet)
        if taken is not None and taken.number >= promotion.number:
            cause = taken.shadow_refused if promotion.change == "shadow" else taken.refused
            if cause and taken.number == promotion.number and promotion.change != "end-shadow":
                raise ForewarnError(
                    f"the change is recorded, but the worker at {settings.url} refuses it, and "
                    f"goes on with {taken.bundle}: {cause}"
                )
            return
        if time.monotonic() > deadline:
            raise ForewarnError(
                f"the change is recorded, but the worker at {settings.url} did not take it up "
                f"within {TAKE_UP_SECONDS} s: {told.fault or f'it reads {told.location}'}"
            )
        time.sleep(0.1)


def _store(settings: "Settings", told: "Bundles | None") -> "BundleStore":
    from forewarn.serving.store import BundleStore

    if told is None or settings.bundles:
        return settings.open_store()
    store = BundleStore(told.location)
    # The first promotion makes the folder.
    if store.folder and not store.folder.parent.is_dir():
        raise ForewarnError(
            f"{settings.url} takes its bundles from {store.folder}, which is not visible from "
            "here: run this on its machine, or give both a shared store with --bundles"
        )
    return store


async def _ask(url: str, settings: "Settings") -> "Bundles":
    from forewarn.client import connected

    async with connected(url, settings) as client:
        return await client.bundles()
